"""Writes detector.onnx: a small model that says what each channel's spectrogram shows.

python3 detector.py

It needs onnx. Its weights are set here and not trained, for a noise floor near -78 dB in each bin.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# From the highest and the mean level of a channel's bins, in dB, to noise, tone and wideband.
WEIGHTS = np.array([[0, 1, 0], [0, -1, 1]], np.float32)
BIASES = np.array([0, -25, 71], np.float32)


def main() -> None:
    nodes = [
        helper.make_node("ReduceMean", ["spectrograms"], ["levels"], axes=[1], keepdims=0),
        helper.make_node("ReduceMax", ["levels"], ["highest"], axes=[1]),
        helper.make_node("ReduceMean", ["levels"], ["mean"], axes=[1]),
        helper.make_node("Concat", ["highest", "mean"], ["features"], axis=1),
        helper.make_node("Gemm", ["features", "weights", "biases"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["scores"], axis=1),
    ]
    graph = helper.make_graph(
        nodes,
        "detector",
        [helper.make_tensor_value_info("spectrograms", TensorProto.FLOAT, ["channels", "frames", "bins"])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["channels", 3])],
        [numpy_helper.from_array(WEIGHTS, "weights"), numpy_helper.from_array(BIASES, "biases")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, Path(__file__).with_name("detector.onnx"))


if __name__ == "__main__":
    main()
