"""Times the examples that compose a pipeline, and GNU Radio's channeliser beside ours.

    cargo build --release --examples
    python benches/pipelines.py target/release/examples [--cuda]

The peer needs a Python that can import `gnuradio`. It only channelises, with a filter as long as
ours; our example also makes each channel's spectrogram and runs a model on them.
"""

import argparse
import importlib.util
import os
import time
from pathlib import Path

from measure import heading, records, row

CHANNELS, BRANCH_TAPS, BLOCK = 64, 16, 64 * 4096
ROUNDS = 3
EXAMPLES = ["own_link", "own_link --to-llrs", "pulse_compression", "channelizer"]


def peer_block_us(blocks: int = 200) -> float:
    import numpy
    from gnuradio import blocks as basic
    from gnuradio import gr
    from gnuradio.filter import pfb

    times = numpy.arange(CHANNELS * BRANCH_TAPS) - (CHANNELS * BRANCH_TAPS - 1) / 2
    taps = numpy.sinc(times / CHANNELS) * numpy.kaiser(len(times), 7.0) / CHANNELS
    noise = numpy.random.default_rng(1).standard_normal(2 * BLOCK, "float32").view("complex64")
    graph, channelizer = gr.top_block(), pfb.channelizer_ccf(CHANNELS, taps.tolist())
    head = basic.head(gr.sizeof_gr_complex, blocks * BLOCK)
    sink = basic.null_sink(gr.sizeof_gr_complex)
    graph.connect(basic.vector_source_c(noise.tolist(), True), head, channelizer)
    for channel in range(CHANNELS):
        graph.connect((channelizer, channel), (sink, channel))
    start = time.perf_counter()
    graph.run()
    return (time.perf_counter() - start) * 1e6 / blocks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("examples", type=Path, help="the folder of the built examples")
    parser.add_argument("--cuda", action="store_true")
    arguments = parser.parse_args()
    jobs = [f"{example} --device cpu --repeat 30" for example in EXAMPLES]
    if arguments.cuda:
        on_gpu = [f"{example} --device cuda" for example in [*EXAMPLES, "pulse_compression --cufft"]]
        jobs += on_gpu + [f"{job} --sms 8" for job in on_gpu]

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    heading("job", "p50 of the fastest round, µs", "arena, MiB")
    for job in jobs:
        name, *flags = job.split()
        rounds = [records(arguments.examples / name, *flags)[-1] for _ in range(ROUNDS)]
        fastest = min(summary["latency_us"]["p50"] for summary in rounds)
        row(f"`{job}`", f"{fastest:,.0f}", f"{rounds[0]['memory']['arena_bytes'] / 2**20:.1f}")
    if importlib.util.find_spec("gnuradio"):
        row("GNU Radio's channeliser", f"{min(peer_block_us() for _ in range(ROUNDS)):,.0f}", "")
    else:
        print("\nLeft out: this Python has no GNU Radio.")


if __name__ == "__main__":
    main()
