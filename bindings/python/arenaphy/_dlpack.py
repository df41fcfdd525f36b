"""Where another library's tensor lies, by DLPack."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class View(NamedTuple):
    """The memory stays alive as long as `owner` does."""

    address: int
    shape: tuple[int, ...]
    dtype: str
    is_contiguous: bool
    owner: object


def view(tensor: Any, stream: int | None) -> View:
    """Has the tensor's library order its own work before what follows on `stream`."""
    # DLPack calls CUDA's default stream 1.
    capsule = tensor.__dlpack__() if stream is None else tensor.__dlpack__(stream=stream or 1)
    raw = _Tensor.from_address(_open_capsule(capsule, b"dltensor"))
    shape = tuple(raw.shape[: raw.ndim]) if raw.ndim else ()
    is_contiguous, step = True, 1
    for axis in reversed(range(raw.ndim if raw.strides else 0)):
        is_contiguous &= shape[axis] == 1 or raw.strides[axis] == step
        step *= shape[axis]
    dtype = f"{_KINDS.get(raw.code, 'unknown')}{raw.bits * raw.lanes}"
    return View(raw.data + raw.byte_offset, shape, dtype, is_contiguous, capsule)
