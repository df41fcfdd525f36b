"""Trains a small signal classifier in PyTorch, and exports it for classifier.toml.

python3 train.py [MODEL.onnx]

It needs torch and onnx, and takes about half a minute on one core. Its signals are simulated.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

LABELS = ["noise", "tone", "qpsk", "ofdm"]
WINDOW = 256
RNG = np.random.default_rng(0)
Samples = NDArray[np.complex128]


def noise(count: int) -> Samples:
    return (RNG.normal(size=count) + 1j * RNG.normal(size=count)) / np.sqrt(2)


def qpsk_symbols(count: int) -> Samples:
    return np.exp(0.5j * np.pi * RNG.integers(4, size=count))


def ofdm() -> Samples:
    size = int(RNG.choice([64, 128]))
    bins = np.abs(np.fft.fftfreq(size))
    used = (bins > 0) & (bins < RNG.uniform(0.25, 0.42))
    symbols = np.fft.ifft(qpsk_symbols(8 * size).reshape(8, size) * used)
    return np.hstack([symbols[:, -size // 4 :], symbols]).ravel()[RNG.integers(size) :]


def example(label: str) -> NDArray[np.float32]:
    """One window at unit power, as [I and Q, samples]."""
    clean = {
        "noise": lambda: noise(WINDOW),
        "tone": lambda: np.exp(2j * np.pi * RNG.uniform(-0.45, 0.45) * np.arange(WINDOW)),
        "qpsk": lambda: np.repeat(qpsk_symbols(WINDOW), RNG.integers(2, 9)),
        "ofdm": ofdm,
    }[label]()[:WINDOW]
    turns = RNG.uniform() + RNG.uniform(-0.02, 0.02) * np.arange(WINDOW)
    level = np.sqrt(np.mean(np.abs(clean) ** 2)) * 10 ** (-RNG.uniform(5, 35) / 20)
    heard = clean * np.exp(2j * np.pi * turns) + level * noise(WINDOW)
    heard /= np.sqrt(np.mean(np.abs(heard) ** 2))
    return np.stack([heard.real, heard.imag]).astype(np.float32)


def batch(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    classes = RNG.integers(len(LABELS), size=count)
    return torch.tensor(np.stack([example(LABELS[one]) for one in classes])), torch.tensor(classes)


def block(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(nn.Conv1d(inputs, outputs, kernel, 2), nn.BatchNorm1d(outputs), nn.ReLU())


def main() -> None:
    torch.manual_seed(0)
    head = [nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, len(LABELS))]
    network = nn.Sequential(block(2, 16, 9), block(16, 16, 5), *head)
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=800)
    for _ in range(schedule.total_steps):
        windows, classes = batch(48)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(windows), classes).backward()
        optimizer.step()
        schedule.step()

    deployed = nn.Sequential(network, nn.Softmax(1)).eval()
    windows, classes = batch(2000)
    print(f"right on {(deployed(windows).argmax(1) == classes).float().mean():.1%} of new windows")
    path = sys.argv[1] if len(sys.argv) > 1 else str(Path(__file__).with_name("classifier.onnx"))
    torch.onnx.export(deployed, (windows[:1],), path, input_names=["samples"], output_names=["scores"],
                      dynamic_axes={"samples": {0: "batch"}, "scores": {0: "batch"}}, dynamo=False)  # fmt: skip


if __name__ == "__main__":
    main()
