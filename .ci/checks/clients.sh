#!/usr/bin/env bash
# The daemon against real GNU Radio, ZeroMQ, SoapySDR, Prometheus and Wireshark code, on loopback.
set -euo pipefail
# shellcheck source=.ci/apt.sh
. .ci/apt.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

need_apt g++ libsoapysdr-dev tshark python3-{zmq,numpy,prometheus-client}
# Installing `gnuradio` brings Qt and every radio's driver. Its Python modules need six libraries.
mapfile -t libraries < <(apt-cache depends gnuradio |
  grep -oE 'libgnuradio-(runtime|pmt|pdu|blocks|network|zeromq)[0-9.a-z]+' | sort -u)
need_apt "${libraries[@]}"
(cd "$work" && apt-get download -qq gnuradio 2>/dev/null && dpkg-deb -x gnuradio_*.deb .)

g++ -shared -fPIC -o "$work/soapy_file.so" tests/clients/soapy_file.cpp -lSoapySDR
cargo build --locked --quiet --bins --example daemon
PYTHONPATH=$work/usr/lib/python3/dist-packages \
  /usr/bin/python3 tests/clients/check.py target/debug/arenaphy "$work/soapy_file.so"
