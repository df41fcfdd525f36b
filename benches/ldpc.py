"""Times the LDPC decoder, beside srsRAN's or OCUDU's, and prints a table in Mb/s of message bits.

    python benches/ldpc.py target/release/arenaphy [--cuda] [--peer PATH/ldpc_decoder_benchmark]

Both decode Z = 384 with 6 iterations and no early stop. Each figure is the best median of three
rounds in which the two take turns.
"""

import argparse
import platform
import re
from pathlib import Path

from measure import Record, heading, output_of, records, row

ROUNDS = 3
LIFTING = 384
GPU_BATCH = 2640
# The graph, its message columns, and the columns sent: the peer's four codes.
CODES = [(1, 22, 24), (1, 22, 66), (2, 10, 12), (2, 10, 50)]


def decode(binary: Path, code: tuple[int, int, int], *options: object) -> Record:
    graph, message, sent = code
    return records(binary, "bench", "ldpc", "--graph", graph, "--rate", message / sent, *options)[-1]


def peer_rates(peer: Path, processor: str) -> dict[tuple[int, int], float]:
    """By graph and columns sent, with the instruction set that arenaphy chose."""
    kind = "neon" if platform.machine() == "aarch64" else processor
    table = output_of(peer.resolve(), "-T", kind, "-L", LIFTING, "-R", 100)
    rows = re.findall(r"BG=(\d) LS=\d+ cb_len=(\d+)[^|]*\|\s*([\d.]+)", table)
    return {(int(graph), int(bits) // LIFTING): float(median) for graph, bits, median in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", type=Path)
    parser.add_argument("--cuda", action="store_true", help="also time the GPU")
    parser.add_argument("--peer", type=Path)
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    ours: list[list[Record]] = []
    theirs: list[dict[tuple[int, int], float]] = []
    for _ in range(ROUNDS):
        ours.append([decode(binary, code, "--device", "cpu", "--repeat", 1000) for code in CODES])
        if arguments.peer:
            theirs.append(peer_rates(arguments.peer, ours[0][0]["processor"]))

    heading("code", "one core", "peer", "times as fast", "GPU, one codeword, µs", f"GPU, {GPU_BATCH}")
    for index, code in enumerate(CODES):
        graph, message, sent = code
        bits = message * LIFTING
        rate = max(bits / each[index]["latency_us"]["p50"] for each in ours)
        beside = gpu = ["", ""]
        if theirs:
            peer = max(each[graph, sent] for each in theirs)
            beside = [f"{peer:.0f}", f"{rate / peer:.1f}"]
        if arguments.cuda:
            one, many = (
                decode(binary, code, "--device", "cuda", "--batch", batch, "--repeat", 100)["latency_us"]["p50"]
                for batch in (1, GPU_BATCH)
            )
            gpu = [f"{one:.0f}", f"{GPU_BATCH * bits / many:,.0f}"]
        row(f"graph {graph}, rate {message / sent:.2f}", f"{rate:.0f}", *beside, *gpu)


if __name__ == "__main__":
    main()
