"""Runs `fake_gpu.py` in a process of its own, since a process loads one CUDA driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import SOURCE

NAMES = ["libcuda.so.1", "libcufft.so.12", "libnvrtc.so.13", "libnvrtc.so.12", "libnvidia-ml.so.1"]


@pytest.mark.parametrize("is_jetson", [False, True])
def test_gpu_tensors_take_the_right_way_on_the_right_stream(is_jetson, tmp_path):
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-z,nodelete", "-DMODERN"]
    driver = tmp_path / "libcuda.so"
    subprocess.check_call(["cc", *flags, SOURCE / "tests/it/fake_cuda.c", "-o", driver])
    for name in NAMES:
        (tmp_path / name).symlink_to(driver)
    settings = {
        "LD_LIBRARY_PATH": str(tmp_path),
        "ARENAPHY_CACHE_DIR": str(tmp_path / "kernels"),
        "FAKE_INTEGRATED": str(int(is_jetson)),
    }
    cases = [Path(__file__).with_name(name) for name in ("fake_gpu.py", "test_cuda.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *cases]
    subprocess.check_call(command, env={**os.environ, **settings})
