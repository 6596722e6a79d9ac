"""One line for each event, as text or JSON. Pass values with `extra={"fields": {...}}`, and never users' text."""

import json
import logging
import logging.handlers
import traceback
from datetime import UTC, datetime
from pathlib import Path

from tercet.errors import InvalidInput
from tercet_server.runtime.settings import Settings

_FILE_BYTES = 2**22


def configure(settings: Settings, file: Path | None = None) -> None:
    """Logs go to stderr, unless a file is given."""
    handler: logging.Handler = logging.StreamHandler()
    if file:
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            handler = logging.handlers.RotatingFileHandler(file, maxBytes=_FILE_BYTES, backupCount=1, encoding="utf-8")
        except OSError as error:
            raise InvalidInput(f"The log {file} cannot be written: {error.strerror}.") from None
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
