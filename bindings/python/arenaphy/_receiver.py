"""Planning and running receivers."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from . import _native, _settings
from ._arrays import Array, on_host
from ._job import with_room
from ._plan import Plan
from ._settings import Path, Size

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NUMBERS = {"cf32": "float32", "ci16": "int16", "ci8": "int8", "cu8": "uint8"}


class Options(TypedDict, total=False):
    """The command line's flags of the same names."""

    device: str
    threads: int
    budget: Size
    format: str
    sample_rate: float
    antennas: int
    detector: str
    keep: Sequence[str]
    """Any of "symbols", "llrs" and "channel", for results to carry."""


def _encode(config: Path, options: Options, **extras: object) -> str:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    device, threads = options.get("device", "auto"), options.get("threads", 1)
    place = _settings.place(device, threads, options.get("budget"))
    return _settings.encode(
        {"config": _settings.config(config, **options), "place": place, **extras}
    )


def plan(config: Path, *, board: Path | None = None, **options: Unpack[Options]) -> Plan:
    """Plans a config, given as a path or as TOML. Reserves nothing, and needs no GPU."""
    fields = json.loads(_native.plan(_encode(config, options, board=board)))
    return Plan(**{**fields, "items": [tuple(item) for item in fields["items"]]})


class Result:
    """A burst, a block or a frame. The fields of its JSON line are attributes, such as `crc_ok`.

    `symbols`, `llrs` and `channel` are flat, and empty unless they are kept.
    """

    def __init__(self, row: tuple[bytes, bytes, bytes, bytes, bytes]) -> None:
        vars(self).update(json.loads(row[0]))
        self.payload = row[1]
        self.symbols = np.frombuffer(row[2], np.complex64)
        self.llrs = np.frombuffer(row[3], np.float32)
        self.channel = np.frombuffer(row[4], np.complex64)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __repr__(self) -> str:
        small = {
            name: it for name, it in vars(self).items() if not isinstance(it, (bytes, np.ndarray))
        }
        return f"Result({', '.join(f'{name}={it!r}' for name, it in small.items())})"


class Receiver:
    """Samples in, results out, in memory that is reserved once."""

    def __init__(self, config: Path, **options: Unpack[Options]) -> None:
        """Raises MemoryError, before it reserves anything, if the plan passes its budget."""
        settings = _encode(config, options)
        self._handle, self._format, self._stride = with_room(_native.receiver, settings)

    def feed(self, samples: Array) -> list[Result]:
        """Takes (samples, antennas), or the format's own numbers interleaved, cut anywhere."""
        array, numbers = on_host(samples), np.dtype(_NUMBERS[self._format])
        if self._format == "cf32" and np.iscomplexobj(array):
            array = array.astype(np.complex64, copy=False)
        elif array.dtype != numbers:
            raise TypeError(f"the format is {self._format}, but the samples are {array.dtype}")
        if array.size and array.ndim > 1 and array[0].nbytes != self._stride:
            antennas = self._stride // (2 * numbers.itemsize)
            raise ValueError(f"the samples have the shape {array.shape}, not (samples, {antennas})")
        array = np.ascontiguousarray(array)
        return list(
            map(Result, _native.feed(self._handle, (array.ctypes.data, array.nbytes)) or [])
        )

    def finish(self) -> list[Result]:
        """Ends the input, and gives its last results. The next input starts at sample 0."""
        return list(map(Result, _native.finish(self._handle)))

    def schedule(self, slot: int, **grant: object) -> None:
        """Adds a 5G grant, with the keys of `[[nr.pusch]]`, before its slot has been fed."""
        _native.schedule(self._handle, _settings.encode({"slot": slot, **grant}))


def rx(config: Path, recording: Path, **options: Unpack[Options]) -> Iterator[Result]:
    """Decodes a SigMF, NPY, WAV, SDRangel or raw file, in constant memory."""
    return _results(with_room(_native.receiver, _encode(config, options, recording=recording))[0])


def _results(handle: object) -> Iterator[Result]:
    while (rows := _native.feed(handle, None)) is not None:
        yield from map(Result, rows)
    yield from map(Result, _native.finish(handle))
