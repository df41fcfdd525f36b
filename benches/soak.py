"""Soaks `arenaphy serve` with small 5G slots, then loads it with twice what it can carry.

Usage: soak.py ARENAPHY [--units N] [--seconds S] [--rounds N] [-- FLAGS FOR SERVE]

It fails if memory grows, passes the plan or is allocated while streaming, or if a slot is wrong.
The rates are printed, never judged: they depend on the machine.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

CELL = Path(__file__).resolve().parent.parent / "tests/clients/cell.toml"
# One antenna and one resource block, so that ten million slots take minutes.
CONFIG = (
    CELL.read_text()
    .replace("antennas = 2", "antennas = 1")
    .replace("prbs = 4", "prbs = 1")
)
SLOTS_IN_RECORDING = 20
SLOTS_PER_SECOND = 1000
GROWTH_MAX_KIB = 64


def resident_kib(pid: int) -> int:
    fields = dict(
        line.split(":", 1)
        for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return int(fields.get("RssAnon", "0").split()[0])


def serve(
    command: list[str], folder: Path, overload: str, speed: float, units: float
) -> tuple[Any, list[int]]:
    """Gives the summary, and the resident memory five times a second while streaming."""
    (folder / "serve.toml").write_text(
        f'{CONFIG}\n[serve]\noverload = "{overload}"\n'
        f'[serve.source.replay]\npath = "cell.sigmf-meta"\nspeed = {speed}\n'
        f"repeat = {max(1, round(units / SLOTS_IN_RECORDING))}\n"
        '[[serve.sink]]\npath = "/dev/null"\n'
    )
    daemon = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    readings = []
    while daemon.poll() is None:
        readings.append((time.monotonic(), resident_kib(daemon.pid)))
        time.sleep(0.2)
    ended = time.monotonic()
    assert daemon.stdout
    summary = json.load(daemon.stdout)
    has_dropped = summary["counters"]["samples_dropped"] > 0
    assert daemon.returncode == int(has_dropped), "the daemon failed"
    memory = summary["memory"]
    assert memory["allocations_after_ready"] == 0, summary
    assert memory["peak_bytes"] <= memory["planned_bytes"], summary
    assert summary["counters"]["crc_failed"] == 0, summary
    resident = [kib for at, kib in readings[:-2] if at > ended - summary["seconds"]]
    assert not resident or max(resident) - resident[0] <= GROWTH_MAX_KIB, "it grew"
    return summary, resident


def rate(summary: Any) -> float:
    return float(summary["counters"]["crc_passed"] / summary["seconds"])


def overload(command: list[str], folder: Path, guess: float, seconds: float, rounds: int) -> None:
    """Capacity and overload take turns, because a shared machine's speed drifts within seconds."""
    shares = []
    for _ in range(rounds):
        capacity = rate(serve(command, folder, "wait", float("inf"), guess * seconds)[0])
        offered = 2 * capacity
        loaded, _ = serve(command, folder, "drop", offered / SLOTS_PER_SECOND, offered * seconds)
        total = loaded["counters"]["crc_passed"] + loaded["counters"]["units_dropped"]
        shares.append(100 * rate(loaded) / capacity)
        print(
            f"capacity {capacity:.0f} slots/s; offered {total / loaded['seconds']:.0f},",
            f"it delivered {rate(loaded):.0f} ({shares[-1]:.0f} %)",
        )
    print(f"at twice its capacity it delivers {statistics.median(shares):.0f} % of it, in the median")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arenaphy", type=Path)
    parser.add_argument("--units", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=10, help="of each load")
    parser.add_argument("--rounds", type=int, default=7, help="of both loads")
    parser.add_argument("flags", nargs="*", default=["--device", "cpu"])
    arguments = parser.parse_intermixed_args()
    binary = str(arguments.arenaphy.resolve())
    command = [binary, "serve", "serve.toml", "--json", *arguments.flags]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cell.toml").write_text(CONFIG)
        send = [
            binary,
            "tx",
            "cell.toml",
            "--out",
            "cell.sigmf-meta",
            "--slots",
            str(SLOTS_IN_RECORDING),
        ]
        subprocess.run(send, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        soak, resident = serve(command, folder, "wait", float("inf"), arguments.units)
        assert soak["counters"]["crc_passed"] >= arguments.units, soak
        assert len(resident) >= 2, "too short to judge memory: raise --units"
        print(
            f"soak: {soak['units']} slots in {soak['seconds']:.1f} s on {soak['processor']}"
        )
        print(
            f"  resident heap and arena: {resident[0]} KiB when ready, at most {max(resident)} KiB after"
        )
        print(f"  {json.dumps(soak['memory'])}")

        overload(command, folder, rate(soak), arguments.seconds, arguments.rounds)


if __name__ == "__main__":
    main()
