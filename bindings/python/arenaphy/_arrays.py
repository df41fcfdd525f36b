"""The arrays of one call: their library, their device and its stream."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _dlpack
from ._dlpack import View

# A NumPy array, a PyTorch or CuPy tensor, or anything else that has DLPack.
Array = Any


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, (np.ndarray, np.generic))


def shape_of(value: Array) -> tuple[int, ...]:
    return tuple(value.shape) if hasattr(value, "shape") else np.shape(value)


def _gpu_of(tensor: Array) -> int | None:
    kind, ordinal = tensor.__dlpack_device__()
    if kind in (_dlpack.CUDA, _dlpack.CUDA_MANAGED):
        return int(ordinal)
    if kind not in (_dlpack.CPU, _dlpack.CUDA_HOST):
        raise ValueError(f"a tensor is on a device of DLPack type {kind}: use the CPU or CUDA")
    return None


def _library_of(tensor: Array) -> Any:
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(tensor, getattr(sys.modules.get(name), kind, ())):
            return sys.modules[name]
    return np


def on_host(value: Array) -> np.ndarray[Any, Any]:
    """Copies only a tensor that is on a GPU."""
    if is_tensor(value) and _gpu_of(value) is not None:
        value = value.cpu() if hasattr(value, "cpu") else value.get()
    return np.from_dlpack(value) if is_tensor(value) else np.asarray(value)


class Space:
    """The first tensor among `arrays` decides; with none, they are NumPy's."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self.leader = next(filter(is_tensor, arrays), None)
        self.library = _library_of(self.leader)
        self.gpu = None if self.leader is None else _gpu_of(self.leader)
        self.stream = 0
        if self.gpu is not None and self.library.__name__ == "torch":
            self.stream = self.library.cuda.current_stream(self.gpu).cuda_stream
        elif self.gpu is not None and self.library.__name__ == "cupy":
            self.stream = self.library.cuda.get_current_stream(self.gpu).ptr

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        if self.gpu is None and self.library is np:
            return np.empty(shape, dtype)
        if self.library is np:
            raise TypeError("on a GPU, only PyTorch and CuPy tensors can be made: pass your own")
        assert self.leader is not None
        if self.library.__name__ == "torch":
            return self.leader.new_empty(shape, dtype=getattr(self.library, dtype))
        with self.leader.device:
            return self.library.empty(shape, dtype)

    def read(self, name: str, value: Array, dtype: str) -> View:
        """Converts numbers, lists and NumPy arrays as needed. A tensor is never copied."""
        if not is_tensor(value):
            if np.iscomplexobj(value) and dtype != "complex64":
                raise TypeError(f"`{name}` must be real")
            value = np.require(value, dtype, ["C", "A"])
            if self.gpu is not None:
                value = self._upload(value)
        return self._view(name, value, dtype)

    def write(self, name: str, value: Array, dtype: str) -> View:
        if not is_tensor(value) and not (isinstance(value, np.ndarray) and value.flags.writeable):
            raise TypeError(f"`{name}` must be an array that can be written")
        return self._view(name, value, dtype)

    def _upload(self, value: np.ndarray[Any, Any]) -> Array:
        copy = self.empty(value.shape, value.dtype.name)
        if value.size == 1:
            copy[...] = value.item()
        elif self.library.__name__ == "torch":
            copy.copy_(self.library.tensor(value))
        else:
            copy.set(value)
        return copy

    def _view(self, name: str, value: Array, dtype: str) -> View:
        if (_gpu_of(value) if is_tensor(value) else None) != self.gpu:
            raise ValueError(f"`{name}` is on another device than the other arrays")
        if is_tensor(value):
            view = _dlpack.view(value, None if self.gpu is None else self.stream)
        else:
            is_plain = value.flags.c_contiguous and value.flags.aligned
            view = View(value.ctypes.data, value.shape, str(value.dtype), is_plain, value)
        if view.dtype != dtype:
            raise TypeError(f"`{name}` holds {view.dtype}: convert it to {dtype}")
        if not view.is_contiguous:
            raise ValueError(f"`{name}` is not contiguous: pass a contiguous copy")
        return view
