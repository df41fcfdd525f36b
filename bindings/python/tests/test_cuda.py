"""`arenaphy.cuda`, on the CPU and on the GPU if there is one."""

import gc
import time

import numpy as np
import pytest
from support import gaussian

from arenaphy import Planner, cuda, ops

MIB = 1 << 20


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * cuda.is_available()])
def test_memory_follows_what_is_bound(device):
    cuda.empty_cache()
    gc.collect()
    cuda.reset_peak_memory_stats(device)
    allocated, reserved = cuda.memory_allocated(device), cuda.memory_reserved(device)
    assert cuda.max_memory_allocated(device) == allocated

    planner = Planner(device=device)
    state = planner.persistent("state", (2, MIB // 4), "float32")
    # Swapping its rows needs a copy of it, as scratch.
    state[...] = state.transpose().reshape(2, -1)
    pipeline = planner.bind()
    assert cuda.memory_allocated(device) - allocated == 2 * MIB
    assert cuda.memory_reserved(device) - reserved == pipeline.memory().reserved_bytes >= 4 * MIB
    cuda.reset_peak_memory_stats(device)
    assert cuda.max_memory_allocated(device) - allocated == 2 * MIB
    pipeline.run()
    assert cuda.max_memory_allocated(device) - allocated == pipeline.memory().peak_bytes >= 4 * MIB
    assert f"{cuda.memory_reserved(device) / MIB:.2f} MiB" in cuda.memory_summary(device)

    del planner, state, pipeline
    assert (cuda.memory_allocated(device), cuda.memory_reserved(device)) == (allocated, reserved)
    assert cuda.max_memory_reserved(device) >= reserved + 4 * MIB
    cuda.reset_peak_memory_stats(device)
    assert cuda.max_memory_reserved(device) == reserved


def test_the_cache_of_operators_is_counted_until_it_is_emptied():
    cuda.empty_cache()
    gc.collect()
    before = cuda.memory_reserved("cpu")
    ops.ldpc_decode(gaussian(600).real, 2, 20)
    assert cuda.memory_reserved("cpu") > before
    cuda.empty_cache()
    assert cuda.memory_reserved("cpu") == before


def test_events_on_the_cpu_read_the_clock():
    start, end = cuda.Event(device="cpu"), cuda.Event(device="cpu")
    start.record()
    with pytest.raises(ValueError, match="record both"):
        start.elapsed_time(end)
    time.sleep(0.02)
    end.record()
    end.synchronize()
    cuda.synchronize("cpu")
    assert end.query() and 20 <= start.elapsed_time(end) == -end.elapsed_time(start)
    assert end.elapsed_time(end) == 0
    with pytest.raises(TypeError, match="no stream"):
        end.record(1234)


def test_a_device_that_is_not_there_is_refused():
    missing = cuda.device_count()
    for device in (missing, np.int64(missing), f"cuda:{missing}", -1):
        for ask in (cuda.get_device_properties, cuda.memory_allocated, cuda.synchronize):
            with pytest.raises(ValueError, match="there is no GPU"):
                ask(device)
    with pytest.raises(ValueError, match="unknown device"):
        cuda.Event(device="tpu")
    assert cuda.memory_stats() == cuda.memory_stats(0 if cuda.is_available() else "cpu")
