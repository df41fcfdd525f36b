"""What arenaphy asks of the driver for GPU tensors. `test_fake_driver.py` runs these.

The fake driver runs no kernel, so they check where the bytes go and on which stream. A module
stands in for CuPy, with its tensors in the host's memory.
"""

import contextlib
import ctypes
import os
import sys
import types
from typing import NamedTuple

import numpy as np
import pytest
from support import CELL, CLASSIFIER, RNG, TWO_PASSES, Foreign, gaussian, slots, write_picker

import arenaphy
from arenaphy import cuda, ops

IS_JETSON = os.environ["FAKE_INTEGRATED"] == "1"
STREAM = 0x5000


class Call(NamedTuple):
    name: str
    stream: int
    to: int
    source: int
    size: int


calls = []
# What a test wants done at each launch.
at_launch = []


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_uint64] * 4)
def observe(name, *arguments):
    call = Call(name.decode(), *arguments)
    calls.append(call)
    if call.name == "fill":
        ctypes.memset(call.to, call.source, call.size)
    elif call.size:
        # A copy between ranges that overlap is undefined.
        overlaps = abs(call.to - call.source) < call.size
        ctypes.memset(call.to, 0, call.size) if overlaps else ctypes.memmove(*call[2:])
    elif call.name in ("launch", "graph"):
        for action in at_launch:
            action()


driver = ctypes.CDLL("libcuda.so.1")
ctypes.c_void_p.in_dll(driver, "fake_observer").value = ctypes.cast(observe, ctypes.c_void_p).value
open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor:
    device = contextlib.nullcontext()

    def __init__(self, array, ordinal=0):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.data = types.SimpleNamespace(ptr=array.ctypes.data)
        self.ordinal, self.streams = ordinal, []

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, stream):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        device = (ctypes.c_int32 * 2).from_address(open_capsule(capsule, b"dltensor") + 8)
        device[:] = self.__dlpack_device__()
        return capsule

    def astype(self, dtype, order, copy):
        return Tensor(self.array.astype(dtype, order, copy=copy))

    def __setitem__(self, key, value):
        self.array[key] = value

    def set(self, values):
        self.array[...] = values

    def get(self):
        calls.append(Call("get", 0, 0, 0, self.array.nbytes))
        return self.array.copy()


sys.modules["cupy"] = cupy = types.ModuleType("cupy")
cupy.ndarray, cupy.empty = Tensor, lambda shape, dtype: Tensor(np.empty(shape, dtype))
cupy.cuda = types.SimpleNamespace(
    get_current_stream=lambda _: types.SimpleNamespace(ptr=STREAM), Device=contextlib.nullcontext
)


@pytest.fixture(autouse=True)
def release_while_the_observer_lives():
    yield
    calls.clear()
    ops.release()


def during(work):
    calls.clear()
    work()
    return list(calls)


def named(made, *names):
    return [call for call in made if call.name in names]


def test_a_librarys_own_tensors_are_queued_on_its_stream_and_others_are_waited_for():
    h, g, out = (Tensor(gaussian(4, 4)) for _ in range(3))
    ops.matmul(h, g, out=out)
    made = during(lambda: ops.matmul(h, g, out=out))
    assert {(call.name, call.stream) for call in made} == {("launch", STREAM), ("record", STREAM)}
    assert h.streams == [-1, -1]
    assert during(lambda: ops.matmul(Foreign(h), g, out=out))[-1].name == "wait for all"
    assert h.streams[-1] == STREAM
    made = during(lambda: ops.matmul(Foreign(h), Foreign(g), out=Foreign(out)))
    assert h.streams[-1] == 1 and named(made, "launch")[0].stream == 0
    with pytest.raises(ValueError, match="another device"):
        ops.matmul(h, Tensor(g.array, ordinal=1))


def test_ldpc_stays_on_the_gpu():
    bits, llrs = Tensor(np.ones((3, 200), int)), Tensor(np.ones((3, 700))[:, :600])
    for work in (lambda: ops.ldpc_encode(bits, 2, 20), lambda: ops.ldpc_decode(llrs, 2, 20)[1]):
        assert isinstance(work(), Tensor)
        made = during(work)
        assert named(made, "launch") and {call.stream for call in made} == {STREAM}
        assert not named(made, "get", "upload", "download", "wait")


def test_a_model_takes_its_inputs_where_an_upload_would_put_them(tmp_path):
    binding = during(lambda: calls.append(arenaphy.Model(write_picker(tmp_path), device="cuda")))
    model = binding.pop()
    given = {"values": RNG.random(8, np.float32), "places": np.arange(3), "floor": np.ones(1, "f4")}
    tensors, seen = {name: Tensor(array) for name, array in given.items()}, []
    model(tensors)
    sources = [tensor.data.ptr for tensor in tensors.values()]
    ins = [call for call in during(lambda: model(tensors)) if call.source in sources]
    at_launch[:] = [lambda: seen.append([ctypes.string_at(it.to, it.size) for it in ins])]
    made = during(lambda: model(tensors))
    at_launch.clear()
    assert seen[0] == [array.tobytes() for array in given.values()]
    assert {call.stream for call in made} == {STREAM} and made[-1].name == "wait"
    assert [call.size for call in made[-3:-1]] == [12, 3]
    if not IS_JETSON:
        assert not named(made, "get", "upload", "download")
        assert ins[0].to == named(binding, "upload")[-1].to
        assert made[-3].source == named(binding, "download")[-1].source


@pytest.mark.skipif(IS_JETSON, reason="its kernels read the samples in pinned memory")
@pytest.mark.parametrize("on_host", [(), (0, 4, 7, 8)])
def test_5g_kernels_find_each_slot_where_an_upload_would_put_it(on_host):
    binding = during(lambda: calls.append(arenaphy.Receiver(**CELL, device="cuda")))
    receiver, slot_bytes = binding.pop(), slots()[0].nbytes
    # Each program's upload in each lane, by where it goes.
    ports = {call.to: call.size for call in named(binding, "upload") if call.size > slot_bytes}
    for slot in (2, 3, 5):
        receiver.schedule(slot, **TWO_PASSES)
    for slot in range(40):
        samples, found = RNG.integers(-99, 99, slots()[0].shape, np.int16), []

        def look(samples=samples, found=found):
            upload = named(calls, "upload")[-1:]
            if upload and not found:
                port = ctypes.string_at(upload[0].to, ports[upload[0].to])
                found.append(samples.tobytes() in port)

        def feed(slot=slot, samples=samples):
            for index, part in enumerate(np.array_split(samples, 3), 3 * slot):
                receiver.feed(part if index in on_host else Tensor(part))

        at_launch[:] = [look]
        made = during(feed)
        at_launch.clear()
        # A slot that ends on the host is uploaded whole, by its graph.
        assert named(made, "graph") if 3 * slot + 2 in on_host else found == [True]
        if 3 * slot + 2 in on_host:
            assert slot_bytes // 3 in [call.size for call in named(made, "download")]
    # The diagnosis has spent its ration of excerpts by now.
    assert sum(call.size for call in named(made, "get", "upload", "download")) < slot_bytes / 10


def test_a_waveform_that_the_host_reads_gets_one_copy():
    receiver = arenaphy.Receiver(CLASSIFIER, device="cuda", antennas=1)
    samples = Tensor(gaussian(1000))
    made = during(lambda: receiver.feed(samples))
    ours = [call for call in made if 0 <= call.source - samples.data.ptr < 8000]
    assert {(call.name, call.stream) for call in ours} == {("download", STREAM)}
    assert sum(call.size for call in ours) == 8000 and not named(made, "get")


def test_events_and_waits_reach_the_driver():
    start, end = cuda.Event(), cuda.Event()
    assert during(start.record) == [Call("record", STREAM, 0, 0, 0)]
    assert during(lambda: end.record(types.SimpleNamespace(cuda_stream=7)))[0].stream == 7
    assert end.query() and start.elapsed_time(end) == pytest.approx(1)
    assert [call.name for call in during(cuda.synchronize)] == ["wait for all"]
    on_cpu = cuda.Event(device="cpu")
    on_cpu.record()
    with pytest.raises(ValueError, match="different devices"):
        start.elapsed_time(on_cpu)


def test_the_gpu_and_its_memory_are_shown():
    assert cuda.is_available() and cuda.get_device_name() == "Fake"
    assert cuda.mem_get_info() == (8000 << 20, 8192 << 20)
    before = cuda.memory_reserved(), cuda.memory_reserved("cpu")
    planner = arenaphy.Planner(device="cuda")
    planner.persistent("state", (1 << 17,))
    planner.bind()
    assert (cuda.memory_reserved() - (1 << 20), cuda.memory_reserved("cpu")) == before
