#!/usr/bin/env python3
"""Times the Wi-Fi receiver on one core, as multiples of real time, beside an optional peer.

The peer's command is given a cf32 file and a number of passes, and must decode all of them.
"""

import argparse
import os
import shlex
import tempfile
import time
from pathlib import Path

from measure import heading, output_of, records, row

# A name, the sample rate, and what `tx` sends. Frames are a short interframe space apart,
# and at 30 dB unless stated. At 21 dB every frame has wrong bits, so the Viterbi decoder must search.
CHANNELS = [
    ("saturated, 54 Mb/s, 1500 bytes", 20e6, "--rate 54 --bytes 1500 --frames 100"),
    ("the same at 21 dB", 20e6, "--rate 54 --bytes 1500 --frames 100 --snr 21"),
    ("saturated, 54 Mb/s, 100 bytes", 20e6, "--rate 54 --bytes 100 --frames 500"),
    ("saturated, 6 Mb/s, 1500 bytes", 20e6, "--rate 6 --bytes 1500 --frames 12"),
    ("saturated, MCS 15, A-MPDU of 16", 20e6, "--mcs 15 --bytes 1500 --ampdu 16 --frames 8"),
    ("saturated, 54 Mb/s, at 30.72 MS/s", 30.72e6, "--rate 54 --bytes 1500 --frames 100"),
    ("idle", 20e6, "--rate 54 --frames 1 --gap 250000"),
]
PASSES = 60
PEER_PASSES = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of arenaphy")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", help="a command that takes FILE.cf32 PASSES")
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    heading("channel", "arenaphy", "peer", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        config, recording = Path(folder, "wifi.toml"), Path(folder, "air.sigmf-meta")
        for name, rate, traffic in CHANNELS:
            config.write_text(f"[wifi]\n[input]\nsample_rate = {rate}\n")
            output_of(arguments.binary, "tx", config, "--out", recording, *traffic.split())
            rx = [arguments.binary, "rx", str(config), str(recording), "--threads", "1"]
            rx += ["--device", arguments.device, "--repeat", str(PASSES)]
            summaries = [records(*rx)[-1] for _ in range(3)]
            summary = sorted(summaries, key=lambda each: each["seconds"])[1]
            assert summary["checksums_ok"] >= 0.95 * summary["results"] > 0, summary
            airtime = summary["samples"] / PASSES / rate
            ours = airtime * PASSES / summary["seconds"]
            beside = "", ""
            if arguments.peer and rate == 20e6 and "--mcs" not in traffic:
                samples = str(recording.with_suffix(".sigmf-data"))
                seconds = []
                # The difference leaves the peer's start-up out.
                for passes in (1, 1 + PEER_PASSES):
                    start = time.perf_counter()
                    output_of(*shlex.split(arguments.peer), samples, str(passes))
                    seconds.append(time.perf_counter() - start)
                theirs = airtime * PEER_PASSES / (seconds[1] - seconds[0])
                beside = f"{theirs:.2f}", f"{ours / theirs:.0f}"
            row(name, f"{ours:.1f}", *beside)


if __name__ == "__main__":
    main()
