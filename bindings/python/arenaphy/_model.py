"""ONNX models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ._arrays import Array, Space, on_host, shape_of
from ._job import Job, Shape
from ._settings import Path, Size, encode, place


class Model:
    """A model with its memory. Values go in and out through the host, as float32."""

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
        self.inputs: dict[str, Shape] = {it["name"]: tuple(it["shape"]) for it in self._job.inputs}
        self.outputs: dict[str, Shape] = {
            it["name"]: tuple(it["shape"]) for it in self._job.outputs
        }

    def __call__(
        self, inputs: Mapping[str, Array], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """Runs it once."""
        for role, given, wanted in (
            ("inputs", inputs, self.inputs),
            ("outputs", out, self.outputs),
        ):
            shapes = wanted if given is None else {name: shape_of(it) for name, it in given.items()}
            if shapes != wanted:
                raise ValueError(f"the model's {role} are {wanted}, not {shapes}")
        arrays = [on_host(inputs[name]) for name in self.inputs]
        rooms = None if out is None else [out[name] for name in self.outputs]
        return dict(zip(self.outputs, self._job.run(Space([]), arrays, rooms)))
