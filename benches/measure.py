"""What the benchmarks share: running a command, a job's floor, and Markdown rows."""

import json
import subprocess
from collections.abc import Iterable
from functools import cache
from typing import Any

Record = dict[str, Any]


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip()}")
    return done.stdout


def records(*command: object) -> list[Record]:
    """What an arenaphy command prints with `--json`; its summary is last."""
    return [json.loads(line) for line in output_of(*command, "--json").splitlines()]


@cache
def ceilings(binary: str, device: str, threads: int) -> Record:
    return records(binary, "bench", "ceilings", "--device", device, "--threads", threads)[-1]


def floor_us(binary: object, device: str, stages: Iterable[Record], threads: int = 1) -> float:
    """Each stage's arithmetic or memory traffic, whichever is slower, at the device's ceilings."""
    most = ceilings(str(binary), device, threads)
    return 1e-3 * sum(
        max(stage["flops"] / most["gflop_per_s"], stage["bytes"] / most["gb_per_s"])
        for stage in stages
    )


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")
