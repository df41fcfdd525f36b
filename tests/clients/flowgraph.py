"""A GNU Radio flowgraph that sends a raw file to a loopback port.

A ZeroMQ sink prints its endpoint. The graph starts on a line of standard input, and keeps its socket until that input closes.

Usage: flowgraph.py FILE ITEM_BYTES udp0|udp1|udp2|push|pub|push-tags|pub-tags PORT
"""

import sys
from pathlib import Path

import pmt
from gnuradio import blocks, gr, network, zeromq

BYTES_PER_SECOND = 2e6
# The sink repeats samples unless what follows its header is a whole number of items.
SAMPLE_BYTES_A_DATAGRAM = 1456


def make_sink(kind: str, item_bytes: int, port: int) -> gr.basic_block:
    if kind.startswith("udp"):
        header = int(kind[3])
        payload_bytes = SAMPLE_BYTES_A_DATAGRAM + 8 * header
        return network.udp_sink(
            item_bytes, 1, "127.0.0.1", port, header, payload_bytes, True
        )
    address, tags = f"tcp://127.0.0.1:{port or '*'}", kind.endswith("tags")
    if kind.startswith("push"):
        return zeromq.push_sink(item_bytes, 1, address, 100, tags, -1)
    return zeromq.pub_sink(item_bytes, 1, address, 100, tags, -1, "iq")


def main() -> None:
    path, item_bytes, kind, port = (
        sys.argv[1],
        int(sys.argv[2]),
        sys.argv[3],
        int(sys.argv[4]),
    )
    value = pmt.to_pmt(
        {"time": (1, 0.5), "name": "x", "gain": 1 + 2j, "on": True, "list": [1, 2]}
    )
    value = pmt.dict_add(value, pmt.intern("taps"), pmt.init_c32vector(2, [1j, 2]))
    tags = [
        gr.tag_utils.python_to_tag((at, pmt.intern("rx"), value, pmt.PMT_F))
        for at in (0, 5000)
    ]
    source = blocks.vector_source_b(
        list(Path(path).read_bytes()), False, item_bytes, tags
    )
    throttle = blocks.throttle(item_bytes, BYTES_PER_SECOND / item_bytes)
    graph = gr.top_block()
    sink = make_sink(kind, item_bytes, port)
    graph.connect(source, throttle, sink)
    if not kind.startswith("udp"):
        print(sink.last_endpoint().strip("\0"), flush=True)
    sys.stdin.readline()
    graph.start()
    sys.stdin.read()
    graph.stop()
    graph.wait()


if __name__ == "__main__":
    main()
