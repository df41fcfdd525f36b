"""The detectors and the link simulation beside Sionna's, on one GPU.

Usage: links.py ARENAPHY [detectors] [slots] [receiver]. Needs PyTorch and sionna-no-rt.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measure import heading, records, row
from sionna.phy import channel, mapping, mimo, nr

BINARY = sys.argv[1]
ITEMS, SNR_DB = 45_864, 15.0
SLOT = """
[input]
antennas = {antennas}
[nr]
subcarrier_spacing_khz = 30
prbs = {prbs}
[[nr.pusch]]
rnti = 1
scrambling_id = 1
prbs = {prbs}
mcs = {mcs}
dmrs = {{ additional_position = 1, ports = {ports} }}
"""


def ours(words: str) -> list[dict[str, Any]]:
    return records(BINARY, *words.split(), "--device", "cuda")


def seconds(job: Callable[[], object], repeats: int) -> float:
    """The median, with the wait, after a run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        job()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def detectors() -> None:
    def gaussian(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, dtype=torch.complex64, device="cuda")

    def identity(variance: float) -> torch.Tensor:
        return (variance * torch.eye(4, dtype=torch.complex64, device="cuda")).expand(ITEMS, 4, 4)

    variance = 10 ** (-SNR_DB / 10)
    bits = torch.randint(2, (ITEMS, 4, 4), device="cuda")
    h = gaussian(ITEMS, 4, 4)
    y = (h @ mapping.Mapper("qam", 4)(bits))[..., 0] + variance**0.5 * gaussian(ITEMS, 4)
    peers = {"kbest": mimo.KBestDetector("bit", 4, 16, "qam", 4), "ep": mimo.EPDetector("bit", 4)}
    heading("detector", "µs", "Sionna, µs", "times as fast", f"BER at {SNR_DB:g} dB (95 %)", "Sionna's")
    for name, peer in peers.items():
        # Both are timed on samples that are only noise, which is the hardest case for a search.
        theirs_us = 1e6 * seconds(partial(peer, gaussian(ITEMS, 4), h, identity(0.1)), 10)
        ours_us = ours(f"bench {name} --shape {ITEMS}x4x4")[-1]["latency_us"]["p50"]
        their_ber = ((peer(y, h, identity(variance)) > 0) != bits).float().mean().item()
        link = f"--uncoded qam16 --streams 4 --channel rayleigh --detector {name}"
        point = ours(f"sim {link} --snr {SNR_DB} --errors 0 --units {ITEMS}")[0]
        times = f"{ours_us:,.0f}", f"{theirs_us:,.0f}", f"{theirs_us / ours_us:.0f}"
        row(name, *times, f"{point['ber_low']:.4f} to {point['ber_high']:.4f}", f"{their_ber:.4f}")
    print()


def sionna_sender(prbs: int, layers: int, mcs: int, mcs_table: int = 1) -> Any:
    config = nr.PUSCHConfig()
    config.carrier.subcarrier_spacing, config.carrier.n_size_grid = 30, prbs
    config.num_antenna_ports = config.num_layers = layers
    config.dmrs.dmrs_port_set, config.dmrs.additional_position = list(range(layers)), 1
    config.tb.mcs_table, config.tb.mcs_index = mcs_table, mcs
    return nr.PUSCHTransmitter(config)


def receiver_alone() -> None:
    """Prints the microseconds of one full 100 MHz slot, from a grid on the card. nr.py uses it."""
    sender = sionna_sender(273, 4, 21, mcs_table=2)
    receiver, noise = nr.PUSCHReceiver(sender), torch.tensor(1e-3, device="cuda")
    grid, bits = sender(1)
    grid = grid + noise.sqrt() * torch.randn_like(grid)
    assert (receiver(grid, noise) == bits).all()
    print(1e6 * seconds(partial(receiver, grid, noise), 8))


def sionna_link(
    prbs: int, layers: int, antennas: int, mcs: int, snr_db: float
) -> Callable[[int], float]:
    """Runs a batch of slots, and gives their block error rate."""
    sender = sionna_sender(prbs, layers, mcs)
    receiver = nr.PUSCHReceiver(sender)
    # 3 m/s at 3.5 GHz is a Doppler shift of 35 Hz.
    model = channel.tr38901.TDL(
        "A", 30e-9, 3.5e9, min_speed=3.0, num_rx_ant=antennas, num_tx_ant=layers
    )
    air = channel.OFDMChannel(model, sender.resource_grid)
    noise = torch.tensor(10 ** (-snr_db / 10), device="cuda")

    def run(batch: int) -> float:
        grid, bits = sender(batch)
        return (receiver(air(grid, noise), noise) != bits).any(-1).float().mean().item()

    return run


def slots() -> None:
    heading("link", "slots/s", "Sionna", "times as fast", "arena; its tensors, MiB", "BLER; its")
    for prbs, layers, antennas, mcs, snr_db, batch in [
        (273, 4, 4, 20, 25, 32),
        (51, 1, 2, 14, 8, 512),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            config = Path(folder, "slot.toml")
            config.write_text(
                SLOT.format(antennas=antennas, prbs=prbs, mcs=mcs, ports=list(range(layers)))
            )
            air = "--channel tdl-a --delay-spread 30e-9 --doppler 35"
            point, summary = ours(f"sim {config} {air} --snr {snr_db} --errors 0 --units 10000")
        run = sionna_link(prbs, layers, antennas, mcs, snr_db)
        torch.cuda.reset_peak_memory_stats()
        theirs, rate = batch / seconds(partial(run, batch), 2), summary["units_per_second"]
        sizes = summary["memory"]["arena_bytes"], torch.cuda.max_memory_allocated()
        row(
            f"{prbs} PRB, {antennas} × {layers}, MCS {mcs}, {snr_db} dB",
            f"{rate:,.0f}",
            f"{theirs:,.0f}, in batches of {batch}",
            f"{rate / theirs:.0f}",
            "; ".join(f"{size / 2**20:,.0f}" for size in sizes),
            f"{point['bler']:.3f}; {run(batch):.3f}",
        )


if __name__ == "__main__":
    with torch.no_grad():
        for part in sys.argv[2:] or ["detectors", "slots"]:
            {"detectors": detectors, "slots": slots, "receiver": receiver_alone}[part]()
