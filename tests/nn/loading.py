"""Checks that a model with large weights of mixed sizes is loaded within its plan.

loading.py [FLAGS OF `arenaphy infer`]

An allocator may keep the memory of the smaller tensors while the largest is read.
"""

import sys
import tempfile
from pathlib import Path

import onnx
from harness import infer

sys.path.append(str(Path(__file__).parents[2] / "benches"))
from networks import Network, input_for


def main(path: Path) -> bool:
    net = Network([1, 2048])
    x = net.input
    for width in (3800, 2048, 3700, 2600):
        x = net.apply("Relu", net.linear(x, width))
    model = net.model(x.name)
    onnx.save(model, path)
    memory = infer(path, {"x": input_for(model, 0)}, sys.argv[1:]).summary["memory"]
    print(memory)
    return bool(memory["peak_bytes"] <= memory["planned_bytes"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(Path(folder, "model.onnx")) else 1)
