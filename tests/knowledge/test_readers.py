"""Each kind of file, and its ordinary variants, as the sections that become notes."""

import csv
import io
import json
import zipfile
from datetime import date

import openpyxl
import pptx
import pytest

from tercet import InvalidInput
from tercet.ingest import readers

HEADER = ["Item", "Price", "Added"]
ROWS = [[f"Kettle {n}, steel", f"{n}.5", "2030-01-31"] for n in range(300)]
LINES = [f"Item: Kettle {n}, steel; Price: {n}.5; Added: 2030-01-31" for n in range(300)]


@pytest.fixture
def read(tmp_path):
    """Gives the texts of a file's sections. The content is text, or something that can save itself."""

    def texts(name, content=None):
        if isinstance(content, str):
            (tmp_path / name).write_bytes(content.encode())
        elif content:
            content.save(tmp_path / name)
        return [section.text for section in readers.read(tmp_path / name, "utf-8")]

    return texts


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def as_markdown(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * 3, *rows[1:]])


def as_html(rows):
    return "<table>" + "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows) + "</table>"


TABLES = {
    "semicolons.csv": as_csv([HEADER, *ROWS], delimiter=";"),
    "tabs.tsv": as_csv([HEADER, *ROWS], delimiter="\t"),
    "tabs.csv": as_csv([HEADER, *ROWS], delimiter="\t"),
    "pipes.csv": as_csv([HEADER, *ROWS], delimiter="|"),
    "quoted.CSV": as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "excel.csv": "\ufeffsep=;\r\n" + as_csv([HEADER, *ROWS], delimiter=";", lineterminator="\r\n"),
    "title.csv": as_csv([["Price list"], ["Exported", "today"], [], HEADER, *ROWS]),
    "padded title.csv": as_csv([["Price list, 2030", "", ""], ["", "", ""], HEADER, *ROWS], delimiter=";"),
    "gaps.csv": as_csv([["", *row, ""] for row in [HEADER, *ROWS[:9], [""] * 3, *ROWS[9:]]]) + "\n\n",
    "table.md": as_markdown([HEADER, *ROWS]),
    "table.html": as_html([["Price list"], HEADER, *ROWS]),
}


def test_each_row_of_a_table_can_be_read_alone(read):
    notes = read("clean.csv", as_csv([HEADER, *ROWS]))
    assert "\n".join(notes).split("\n") == LINES
    assert max(map(len, notes)) < 400


@pytest.mark.parametrize("name", TABLES)
def test_a_tables_variants_give_the_same_notes(read, name):
    assert read(name, TABLES[name]) == read("clean.csv", as_csv([HEADER, *ROWS]))


def test_a_spreadsheet_gives_the_same_notes_and_keeps_its_title(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [["Price list"], [], HEADER, *([item, float(price), date(2030, 1, 31)] for item, price, _ in ROWS)]:
        book.active.append([None, *row])
    hidden = book.create_sheet("Margins")
    hidden.append(["secret"])
    hidden.sheet_state = "hidden"
    assert read("a.xlsx", book) == read("clean.csv", as_csv([HEADER, *ROWS]))
    assert next(readers.read(tmp_path / "a.xlsx", "utf-8")).metadata == {"title": "Price list", "sheet": "Sheet"}


def test_a_cell_that_is_merged_over_rows_counts_for_each(read):
    book = openpyxl.Workbook()
    for row in (["Room", "Item"], ["Kitchen", "Kettle"], [None, "Pan"]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    page = "<table><tr><th>Room<th>Item<tr><td rowspan=2>Kitchen<td>Kettle<tr><td>Pan</table>"
    assert read("a.xlsx", book) == read("a.html", page) == ["Room: Kitchen; Item: Kettle\nRoom: Kitchen; Item: Pan"]


def test_an_open_quotation_mark_is_named(read):
    with pytest.raises(InvalidInput, match="row 2"):
        read("a.csv", 'Item,Price\n"Kettle,5\nPan,6\nPot,7\n')


GUIDE = ["Guide > Café\n\nCrème & tea cost 5_000.", "Guide > Prices\n\nItem: Tea; Price: 2"]
WORD_NAMESPACE = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def test_html_is_read_as_its_visible_text(read):
    page = """<!doctype html><html><head><title>Shop</title><style>p {}</style></head><body><nav>Home</nav>
        <table><tr><td><h1>Guide</h1><!-- draft --><h2>Caf&eacute;</h2><script>track()</script>
        <p><b>Cr&egrave;me</b> &amp; <a href="/tea">tea</a>
           cost&nbsp;5_000.<p hidden>no</p><h2>Prices</h2>
        <table><tr><th>Item<th>Price<tr><td>Tea<td>2</table></td></tr></table>"""
    assert read("a.html", page) == GUIDE


def test_a_word_document_is_split_at_its_headings(read, tmp_path):
    def paragraph(text, style="Normal"):
        return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'

    rows = (("Item", "Price"), ("Tea", "2"))
    table = "".join(f"<w:tr>{''.join(f'<w:tc>{paragraph(cell)}</w:tc>' for cell in row)}</w:tr>" for row in rows)
    body = [paragraph("Guide", "Heading1"), paragraph("Café", "Heading2"), paragraph("Crème &amp; tea cost 5_000.")]
    body += [paragraph("Prices", "Heading2"), f"<w:tbl>{table}</w:tbl>"]
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as file:
        file.writestr(
            "word/document.xml", f"<w:document {WORD_NAMESPACE}><w:body>{''.join(body)}</w:body></w:document>"
        )
    assert read("a.docx") == GUIDE


def test_each_slide_is_a_note_with_its_speakers_notes(read):
    deck = pptx.Presentation()
    for title in ("Goals", "Risks"):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, "First\nSecond"
    slide.notes_slide.notes_text_frame.text = "Say it slowly"
    assert read("a.pptx", deck) == ["Goals\nFirst\nSecond", "Risks\nFirst\nSecond\nSay it slowly"]


def test_a_notebook_gives_its_text_code_and_printed_output(read):
    outputs = [{"text": ["2\n"]}, {"data": {"image/png": "AAAA"}}]
    cells = [
        {"cell_type": "markdown", "source": ["# Sums\n", "Café"]},
        {"cell_type": "code", "source": "# add\nprint(1 + 1)", "outputs": outputs},
    ]
    expected = "Sums\n\nCafé\n\n````\n# add\nprint(1 + 1)\n````\n\n````\n2\n````"
    assert read("a.ipynb", json.dumps({"cells": cells})) == [expected]


@pytest.mark.parametrize("style", [{}, {"indent": 2, "ensure_ascii": False}])
def test_json_is_read_as_its_values_however_it_is_written(read, style):
    shop = {"name": "Café", "hours": [{"day": "周一", "open": True}], "tags": ["thé"]}
    expected = 'name: Café\nhours[0].day: 周一\nhours[0].open: true\ntags: ["thé"]'
    assert read("a.json", json.dumps(shop, **style)) == [expected]
    assert read("b.json", json.dumps([shop, {"text": "Olé"}], **style)) == [expected, "Olé"]


def test_json_with_comments_is_read_as_code(read):
    assert read("tsconfig.json", '{\n// strict\n"a": 1,\n}') == ['{\n// strict\n"a": 1,\n}']


@pytest.mark.parametrize("name", ["a.docx", "a.xlsx", "a.pptx", "a.ipynb", "a.json"])
def test_a_damaged_file_is_refused(read, name):
    with pytest.raises(InvalidInput, match=r"damaged|not valid JSON"):
        read(name, '{"cells": [')


def test_code_has_its_line_numbers(tmp_path):
    block = "function f() {\n" + "  step();\n" * 40 + "}"
    (tmp_path / "a.js").write_text(f"\n{block}\n\n\n{block}\n")
    assert [s.metadata["lines"] for s in readers.read(tmp_path / "a.js", "utf-8")] == ["2-43", "46-87"]
