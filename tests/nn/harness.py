"""Runs the arenaphy binary on a model, for the scripts beside this one."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
BINARY = os.environ.get("ARENAPHY_BINARY", "arenaphy")


class RefusedError(Exception):
    """The binary ended with one of its own errors."""


@dataclass
class Inference:
    outputs: list[Array]
    summary: dict[str, Any]


def run(*arguments: str | Path) -> list[dict[str, Any]]:
    done = subprocess.run([BINARY, "--json", *arguments], capture_output=True, text=True, check=False)
    if done.returncode in (1, 2, 3):
        raise RefusedError(done.stderr.strip())
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def infer(model: Path, inputs: Mapping[str, Path | Array], flags: Sequence[str]) -> Inference:
    with tempfile.TemporaryDirectory() as folder:
        given = []
        for index, (name, source) in enumerate(inputs.items()):
            path = source if isinstance(source, Path) else Path(folder, f"{index}.npy")
            if not isinstance(source, Path):
                np.save(path, source)
            given.append(f"--input={name}={path}")
        records = run("infer", model, "--out", Path(folder, "out"), *given, *flags)
        outputs = [np.load(record["path"]) for record in records if record["type"] == "output"]
        return Inference(outputs, records[-1])


def relative_error(got: Sequence[Array], want: Sequence[Array]) -> float:
    """The largest difference over the largest value, in the worst of the outputs."""
    assert [one.shape for one in got] == [one.shape for one in want]
    pairs = [(a.astype(np.float64), b.astype(np.float64)) for a, b in zip(got, want, strict=True)]
    return float(np.max([np.abs(a - b).max() / max(np.abs(b).max(), 1e-30) for a, b in pairs]))


def stored_inputs(folder: Path) -> dict[str, Path]:
    return {path.stem.removeprefix("input_"): path for path in sorted(folder.glob("input_*.npy"))}


def compare(folder: Path, flags: Sequence[str]) -> bool:
    """Whether a model's stored outputs come out in every precision, within the plan."""
    want = [np.load(path) for path in sorted(folder.glob("output_*.npy"))]
    passes = True
    for precision, tolerance in [("f32", 1e-4), ("f16", 2e-2), ("bf16", 2e-2)]:
        done = infer(folder / "model.onnx", stored_inputs(folder), [*flags, "--precision", precision])
        error, memory = relative_error(done.outputs, want), done.summary["memory"]
        is_kept = memory["peak_bytes"] <= memory["planned_bytes"] and not memory["allocations_after_ready"]
        verdict = "ok" if error <= tolerance and is_kept else f"FAILS {memory}"
        print(f"{folder.name:16} {precision:5} {error:.1e} {done.summary['latency_us']['p50']:10.1f} µs  {verdict}")
        passes &= verdict == "ok"
    return passes
