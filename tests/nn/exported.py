"""Exports networks from PyTorch, and compares arenaphy with ONNX Runtime on each.

exported.py FOLDER [FLAGS OF `arenaphy infer`]

FOLDER keeps the models, laid out as the corpus's are. Those that it has are not exported again.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from harness import compare
from torch import Tensor, nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(*normed(inputs, outputs, 3, stride), nn.ReLU(), *normed(outputs, outputs, 3, 1))
        self.shortcut = nn.Sequential(*(normed(inputs, outputs, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def normed(inputs: int, outputs: int, kernel: int, stride: int, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)


class Calling(nn.Module):
    """Some modules, and a function that calls them."""

    def __init__(self, call: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.call, self.parts = call, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.call(x, *self.parts)


def masked(x: Tensor, embedding: nn.Module, encoder: nn.Module) -> Tensor:
    tokens = (x.abs() * 20).long().clamp(max=49)
    future = torch.ones(x.shape[1], x.shape[1]).triu(1) > 0
    padding = (tokens > 25) & (torch.arange(x.shape[1]) > 0)
    return encoder(embedding(tokens), mask=future, src_key_padding_mask=padding, is_causal=False)


def unet(x: Tensor, down: nn.Module, up: nn.Module, mix: nn.Module) -> Tensor:
    small = down(x)
    smooth = functional.interpolate(small, scale_factor=2, mode="bilinear")
    return mix(torch.cat([x, up(small), smooth], 1))


def excited(x: Tensor, body: nn.Module, gate: nn.Module) -> Tensor:
    features = body(x)
    return features * gate(features)


NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet18": (resnet18, (1, 3, 224, 224)),
    "encoder_layer": (
        lambda: Calling(lambda x, layer: layer(x), nn.TransformerEncoderLayer(256, 8, 1024, activation="gelu", batch_first=True)),
        (2, 128, 256),
    ),
    "masked_encoder": (
        lambda: Calling(
            masked,
            nn.Embedding(50, 24),
            nn.TransformerEncoder(nn.TransformerEncoderLayer(24, 2, 40, batch_first=True, norm_first=True), 2, enable_nested_tensor=False),
        ),
        (3, 77),
    ),
    "mlp": (
        lambda: nn.Sequential(
            nn.Linear(37, 300), nn.BatchNorm1d(300), nn.SiLU(), nn.Dropout(), nn.Linear(300, 70), nn.LayerNorm(70),
            nn.LeakyReLU(), nn.Linear(70, 19), nn.Softplus(), nn.Linear(19, 5), nn.LogSoftmax(1),
        ),
        (131, 37),
    ),
    "cnn_1d": (
        lambda: nn.Sequential(
            nn.Conv1d(2, 24, 7, padding=3, padding_mode="reflect"), nn.ELU(), nn.MaxPool1d(2),
            nn.Conv1d(24, 36, 3, dilation=4, groups=3), nn.GroupNorm(4, 36), nn.PReLU(36),
            nn.Conv1d(36, 36, 5, 2, groups=36), nn.Tanh(), nn.AvgPool1d(3, 2, 1, ceil_mode=True),
            nn.ConvTranspose1d(36, 10, 4, 2, 1, groups=2), nn.InstanceNorm1d(10, affine=True),
        ),
        (3, 2, 500),
    ),
    "unet": (
        lambda: Calling(unet, nn.Sequential(*normed(5, 20, 3, 2), nn.Mish()), nn.ConvTranspose2d(20, 9, 3, 2, 1, 1),
                        nn.Sequential(nn.Conv2d(34, 8, (3, 5), padding=(2, 2), dilation=(2, 1)), nn.PixelShuffle(2))),
        (2, 5, 22, 18),
    ),
    "mobile": (
        lambda: Calling(
            excited,
            nn.Sequential(*normed(3, 40, 3, 1), nn.Hardswish(), *normed(40, 40, 3, 1, 40), nn.ReLU6(), *normed(40, 24, 1, 1),
                          *normed(24, 24, 5, 2, 24), *normed(24, 48, 1, 1), *normed(48, 96, 3, 1, 48)),
            nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(96, 96, 1), nn.Hardsigmoid()),
        ),
        (2, 3, 61, 47),
    ),
    "lstm": (lambda: Calling(lambda x, cells: cells(x)[0], nn.LSTM(10, 33, 2, batch_first=True, bidirectional=True)), (7, 50, 10)),
    "gru": (lambda: Calling(lambda x, cells, head: head(cells(x)[1][-1]), nn.GRU(2, 64, 2), nn.Linear(64, 11)), (128, 2, 2)),
}  # fmt: skip


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    network, x = make(), torch.randn(shape)
    # One pass in training mode gives batch normalisation some statistics.
    network.train()(x)
    folder.mkdir(parents=True, exist_ok=True)
    model = str(folder / "model.onnx")
    torch.onnx.export(network.eval(), (x,), model, input_names=["x"], output_names=["y"],
                      dynamic_axes={"x": {0: "first"}}, opset_version=17, dynamo=False)  # fmt: skip
    np.save(folder / "input_x.npy", x.numpy())
    np.save(folder / "output_y.npy", onnxruntime.InferenceSession(model).run(None, {"x": x.numpy()})[0])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for name in NETWORKS:
        if not (root / name / "output_y.npy").exists():
            export(name, root / name)
    verdicts = [compare(root / name, sys.argv[2:]) for name in NETWORKS]
    sys.exit(not all(verdicts))
