"""Lets a model read, page by page, a PDF that is too large to be shown whole."""

import base64
from dataclasses import replace

from tercet.errors import InvalidInput
from tercet_server.context.tokens import token_counter
from tercet_server.formats import media
from tercet_server.formats.attachments import PDF, Attachment, attachment_in
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.parts import Media
from tercet_server.formats.pdf import Pdf

_NOTICE_TOKENS = 30


class PdfPages:
    """The pages of all the PDFs at one ref, numbered together from 1."""

    def __init__(self, documents: tuple[Media, ...]) -> None:
        self._pages: list[tuple[Media, Pdf, int]] = []
        for item in documents:
            attachment = attachment_in(item.raw) if item.kind == "document" else None
            content = media.decoded(attachment.data) if attachment else b""
            if content.startswith(b"%PDF"):
                pdf = Pdf(content)
                self._pages += [(item, pdf, number) for number in range(1, len(pdf) + 1)]

    def __len__(self) -> int:
        return len(self._pages)

    def text_from(self, first: int, tokens: float) -> str:
        """The text of as many pages as fit, and at least of one. It stops before a scan, which has to be looked at."""
        if not 1 <= first <= len(self):
            raise InvalidInput(f"`page` must be from 1 to {len(self)}.")
        shown: list[str] = []
        for number in range(first, len(self) + 1):
            text = self._text(number)
            tokens -= token_counter().text(text) + 10
            if shown and (tokens < _NOTICE_TOKENS or not text):
                return "\n".join([*shown, f"[Go on with page={number}]"])
            shown += [f"[Page {number} of {len(self)}]", text or f"[It has no text. It is shown with page={number}]"]
        return "\n".join(shown)

    def picture(self, number: int, format: MessageFormat, tokens: float) -> tuple[Media, ...]:
        """The page as a PDF of its own, for its figures and layout, if that fits."""
        item, pdf, own_number = self._pages[number - 1]
        if (price := item.tokens // len(pdf)) > tokens:
            return ()
        data = base64.b64encode(pdf.single_page(own_number)).decode()
        block = format.media_block(Attachment("document", PDF, data, filename=f"page-{number}.pdf"))
        return (replace(item, tokens=price, size_bytes=len(data), raw=block, refused=False),) if block else ()

    def lines_with(self, phrase: str) -> str:
        lines = ((number, line) for number in range(1, len(self) + 1) for line in self._text(number).splitlines())
        return "\n".join(f"page {number}: {line}" for number, line in lines if phrase.casefold() in line.casefold())

    def _text(self, number: int) -> str:
        _, pdf, own_number = self._pages[number - 1]
        return pdf.text(own_number)
