import gc
import weakref

import numpy as np
import pytest

import arenaphy
from arenaphy import Kernel, Planner, blocks, ops

DEVICES = ["cpu", *["cuda"] * arenaphy.cuda.is_available()]
rng = np.random.default_rng(0)


def noise(*shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


@pytest.fixture(params=DEVICES)
def planner(request):
    return Planner(device=request.param)


def test_views_and_arithmetic_are_numpys(planner):
    gains, x = noise(5), noise(4, 6, 10)
    formulas = [
        lambda x: x[1:, ::2, -1].transpose(1, 0).reshape(-1),
        lambda x: (2 - x[..., None, 5:] * gains).conj() / (1 + abs(x[0, 0, :5]) ** 2),
        lambda x: np.log10(np.maximum(x.real * x.imag, 0.5)).mean((0, -1)),
        lambda x: (gains * x[:, :, :5] * 1j).sum(1) - np.exp(x[:, 0, 5:]),
        lambda x: abs(x).argmax(-1),
        lambda x: (x.real > 0.25) * 3.0,
    ]
    tensor = planner.input("x", x.shape)
    for index, formula in enumerate(formulas):
        planner.output(str(index), formula(tensor))
    results = planner.bind().run(x=x)
    for index, formula in enumerate(formulas):
        assert results[str(index)].shape == formula(x).shape
        np.testing.assert_allclose(results[str(index)], formula(x), rtol=1e-4, atol=1e-5)


def test_filters_keep_their_state_until_a_reset(planner):
    taps, template, stream = rng.normal(size=21), noise(9), noise(2, 192)
    x = planner.input("x", (2, 64))
    planner.output("filtered", blocks.fir(x, taps, decimation=4))
    planner.output("real", blocks.fir(x.real, taps))
    planner.output("matched", blocks.correlate(x, template))
    planner.output("power", blocks.spectrogram(x, 32, window="rectangular"))
    pipeline = planner.bind()
    runs = [pipeline.run(x=block) for block in np.split(stream, 3, 1)]
    got = {name: np.concatenate([run[name] for run in runs], 1) for name in runs[0]}
    for row, samples in enumerate(stream):
        filtered = np.convolve(samples, taps)[:192]
        np.testing.assert_allclose(got["filtered"][row], filtered[::4], atol=1e-4)
        np.testing.assert_allclose(got["real"][row], filtered.real, atol=1e-4)
        np.testing.assert_allclose(
            got["matched"][row], np.correlate(samples, template, "full")[:192], atol=1e-4
        )
        spectra = np.fft.fftshift(np.fft.fft(samples.reshape(6, 32)), 1) / 32
        np.testing.assert_allclose(got["power"][row], abs(spectra) ** 2, atol=1e-5)
    pipeline.reset()
    np.testing.assert_array_equal(pipeline.run(x=stream[:, :64])["filtered"], runs[0]["filtered"])


def test_a_coded_mimo_link_runs_in_one_arena(planner):
    payloads, h = rng.integers(256, size=(2, 38)), noise(4, 2)
    sent = blocks.append_crc(planner.input("payloads", payloads.shape, "uint8"), "16")
    bits = blocks.rate_match(
        blocks.ldpc_encode(blocks.unpack(sent), 2, 32), 2, 32, 960, interleaving=4
    )
    streams = blocks.map_bits(blocks.scramble(bits, 77).reshape(2, 5, 48, 4), "qam16")
    grid = planner.persistent("grid", (2, 6, 48))
    grid[0, 0, 0::2] = grid[1, 0, 1::2] = 1.0
    grid[:, 1:] = streams
    heard = ops.matmul(h, grid.reshape(2, -1)).reshape(4, 6, 48) + 0.03 * noise(4, 6, 48)

    channels = blocks.least_squares(heard, [(0, k, k % 2, 1) for k in range(48)])
    symbols, variances = blocks.equalize_symbols(
        heard[:, 1:].transpose(1, 2, 0), channels[0], 0.002
    )
    llrs = (
        blocks.quantize(ops.demap(symbols, variances, "qam16"))
        .transpose(2, 0, 1, 3)
        .reshape(2, 960)
    )
    soft = blocks.rate_recover(blocks.scramble(llrs, 77), 2, 32, interleaving=4)
    messages, converged = blocks.ldpc_decode(soft, 2, 32)
    planner.output("payloads", messages[:, :38])
    planner.output("passed", blocks.check_crc(messages, "16") * converged)
    results = planner.bind().run(payloads=payloads)
    np.testing.assert_array_equal(results["payloads"], payloads)
    assert results["passed"].tolist() == [1, 1]


def test_a_stage_gets_arrays_and_its_exception_reaches_the_caller(planner):
    def running_median(x, median, count):
        assert not x.flags.writeable
        if x[0, 0] < 0:
            raise KeyError("negative")
        median[...] = np.median(x, -1)
        count += 1

    x, count = planner.input("x", (3, 2), "float32"), planner.persistent("count", (), "int32")
    median = planner.scratch("median", (2,), "float32")
    planner.stage("median", running_median, reads=[x.transpose()], writes=[median, count])
    source = 'extern "C" __global__ void halve(float* x) { x[threadIdx.x] /= 2; }'
    planner.stage(
        "halve",
        lambda x: np.divide(x, 2, out=x),
        writes=[median],
        kernel=Kernel(source, "halve", block=[2]),
    )
    planner.output("median", median)
    pipeline = planner.bind()
    with pytest.raises(KeyError, match="negative"):
        pipeline.run(x=-np.ones((3, 2)))
    pipeline.write(count, 40)
    assert pipeline.run(x=[[1, 8], [9, 2], [4, 6]])["median"].tolist() == [2, 3]
    assert pipeline.read(count) == 41


def test_external_arrays_are_changed_in_place_with_no_arena_for_them():
    x, response = noise(64, 256), noise(256)
    want = np.fft.ifft(np.fft.fft(x) * response)
    planner = Planner(device="cpu")
    pulses = planner.external("pulses", x.shape)
    pulses[...] = ops.fft(ops.fft(pulses) * response, inverse=True)
    assert planner.plan().arena_bytes < x.nbytes
    pipeline = planner.bind()
    assert pipeline.run(pulses=x) == {}
    np.testing.assert_allclose(x, want, atol=1e-4)
    memory = pipeline.memory()
    assert response.nbytes <= memory.allocated_bytes <= memory.peak_bytes <= memory.reserved_bytes
    with pytest.raises(TypeError, match="complex128"):
        pipeline.run(pulses=x.astype(complex))


def test_a_model_gives_what_onnx_runtime_gave(planner, corpus):
    folder = corpus / "exported/resize_nearest"
    inputs = {path.stem: np.load(path) for path in (folder / "inputs").iterdir()}
    tensors = {name: planner.input(name, x.shape, x.dtype) for name, x in inputs.items()}
    for name, tensor in blocks.model(folder / "model.onnx", tensors).items():
        planner.output(name, tensor)
    results = planner.bind().run(inputs)
    for path in (folder / "outputs").iterdir():
        np.testing.assert_allclose(results[path.stem], np.load(path), atol=1e-3)


def test_a_plan_for_a_board_says_whether_it_fits():
    for rows, fits in ((100, True), (2000, False)):
        planner = Planner(board="nano-2gb")
        planner.persistent("rows", (rows, 2**17))
        assert planner.plan().fits == fits
        with pytest.raises(ValueError if fits else MemoryError):
            planner.bind()


def test_mistakes_are_refused_where_they_are_made():
    planner, other = Planner(device="cpu"), Planner(device="cpu").input("y", (4,))
    x = planner.input("x", (4,), "int8")
    for mistake, kind, message in (
        (lambda: ops.fft(x), ValueError, r"cannot wire `x` \(i8 \[4\]\) to `values` of Fft"),
        (lambda: x + other, ValueError, "not a tensor of this planner"),
        (lambda: x + np.ones(3), ValueError, "`x`"),
        (lambda: np.tanh(x), ValueError, "no function `tanh`"),
        (lambda: np.sort(x), TypeError, "no values"),
        (lambda: x[4], IndexError, "range"),
        (lambda: x.reshape(3), ValueError, "another number"),
        (lambda: planner.input("x", (1,)), ValueError, "already"),
        (lambda: planner.input("z", (1,), complex), TypeError, "complex128"),
    ):
        with pytest.raises(kind, match=message):
            mistake()
    pipeline = planner.bind()
    for arrays in ({}, {"x": np.zeros(5)}, {"x": [1, 2, 3, 300]}, {"x": np.full(4, 0.5)}):
        with pytest.raises(ValueError):
            pipeline.run(arrays)
    with pytest.raises(ValueError, match="finished"):
        x + 1


def test_a_dropped_pipeline_frees_its_stages():
    def stage(x):
        pass

    planner, alive = Planner(device="cpu"), weakref.ref(stage)
    planner.stage("idle", stage, reads=[planner.input("x", (1,))])
    planner.bind().run(x=[0])
    del planner, stage
    gc.collect()
    assert alive() is None
