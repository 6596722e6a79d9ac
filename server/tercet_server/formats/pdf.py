"""Reads the pages of a PDF that a message holds."""

import io


class Pdf:
    def __init__(self, content: bytes) -> None:
        """A file that cannot be read has no pages. The provider will judge it."""
        import pypdf  # slow to import, and few sessions need it

        try:
            self._pages = list(pypdf.PdfReader(io.BytesIO(content)).pages)
        except Exception:  # a damaged file raises anything
            self._pages = []

    def __len__(self) -> int:
        return len(self._pages)

    def text(self, number: int) -> str:
        """The text of a page, counting from 1. It is empty for a scan, and for a page that cannot be read."""
        try:
            return self._pages[number - 1].extract_text().encode(errors="replace").decode().strip()
        except Exception:  # a damaged page raises anything
            return ""

    def single_page(self, number: int) -> bytes:
        """A PDF of this page alone."""
        import pypdf

        writer, content = pypdf.PdfWriter(), io.BytesIO()
        writer.add_page(self._pages[number - 1])
        writer.write(content)
        return content.getvalue()
