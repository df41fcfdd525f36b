import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest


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
