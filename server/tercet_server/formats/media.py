"""What images, documents and sound cost, by the providers' published rules."""

import base64
import io
import math
from typing import Any

from PIL import Image

from tercet_server.formats.model_table import Model
from tercet_server.formats.parts import Media

_UNSEEN_SIDE = 2000  # an image behind a URL is priced as a large one
_UNSEEN_PAGES = 10
_PAGE_TOKENS = 4600  # its text, and a picture of it
_CLAUDE_IMAGE_BYTES, _CLAUDE_IMAGE_SIDE = 5 * 2**20, 8000


def image(block: Any, data: str, detail: Any, model: Model, claude: bool) -> Media:
    """`data` is base64, a data URL, or anything else for an image that only the provider will see."""
    width, height = _size(_decoded(data)) or (_UNSEEN_SIDE, _UNSEEN_SIDE)
    if claude or model.claude:
        tokens = _claude_tokens(width, height, model)
        refused = len(data) > _CLAUDE_IMAGE_BYTES or max(width, height) > _CLAUDE_IMAGE_SIDE
    else:
        tokens = _openai_tokens(width, height, detail, model)
        refused = (model.gpt or (0, 0)) >= (5, 6) and tokens > 30_000 * 1.2
    return Media("image", max(tokens, 85), len(data), block, max(width, height), refused)


def document(block: Any, data: str, model: Model) -> Media:
    pages = _pages(_decoded(data))
    refused = bool(model.claude) and pages > (600 if model.window >= 1_000_000 else 100)
    return Media("document", pages * _PAGE_TOKENS, len(data), block, refused=refused)


def sound(block: Any, data: str) -> Media:
    return Media("sound", 100 + len(data) // 200, len(data), block)


def _decoded(data: str) -> bytes:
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
    except (OSError, ValueError):
        return None


def _pages(content: bytes) -> int:
    if not content.startswith(b"%PDF"):
        return max(1, len(content) // 10_000) if content else _UNSEEN_PAGES
    import pypdf  # slow to import, and few sessions need it

    try:
        return max(1, len(pypdf.PdfReader(io.BytesIO(content)).pages))
    except Exception:  # a damaged file raises anything; the provider will judge it
        return _UNSEEN_PAGES


def _claude_tokens(width: int, height: int, model: Model) -> int:
    side, most = (1568, 1568) if model.claude and model.claude < (4, 7) else (2576, 4784)
    scale = min(1, side / max(width, height))
    return min(most, math.ceil(width * scale / 28) * math.ceil(height * scale / 28))


def _openai_tokens(width: int, height: int, detail: Any, model: Model) -> int:
    generation = model.gpt or (4, 0)
    if generation >= (5, 2):
        original = detail == "original" or (detail != "high" and generation >= (5, 5))
        most = 6144 if generation == (5, 2) else 2500 if not original else 10_000 if generation < (5, 6) else math.inf
        return math.ceil(1.2 * min(most, math.ceil(width / 32) * math.ceil(height / 32)))
    base, tile = (2833, 5667) if model.is_one_of("4o-mini") else (70, 140) if generation >= (5, 0) else (85, 170)
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return base if detail == "low" else base + tile * math.ceil(width * scale / 512) * math.ceil(height * scale / 512)
