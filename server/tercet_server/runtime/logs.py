"""One line for each event, as text or JSON. Pass values with `extra={"fields": {...}}`, and never users' text."""

import json
import logging
import traceback
from datetime import UTC, datetime

from tercet_server.runtime.settings import Settings


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(as_json=settings.log_format == "json"))
    logging.basicConfig(handlers=[handler])  # libraries stay at WARNING: their debug lines quote what they are sent
    logging.getLogger("tercet_server").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields, stack = dict(getattr(record, "fields", {})), ""
        if record.exc_info and record.exc_info[0]:
            # An exception's own message may quote users' text, so only its type and place are logged.
            fields["error"], stack = record.exc_info[0].__name__, "".join(traceback.format_tb(record.exc_info[2]))
        if self._as_json:
            head = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(head | fields | ({"stack": stack} if stack else {}))
        pairs = "".join(f" {name}={json.dumps(value)}" for name, value in fields.items())
        return f"{time} {record.levelname} {record.getMessage()}{pairs}\n{stack}".rstrip()
