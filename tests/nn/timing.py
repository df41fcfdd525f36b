"""Times arenaphy beside ONNX Runtime on one core, and on the GPU if there is one.

timing.py FOLDER...

Each FOLDER has input_NAME.npy files, and it or its parent has model.onnx. Times are medians, from
the fastest of three rounds in which the two take turns.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from harness import RefusedError, infer, stored_inputs

SECONDS = 0.15
ROUNDS = 3


def peak_bytes() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status.get("VmHWM", status["VmRSS"]).split()[0])


def model_of(folder: Path) -> Path:
    return next(path for path in (folder / "model.onnx", folder.parent / "model.onnx") if path.exists())


def onnx_runtime(folder: Path) -> dict[str, float]:
    """With all its optimisations, and with its buffers bound, which leaves out most of Python's time."""
    python_bytes = peak_bytes()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model_of(folder), options, ["CPUExecutionProvider"])
    inputs = {name: np.load(path) for name, path in stored_inputs(folder).items()}
    outputs, binding = session.run(None, inputs), session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
    return {"us": 1e6 * float(np.median(times)), "runs": len(times), "peak": peak_bytes(), "python": python_bytes}


def report(folder: Path) -> None:
    model, inputs, theirs, ours = model_of(folder), stored_inputs(folder), [], []
    for _ in range(ROUNDS):
        theirs.append(json.loads(subprocess.check_output([sys.executable, __file__, "--peer", folder])))
        ours.append(infer(model, inputs, ["--device=cpu", f"--repeat={theirs[-1]['runs']}"]).summary)
    peer, own = min(theirs, key=lambda run: run["us"]), min(ours, key=lambda run: run["latency_us"]["p50"])
    micros, memory = own["latency_us"]["p50"], own["memory"]
    print(
        f"{folder.name}: {micros:.1f} µs, {memory['peak_bytes'] / 2**20:.1f} MiB "
        f"(arena {memory['arena_bytes'] / 2**20:.2f}); ONNX Runtime {peer['us']:.1f} µs, "
        f"{peer['peak'] / 2**20:.1f} MiB (Python's {peer['python'] / 2**20:.1f}); {peer['us'] / micros:.2f} times as fast"
    )


def report_gpu(folder: Path) -> None:
    for precision in ("f32", "f16"):
        flags = ["--device=cuda", f"--precision={precision}", "--repeat=200"]
        try:
            run = infer(model_of(folder), stored_inputs(folder), flags).summary
        except RefusedError as error:
            print(f"{folder.name} on the GPU in {precision}: {error}")
            return
        arena = run["memory"]["arena_bytes"] / 1e6
        print(f"{folder.name} on {run['processor']} in {precision}: {run['latency_us']['p50']:.1f} µs, arena {arena:.2f} MB")


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        print(json.dumps(onnx_runtime(Path(sys.argv[2]))))
    else:
        for name in sys.argv[1:]:
            report(Path(name))
            report_gpu(Path(name))
