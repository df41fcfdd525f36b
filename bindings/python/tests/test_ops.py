"""The operators against NumPy, in every library that this machine has."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import RNG, check, gaussian

import arenaphy
from arenaphy import ops


def adjoint(matrix: Any) -> Any:
    return matrix.conj().swapaxes(-1, -2)


def test_channel_algebra(put: Callable[[Any], Any]) -> None:
    h, g = gaussian(3, 1, 5, 2, 4), gaussian(2, 5, 4, 3)
    check(ops.matmul(put(h), put(g)), h @ g)
    check(ops.receive_covariance(put(h), 0.5), h @ adjoint(h) + 0.5 * np.eye(2))
    check(ops.sample_covariance(put(h)), h @ adjoint(h) / 4)
    check(ops.mean_power(put(h), [0, -1]), np.mean(abs(h) ** 2, (0, -1), keepdims=True))
    precoders = adjoint(h) @ np.linalg.inv(h @ adjoint(h) + 0.1 * np.eye(2))
    check(ops.precode(put(h), 0.1), precoders / np.linalg.norm(precoders, axis=-2, keepdims=True))
    a, tau, f = (
        gaussian(2, 1, 2, 3, 2, 5, 4),
        RNG.random((2, 1, 3, 5), np.float32),
        np.arange(6) / 7,
    )
    want = np.einsum("bratxpn,brtpf->bratxnf", a, np.exp(-2j * np.pi * tau[..., None] * f))
    check(ops.cir_to_ofdm_channel(f, put(a), put(tau)), want)


def test_detection(put: Callable[[Any], Any]) -> None:
    h, bits = gaussian(2, 50, 6, 3), RNG.integers(2, size=(2, 50, 3, 2))
    x = ((1 - 2 * bits) @ [1, 1j] / np.sqrt(2)).astype(np.complex64)
    y, errors = (h @ x[..., None])[..., 0], np.linalg.inv(adjoint(h) @ h).diagonal(0, -1, -2).real
    symbols, variances = ops.equalize(put(y), put(h), 0.1, "zf")
    check(symbols, x)
    check(variances, 0.1 * errors)
    check(ops.sinr(put(h), np.full((2, 50), 0.1), "zf"), 10 / errors)
    check(ops.demap(symbols, 0.5, "qpsk"), 4.0 - 8 * bits)
    coloured = np.broadcast_to(0.05 * (np.eye(6) + 0.5), (2, 50, 6, 6))
    for detector in ("ml", "kbest", "ep"):
        for noise in (0.1, coloured):
            check((ops.detect(put(y), put(h), noise, "qpsk", detector) < 0) * 1, bits)


def test_transforms(put: Callable[[Any], Any]) -> None:
    x = gaussian(2, 3, 20)
    check(ops.fft(put(x)), np.fft.fft(x))
    data = put(x.copy())
    assert ops.fft(data, axes=2, inverse=True, out=data) is data
    check(data, np.fft.ifft2(x))
    layout = (32, [4, 2, 2], range(-10, 10))
    samples = ops.ofdm_modulate(put(x), *layout)
    check(samples[:, 4], x[:, 0].sum(-1) / np.sqrt(32))
    check(ops.ofdm_demodulate(samples, *layout), x)


def test_the_ray_sum_of_equal_rays(put: Callable[[Any], Any]) -> None:
    rays = np.tile(
        np.array([0, np.pi / 2, 0, np.pi / 2, 0, 0, 0, 0, 10], np.float32), (1, 2, 20, 1)
    )
    rest = ([[0.8, 0.2]], [[0, 1e-6]], np.zeros((1, 16)), np.zeros((1, 4)), np.zeros((1, 4)), [0])
    gains, delays = ops.ray_sum(put(rays), *rest, subclusters=False)
    check(gains, np.reshape([4, 2], (1, 1, 1, 2, 1)))
    check(delays * 1e6, np.array([[0, 1]]))


def test_channel_draws_do_not_depend_on_the_batch_or_the_device(put: Callable[[Any], Any]) -> None:
    channel = arenaphy.Channel("cdl-b", doppler=50)
    whole, part = (
        arenaphy.Channels(channel, 2, 3, batch=n, times=4, sample_rate=1e3) for n in (5, 2)
    )
    assert part.delays.max() == pytest.approx(478.34e-9)
    check(part.draw(3, out=put(np.empty(part.shape, np.complex64))), whole.draw()[3:])


def test_a_budget_below_the_operands_gives_the_same_result() -> None:
    h, g = gaussian(200_000, 2, 8), gaussian(8, 3)
    assert (ops.matmul(h, g, budget="20 MiB") == ops.matmul(h, g)).all()
    with pytest.raises(MemoryError):
        ops.matmul(h, g, budget="1 MiB")


def test_wrong_arguments_raise_ordinary_exceptions() -> None:
    h, y = gaussian(5, 4, 4), gaussian(5, 4)
    wrong: list[tuple[type[Exception], str, Callable[[], object]]] = [
        (ValueError, "`y` has the shape", lambda: ops.equalize(y[:3], h, 0.1)),
        (ValueError, "`noise` has the shape", lambda: ops.equalize(y, h, [1, 2])),
        (ValueError, "use kbest or ep", lambda: ops.detect(y, h, 0.1, "qam64", "ml")),
        (ValueError, "overlaps", lambda: ops.matmul(h, h, out=h)),
        (ValueError, "`out` has the shape", lambda: ops.matmul(h, h, out=y)),
        (ValueError, "at least 1", lambda: ops.equalize(y[:0], h[:0], 0.1)),
        (TypeError, "can be written", lambda: ops.matmul(h, h, out=np.broadcast_to(h, h.shape))),
        (TypeError, "must be real", lambda: ops.sinr(h, 1j)),
    ]
    for kind, message, attempt in wrong:
        with pytest.raises(kind, match=message):
            attempt()


def test_a_model_takes_integers_exactly(corpus: Path) -> None:
    folder = corpus / "exported/zadoff_chu_int64"
    x, root = np.load(folder / "inputs/x.npy"), np.load(folder / "inputs/root.npy")
    model = arenaphy.Model(folder / "model.onnx", device="cpu")
    # The sequence has 839 values, so only the whole of this root is the same one.
    for same in (root, root.astype(np.float32), root + 839 * (2**30 + 1)):
        check(model({"x": x, "root": same})["y"], np.load(folder / "outputs/y.npy"))
    for rounded in (root + 0.5, root * np.float64(2**60), root.astype(np.uint64) + 2**63):
        with pytest.raises(ValueError, match="is not exactly one"):
            model({"x": x, "root": rounded})


def test_a_model_gives_what_onnx_runtime_gave(corpus: Path) -> None:
    folder = corpus / "models/aerial_llrnet"
    given, want = np.load(folder / "input_input.npy"), np.load(folder / "output_dense_1.npy")
    model = arenaphy.Model(folder / "model.onnx", shapes={"input": given.shape}, device="cpu")
    check(model({"input": given})["dense_1"], want)
    with pytest.raises(ValueError, match="the model's inputs"):
        model({"input": given[1:]})
