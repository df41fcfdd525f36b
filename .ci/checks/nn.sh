#!/usr/bin/env bash
# The onnx package's tests of every operator that arenaphy claims, and random graphs beside ONNX Runtime.
set -euo pipefail
export ARENAPHY_BINARY=${ARENAPHY_BINARY:-target/debug/arenaphy} PYTHONDONTWRITEBYTECODE=1

# shellcheck source=packaging/tools.sh
. packaging/tools.sh
need onnx onnxruntime
"$ARENAPHY_TOOLS/onnx/bin/python" tests/nn/conformance.py --device cpu
"$ARENAPHY_TOOLS/onnxruntime/bin/python" tests/nn/differential.py --device cpu
"$ARENAPHY_TOOLS/onnxruntime/bin/python" tests/nn/forms.py --device cpu
"$ARENAPHY_TOOLS/onnxruntime/bin/python" tests/nn/quantized.py --device cpu
"$ARENAPHY_TOOLS/onnxruntime/bin/python" tests/nn/loading.py --device cpu
