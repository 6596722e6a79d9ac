"""Reads an image, document or sound from a block in any provider's or framework's shape."""

import mimetypes
import re
from dataclasses import dataclass
from typing import Any

from tercet_server.formats.parts import Json

PDF = "application/pdf"
_KINDS = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "document": "document",
    "file": "document",
    "input_file": "document",
    "resource": "document",
    "audio": "sound",
    "input_audio": "sound",
}
_NESTED = ("source", "image_url", "file", "input_audio", "resource")
_DATA_URL = re.compile(r"data:([\w.+/-]{1,100});base64,")
_IMAGE_URL = r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/]{64,}={0,2}"
_IMAGE_ALONE, _IMAGE_IN_JSON = re.compile(rf"\s*({_IMAGE_URL})\s*"), re.compile(rf'(?<!\\)"({_IMAGE_URL})"')


@dataclass(frozen=True)
class Attachment:
    kind: str  # image, document or sound
    media_type: str
    data: str = ""  # base64; empty if it is behind a URL
    link: str = ""
    filename: str = ""

    @property
    def name(self) -> str:
        """OpenAI wants one for a file, and judges the file's type by it."""
        return self.filename or f"document{mimetypes.guess_extension(self.media_type) or ''}"

    @property
    def url(self) -> str:
        return self.link or f"data:{self.media_type};base64,{self.data}"


def attachment_in(block: Json) -> Attachment | None:
    """None for any other block, and for a file that only one provider's id names."""
    if not (kind := _KINDS.get(block["type"])):
        return None
    fields = dict(block)
    for key in _NESTED:
        fields |= block[key] if isinstance(block.get(key), dict) else {}
    if "text" in (fields["type"], fields.get("source_type")):  # its `data` is plain text
        return None
    media_type = _text(fields, "media_type", "mime_type", "mimeType")
    data = _text(fields, "data", "base64", "file_data", "blob")
    link = "" if data else _text(fields, "url", "image_url", "file_url")
    if match := _DATA_URL.match(data or link):
        media_type, data, link = match[1], match.string[match.end() :], ""
    if media_type.startswith("image/"):
        kind = "image"
    media_type = media_type or {"document": PDF, "sound": f"audio/{fields.get('format')}"}.get(kind, "image/png")
    return Attachment(kind, media_type, data, link, _text(fields, "filename", "title")) if data or link else None


def images_in(result: str) -> tuple[str, list[Json]]:
    """Takes the images out of a tool's result that is a data URL, or is JSON with data URLs as values.

    One inside other text, such as a style sheet, is part of that text and stays.
    """
    if "data:image/" not in result:
        return result, []
    if match := _IMAGE_ALONE.fullmatch(result):
        text, urls = "", [match[1]]
    elif result.lstrip().startswith(("{", "[")):
        text, urls = _IMAGE_IN_JSON.sub('"[an image, shown after this text]"', result), _IMAGE_IN_JSON.findall(result)
    else:
        text, urls = result, []
    return text, [{"type": "image", "url": url} for url in urls]


def _text(fields: dict[str, Any], *keys: str) -> str:
    return next((value for key in keys if isinstance(value := fields.get(key), str) and value), "")
