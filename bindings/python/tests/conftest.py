import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import on_gpu


@pytest.fixture(params=["numpy", "torch", "cupy"])
def put(request: pytest.FixtureRequest) -> Callable[[Any], Any]:
    """Copies a NumPy array to each library that this machine has, and but for NumPy to the GPU."""
    if request.param == "numpy":
        return np.array
    library = on_gpu(request.param)
    return library.asarray if request.param == "cupy" else lambda it: library.tensor(it).cuda()


@pytest.fixture
def corpus() -> Path:
    if "ARENAPHY_CORPUS" not in os.environ:
        pytest.skip("ARENAPHY_CORPUS is not set")
    return Path(os.environ["ARENAPHY_CORPUS"])


@pytest.fixture
def cli() -> Callable[..., str]:
    """Runs the command line, which these tests compare the package with."""
    if "ARENAPHY_BINARY" not in os.environ:
        pytest.skip("ARENAPHY_BINARY is not set")
    return lambda *words: subprocess.check_output(
        [os.environ["ARENAPHY_BINARY"], *map(str, words)], text=True
    )
