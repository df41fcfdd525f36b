"""What the native half checks of each array, whoever calls it."""

import sys

import numpy as np
import pytest
from support import Foreign, check, gaussian

from arenaphy import Planner, Receiver, _job, _native, ops
from arenaphy._arrays import Space


class Early(Foreign):
    """As a library from before DLPack 1."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


def frozen(array):
    array.flags.writeable = False
    return array


def misaligned(*shape):
    return np.zeros(8 * np.prod(shape) + 1, np.uint8)[1:].view(np.complex64).reshape(shape)


@pytest.mark.parametrize("wrap", [Foreign, Early])
def test_dlpack_tensors_are_used_in_place_and_given_back(wrap):
    h, g, out = gaussian(10, 2, 4)[1:], gaussian(4, 3), np.zeros((9, 2, 3), np.complex64)
    references = sys.getrefcount(out)
    ops.matmul(wrap(h), wrap(g), out=wrap(out))
    assert sys.getrefcount(out) == references
    check(out, h @ g)
    # The stride of an axis of one value means nothing.
    check(ops.matmul(wrap(h[::100]), g), h[:1] @ g)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_a_native_call_refuses_what_it_cannot_use(wrap):
    job = {"matmul": {"left": [4, 4], "right": [4, 4]}}
    native = _native.Operator(_job.settings(job, Space([]), {}))
    h, out, both = gaussian(4, 4), np.zeros((4, 4), np.complex64), gaussian(31)
    first, second = both[:16].reshape(4, 4), both[15:].reshape(4, 4)
    for arrays, kind, message in (
        ((h.T, h, out), ValueError, "not contiguous"),
        ((h[::-1], h, out), ValueError, "not contiguous"),
        ((h, h, np.zeros((4, 8), np.complex64)[:, ::2]), ValueError, "`out` is not contiguous"),
        ((h.astype(complex), h, out), TypeError, "holds complex128: convert it to complex64"),
        ((h.view(np.float64), h, out), TypeError, "holds float64"),
        ((h[:3], h, out), ValueError, r"has the shape \(3, 4\)"),
        ((h, h, out.reshape(16)), ValueError, r"`out` has the shape \(16,\), not \(4, 4\)"),
        ((misaligned(4, 4), h, out), ValueError, "not aligned to 4 bytes"),
        ((first, h, second), ValueError, "`out` overlaps"),
        ((second, h, first), ValueError, "`out` overlaps"),
        # Before 2.1, NumPy itself refuses to export it.
        ((h, h, frozen(h.copy())), (TypeError, BufferError), "can be written|readonly"),
        ((h, out), ValueError, "2 arrays for 3"),
    ):
        with pytest.raises(kind, match=message):
            native.run(list(map(wrap, arrays)), [(4, 4)], (0, 0))
    for stranger in (h.ctypes.data, h.tolist(), h.astype(">c8"), h.astype(object)):
        with pytest.raises(TypeError):
            native.run([stranger, h, out], [(4, 4)], (0, 0))
    with pytest.raises(ValueError, match=r"not \(2, 2\)"):
        native.run([h, h, out[:1].reshape(2, 2)], [(2, 2)], (0, 0))
    assert not out.any()


def test_a_tensor_on_another_device_is_never_read():
    h = gaussian(4, 4)
    elsewhere = Foreign(h)
    elsewhere.__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(ValueError, match="DLPack type 8"):
        ops.matmul(h, elsewhere)
    elsewhere.__dlpack_device__ = lambda: (2, 0)
    with pytest.raises(ValueError, match="another device"):
        ops.matmul(Foreign(h), elsewhere)


def test_a_wrong_out_is_left_as_it_was():
    out = np.zeros(8, np.float32)
    with pytest.raises(TypeError, match="holds float32"):
        ops.fft(gaussian(8), out=out)
    assert not out.any()


def test_only_the_external_tensors_that_are_written_must_be_writable():
    planner = Planner(device="cpu")
    planner.external("doubled", (4,))[...] = 2 * planner.external("x", (4,))
    pipeline, x, doubled = planner.bind(), frozen(gaussian(4)), gaussian(4)
    pipeline.run(x=x, doubled=Foreign(doubled))
    check(doubled, 2 * x)
    with pytest.raises(TypeError, match="`doubled` must be an array that can be written"):
        pipeline.run(x=doubled, doubled=x)
    with pytest.raises(ValueError, match="`doubled` overlaps `x`"):
        pipeline.run(x=doubled, doubled=doubled)


def test_an_array_that_a_stage_keeps_outlives_its_pipeline():
    planner, kept = Planner(device="cpu"), []
    planner.stage("keep", kept.append, reads=[planner.constant("ones", np.ones(1 << 16))])
    planner.bind().run()
    del planner
    assert kept[-1].sum() == 1 << 16


def test_no_samples_give_no_results():
    receiver = Receiver("[wifi]", device="cpu")
    assert receiver.feed(np.zeros((0, 1), np.complex64)) == []
    assert receiver.feed(Foreign(np.zeros(0, np.float32))) == []
