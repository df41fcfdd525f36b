"""Settings, as the native half reads them."""

from __future__ import annotations

import json
import os
from typing import Any, Union

import numpy as np

Path = Union[str, "os.PathLike[str]"]
Size = Union[int, str]


def encode(settings: object) -> str:
    return json.dumps(settings, allow_nan=False, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a setting cannot be a {type(value).__name__}")


def place(device: str, threads: int, budget: Size | None) -> dict[str, Any]:
    if not 1 <= threads <= 256:
        raise ValueError(f"threads is {threads}: use 1 to 256")
    return {"device": device, "threads": threads, "budget": None if budget is None else str(budget)}


def config(source: Path, **overrides: object) -> dict[str, Any]:
    """A string that has several lines, or is one table's heading, is the TOML itself."""
    is_text = isinstance(source, str) and ("\n" in source or source[:1] + source[-1:] == "[]")
    return {"text" if is_text else "path": source, **overrides}
