"""Writes transport.csv: digests of 5G transport blocks that were encoded without arenaphy.

    pip install py3gpp==0.6.0
    python tests/vectors/transport.py > tests/vectors/transport.csv

py3gpp does the CRCs, segmentation, LDPC encoding and scrambling. It rate-matches only one layer and
a whole buffer, so TS 38.212 5.4.2 is written out here, and must agree with it wherever both apply.
"""

import hashlib
import random
from dataclasses import astuple, dataclass, fields

import numpy as np
import py3gpp  # type: ignore
from numpy.typing import NDArray
from py3gpp.nrDLSCHInfo import getZarray  # type: ignore
from py3gpp.nrLDPCEncode import _encode_thangaraj, _load_basegraph  # type: ignore

Bits = NDArray[np.int64]

MODULATIONS = {1: "pi/2-BPSK", 2: "QPSK", 4: "16QAM", 6: "64QAM", 8: "256QAM"}


@dataclass
class Block:
    rnti: int
    scrambling_id: int
    bits: int
    rate_x2048: int
    bits_per_symbol: int
    layers: int
    coded_bits: int
    rv: int
    lbrm_bits: int  # 0 for a whole buffer


def ldpc(segments: Bits, graph: int, z: int) -> Bits:
    """nrLDPCEncode itself takes the wrong lifting set for the short blocks of base graph 2."""
    lifting_set = next(index for index, sizes in enumerate(getZarray()) if z in sizes)
    shifts = _load_basegraph(lifting_set, graph)
    shifts[shifts >= 0] %= z
    words = [_encode_thangaraj(shifts, z, message.clip(0)) for message in segments.T]
    codewords = np.array(words, np.int64).T
    codewords[: len(segments)] = segments
    return codewords[2 * z :]


def rate_match(block: Block, codewords: Bits, graph: int) -> Bits:
    """`codewords` has a column for each code block, with -1 for filler."""
    n, count = codewords.shape
    columns = 66 if graph == 1 else 50
    n_cb = min(n, block.lbrm_bits * 3 // (count * 2)) if block.lbrm_bits else n
    numerator = ([0, 17, 33, 56] if graph == 1 else [0, 13, 25, 43])[block.rv]
    k0 = numerator * n_cb // n * (n // columns)
    q, step = block.bits_per_symbol, block.layers * block.bits_per_symbol
    sent: list[int] = []
    for r in range(count):
        if r <= count - block.coded_bits // step % count - 1:
            length = step * (block.coded_bits // (step * count))
        else:
            length = step * -(-block.coded_bits // (step * count))
        selected: list[int] = []
        j = 0
        while len(selected) < length:
            if (bit := codewords[(k0 + j) % n_cb, r]) != -1:
                selected.append(bit)
            j += 1
        sent += [selected[i * (length // q) + j] for j in range(length // q) for i in range(q)]
    return np.array(sent, np.int64)


def encode(block: Block) -> Bits:
    payload = bytes((n * n + 7 * n + block.rnti) % 251 for n in range(block.bits // 8))
    info = py3gpp.nrDLSCHInfo(block.bits, block.rate_x2048 / 2048)
    checked = py3gpp.nrCRCEncode(np.unpackbits(np.frombuffer(payload, np.uint8)), info["CRC"])
    segments = py3gpp.nrCodeBlockSegmentLDPC(checked, info["BGN"])
    codewords = ldpc(segments, info["BGN"], info["Zc"])
    sent = rate_match(block, codewords, info["BGN"])
    if block.layers == 1 and not block.lbrm_bits:
        modulation = MODULATIONS[block.bits_per_symbol]
        theirs = py3gpp.nrRateMatchLDPC(codewords, block.coded_bits, block.rv, modulation, 1)
        assert np.array_equal(sent, theirs), block
    sequence = py3gpp.nrPRBS(block.rnti * 2**15 + block.scrambling_id, block.coded_bits)
    return sent ^ np.array(sequence, np.int64)


def sizes() -> list[tuple[int, int]]:
    """Sizes and rates that reach each code that a block can have, and each rule's borders."""
    of_code: dict[tuple[int, int], tuple[int, int]] = {}
    for rate in (400, 1800):
        for bits in range(24, 8425, 8):
            info = py3gpp.nrDLSCHInfo(bits, rate / 2048)
            if info["C"] == 1:
                of_code.setdefault((info["BGN"], info["Zc"]), (bits, rate))
    borders = [(bits, 1800) for bits in (288, 296, 3824, 3832, 8424, 8456, 25104, 57376)]
    borders += [(bits, 400) for bits in (176, 184, 544, 552, 624, 632, 3824, 3848, 11784)]
    borders += [(3824, 1372), (3824, 1373), (3832, 1372), (7432, 512), (7432, 513)]
    return [*of_code.values(), *borders, *4 * [(33816, 1300), (15112, 300)]]


def main() -> None:
    rng = random.Random(1)
    print(*(field.name for field in fields(Block)), "sha256_start", sep=",")
    for index, (bits, rate) in enumerate(sizes()):
        bits_per_symbol, layers = rng.choice(list(MODULATIONS)), rng.choice([1, 1, 1, 2, 3, 4])
        step = bits_per_symbol * layers
        coded_bits = (int((bits + 24) * rng.choice([1.1, 1.7, 3.2, 7.3])) // step + 1) * step
        lbrm_bits = rng.choice([0, 0, bits, bits * 3 // 2])
        identities = rng.randrange(1, 65520), rng.randrange(1024)
        shape = bits_per_symbol, layers, coded_bits, index % 4, lbrm_bits
        block = Block(*identities, bits, rate, *shape)
        digest = hashlib.sha256(encode(block).astype(np.uint8).tobytes()).hexdigest()
        print(*astuple(block), digest[:16], sep=",")


if __name__ == "__main__":
    main()
