"""HTML, Word, Excel, PowerPoint and PDF files, as their readable text."""

import contextlib
import io
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

from tercet.errors import InvalidInput, MissingExtra
from tercet.extras import needs
from tercet.ingest import markdown, tables
from tercet.ingest.section import Section

_MAX_UNPACKED_BYTES = 2**30
_MAX_SPAN = 100
_UNSEEN = "head, script, style, template, noscript, svg, nav, [hidden]"
_DECORATION = ["a", "img", "b", "strong", "i", "em"]  # Their text is kept.


def html(text: str) -> Iterator[Section]:
    with needs("files"):
        from bs4 import BeautifulSoup
        from markdownify import MarkdownConverter

    page = BeautifulSoup(io.StringIO(text), "lxml")
    title = page.title.get_text(strip=True) if page.title and not page.h1 else ""
    for element in page.select(_UNSEEN):
        element.extract()
    for layout in page.select("table:has(table, h1, h2, h3)"):  # Such a table only arranges the page.
        for element in [layout, *(e for e in layout.select("tbody, tr, td, th") if e.find_parent("table") is layout)]:
            element.name = "div"
    for table in page.select("table"):
        _make_rectangular(page, table)
    options: dict[str, Any] = {"escape_asterisks": False, "escape_underscores": False, "wrap": True, "wrap_width": None}
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", strip=_DECORATION, table_infer_header=True, **options
    )
    try:
        lines = converter.convert_soup(page).replace("\xa0", " ").split("\n")
    except RecursionError:
        raise InvalidInput("its elements are nested too deeply") from None
    return markdown.sections("\n".join([f"# {title}" if title else "", *map(str.rstrip, lines)]))


def word(path: Path) -> Iterator[Section]:
    with needs("files"):
        import mammoth

    with _opened(path) as file:
        no_images = mammoth.images.img_element(lambda image: {})
        converted = mammoth.convert_to_html(file, convert_image=no_images, style_map="p.Title => h1:fresh")
    return html(converted.value)


def spreadsheet(path: Path) -> Iterator[Section]:
    """A formula gives the value that was saved with it. Hidden sheets are left out."""
    with needs("files"):
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with _opened(path) as file:
        book = CalamineWorkbook.from_filelike(file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        merges = path.suffix.lower() != ".ods"  # The converter cannot find them in this format.
        sheets = {name: rows for name in names if (rows := _rows(book, name, merges))}
    for name, rows in sheets.items():
        for section in tables.sections(rows, name if len(sheets) > 1 else ""):
            yield section._replace(metadata={**(section.metadata or {}), "sheet": name})


def slides(path: Path) -> list[Section]:
    with needs("files"):
        from pptx import Presentation

    found = []
    with _opened(path) as file:
        for number, slide in enumerate(Presentation(file).slides, 1):
            texts = list(_texts_in(slide.shapes))
            if slide.has_notes_slide and slide.notes_slide.notes_text_frame is not None:
                texts.append(slide.notes_slide.notes_text_frame.text)
            text = "\n".join(filter(str.strip, texts)).replace("\v", "\n")
            found.append(Section(f"slide {number}", text, {"slide": number}))
    return found


def pdf(path: Path) -> list[Section]:
    from pypdf import PdfReader

    with _opened(path) as file:
        pages = [page.extract_text() for page in PdfReader(file).pages]
    if not any(map(str.strip, pages)):
        raise InvalidInput("it has no text; a scan needs OCR first")
    return [Section(f"page {number}", text, {"page": number}) for number, text in enumerate(pages, 1)]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[io.BytesIO]:
    """Reports any failure of a converter as the file's fault."""
    file = io.BytesIO(path.read_bytes())
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                    raise InvalidInput("it unpacks to more than 1 GiB; split it")
        file.seek(0)
        yield file
    except InvalidInput, MissingExtra:
        raise
    except Exception as error:  # The converters share no narrower type.
        raise InvalidInput(f"it is damaged or needs a password ({error})") from None


def _make_rectangular(page: Any, table: Any) -> None:
    """Markdown has no merged cells, and drops those beyond its first row. A cell that spans rows is repeated."""
    grid: dict[tuple[int, int], str] = {}
    rows = table.select("tr")
    for y, row in enumerate(rows):
        x = 0
        for cell in row.select("td, th"):
            while (y, x) in grid:
                x += 1
            text = cell.get_text(" ", strip=True).replace("|", r"\|")
            down, across = (_span(cell.get(name, "")) for name in ("rowspan", "colspan"))
            grid |= {(y + dy, x + dx): "" if dx else text for dy in range(down) for dx in range(across)}
    width = max((x + 1 for _, x in grid), default=0)
    for y, row in enumerate(rows):
        row.clear()
        row.extend([page.new_tag("td", string=grid.get((y, x), "")) for x in range(width)])


def _span(attribute: str) -> int:
    return min(max(int(attribute), 1), _MAX_SPAN) if attribute.isdecimal() and len(attribute) < 9 else 1


def _rows(book: Any, name: str, merges: bool) -> list[list[str]]:
    """A cell that is merged over several rows is repeated in each."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = [list(map(_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _texts_in(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):  # a group
            yield from _texts_in(shape.shapes)
        elif getattr(shape, "has_table", False):
            title, lines = tables.title_and_lines([cell.text for cell in row.cells] for row in shape.table.rows)
            yield from (title, *lines)
        elif shape.has_text_frame:
            yield shape.text_frame.text


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as a spreadsheet shows, and no ".0"
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)
