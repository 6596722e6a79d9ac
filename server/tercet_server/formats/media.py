"""What images, documents and sound cost, by the providers' published rules."""

import base64
import io
import math
from typing import Any

from PIL import Image

from tercet_server.formats.model_table import Rules
from tercet_server.formats.parts import Media
from tercet_server.formats.pdf import Pdf

_UNSEEN_SIDE = 2000  # an image behind a URL is priced as a large one
_UNSEEN_PAGES, _UNSEEN_PAGE_TEXT = 10, 1000
_SAMPLED_PAGES = 8  # reading a page's text takes tens of milliseconds
_BYTES_PER_TOKEN = 3.5
_CLAUDE_IMAGE_BYTES, _CLAUDE_IMAGE_SIDE = 5 * 2**20, 8000


def image(block: Any, data: str, detail: Any, rules: Rules) -> Media:
    """`data` is base64, a data URL, or anything else for an image that only the provider will see."""
    width, height = _size(decoded(data)) or (_UNSEEN_SIDE, _UNSEEN_SIDE)
    tokens = _image_tokens(width, height, str(detail), rules)
    too_large = len(data) > _CLAUDE_IMAGE_BYTES or max(width, height) > _CLAUDE_IMAGE_SIDE
    refused = too_large if rules.image_squares else tokens > rules.max_image_tokens
    return Media("image", max(tokens, 85), len(data), block, max(width, height), refused)


def document(block: Any, data: str, rules: Rules, window: int) -> Media:
    """A PDF costs a picture of each page, and with most providers also its text."""
    content = decoded(data)
    if content and not content.startswith(b"%PDF"):
        return Media("document", math.ceil(len(content) / _BYTES_PER_TOKEN), len(data), block)
    pdf = Pdf(content) if content else None
    pages = len(pdf) if pdf else _UNSEEN_PAGES
    text = 0 if not rules.bills_page_text else _text_tokens_per_page(pdf) if pdf else _UNSEEN_PAGE_TEXT
    # A picture's price is in the model's tokens already, and every local count is multiplied by the factor.
    tokens = math.ceil(pages * (rules.page_tokens / rules.starting_factor + text))
    return Media("document", tokens, len(data), block, refused=pages > rules.max_pages[window >= 1_000_000])


def sound(block: Any, data: str) -> Media:
    return Media("sound", 100 + len(data) // 200, len(data), block)


def decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data.rpartition("base64,")[2], validate=True)
    except ValueError:
        return b""  # a URL or a file's id


def _size(content: bytes) -> tuple[int, int] | None:
    try:
        with Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP")) as picture:
            return picture.size
    except Image.DecompressionBombError:
        return 20_000, 20_000
    except OSError, ValueError:
        return None


def _text_tokens_per_page(pdf: Pdf) -> float:
    sample = range(1, len(pdf) + 1, math.ceil(len(pdf) / _SAMPLED_PAGES))
    return sum(len(pdf.text(number).encode()) for number in sample) / len(sample) / _BYTES_PER_TOKEN


def _image_tokens(width: int, height: int, detail: str, rules: Rules) -> int:
    if rules.image_squares:
        side, most = rules.image_squares
        scale = min(1, side / max(width, height))
        return min(most, math.ceil(width * scale / 28) * math.ceil(height * scale / 28))
    if rules.image_patches:
        most = rules.image_patches.get(detail, rules.image_patches["auto"])
        return math.ceil(1.2 * min(most, math.ceil(width / 32) * math.ceil(height / 32)))
    base, tile = rules.image_tiles
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return base if detail == "low" else base + tile * math.ceil(width * scale / 512) * math.ceil(height * scale / 512)
