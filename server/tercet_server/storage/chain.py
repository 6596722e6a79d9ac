"""The link of a hash chain. Stored hashes depend on this exact form."""

import json
from datetime import datetime

from tercet_server.storage.schema import microseconds
from tercet_server.storage.texts import digest


def link(previous: str, *fields: str | int | datetime | None) -> str:
    """The hash of an entry with these fields that follows `previous`. A chain starts from its owner's id."""
    plain = [microseconds(field) if isinstance(field, datetime) else field for field in fields]
    return digest(json.dumps([previous, *plain]).encode())
