#!/usr/bin/env bash
# Generates the Python stubs from proto/ into a folder: client/ unless another is given.
# The generator is the oldest for this Python, because stubs refuse a protobuf runtime older than their generator.
set -euo pipefail
cd "$(dirname "$0")/.."
tools="${STUB_TOOLS:-.venv-stubs}"
if [ ! -x "$tools/bin/protoc-gen-mypy" ]; then
  "${PYTHON:-python3}" -m venv "$tools"
  "$tools/bin/pip" install -q grpcio-tools==1.75.1 mypy-protobuf==5.1.0
fi
"$tools/bin/python" -m grpc_tools.protoc -I proto --plugin="protoc-gen-mypy=$tools/bin/protoc-gen-mypy" \
  --python_out="${1:-client}" --mypy_out="quiet:${1:-client}" proto/tercet/v1/*.proto
