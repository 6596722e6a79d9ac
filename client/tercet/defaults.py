"""What the SDK, the command line and the server must agree on."""

import os
from pathlib import Path

DEFAULT_PORT = 7411
DEFAULT_MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"
DEFAULT_PROXY_PORT = 7410
PROXY_HISTORY_TOKENS = 50_000  # the proxy's default budget, on top of what the client cannot do without
DEFAULT_RATE_LIMIT = 10_000  # calls a second, for one token on one replica
MAX_REQUEST_BYTES = 64 * 2**20


def data_folder() -> Path:
    return Path(os.environ.get("TERCET_DATA") or "~/.tercet").expanduser()
