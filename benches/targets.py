"""Runs every benchmark that has a target, each beside its peer, and prints one Markdown report.

    python benches/targets.py target/release/arenaphy [SUITE ...] [--corpus FOLDER]
        [--nr-peer PATH] [--wifi-peer COMMAND] [--no-cuda]

A suite that lacks a GPU or the corpus is left out, and the report says so.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Suite:
    title: str
    script: str
    arguments: list[str]
    targets: str = ""
    needs_cuda: bool = False
    needs_corpus: bool = False


def suites(
    corpus: Path, has_cuda: bool, nr_peer: str, wifi_peer: str
) -> dict[str, Suite]:
    slot = [str(corpus / "pusch/headline_100mhz")]
    slot += ["--cuda", "100000"] if has_cuda else []
    slot += ["--peer", nr_peer] if nr_peer else []
    return {
        "operators-cuda": Suite(
            "Operators on the GPU", "peers.py", [], needs_cuda=True
        ),
        "operators-cpu": Suite(
            "Operators on one core", "peers.py", ["--device", "cpu"]
        ),
        "nr": Suite(
            "The 5G receiver",
            "nr.py",
            slot,
            "a median of 100 µs on an H100; twice the peer's speed on one core",
            needs_corpus=True,
        ),
        "wifi": Suite(
            "The Wi-Fi receiver",
            "wifi.py",
            ["--peer", wifi_peer] if wifi_peer else [],
            "5 times real time and 3 times the peer when busy; 20 times real time when idle",
        ),
        "links": Suite(
            "Detectors and link simulation",
            "links.py",
            [],
            "20 times Sionna",
            needs_cuda=True,
        ),
    }


def finds_cuda(binary: str) -> bool:
    command = [binary, "bench", "mf", "--shape", "1x1x1", "--repeat", "1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return bool(json.loads(done.stdout)["device"] == "cuda")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", help="the arenaphy binary")
    parser.add_argument("suites", nargs="*", help="all by default")
    parser.add_argument(
        "--corpus", type=Path, default=os.environ.get("ARENAPHY_CORPUS", "corpus")
    )
    parser.add_argument(
        "--nr-peer", default="", help="srsRAN's pusch_processor_benchmark"
    )
    parser.add_argument("--wifi-peer", default="", help="as for wifi.py")
    parser.add_argument("--no-cuda", action="store_true")
    arguments = parser.parse_intermixed_args()
    if not os.access(arguments.binary, os.X_OK):
        parser.error(
            f"cannot run {arguments.binary}: build it with `cargo build --release`"
        )
    has_cuda = not arguments.no_cuda and finds_cuda(arguments.binary)
    known = suites(arguments.corpus, has_cuda, arguments.nr_peer, arguments.wifi_peer)
    if unknown := [name for name in arguments.suites if name not in known]:
        parser.error(f"there is no suite {unknown[0]}; there are: {', '.join(known)}")

    failed = False
    for suite in (known[name] for name in arguments.suites or known):
        print(f"## {suite.title}\n", flush=True)
        if suite.needs_cuda and not has_cuda:
            print("Left out: it needs a GPU.")
        elif suite.needs_corpus and not arguments.corpus.is_dir():
            print(f"Left out: there is no {arguments.corpus}; give --corpus.")
        else:
            if suite.targets:
                print(f"Targets: {suite.targets}.\n", flush=True)
            command = [
                sys.executable,
                str(HERE / suite.script),
                arguments.binary,
                *suite.arguments,
            ]
            if status := subprocess.run(command, check=False).returncode:
                print(f"Failed: {suite.script} ended with status {status}.")
                failed = True
        print(flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
