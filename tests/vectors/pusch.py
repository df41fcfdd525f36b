"""Writes the recording in tests/vectors/pusch, which is made without arenaphy.

    pip install py3gpp==0.6.0
    python tests/vectors/pusch.py

It holds what the Sionna recordings lack: transform precoding, pi/2-BPSK, redundancy versions, limited
buffers, carrier phase compensation, timing and frequency offsets, and users that differ. py3gpp
sizes the blocks, and does the modulation, the precoding, the Gold sequence and the OFDM. The DMRS is
written out here from TS 38.211 5.2.2 and 6.4.1.1.
"""

import json
from dataclasses import dataclass, field, replace
from math import floor
from pathlib import Path
from typing import Any

import numpy as np
import py3gpp  # type: ignore
import transport
from numpy.typing import NDArray

Values = NDArray[np.complex128]

PRBS, FFT_SIZE, ANTENNAS = 16, 256, 2
FIRST_SLOT, FIRST_CRB, CARRIER_HZ = 7, 9, 1_747_530_000
SAMPLE_RATE = 15_000 * FFT_SIZE
SLOT_SAMPLES = 15 * FFT_SIZE
SNR_DB = 20
# Table 5.2.2.2-2, u = 0.
PHASES_12 = [-3, 1, -3, -3, -3, 3, -3, -1, 1, 1, 1, -3]


@dataclass
class User:
    slot: int
    rnti: int
    prbs: range
    # The row's table and index, and its bits a symbol and rate in 1024ths as TS 38.214 prints them.
    mcs: tuple[int, int, int, int]
    ports: tuple[int, ...] = (0,)
    dmrs_symbols: tuple[int, ...] = (2, 11)
    identity: int = 150
    hopping: str = "neither"
    extra: dict[str, Any] = field(default_factory=dict)
    late_samples: int = 0
    cfo_hz: float = 0
    gain_db: float = 0
    decodes: bool = True


def gold(c_init: int, first: int, count: int) -> NDArray[np.int64]:
    return np.array(py3gpp.nrPRBS(c_init, first + count), np.int64)[first:]


def low_papr(user: User, symbol: int) -> Values:
    length = 6 * len(user.prbs)
    hop = v = 0
    if user.hopping == "group":
        hop = int(gold(user.identity // 30, 8 * symbol, 8) @ 2 ** np.arange(8))
    if user.hopping == "sequence" and length >= 72:
        v = int(gold(user.identity, symbol, 1)[0])
    u, n = (hop + user.identity) % 30, np.arange(length)
    if length == 12:
        assert u == 0
        return np.exp(1j * np.pi / 4 * np.array(PHASES_12))
    if length == 30:
        return np.exp(-1j * np.pi * (u + 1) * (n + 1) * (n + 2) / 31)
    prime = max(p for p in range(2, length) if all(p % d for d in range(2, p)))
    centre, m = prime * (u + 1) / 31, n % prime
    q = floor(centre + 0.5) + v * (-1) ** floor(2 * centre)
    return np.exp(-1j * np.pi * q * m * (m + 1) / prime)


def pilots(user: User, symbol_in_slot: int) -> Values:
    symbol = 14 * ((FIRST_SLOT + user.slot) % 10) + symbol_in_slot
    if user.extra.get("transform_precoding"):
        return low_papr(user, symbol)
    c_init = (2**17 * (symbol + 1) * (2 * user.identity + 1) + 2 * user.identity) % 2**31
    signs = 1 - 2 * gold(c_init, 12 * (FIRST_CRB + user.prbs[0]), 12 * len(user.prbs))
    return np.array((signs[::2] + 1j * signs[1::2]) / 2**0.5, np.complex128)


def grid_of(user: User) -> tuple[Values, int]:
    """[layer, subcarrier, symbol], and the block's size."""
    *_, bits_per_symbol, rate = user.mcs
    modulation, layers, width = (
        transport.MODULATIONS[bits_per_symbol],
        len(user.ports),
        len(user.prbs),
    )
    data_symbols = [symbol for symbol in range(14) if symbol not in user.dmrs_symbols]
    per_prb = 12 * len(data_symbols)
    bits = py3gpp.nrTBS(
        modulation, layers, width, per_prb, rate / 1024, user.extra.get("overhead", 0)
    )
    shape = bits_per_symbol, layers, per_prb * width * layers * bits_per_symbol
    buffer = user.extra.get("rv", 0), user.extra.get("lbrm_bits", 0)
    coded = transport.encode(transport.Block(user.rnti, 42, bits, 2 * rate, *shape, *buffer))
    values = py3gpp.nrSymbolModulate(coded, modulation)
    if user.extra.get("transform_precoding"):
        values = py3gpp.nrTransformPrecode(values, width)
    grid = np.zeros((layers, 12 * PRBS, 14), np.complex128)
    own = grid[:, 12 * user.prbs.start : 12 * user.prbs.stop]
    own[..., data_symbols] = values.reshape(len(data_symbols), 12 * width, layers).T
    for layer, port in enumerate(user.ports):
        cover = np.tile([1, -1 if port % 2 else 1], 3 * width)
        for symbol in user.dmrs_symbols:
            own[layer, port // 2 :: 2, symbol] = 2**0.5 * cover * pilots(user, symbol)
    return grid, bits


def users() -> list[User]:
    precoded = {"transform_precoding": True}
    pi2 = {**precoded, "pi2_bpsk": True}
    schedule = [
        User(0, 1, range(2), (1, 1, 1, 314), extra=pi2, late_samples=3, cfo_hz=290),
        User(0, 2, range(2, 7), (1, 12, 4, 434), (2,), identity=11, extra=precoded, cfo_hz=-200),
        User(0, 3, range(7, 16), (3, 3, 2, 64), (1,), hopping="group", extra=precoded),
        User(1, 4, range(15), (1, 18, 6, 517), hopping="sequence", extra=precoded, cfo_hz=300),
        User(2, 5, range(11), (1, 7, 2, 526), (0,), late_samples=-3, cfo_hz=-300),
        User(2, 6, range(4, 16), (2, 6, 4, 434), (1,), late_samples=3, cfo_hz=300),
        User(3, 7, range(1, 16), (1, 11, 4, 378), (0, 2), (2,), extra={"overhead": 12}, cfo_hz=280),
        User(4, 8, range(4), (3, 1, 2, 40), dmrs_symbols=(2, 7, 11), extra={"rv": 3}),
    ]
    # Too weak to decode until the last of its four redundancy versions has come.
    for slot, rv in enumerate([0, 2, 3, 1], 4):
        harq = {"harq_process": 3, "new_data": rv == 0, "rv": rv, "lbrm_bits": 9000}
        weak = User(slot, 9, range(4, 16), (1, 22, 6, 666), extra=harq, gain_db=-18)
        schedule.append(replace(weak, decodes=rv == 1))
    return schedule


def grant_of(user: User) -> dict[str, Any]:
    dmrs = {"ports": user.ports, "additional_position": len(user.dmrs_symbols) - 1}
    return {
        "slot": user.slot,
        "rnti": user.rnti,
        "scrambling_id": 42,
        "first_prb": user.prbs.start,
        "prbs": len(user.prbs),
        "mcs_table": user.mcs[0],
        "mcs": user.mcs[1],
        **user.extra,
        "dmrs": {**dmrs, "scrambling_id": user.identity, "hopping": user.hopping},
    }


def main() -> None:
    rng, folder, schedule = np.random.default_rng(1), Path(__file__).with_suffix(""), users()
    shape = (schedule[-1].slot + 1) * SLOT_SAMPLES, ANTENNAS
    noise = rng.standard_normal((*shape, 2)) @ [1, 1j]
    received, expected = noise * (10 ** (-SNR_DB / 10) / 2) ** 0.5, []
    for user in schedule:
        grid, bits = grid_of(user)
        for layer, port in zip(grid, user.ports, strict=True):
            options = {"scs": 15, "SampleRate": SAMPLE_RATE, "CarrierFrequency": CARRIER_HZ}
            sent = py3gpp.nrOFDMModulate(grid=layer, **options)[0] * FFT_SIZE**0.5
            times = user.slot * SLOT_SAMPLES + user.late_samples + np.arange(SLOT_SAMPLES)
            sent = sent * np.exp(2j * np.pi * user.cfo_hz * times / SAMPLE_RATE)
            gains = 10 ** (user.gain_db / 20) * np.array([1, 1j if port == 0 else -1j])
            received[times] += np.outer(sent, gains * np.exp(2j * np.pi * rng.random()))
        offsets = {"timing_offset_us": 1e6 * user.late_samples / SAMPLE_RATE, "cfo_hz": user.cfo_hz}
        expected.append({"rnti": user.rnti, "bits": bits, "crc_ok": user.decodes, **offsets})
    parts = np.stack([received.real, received.imag], axis=-1)
    np.round(127 * parts / np.abs(parts).max()).astype(np.int8).tofile(folder / "rx.ci8")
    for name, lines in ("grants", list(map(grant_of, schedule))), ("expected", expected):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    main()
