"""Times models beside ONNX Runtime on one core, and on the GPU, and prints a table of each.

    python benches/models.py target/release/arenaphy [FOLDER...] [--cuda]

Each FOLDER has input_NAME.npy files, and it or its parent has model.onnx. Without any, the models are
those of networks.py. Times are medians, from the fastest of 15 rounds in which the two take turns.
The floor counts plain f32 arithmetic and memory with no cache, so Winograd's method, int8 or a small
model can beat it.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import Record, floor_us, heading, output_of, records, row

SECONDS = 0.15
ROUNDS = 15
MIB = 2**20


def model_of(folder: Path) -> Path:
    return next(path for path in (folder / "model.onnx", folder.parent / "model.onnx") if path.exists())


def name_of(folder: Path) -> str:
    return str(folder.relative_to(model_of(folder).parents[1]))


def inputs_of(folder: Path) -> dict[str, Path]:
    return {path.stem.removeprefix("input_"): path for path in folder.glob("input_*.npy")}


def peak_bytes() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status.get("VmHWM", status["VmRSS"]).split()[0])


def onnx_runtime(folder: Path) -> Record:
    """With all its optimisations, and with its buffers bound, which leaves out most of Python's time."""
    python_bytes = peak_bytes()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model_of(folder), options, ["CPUExecutionProvider"])
    inputs = {name: np.load(path) for name, path in inputs_of(folder).items()}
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


def infer(binary: Path, folder: Path, device: str, *flags: object) -> list[Record]:
    given = [f"--input={name}={path}" for name, path in inputs_of(folder).items()]
    return records(binary, "infer", model_of(folder), *given, "--device", device, "--threads", 1, *flags)


def floor_of(binary: Path, folder: Path, device: str) -> str:
    stages = [line for line in infer(binary, folder, device, "--stages") if line["type"] == "stage"]
    return f"{floor_us(binary, device, stages):,.1f}"


def report_cpu(binary: Path, folder: Path) -> None:
    theirs: list[Record] = []
    ours: list[Record] = []
    for _ in range(ROUNDS):
        theirs.append(json.loads(output_of(sys.executable, __file__, binary, folder, "--peer")))
        ours.append(infer(binary, folder, "cpu", "--repeat", theirs[-1]["runs"])[-1])
    peer, own = min(theirs, key=lambda run: run["us"]), min(ours, key=lambda run: run["latency_us"]["p50"])
    micros, memory = own["latency_us"]["p50"], own["memory"]
    times = f"{micros:,.1f}", floor_of(binary, folder, "cpu"), f"{peer['us']:,.1f}", f"{peer['us'] / micros:.2f}"
    sizes = memory["arena_bytes"], memory["peak_bytes"], peer["peak"], peer["python"]
    row(name_of(folder), *times, *(f"{size / MIB:.1f}" for size in sizes))


def report_gpu(binary: Path, folder: Path) -> None:
    cells = [name_of(folder), floor_of(binary, folder, "cuda")]
    for precision in ("f32", "f16"):
        try:
            run = infer(binary, folder, "cuda", "--precision", precision, "--repeat", 500)[-1]
            cells += [f"{run['latency_us']['p50']:,.1f}", f"{run['memory']['arena_bytes'] / 1e6:.2f}"]
        except SystemExit as failure:
            if "overflows f16" not in str(failure):
                raise
            cells += ["overflows", ""]
    row(*cells)


def report(binary: Path, folders: list[Path], on_gpu: bool) -> None:
    times = "µs", "floor, µs", "ONNX Runtime, µs", "times as fast"
    heading("one core", *times, "arena, MiB", "process, MiB", "its process, MiB", "of which Python")
    for folder in folders:
        report_cpu(binary, folder)
    if on_gpu:
        print()
        heading("GPU", "f32 floor, µs", "f32, µs", "arena, MB", "f16, µs", "arena, MB")
        for folder in folders:
            report_gpu(binary, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--cuda", action="store_true", help="also time the GPU")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    binary, folders = arguments.binary.resolve(), [folder.resolve() for folder in arguments.folders]
    if arguments.peer:
        print(json.dumps(onnx_runtime(folders[0])))
        return
    with tempfile.TemporaryDirectory() as built:
        if not folders:
            output_of(sys.executable, Path(__file__).with_name("networks.py"), built)
        report(binary, folders or sorted(Path(built).iterdir()), arguments.cuda)


if __name__ == "__main__":
    main()
