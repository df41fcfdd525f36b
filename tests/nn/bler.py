"""Plots the block error rate of a neural receiver and a neural demapper beside the MMSE chain's.

bler.py MODELS OUT.svg [SLOTS] [FLAGS OF `arenaphy sim`]

MODELS holds aerial_nrx/model.onnx and aerial_llrnet/model.onnx. All three decode the same slots.
"""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import run

SNRS_DB = range(-7, 6)
CHANNEL = ["--antennas=4", "--channel=tdl-a", "--delay-spread=100e-9", "--doppler=10"]
CARRIER = """
[nr]
subcarrier_spacing_khz = 30
prbs = 24

[[nr.pusch]]
rnti = 1
scrambling_id = 1
prbs = 24
mapping = "B"
symbols = 12
mcs = 7
dmrs = { additional_position = 2, cdm_groups_without_data = 2 }
"""


def receivers(models: Path) -> dict[str, str]:
    def table(name: str) -> str:
        return f"{CARRIER}[nr.model]\nmodulation = 'qpsk'\npath = {json.dumps(str(models / name / 'model.onnx'))}"

    return {"MMSE chain": CARRIER, "aerial_nrx": table("aerial_nrx"), "MMSE, then aerial_llrnet": table("aerial_llrnet")}


def error_rates(configs: dict[str, str], snr_db: int, slots: str, flags: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        config, rates = Path(folder, "receiver.toml"), []
        for text in configs.values():
            config.write_text(text)
            lines = run("sim", config, f"--snr={snr_db}", f"--units={slots}", "--errors=0", *CHANNEL, *flags)
            rates.append(next(line["bler"] for line in lines if line["type"] == "point"))
        return rates


def plot(names: list[str], rows: list[list[float]], path: str) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bler"})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    for name, rates, marker in zip(names, zip(*rows, strict=True), "os^", strict=True):
        axes.semilogy(SNRS_DB, [rate or float("nan") for rate in rates], marker=marker, label=name)
    axes.set(xlabel="SNR at each antenna (dB)", ylabel="block error rate")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    texts, count = receivers(Path(sys.argv[1]).resolve()), (sys.argv[3:] or ["1000"])[0]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        table = list(pool.map(lambda snr: error_rates(texts, snr, count, sys.argv[4:]), SNRS_DB))
    print(json.dumps({"snr_db": list(SNRS_DB), "receivers": list(texts), "rates": table}), flush=True)
    plot(list(texts), table, sys.argv[2])
