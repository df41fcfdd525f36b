"""Runs the shards of one simulation on a Dask cluster, and adds them up.

Usage: sweep_with_dask.py [SCHEDULER]. Without an address it starts a local cluster on loopback.
Every worker needs the arenaphy wheel.
"""

import sys
from functools import reduce
from operator import add

from distributed import Client, LocalCluster

import arenaphy

SHARDS = 8
# As text, so that the workers need no shared file.
CONFIG = """
[input]
antennas = 2

[nr]
subcarrier_spacing_khz = 30
prbs = 11

[[nr.pusch]]
rnti = 1
scrambling_id = 1
prbs = 11
mcs = 12
"""


def simulate(k: int, shards: int) -> arenaphy.Report:
    channel = arenaphy.Channel("tdl-c", delay_spread=300e-9, doppler=100)
    return arenaphy.sim(CONFIG, [0, 4, 8], channel=channel, errors=24, units=400, shard=(k, shards))


def sweep(client: Client) -> arenaphy.Report:
    return reduce(add, client.gather(client.map(simulate, range(1, SHARDS + 1), shards=SHARDS)))


def local_cluster() -> LocalCluster:
    # No dashboard, and the scheduler's and the workers' own HTTP servers on loopback too.
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


if __name__ == "__main__":
    with Client(sys.argv[1] if len(sys.argv) > 1 else local_cluster()) as client:
        print(sweep(client).to_csv(), end="")
