"""Runs `arenaphy serve` against real GNU Radio, ZeroMQ, SoapySDR and Wireshark, all on loopback.

Usage: check.py ARENAPHY SOAPY_MODULE. With ARENAPHY_CORPUS it sends a corpus recording, and
compares the blocks with the corpus's own hashes; without, a recording from `arenaphy tx`.
"""

import contextlib
import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import zmq
from prometheus_client.parser import text_string_to_metric_families

HERE = Path(__file__).resolve().parent
ARENAPHY, SOAPY_MODULE = (str(Path(argument).resolve()) for argument in sys.argv[1:3])
SAMPLE_BYTES = 4
Blocks = list[tuple[int, int, str]]


@dataclass
class Case:
    config: str
    data: Path
    antennas: int
    blocks: Blocks


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def digest(lines: str) -> Blocks:
    blocks = [
        line for line in map(json.loads, lines.splitlines()) if line["type"] == "block"
    ]
    hashes = (
        hashlib.sha256(bytes.fromhex(block["payload"])).hexdigest() for block in blocks
    )
    return [
        (block["slot"], block["rnti"], sha)
        for block, sha in zip(blocks, hashes, strict=True)
    ]


def corpus_case(name: str) -> Case:
    folder = Path(os.environ["ARENAPHY_CORPUS"], "pusch", name)
    meta = json.loads((folder / "rx.sigmf-meta").read_text())["global"]
    antennas, rate = meta["core:num_channels"], meta["core:sample_rate"]
    config = f'[input]\nformat = "ci16"\nantennas = {antennas}\nsample_rate = {rate}\n'
    expected = map(json.loads, (folder / "expected.jsonl").read_text().splitlines())
    blocks = [(line["slot"], line["rnti"], line["payload_sha256"]) for line in expected]
    config += (folder / "receiver.toml").read_text()
    return Case(config, folder / "rx.sigmf-data", antennas, blocks)


def generated_case() -> Case:
    config = HERE / "cell.toml"
    run(ARENAPHY, "tx", config, "--out", "cell.sigmf-meta", "--slots", "12")
    blocks = digest(run(ARENAPHY, "rx", config, "cell.sigmf-meta", "--json"))
    assert len(blocks) == 12
    return Case(config.read_text(), Path("cell.sigmf-data").resolve(), 2, blocks)


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, Path("log").read_text()
        time.sleep(0.01)


class Daemon:
    def __init__(self, case: Case, source: str) -> None:
        Path("serve.toml").write_text(
            f"{case.config}\n[serve]\nmetrics = 0\n{source}\n"
        )
        environment = os.environ | {
            "RUST_LOG": "info",
            "SOAPY_SDR_PLUGIN_PATH": SOAPY_MODULE,
        }
        with open("out", "w") as out, open("log", "w") as log:
            command = [ARENAPHY, "serve", "serve.toml", "--json"]
            self.process = subprocess.Popen(
                command, stdout=out, stderr=log, env=environment
            )
        wait_for(lambda: "info: ready" in Path("log").read_text())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def port(self, scheme: str) -> str:
        return re.findall(scheme + r"://127.0.0.1:(\d+)", Path("log").read_text())[0]

    def metric(self, name: str) -> float:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = (
            direct.open(f"http://127.0.0.1:{self.port('http')}/metrics").read().decode()
        )
        samples = (
            it
            for family in text_string_to_metric_families(page)
            for it in family.samples
        )
        return next(it.value for it in samples if it.name == f"arenaphy_{name}")

    def expect(self, blocks: Blocks) -> Any:
        """Stops the daemon once it has decoded `blocks`, and gives its counters."""
        with contextlib.suppress(AssertionError):
            wait_for(lambda: self.metric("crc_passed_total") >= len(blocks))
        self.process.terminate()
        assert self.process.wait(60) == 0, Path("log").read_text()
        lines = Path("out").read_text()
        assert digest(lines) == blocks, (
            Path("log").read_text(),
            lines.splitlines()[-1],
        )
        summary = json.loads(lines.splitlines()[-1])
        memory = summary["memory"]
        assert memory["allocations_after_ready"] == 0, summary
        assert memory["peak_bytes"] <= memory["planned_bytes"], summary
        assert summary["counters"]["packets_malformed"] == 0, summary
        return summary["counters"]


def flowgraph(case: Case, kind: str, port: str) -> "subprocess.Popen[str]":
    # The UDP sink holds back a last datagram that is not full, so a little silence follows.
    Path("padded").write_bytes(case.data.read_bytes() + bytes(2048 * case.antennas))
    item_bytes = str(SAMPLE_BYTES * case.antennas)
    command = [
        sys.executable,
        str(HERE / "flowgraph.py"),
        "padded",
        item_bytes,
        kind,
        port,
    ]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def tell(graph: "subprocess.Popen[str]") -> None:
    assert graph.stdin
    print(file=graph.stdin, flush=True)


def check_gnuradio_udp(case: Case) -> None:
    # With its third header type, GNU Radio 3.10.5's sink overruns a buffer of its own and crashes.
    for number, header in enumerate(["none", "sequence"]):
        source = f'[serve.source.udp]\nlisten = 0\nheader = "{header}"'
        source += f"\npayload_bytes = {1456 + 8 * number}"
        with (
            Daemon(case, source) as daemon,
            flowgraph(case, f"udp{number}", daemon.port("udp")) as graph,
        ):
            tell(graph)
            daemon.expect(case.blocks)


def zmq_source(graph: "subprocess.Popen[str]", ours: str) -> str:
    assert graph.stdout
    endpoint = next(line for line in graph.stdout if line.startswith("tcp://")).strip()
    return f'[serve.source.zmq]\nconnect = "{endpoint}"\nsocket = "{ours}"'


def check_gnuradio_zmq(case: Case) -> None:
    for kind in ["push", "push-tags", "pub", "pub-tags"]:
        with flowgraph(case, kind, "0") as graph:
            source = zmq_source(graph, "pull" if "push" in kind else "sub")
            tags = str("tags" in kind).lower()
            with Daemon(case, f'{source}\ntags = {tags}\nkey = "iq"') as daemon:
                wait_for(lambda: daemon.metric("source_open"))
                tell(graph)
                daemon.expect(case.blocks)


def check_unexpected_tags(case: Case) -> None:
    with (
        flowgraph(case, "push-tags", "0") as graph,
        Daemon(case, zmq_source(graph, "pull")),
    ):
        tell(graph)
        wait_for(lambda: "set `tags = true`" in Path("log").read_text())


def check_srsran_zmq(case: Case) -> None:
    """One REP socket an antenna, each with replies of its own size; the first radio then restarts."""
    samples = memoryview(case.data.read_bytes()).cast("I")
    planes = [
        samples[antenna :: case.antennas].tobytes() for antenna in range(case.antennas)
    ]
    endpoints = [
        f"ipc://{Path.cwd()}/antenna{antenna}" for antenna in range(case.antennas)
    ]
    source = f'[serve.source.zmq]\nconnect = {json.dumps(endpoints)}\nsocket = "req"'
    with Daemon(case, source) as daemon:
        for start in (1, 2):
            with zmq.Context() as context:
                radios = [context.socket(zmq.REP) for _ in endpoints]
                for radio, endpoint in zip(radios, endpoints, strict=True):
                    radio.bind(endpoint)
                answer_requests(radios, list(planes))
                wanted = start * len(case.blocks)
                wait_for(lambda n=wanted: daemon.metric("crc_passed_total") == n)  # type: ignore[misc]
                context.destroy(linger=0)
        daemon.expect(2 * case.blocks)


def answer_requests(radios: list[Any], unsent: list[bytes]) -> None:
    while any(unsent):
        waiting = [radio for radio, rest in zip(radios, unsent, strict=True) if rest]
        asking = zmq.select(waiting, [], [], 60)[0]
        assert asking, Path("log").read_text()
        for radio in asking:
            antenna = radios.index(radio)
            size = SAMPLE_BYTES * (7 + 9001 * antenna)
            assert len(radio.recv()) == 1
            radio.send(unsent[antenna][:size])
            unsent[antenna] = unsent[antenna][size:]


def check_soapy(case: Case) -> None:
    def source(faults: str) -> str:
        return f'[serve.source.soapy]\ndevice = "driver=file,path={case.data}{faults}"\nfrequency_hz = 3.5e9'

    with Daemon(case, source("")) as daemon:
        daemon.expect(case.blocks)
    with Daemon(case, source(",overflow_at=100,overflow_samples=333")) as daemon:
        counters = daemon.expect([block for block in case.blocks if block[0] > 0])
        assert (counters["radio_overflows"], counters["samples_lost"]) == (1, 333), (
            counters
        )
    with Daemon(case, source(",fail_once_at=500")) as daemon:
        assert daemon.expect(case.blocks)["source_retries"] == 1


def check_wireshark(case: Case) -> None:
    sinks = '[[serve.sink]]\n[[serve.sink]]\nformat = "pcap"\npath = "serve.pcap"'
    Path("serve.pcap").unlink(missing_ok=True)
    Path("serve.toml").write_text(
        f'{case.config}\n[serve.source.replay]\npath = "{case.data}"\n{sinks}'
    )
    blocks = [
        json.loads(line)
        for line in run(ARENAPHY, "serve", "serve.toml").splitlines()[:-1]
    ]
    run(ARENAPHY, "rx", "serve.toml", case.data, "--pcap", "rx.pcap")
    assert len(blocks) == len(case.blocks)
    for capture in ["serve.pcap", "rx.pcap"]:
        # The payloads are random bits, so Wireshark is asked for the PDU's bytes, not their meaning.
        options = ["--enable-heuristic", "mac_nr_udp", "-T", "jsonraw", "-r", capture]
        layers = [
            packet["_source"]["layers"]
            for packet in json.loads(run("tshark", *options))
        ]
        for layer, block in zip(layers, blocks, strict=True):
            assert layer["mac-nr_raw"][0] == block["payload"]
        fields = ["-T", "fields", "-e", "mac-nr.rnti", "-e", "mac-nr.direction"]
        rows = run("tshark", *options[:2], *fields, "-r", capture).splitlines()
        assert [[int(it, 0) for it in row.split()] for row in rows] == [
            [it["rnti"], 0] for it in blocks
        ]


def check_example(case: Case) -> None:
    Path("example.toml").write_text(case.config)
    command = [str(Path(ARENAPHY).parent / "examples/daemon"), "example.toml", "0"]
    data, stride = case.data.read_bytes(), SAMPLE_BYTES * case.antennas
    with open("out", "w") as out, open("log", "w") as log:
        example = subprocess.Popen(command, stdout=out, stderr=log)
    try:
        wait_for(lambda: re.search(r"listening on .*\n", Path("log").read_text()))
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.connect(
                ("127.0.0.1", int(Path("log").read_text().rsplit(":", 1)[1]))
            )
            # The first datagram is left out, which costs the first slot.
            for at in range(8192, len(data), 8192):
                sender.send((at // stride).to_bytes(8, "little") + data[at : at + 8192])
                time.sleep(0.01)
            sender.send(b"")
        assert example.wait(60) == 0
    finally:
        example.kill()
    assert digest(Path("out").read_text()) == [
        block for block in case.blocks if block[0] > 0
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        has_corpus = "ARENAPHY_CORPUS" in os.environ
        case = corpus_case("mu_2users") if has_corpus else generated_case()
        checks = [check_gnuradio_udp, check_gnuradio_zmq, check_srsran_zmq, check_soapy]
        for check in [*checks, check_unexpected_tags, check_wireshark, check_example]:
            check(case)
            print("ok", check.__name__, flush=True)
        if has_corpus:
            check_wireshark(corpus_case("headline_100mhz"))
            print("ok blocks over 64 KiB")
        else:
            print(
                "skipped the corpus and blocks over 64 KiB: ARENAPHY_CORPUS is not set"
            )


if __name__ == "__main__":
    main()
