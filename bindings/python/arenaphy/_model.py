"""ONNX models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ._arrays import Array, Space, dtype_of, gpu_of, on_host, on_own_gpu, shape_of
from ._job import Job, Shape
from ._settings import Path, Size, encode, place


def _exactly(name: str, value: Array, dtype: str) -> Array:
    """`value` in an input's type. Only a float that becomes another float may be rounded."""
    given, wanted = on_host(value), np.dtype(dtype)
    kinds = {given.dtype.kind, wanted.kind}
    if given.dtype == wanted or kinds == {"f"}:
        return given
    if not kinds <= set("biuf"):
        raise TypeError(f"input {name!r} is {dtype}, and cannot take {given.dtype}")
    with np.errstate(invalid="ignore"):
        converted = given.astype(wanted)
        is_kept = (converted.astype(given.dtype) == given) & ((converted < 0) == (given < 0))
    if "f" in kinds:
        # Past this, a float cannot tell an integer from the next.
        limit = 2**53 if np.float64 in (given.dtype, wanted) else 2**24
        whole = given if wanted.kind == "f" else converted
        is_kept &= (whole <= np.int64(limit)) & (whole >= np.int64(-limit))
    if not is_kept.all():
        raise ValueError(
            f"input {name!r} is {dtype}, and the {given.dtype} {given[~is_kept].flat[0]} is not "
            f"exactly one: give it as {dtype}"
        )
    return converted


def _for_gpu(name: str, value: Array, dtype: str, gpu: int) -> Array:
    """As `_exactly`, but a tensor stays on `gpu` unless its values have to be checked."""
    if gpu_of(value) == gpu:
        own = dtype_of(value) or dtype
        if own == dtype or "float" in own and "float" in dtype:
            return on_own_gpu(value, dtype)
    return _exactly(name, value, dtype)


class Model:
    """A model with its memory.

    Values go in and out in the types that the model declares. Half precision is exchanged as
    float32. Tensors on the model's GPU stay there, and the outputs then come in their library.
    """

    def __init__(
        self,
        path: Path,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        precision: str = "f32",
        device: str = "auto",
        threads: int = 1,
        budget: Size | None = None,
    ) -> None:
        """`shapes` gives the inputs whose sizes the model leaves open."""
        job = {"model": {"path": path, "precision": precision, "shapes": dict(shapes or {})}}
        self._job = Job(
            encode({"job": job, "place": place(device, threads, budget), "tiled": False})
        )
        self.inputs: dict[str, Shape] = {it.name: it.shape for it in self._job.inputs}
        self.outputs: dict[str, Shape] = {it.name: it.shape for it in self._job.outputs}

    def __call__(
        self, inputs: Mapping[str, Array], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """Runs it once, and waits for it."""
        for role, given, wanted in (
            ("inputs", inputs, self.inputs),
            ("outputs", out, self.outputs),
        ):
            shapes = wanted if given is None else {name: shape_of(it) for name, it in given.items()}
            if shapes != wanted:
                raise ValueError(f"the model's {role} are {wanted}, not {shapes}")
        rooms = None if out is None else [out[name] for name in self.outputs]
        gpu = self._job.native.gpu
        space = Space(
            it for it in rooms or inputs.values() if gpu is not None and gpu_of(it) == gpu
        )
        arrays = [
            _exactly(name, inputs[name], dtype)
            if space.gpu is None
            else _for_gpu(name, inputs[name], dtype, space.gpu)
            for name, _, dtype in self._job.inputs
        ]
        return dict(zip(self.outputs, self._job.run(space, arrays, rooms)))
