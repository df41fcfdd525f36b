#!/usr/bin/env bash
# Wireshark's verdict on every FCS must be ours, and it must read the rate that we wrote.
set -euo pipefail
arenaphy=${ARENAPHY_BINARY:-target/debug/arenaphy}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# shellcheck source=.ci/apt.sh
. .ci/apt.sh
need_apt tshark

# Too noisy for the fastest rates, so that there are bad checksums to agree on too.
"$arenaphy" tx examples/wifi.toml --out "$work/noisy.sigmf-meta" --frames 48 --antennas 2 \
  --bytes 200 --ampdu 3 --short-gi --snr 12
recordings=("$work/noisy.sigmf-meta")
if [ -n "${ARENAPHY_CORPUS:-}" ]; then
  recordings+=("$ARENAPHY_CORPUS"/wifi/*.sigmf-meta)
else
  echo "skipped the real recordings: ARENAPHY_CORPUS is not set"
fi

captures=()
for recording in "${recordings[@]}"; do
  captures+=("$work/${#captures[@]}.pcap")
  "$arenaphy" rx examples/wifi.toml "$recording" --device cpu --json --pcap "${captures[-1]}" \
    >>"$work/ours" 2>"$work/log" || { cat "$work/log" && exit 1; }
done
mergecap -a -w "$work/all.pcap" "${captures[@]}"
tshark -r "$work/all.pcap" -o wlan.check_checksum:TRUE -T fields -E occurrence=f \
  -e wlan.fcs.status -e radiotap.flags.badfcs -e radiotap.datarate -e radiotap.mcs.index \
  >"$work/theirs"

python3 - "$work/ours" "$work/theirs" <<'PYTHON'
import json
import sys

frames = [line for line in map(json.loads, open(sys.argv[1])) if line["type"] == "frame"]
rows = [line.rstrip("\n").split("\t") for line in open(sys.argv[2])]
assert len(frames) == len(rows), (len(frames), len(rows))
for frame, row in zip(frames, rows):
    status, flagged, rate, mcs = row
    # A damaged frame may be too malformed for its FCS to be reached.
    assert (status == "1") == frame["fcs_ok"] == (flagged in ("0", "False")), (frame, row)
    assert abs(float(rate) - frame["rate_mbps"]) < 0.1, (frame, row)
    assert mcs == str(frame.get("mcs", "")), (frame, row)
good = sum(frame["fcs_ok"] for frame in frames)
assert 0 < good < len(frames)
print(f"tshark agrees on {good} good and {len(frames) - good} bad checksums")
PYTHON
