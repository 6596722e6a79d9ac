"""For lists that one `Page.fetch` cannot serve."""

from tercet.errors import InvalidInput
from tercet_server.storage.pages import DEFAULT_SIZE, MAX_SIZE, Page


def size_of(page: Page) -> int:
    if page.size < 0:
        raise InvalidInput("page_size cannot be negative.")
    return min(page.size or DEFAULT_SIZE, MAX_SIZE)


def number_in_token(text: str) -> int:
    if text and not (text.isascii() and text.isdigit() and len(text) < 16):
        raise InvalidInput("page_token is not one that this list returned.")
    return int(text or 0)
