"""Compiles kernels with the NVRTC of one JetPack, for that JetPack's GPUs.

Fails on a compiler error, and on a stack frame or a spill in what ptxas makes of the result.
Usage: kernels.py TOOLS VERSION PATH..., with TOOLS/cuda-VERSION/lib in LD_LIBRARY_PATH. A PATH
is a .cu file, or a file that `arenaphy compile` wrote: a kernel at the sizes of a real config.
"""

import ctypes
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

KERNELS = Path(__file__).resolve().parent.parent / "kernels"


class Toolkit(NamedTuple):
    soname: str
    assembler: str
    # The architecture that NVRTC compiles for, and the GPU that ptxas assembles that for.
    gpus: list[tuple[int, int]]


TOOLKITS = {
    # NVRTC 10.2 for x86 knows no Tegra architecture and comes with no ptxas.
    "10.2": Toolkit("libnvrtc.so.10.2", "11.8", [(50, 53), (60, 62), (70, 72)]),
    "11.8": Toolkit("libnvrtc.so.11.2", "11.8", [(72, 72), (87, 87)]),
    "12.6": Toolkit("libnvrtc.so.12", "12.6", [(87, 87)]),
    "13.0": Toolkit("libnvrtc.so.13", "13.0", [(87, 87), (110, 110)]),
}

# A source's own macros are for common sizes. These are the largest detectors, which need the most
# registers. They take long, so two toolkits compile them, for their oldest GPU.
ML, KBEST, EP = "SEARCH=3 SEARCH_EXACT=1", "SEARCH=4 SEARCH_SURVIVORS=32", "SEARCH=5"
WIDE_SEARCH = "ANTENNAS=64 STREAMS=8 SEARCH_THREADS=32 COLOURED=1"
LARGEST_WITH = ("10.2", "12.6")
LARGEST = {
    "equalize.cu": [
        "ANTENNAS=64 STREAMS=4 GROUP=8",
        "ANTENNAS=64 STREAMS=16 GROUP=16",
        "ANTENNAS=64 STREAMS=16 GROUP=32 COLOURED=1",
        "ANTENNAS=64 STREAMS=16 GROUP=32 COLOURED=1 DETECTOR=1",
    ],
    "search.cu": [
        f"{WIDE_SEARCH} SYMBOL_BITS=2 {ML}",
        f"{WIDE_SEARCH} SYMBOL_BITS=8 SEARCH=4 SEARCH_SURVIVORS=64",
        f"{WIDE_SEARCH} SYMBOL_BITS=8 {EP}",
    ],
    "nr_detect.cu": [f"ANTENNAS=16 LAYERS=8 {search}" for search in ("", ML, KBEST, EP)],
}

# In a cubin: a section type, an attribute in such a section, and a form of attribute.
NV_INFO, FRAME_SIZE, SIZED_VALUE = 0x70000000, 0x11, 4

# A file of the kernel cache starts with this many bytes of checksum.
DIGEST = 32

# An array indexed at run time has to live on the stack.
CANARY = b"""extern "C" __global__ void canary(int* x) {
    int table[64];
    for (int i = 0; i < 64; ++i) table[x[i] & 63] = i;
    x[0] = table[x[64] & 63];
}"""


class KernelError(Exception):
    pass


def strings(items: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(items))(*items)


class Nvrtc:
    def __init__(self, soname: str) -> None:
        self.library = ctypes.CDLL(soname)

    def ptx(self, name: str, source: bytes, architecture: int, macros: str = "") -> bytes:
        headers = sorted(KERNELS.glob("*.cuh"))
        texts = strings([header.read_bytes() for header in headers])
        names = strings([header.name.encode() for header in headers])
        program = ctypes.c_void_p()
        self.library.nvrtcCreateProgram(
            ctypes.byref(program), source, name.encode(), len(headers), texts, names
        )
        options = [b"--std=c++14", b"--gpu-architecture=compute_%d" % architecture]
        options += [f"-D{macro}".encode() for macro in macros.split()]
        try:
            if self.library.nvrtcCompileProgram(program, len(options), strings(options)):
                raise KernelError(self.text(program, "ProgramLog").decode())
            # As src/device/cuda/nvrtc.rs does, for the Nano's half arithmetic.
            return self.text(program, "PTX").replace(b".target sm_50", b".target sm_53")
        finally:
            self.library.nvrtcDestroyProgram(ctypes.byref(program))

    def text(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self.library[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self.library[f"nvrtcGet{what}"](program, buffer)
        return buffer.value


def assemble(ptxas: Path, ptx: bytes, gpu: int) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_bytes(ptx)
        command = [str(ptxas), f"--gpu-name=sm_{gpu}", "-o", str(cubin), str(source)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise KernelError(result.stdout + result.stderr)
        return cubin.read_bytes()


def cubin_frames(cubin: bytes) -> list[int]:
    """The frame size of each function, spills included, from the attributes in `.nv.info`."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    stride, count = struct.unpack_from("<HH", cubin, 0x3A)
    frames = []
    for index in range(count):
        kind, at, size = struct.unpack_from("<4xI16xQQ", cubin, table + index * stride)
        end = at + size
        while kind == NV_INFO and at < end:
            form, attribute, length = struct.unpack_from("<BBH", cubin, at)
            if attribute == FRAME_SIZE:
                frames.append(struct.unpack_from("<8xI", cubin, at)[0])
            at += 4 + (length if form == SIZED_VALUE else 0)
    return frames


def judge(image: bytes, ptxas: Path, gpu: int) -> None:
    cubin = image if image.startswith(b"\x7fELF") else assemble(ptxas, image.rstrip(b"\0"), gpu)
    frames = cubin_frames(cubin)
    if not frames:
        raise KernelError("no kernel is defined")
    if any(frames):
        raise KernelError(f"a stack frame or a spill of {max(frames)} bytes: see `ptxas -v`")


def main() -> None:
    tools, version, *paths = sys.argv[1:]
    toolkit = TOOLKITS[version]
    nvrtc = Nvrtc(toolkit.soname)
    ptxas = Path(tools) / f"cuda-{toolkit.assembler}" / "bin" / "ptxas"

    try:
        judge(nvrtc.ptx("canary.cu", CANARY, toolkit.gpus[0][0]), ptxas, toolkit.gpus[0][1])
        sys.exit(f"NVRTC {version}: the check missed a kernel with a stack frame")
    except KernelError as error:
        if "a stack frame" not in str(error):
            raise

    files = [Path(path) for path in paths]
    sources = [(file, "", *gpu) for file in files if file.suffix == ".cu" for gpu in toolkit.gpus]
    largest = LARGEST if version in LARGEST_WITH else {}
    sources += [(file, it, *toolkit.gpus[0]) for file in files for it in largest.get(file.name, [])]
    cached = [file for file in files if file.suffix != ".cu"]
    images = [(file, "", 0, int(re.findall(r"-sm(\d+)-", file.name)[0])) for file in cached]
    failures = 0
    for file, macros, architecture, gpu in sources + images:
        try:
            text = file.read_bytes()
            if architecture:
                image = nvrtc.ptx(file.name, text, architecture, macros)
            else:
                image = text[DIGEST:]
            judge(image, ptxas, gpu)
        except KernelError as error:
            print(f"{file.name} {macros}, NVRTC {version}, sm_{gpu}: {error}")
            failures += 1
    print(f"NVRTC {version}: {len(sources)} sources, {len(images)} cached, {failures} failures")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
