"""Ways to add a node to a random graph, each with attributes and operands that ONNX defines a result for.

An operator that jumps, such as a comparison, only reads values that are the same in every runtime.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from graphs import FLOATS, INTEGERS, SIGNED, TYPES, Graph, UnsuitableError, onnx_type

NUMBERS = [*FLOATS, *INTEGERS]
SOME_AXES = range(1, 5)


def arithmetic(g: Graph) -> None:
    x = g.operand(NUMBERS)
    operator = g.pick(["Add", "Sub", "Mul", "Min", "Max", "Sum", "Mean", "PRelu"])
    g.add(operator, [x, g.pick([x, *[g.given(g.beside(x))] * 5])], rounds=True)


def division(g: Graph) -> None:
    x = g.operand(NUMBERS, exact=True)
    drawn = g.beside(x)
    # The least integer over -1 would stop an x86 process.
    divisor = g.given(np.where((drawn == 0) | (drawn == np.int64(-1)), 3, drawn), drawn.dtype)
    value = g.values[x]
    if g.between(0, 1):
        g.add("Div", [x, divisor], rounds=True)
    else:
        # ONNX Runtime takes fmod in float64.
        g.add("Mod", [x, divisor], fmod=int(value.dtype.kind == "f" or (value.itemsize < 8 and g.between(0, 1))))


def power(g: Graph) -> None:
    dtype = g.pick([*FLOATS, "int32", "int64"])
    base = g.draw(dtype, g.shape(2), small=True)
    exponent = g.rng.integers(-2, 7, base.shape[g.between(0, 2) :])
    g.add(
        "Pow",
        [g.given(np.where(base == 0, 2, base), dtype), g.given(exponent, g.pick([dtype, "int64", "float32"]))],
        rounds=True,
    )


def smooth(g: Graph) -> None:
    operator = g.pick(
        ["Tanh", "Sigmoid", "Erf", "Atan", "Softplus", "Softsign", "HardSwish", "Mish", "Gelu", "Selu", "Elu", "Celu"]
        + ["LeakyRelu", "HardSigmoid"]
    )
    attributes: dict[str, Any] = {}
    if operator in ("Selu", "Elu", "Celu", "LeakyRelu", "HardSigmoid") and g.between(0, 1):
        attributes["alpha"] = g.pick([0.3, 2.0])
    if operator == "Gelu":
        attributes["approximate"] = g.pick(["none", "tanh"])
    g.add(operator, [g.operand(FLOATS)], rounds=True, **attributes)


def steep(g: Graph) -> None:
    x, operator = g.operand(FLOATS, exact=True), g.pick(["Sqrt", "Log", "Reciprocal", "Exp", "Sin", "Cos"])
    if np.abs(g.values[x]).max(initial=0) > 1e4:
        raise UnsuitableError(operator)
    g.add(operator, [g.add("Abs", [x]) if operator in ("Sqrt", "Log") else x], rounds=True)


def stepped(g: Graph) -> None:
    operator = g.pick(["Abs", "Neg", "Relu", "Sign", "Floor", "Ceil", "Round", "ThresholdedRelu"])
    g.add(operator, [g.operand(NUMBERS, exact=True)])


def clip(g: Graph) -> None:
    x = g.operand(NUMBERS)
    limits = np.sort(g.draw(g.values[x].dtype, [2]))
    g.add("Clip", [x, *(g.pick([g.given(limit), ""]) for limit in limits)])


def choice(g: Graph) -> None:
    x = g.operand(NUMBERS, exact=True)
    # Near the same values, so that the last bits decide.
    near = g.values[x] + g.rng.integers(0, 2, g.values[x].shape).astype(g.values[x].dtype)
    other = g.given(g.pick([near, g.beside(x)]))
    test = g.add(g.pick(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]), [x, other])
    g.add("Where", [test, g.given(g.beside(x)), x])


def logic(g: Graph) -> None:
    x = g.operand(["bool"])
    g.add(g.pick(["And", "Or", "Xor", "Equal"]), [g.pick([x, g.add("Not", [x])]), g.given(g.beside(x))])


def unbounded(g: Graph) -> None:
    """Tests for NaN and infinity, also behind x - x and 0 * x."""
    values = g.draw(g.pick(FLOATS), [6])
    values[:3] = [np.nan, np.inf, -np.inf]
    x, zero = g.given(g.rng.permutation(values)), g.constant(0, values.dtype)
    x = g.pick([x, g.add("Sub", [x, x]), g.add("Mul", [x, zero]), g.add("Sign", [x])])
    operator = g.pick(["IsNaN", "IsInf", "Equal", "Less"])
    g.add(operator, [x] if operator.startswith("Is") else [x, zero])


def cast(g: Graph) -> None:
    x, to = g.operand(exact=True), g.pick(TYPES)
    value = g.values[x]
    if value.dtype.kind == "f" and to in INTEGERS:
        if np.abs(value).max(initial=0) >= 2**31:
            raise UnsuitableError("Cast")
        x = g.add("Abs", [x]) if to.startswith("u") else x
    g.add("Cast", [x], to=onnx_type(to))


def reduction(g: Graph) -> None:
    operator = g.pick(["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp", "Prod"])
    x = g.operand(FLOATS if operator == "LogSumExp" else NUMBERS, SOME_AXES)
    value = g.values[x]
    axes = [int(axis) for axis in g.rng.permutation(value.ndim)[: g.between(1, value.ndim)]]
    # ONNX Runtime sums integers in float64, and does not wrap them.
    is_large = value.dtype.kind != "f" and np.abs(value.astype(float)).max(initial=0) > 300
    is_long = operator == "Prod" and np.prod([value.shape[axis] for axis in axes]) > 3
    if value.size == 0 or (operator not in ("Max", "Min") and (is_large or is_long)):
        raise UnsuitableError(operator)
    if g.opset >= (13 if operator == "Sum" else 18):
        g.add(f"Reduce{operator}", [x, g.constant(axes)], rounds=True, keepdims=g.between(0, 1))
    else:
        g.add(f"Reduce{operator}", [x], rounds=True, keepdims=g.between(0, 1), axes=axes)


def extreme(g: Graph) -> None:
    x = g.operand(NUMBERS, SOME_AXES, exact=True)
    last: dict[str, Any] = {"select_last_index": g.between(0, 1)} if g.opset > 11 else {}
    g.add(g.pick(["ArgMax", "ArgMin"]), [x], axis=g.axis(x), keepdims=g.between(0, 1), **last)


def normalisation(g: Graph) -> None:
    x = g.operand(FLOATS, [3, 4], exact=True)
    value = g.values[x]
    operator = g.pick(["Softmax", "LogSoftmax", "LayerNormalization", "InstanceNormalization", "BatchNormalization"])
    if operator.endswith("max"):
        g.add(operator, [x], rounds=True, axis=g.axis(x))
        return
    size = value.shape[-1 if operator == "LayerNormalization" else 1]
    terms = [np.abs(g.draw(value.dtype, [size])) for _ in range(4 if operator == "BatchNormalization" else 2)]
    g.add(operator, [x, *map(g.given, terms)], rounds=True, epsilon=0.1)


def product(g: Graph) -> None:
    x = g.operand([*FLOATS, "int32", "int64", "uint32", "uint64"], SOME_AXES)
    value, columns = g.values[x], g.between(1, 9)
    if value.ndim == 2 and g.between(0, 1):
        across, turned = g.between(0, 1), g.between(0, 1)
        shape = [value.shape[1 - across], columns][:: -1 if turned else 1]
        operands = [x, g.given(g.draw(value.dtype, shape)), g.given(g.draw(value.dtype, [columns]))]
        g.add("Gemm", operands, rounds=True, transA=across, transB=turned, alpha=0.5, beta=g.pick([0.0, 1.0, -2.0]))
        return
    shape = g.pick([[*value.shape[:-2], value.shape[-1], columns], [value.shape[-1], columns], [value.shape[-1]]])
    g.add("MatMul", [x, g.given(g.draw(value.dtype, shape))], rounds=True)


def window(g: Graph) -> None:
    operator = g.pick(["Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    x = g.operand([*FLOATS, "int8", "uint8"] if operator == "MaxPool" else FLOATS, [3, 4])
    value = g.values[x]
    kernel = [g.between(1, min(3, size)) for size in value.shape[2:] if size]
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": [g.between(1, 2) for _ in kernel]}
    if value.size == 0:
        raise UnsuitableError(operator)
    if g.between(0, 2):
        attributes["pads"] = [g.between(0, size - 1) for size in kernel * 2]
    else:
        attributes["auto_pad"] = g.pick(["SAME_UPPER", "SAME_LOWER", "VALID"] if min(kernel) > 1 else ["VALID"])
    if operator.endswith("Pool"):
        if operator == "AveragePool":
            attributes["count_include_pad"] = g.between(0, 1)
        ceil_mode = int("pads" in attributes and g.opset >= 19 and g.between(0, 1))
        g.add(operator, [x], rounds=operator == "AveragePool", ceil_mode=ceil_mode, **attributes)
        return
    if "pads" in attributes:
        attributes["dilations"] = [g.between(1, 2) for _ in kernel]
    groups, each = g.pick([1, value.shape[1]]), g.between(1, 3)
    shape = [groups * each, value.shape[1] // groups] if operator == "Conv" else [value.shape[1], each]
    weights, bias = g.draw(value.dtype, shape + kernel), g.draw(value.dtype, [groups * each])
    g.add(operator, [x, g.pick([g.given, g.constant])(weights), g.given(bias)], rounds=True, group=groups, **attributes)


def resize(g: Graph) -> None:
    is_linear = g.between(0, 2) == 0
    x = g.operand(["float32"] if is_linear else ["float32", "int32", "uint8", "int8"], [2, 4])
    shape = g.values[x].shape
    usual = [0.2, 0.3, 1 / 3, 0.5, 0.6, 0.7, 1, 1.01, 1.5, 2, 2.4, 3, g.rng.uniform(0.1, 3)]
    scales = [1] * (len(shape) - 2) + [max(g.pick(usual), 1.01 / max(size, 1)) for size in shape[-2:]]
    attributes: dict[str, Any] = {"mode": "linear" if is_linear else "nearest"}
    if g.opset < 11:
        g.add("Resize", [x, g.constant(scales, "float32")], rounds=is_linear, **attributes)
        return
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    mappings += ["tf_half_pixel_for_nn"] * (g.opset < 13) + ["half_pixel_symmetric"] * (g.opset >= 19)
    attributes["coordinate_transformation_mode"] = g.pick(mappings)
    attributes["nearest_mode"] = g.pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    nothing = g.constant([], "float32")
    sizes = [int(size * scale) for size, scale in zip(shape, scales, strict=True)]
    how = g.pick([[g.constant(scales, "float32")], [nothing, g.constant(sizes)]])
    g.add("Resize", [x, nothing, *how], rounds=is_linear, **attributes)


def rearrangement(g: Graph) -> None:
    x = g.operand(ranks=SOME_AXES)
    value, axis = g.values[x], g.axis(x)
    size = value.shape[axis]
    match g.between(0, 6):
        case 0:
            g.add("Transpose", [x], perm=g.rng.permutation(value.ndim).tolist())
        case 1:
            g.add("Reshape", [x, g.constant(g.pick([[-1], [0, -1], value.shape[::-1]]))])
        case 2:
            start, end, step = g.pick(
                [(g.between(0, size), 2**63 - 1, g.between(1, 3)), (-1, -(2**63), -g.between(1, 2))]
            )
            g.add("Slice", [x, *(g.constant([one]) for one in (start, end, axis, step))])
        case 3:
            g.add("Concat", [x, g.given(g.draw(value.dtype, value.shape)), x][: g.between(2, 3)], axis=axis)
        case 4:
            g.add("Tile", [x, g.constant([g.between(1, 2) for _ in value.shape])])
        case 5:
            g.add("Expand", [x, g.constant([2, *(3 if size == 1 else 1 for size in value.shape)][-4:])])
        case _:
            g.add("Trilu", [x, g.given(g.between(-2, 2))], upper=g.between(0, 1))


def pad(g: Graph) -> None:
    x = g.operand(ranks=SOME_AXES)
    value = g.values[x]
    pads = [g.between(0, min(2, max(size - 1, 0))) for size in value.shape * 2]
    mode = g.pick(["constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)])
    g.add("Pad", [x, g.constant(pads), g.given(g.draw(value.dtype, []))], mode=mode)


def gather(g: Graph) -> None:
    x = g.operand(ranks=SOME_AXES)
    value, axis = g.values[x], g.axis(x)
    if value.size == 0:
        raise UnsuitableError("Gather")
    size, operator = value.shape[axis], g.pick(["Gather", "GatherElements", "GatherND"])
    if operator == "GatherND":
        columns = [g.rng.integers(-size, size, 3) for size in value.shape[: g.between(1, value.ndim)]]
        g.add(operator, [x, g.given(np.stack(columns, -1))])
        return
    shape = g.shape(g.between(0, 1)) if operator == "Gather" else [g.between(1, size) for size in value.shape]
    g.add(operator, [x, g.given(g.rng.integers(-size, size, shape), g.pick(["int32", "int64"]))], axis=axis)


def recurrence(g: Graph) -> None:
    x = g.operand(["float32"], [3], exact=True)
    steps, batch, size = g.values[x].shape
    operator, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, hidden = g.pick(["forward", "reverse", "bidirectional"]), g.between(1, 6)
    if not 0 < steps < 8:
        raise UnsuitableError(operator)
    sides, width = 1 + (direction == "bidirectional"), gates * hidden
    shapes = [[sides, width, size], [sides, width, hidden], [sides, 2 * width], [sides, batch, hidden]]
    *weights, state = (g.given(g.draw("float32", shape) / 8) for shape in shapes)
    lengths = g.pick(["", g.given(g.rng.integers(1, steps + 1, batch), "int32")])
    reset: dict[str, Any] = {"linear_before_reset": g.between(0, 1)} if operator == "GRU" else {}
    g.add(operator, [x, *weights, lengths, state], rounds=True, hidden_size=hidden, direction=direction, **reset)


def attention(g: Graph) -> None:
    dtype, keys = g.pick(FLOATS), g.between(2, 40)
    shapes = [[2, g.between(1, 20), 4], [2, 4, keys], [2, keys, 3]]
    query, key, value = (g.given(g.draw(dtype, shape) / 2) for shape in shapes)
    scores = g.add("MatMul", [query, key], rounds=True)
    mask = g.add("Cast", [g.given(g.rng.integers(0, 2, [keys]))], to=onnx_type("bool"))
    masked = g.add("Where", [mask, scores, g.constant(-30, dtype)])
    g.add("MatMul", [g.add("Softmax", [masked], rounds=True, axis=2), value])


def count(g: Graph) -> None:
    dtype, step = g.pick(SIGNED), g.pick([-3, 1, 2])
    start = int(g.draw(dtype, [])) // 2
    g.add("Range", [g.constant(one, dtype) for one in (start, start + step * g.between(1, 9) + 1, step)])


RECIPES: list[Callable[[Graph], None]] = [
    *[arithmetic, cast, rearrangement, resize, reduction] * 2,
    *[division, power, smooth, steep, stepped, clip, choice, logic, unbounded, extreme],
    *[normalisation, product, window, window, pad, gather, recurrence, attention, count],
]
