"""The GPUs of this machine. Asking makes no CUDA context."""

from __future__ import annotations

import json
from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class Properties:
    ordinal: int
    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    memory_bytes: int
    integrated: bool
    """Whether it shares the system's RAM, as a Jetson's does."""
    driver_version: int
    """The newest CUDA that the driver runs: 12060 for 12.6."""


def devices() -> list[Properties]:
    """Empty where there is no driver; `arenaphy doctor` then says why."""
    listed = json.loads(_native.gpus())
    return [
        Properties(**{**gpu, "compute_capability": tuple(gpu["compute_capability"])})
        for gpu in listed
    ]


def is_available() -> bool:
    return bool(devices())


def device_count() -> int:
    return len(devices())


def get_device_properties(ordinal: int = 0) -> Properties:
    found = devices()
    if not 0 <= ordinal < len(found):
        raise ValueError(f"there is no GPU {ordinal}: this machine shows {len(found)}")
    return found[ordinal]
