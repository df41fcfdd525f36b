"""Times the 5G receiver on a full 100 MHz slot from an easy signal down to noise, and prints a table.

    python benches/fading.py target/release/arenaphy [--cuda]
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from measure import heading, output_of, records, row

SLOTS = 40
AIR = "--antennas 4 --format ci16 --channel tdl-a --delay-spread 30e-9 --doppler 10"
CONFIG = """
[nr]
subcarrier_spacing_khz = 30
prbs = 273
fft_size = 4096

[[nr.pusch]]
rnti = 1
scrambling_id = 1
prbs = 273
mcs_table = 2
mcs = {mcs}
dmrs = {{ ports = {ports}, additional_position = 1, scrambling_id = 1 }}

[runtime]
in_flight = 1
"""


class Signal(NamedTuple):
    name: str
    snr_db: int
    layers: int = 4
    mcs: int = 21


SIGNALS = [
    *(Signal(f"{snr} dB", snr) for snr in (40, 30, 26, 20)),
    Signal("noise", -100),
    Signal("2 layers, MCS 7, 3 dB", 3, layers=2, mcs=7),
]


def record(binary: Path, folder: Path, signal: Signal) -> list[Path]:
    """Gives the config and the recording."""
    config, recording = (folder / f"{signal.snr_db}.{kind}" for kind in ("toml", "sigmf-meta"))
    config.write_text(CONFIG.format(mcs=signal.mcs, ports=list(range(signal.layers))))
    output_of(binary, "tx", config, "--out", recording, "--slots", SLOTS, f"--snr={signal.snr_db}", *AIR.split())
    return [config, recording]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", type=Path)
    parser.add_argument("--cuda", action="store_true")
    arguments = parser.parse_args()
    binary, devices = arguments.binary.resolve(), {"one core": "--device cpu --repeat 2"}
    if arguments.cuda:
        devices |= {"GPU": "--device cuda --repeat 25", "8 SMs": "--device cuda --sms 8 --repeat 25"}

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        inputs = list(pool.map(lambda signal: record(binary, Path(folder), signal), SIGNALS))
        heading("signal", f"blocks of {SLOTS} that pass", *(f"{name}: p50; p99, µs" for name in devices))
        for signal, files in zip(SIGNALS, inputs, strict=True):
            runs = [records(binary, "rx", *files, *flags.split())[-1] for flags in devices.values()]
            passed = "; ".join(str(run["checksums_ok"]) for run in runs)
            row(signal.name, passed, *("{p50:,.0f}; {p99:,.0f}".format(**run["latency_us"]) for run in runs))


if __name__ == "__main__":
    main()
