"""Tensors of PyTorch and CuPy, on their GPU. Tests that take `put` also run on NumPy and the CPU."""

import contextlib

import numpy as np
import pytest
from support import (
    CELL,
    CLASSIFIER,
    RNG,
    TWO_PASSES,
    Foreign,
    check,
    gaussian,
    on_gpu,
    slots,
    write_picker,
)

import arenaphy
from arenaphy import Planner, cuda, ops

# About a tenth of a second, in which work that does not wait its turn would read too soon.
DELAY_CYCLES = 1 << 28


def device_of(put):
    return "cpu" if put is np.array else "cuda"


def assert_like(result, array):
    assert type(result) is type(array) and result.device == array.device


class Streams:
    """One library, on a stream of its own that can be held up."""

    def __init__(self, name):
        self.library, self.is_torch = on_gpu(name), name == "torch"
        if self.is_torch:
            self.stream = self.library.cuda.Stream()
        else:
            self.stream = self.library.cuda.Stream(non_blocking=True)
            source = """extern "C" __global__ void spin(long long cycles) {
                for (long long start = clock64(); clock64() - start < cycles;) {}
            }"""
            self.spin = self.library.RawKernel(source, "spin")

    def put(self, array):
        tensor = self.library.tensor(array).cuda() if self.is_torch else self.library.asarray(array)
        cuda.synchronize()
        return tensor

    def is_busy(self):
        return not (self.stream.query() if self.is_torch else self.stream.done)

    @contextlib.contextmanager
    def late(self, *copies):
        """Makes the stream current, and queues each (to, from) behind a delay."""
        with self.library.cuda.stream(self.stream) if self.is_torch else self.stream:
            if self.is_torch:
                self.library.cuda._sleep(DELAY_CYCLES)
            else:
                self.spin((1,), (1,), (np.int64(DELAY_CYCLES),))
            for to, values in copies:
                to[...] = values
            yield


@pytest.fixture(params=["torch", "cupy"])
def streams(request):
    return Streams(request.param)


def test_ldpc_corrects_noise_where_its_tensors_lie(put):
    bits = RNG.integers(2, size=(2, 3, 200))
    codewords = ops.ldpc_encode(put(bits), 2, 20)
    check(codewords, ops.ldpc_encode(bits, 2, 20))
    sent = 1.0 - 2.0 * np.array(codewords.tolist())[..., 40:]
    llrs = 4 * (sent + 0.7 * RNG.normal(size=sent.shape))
    llrs[0, 0, :3] = np.nan, np.inf * sent[0, 0, 1], 1e9 * sent[0, 0, 2]
    llrs[1, 2] = RNG.normal(size=sent.shape[-1])
    # The slice is neither contiguous nor float32.
    decoded, converged = ops.ldpc_decode(put(llrs)[..., :600], 2, 20)
    for result in (codewords, decoded, converged):
        assert_like(result, put(bits))
    assert converged.tolist() == [[True] * 3, [True, True, False]]
    check(decoded.reshape(6, -1)[:5], bits.reshape(6, -1)[:5])
    # From the host, to the CPU and to this device.
    for device, given in (("cpu", put(llrs[..., :600])), (device_of(put), llrs[..., :600])):
        on_host, flags = ops.ldpc_decode(given, 2, 20, device=device)
        assert flags.tolist() == converged.tolist() and flags.dtype == bool
        check(on_host[0], bits[0])


def test_a_model_keeps_its_types_and_reports_its_faults(put, tmp_path):
    model = arenaphy.Model(write_picker(tmp_path), device=device_of(put))
    values = put(np.arange(16.0) - 7)[::2]
    given = {"values": values, "places": put(np.array([7, 0, -3])), "floor": np.array([2])}
    for places in (given["places"], put(np.array([7, 0, 5], np.int32))):
        results = model({**given, "places": places})
        assert results["picked"].tolist() == [7, -7, 3]
        assert results["rises"].tolist() == [True, False, True]
        assert_like(results["picked"], values)
    with pytest.raises(RuntimeError, match="index is outside"):
        model({**given, "places": put(np.array([0, 8, 0]))})
    with pytest.raises(ValueError, match="not exactly one"):
        model({**given, "places": put(np.array([0.5, 1, 2]))})
    for place in (put, np.array):
        out = {"picked": place(np.zeros(3, np.float32)), "rises": place(np.zeros(3, bool))}
        assert model(given, out=out)["picked"] is out["picked"]
        assert out["picked"].tolist() == [7, -7, 3]


def test_a_model_gives_the_same_from_either_side(put):
    path, samples = CLASSIFIER.with_suffix(".onnx"), RNG.normal(size=(8, 2, 256)).astype("f4")
    models = [
        arenaphy.Model(path, shapes={"samples": samples.shape}, device=device)
        for device in ("cpu", device_of(put))
    ]
    want = models[0]({"samples": put(samples)})["scores"]
    assert isinstance(want, np.ndarray) and want.std() > 0.01
    for place in (put, np.array, put):
        check(models[1]({"samples": place(samples)})["scores"], want)


def receive(receiver, chunks):
    # The third slot takes another program, and the fourth goes back.
    receiver.schedule(2, **TWO_PASSES)
    return [block for chunk in chunks for block in receiver.feed(chunk)] + receiver.finish()


def assert_same_blocks(got, want):
    assert [(it.slot, it.rnti, it.crc_ok, it.payload) for it in got if it.slot < 2] == [
        (it.slot, it.rnti, True, it.payload) for it in want[:4]
    ]
    assert len(got) == len(want) == 7
    for block, other in zip(got, want):
        assert block.snr_db == pytest.approx(other.snr_db, abs=0.01)
        assert block.llrs.size > 0
        np.testing.assert_allclose(block.llrs, other.llrs, atol=0.26)


def test_5g_gives_the_same_blocks_however_its_samples_come(put):
    receiver = arenaphy.Receiver(**CELL, device=device_of(put), keep=["llrs"])
    samples = np.tile(slots().reshape(-1, 4, 2), (2, 1, 1))
    want, parts = receive(receiver, [samples]), np.array_split(samples, 13)
    for chunks in (
        [put(samples)],
        map(put, parts),
        (put(part) if index % 3 else part for index, part in enumerate(parts)),
        map(put, np.array_split(samples.reshape(-1), 7)),
        [put(samples.repeat(2, 0))[::2]],
    ):
        assert_same_blocks(receive(receiver, chunks), want)
    with pytest.raises(TypeError, match="ci16, but the samples are float32"):
        receiver.feed(put(np.zeros(8, np.float32)))


@pytest.mark.parametrize("drift", [-2, 2])
def test_5g_slots_move_with_the_sampling_clock(put, drift):
    sent = slots().reshape(-1, 4, 2)
    # Only the first two slots of each frame are sent. By the last, they have moved past the prefix.
    frames = np.zeros((25, 10 * len(sent) + drift, 4, 2), np.int16)
    frames[:, : len(sent)] = sent
    receiver = arenaphy.Receiver(**CELL, device=device_of(put), keep=["llrs"])
    passed = [
        (block.slot, block.rnti)
        for frame in frames
        for block in receiver.feed(put(frame))
        if block.crc_ok and block.slot % 20 < 2 and abs(block.timing_offset_us) < 1.5
    ]
    assert len(passed) == 4 * len(frames)


def test_a_waveform_that_the_host_reads_takes_tensors_too(put):
    receiver = arenaphy.Receiver(CLASSIFIER, device=device_of(put), antennas=1)
    samples = np.concatenate([gaussian(1024), np.exp(0.3j * np.arange(1024))])
    want, got = (
        [(it.sample, it.label) for it in receiver.feed(chunk) + receiver.finish()]
        for chunk in (samples, put(samples))
    )
    assert got == want and len({label for _, label in got}) > 1


def test_an_operator_is_queued_on_the_current_stream(streams):
    h, g = gaussian(1000, 2, 4), gaussian(4, 3)
    late, ready, right = streams.put(0 * h), streams.put(h), streams.put(g)
    out = ops.matmul(late, right)
    with streams.late((late, late)):
        pass
    cuda.synchronize()
    with streams.late((late, ready)):
        ops.matmul(late, right, out=out)
        assert streams.is_busy()
    cuda.synchronize()
    assert not streams.is_busy()
    check(out, h @ g)


def test_a_tensor_of_another_library_is_waited_for_and_then_ready(streams):
    other = Streams("cupy" if streams.is_torch else "torch")
    h, g = gaussian(1000, 2, 4), gaussian(4, 3)
    ops.matmul(streams.put(h), streams.put(g))
    # Led by the other library, and then by none.
    for left, wrap in ((other.put(h), lambda it: it), (Foreign(other.put(h)), Foreign)):
        late, ready, out = streams.put(0 * g), streams.put(g), streams.put(0 * h @ g)
        with streams.late((late, ready)):
            ops.matmul(left, wrap(late), out=wrap(out))
            check(out, h @ g)


def test_receivers_and_models_follow_the_current_stream(streams, tmp_path):
    receiver, samples = arenaphy.Receiver(**CELL, keep=["llrs"]), slots().reshape(-1, 4, 2)
    late, ready = streams.put(0 * samples), streams.put(samples)
    with streams.late((late, ready)):
        assert [block.crc_ok for block in receiver.feed(late) + receiver.finish()] == [True] * 4
    model, values = arenaphy.Model(write_picker(tmp_path)), np.arange(8, dtype=np.float32)
    late, ready = streams.put(0 * values), streams.put(values)
    rest = {"places": streams.put(np.array([4, 5, 6])), "floor": streams.put(values[:1])}
    with streams.late((late, ready)):
        assert model({"values": late, **rest})["picked"].tolist() == [4, 5, 6]


def test_a_pipeline_works_on_tensors_where_they_lie(put):
    planner = Planner(device=device_of(put))
    x = planner.external("x", (32, 1024))
    planner.external("power", (32,), "float32")[...] = ops.fft(x).norm_sqr().max(1)
    assert not any("pinned" in name for name, *_ in planner.plan().items)
    pipeline = planner.bind()
    for _ in range(3):
        x, power = gaussian(32, 1024), put(np.zeros(32, np.float32))
        pipeline.run(x=put(x), power=power)
        check(power, (abs(np.fft.fft(x)) ** 2).max(1))


def test_a_gpu_tensor_that_cannot_be_used_in_place_is_refused(streams):
    h = streams.put(gaussian(5, 4, 4))
    shifted = h.reshape(-1)[1:17].reshape(4, 4)
    for left, out, kind, message in (
        (h[::2], None, ValueError, "not contiguous"),
        (shifted, None, ValueError, "not aligned to 16 bytes"),
        (h, h, ValueError, "overlaps"),
        (h, gaussian(5, 4, 4), ValueError, "another device"),
        (streams.put(np.ones((4, 4))), None, TypeError, "holds float64"),
    ):
        with pytest.raises(kind, match=message):
            ops.matmul(left, gaussian(4, 4), out=out)


def test_events_time_the_current_stream(streams):
    start, end, named = cuda.Event(enable_timing=True), cuda.Event(), cuda.Event()
    with streams.late():
        pass
    cuda.synchronize()
    start.record(streams.stream)
    with streams.late():
        end.record()
    named.record(streams.stream)
    assert not end.query() and not named.query()
    end.synchronize()
    assert end.query() and 20 < start.elapsed_time(end) < 5000
    assert named.elapsed_time(start) < 0


def test_the_gpu_is_the_one_that_torch_sees():
    torch = on_gpu("torch")
    assert cuda.is_available() and cuda.device_count() == torch.cuda.device_count()
    assert cuda.get_device_name(torch.device("cuda:0")) == torch.cuda.get_device_name(0)
    assert cuda.get_device_capability() == torch.cuda.get_device_capability(0)
    free, total = cuda.mem_get_info()
    assert 0 < free < total == pytest.approx(torch.cuda.mem_get_info(0)[1], rel=0.02)
