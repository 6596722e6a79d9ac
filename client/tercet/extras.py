"""Says which extra to install when one of its packages is missing."""

import contextlib
from collections.abc import Iterator

from tercet.errors import MissingExtra


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wraps the imports that a plain install cannot make."""
    try:
        yield
    except MissingExtra:
        raise  # The code inside has named the extra that it needs.
    except ModuleNotFoundError as error:
        advice = f'Install tercet[{extra}]: in a checkout, pip install ".[{extra}]"'
        raise MissingExtra(f"The package {error.name} is missing. {advice}", name=error.name) from error
