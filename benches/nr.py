"""Times the 5G receiver on a full 100 MHz slot, beside srsRAN's or OCUDU's, and prints a table.

    python benches/nr.py target/release/arenaphy CORPUS/pusch/headline_100mhz
        [--cuda SLOTS] [--peer PATH/pusch_processor_benchmark]

The peer decodes a grid with zero forcing and two LDPC iterations, so arenaphy gets the same grant and
settings. Its signal is too weak for the code rate, so that no code block stops early.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

PEER_PROFILE = "scs30_100MHz_256qam_rv0_4port_nlayer"
PEER_CONFIG = """
[nr]
subcarrier_spacing_khz = 30
prbs = 273
domain = "frequency"
ldpc_iterations = 2

[[nr.pusch]]
rnti = 1
scrambling_id = 1
prbs = 273
mcs_table = 2
mcs = 27
dmrs = {{ ports = {ports}, additional_position = 1 }}

[detector]
kind = "zf"
"""


def output_of(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stdout


def receive(binary: Path, config: Path, recording: Path, slots: int, *options: object) -> Any:
    """The summary of a run over a recording of two slots."""
    arguments = "rx", config, recording, "--json", "--repeat", slots // 2, *options
    return json.loads(output_of(binary, *arguments).splitlines()[-1])


def row(job: str, summary: Any, peer_us: float | None = None) -> None:
    latency, arena = summary["latency_us"], summary["memory"]["arena_bytes"] / 2**20
    peer = f"{peer_us:.0f} | {peer_us / latency['p50']:.1f}" if peer_us else " | "
    print(f"| {job} | {latency['p50']:.0f} | {latency['p999']:.0f} | {arena:.1f} | {peer} |")


def peer_times(peer: Path | None) -> dict[int, float]:
    """The median of a slot, by its layers."""
    if peer is None:
        return {}
    table = output_of(
        peer.resolve(), "-P", PEER_PROFILE, "-T", 1, "-m", "latency", "-R", 10, "-B", 5
    )
    latencies = table[table.index("Average latency") :]
    rows = re.findall(r"n_layers=(\d)[^|]*\|\s*([\d.]+)", latencies)
    return {int(layers): float(median) for layers, median in reversed(rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("case", type=Path)
    parser.add_argument("--cuda", type=int, metavar="SLOTS", help="also time this many on the GPU")
    parser.add_argument("--peer", type=Path)
    arguments = parser.parse_args()
    binary, recording = arguments.binary.resolve(), arguments.case / "rx.sigmf-meta"
    print("| job | p50, µs | p99.9, µs | arena, MiB | peer's p50, µs | times as fast |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        config, grid = Path(folder, "receiver.toml"), Path(folder, "grid.sigmf-meta")
        text = (arguments.case / "receiver.toml").read_text()
        config.write_text(text + "\n[runtime]\nin_flight = 1\n")
        if arguments.cuda:
            row("CUDA", receive(binary, config, recording, arguments.cuda, "--device", "cuda"))
        for threads in 1, 2:
            options = "--device", "cpu", "--threads", threads
            row(f"{threads} thread(s)", receive(binary, config, recording, 200, *options))
        peer = peer_times(arguments.peer)
        for layers in range(1, 5):
            config.write_text(PEER_CONFIG.format(ports=list(range(layers))))
            air = "--antennas", 4, "--snr", 15, "--channel", "multipath", "--format", "ci16"
            output_of(binary, "tx", config, "--out", grid, "--slots", 2, *air)
            summary = receive(binary, config, grid, 200, "--device", "cpu", "--threads", 1)
            row(f"the peer's grant, {layers} layer(s), 1 thread", summary, peer.get(layers))


if __name__ == "__main__":
    main()
