"""The Tercet server."""

import os

# onnxruntime reports to its makers unless this is set before its first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
