import json
import subprocess

import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from tercet import InvalidInput
from tercet.ingest.sync import ingest

GUIDE = """---
title: Guide
---
# Guide

## Café

Crème brûlée costs €5 – it’s good.

```sh
# not a heading
```

Parking
-------

Behind the depot.
"""
MODULE = """import os


# Reads the setting.
@cache
def setting(name):

    return os.environ[name]


class Small:
    pass
"""
RECORDS = '{"id": 7, "text": "Café opens at nine", "floor": 2}\n\n{"question": "Wi-Fi?", "answer": "guest"}\n'


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_pdf(path, *pages):
    writer = PdfWriter()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(name): NameObject(value) for name, value in font.items()})
    for text in pages:
        page, content = writer.add_blank_page(300, 300), ContentStream(None, writer)
        page[NameObject("/Resources")][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
        content.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    writer.write(path)


def texts(memory, space="s"):
    return [note.text for note in memory.notes(space)]


def test_each_kind_of_file_is_split_along_its_structure(memory, tmp_path):
    function = "function {}() {{\n" + "  step();\n\n" * 40 + "}}"
    script = [function.format("one"), function.format("two")]
    write(tmp_path, {"a.md": GUIDE, "b.py": MODULE, "c.jsonl": RECORDS, "d.js": "\n\n".join(script), "e.TXT": "Hello"})
    write_pdf(tmp_path / "f.pdf", "First page", "Second page")
    assert ingest(memory, [tmp_path], "s").failed == {}
    assert texts(memory) == [
        "---\ntitle: Guide\n---",
        "Guide > Café\n\nCrème brûlée costs €5 – it’s good.\n\n```sh\n# not a heading\n```",
        "Guide > Parking\n\nBehind the depot.",
        "import os",
        "# Reads the setting.\n@cache\ndef setting(name):\n\n    return os.environ[name]",
        "class Small:\n    pass",
        "Café opens at nine",
        "question: Wi-Fi?\nanswer: guest",
        *script,
        "Hello",
        "First page",
        "Second page",
    ]
    assert memory.notes("s", metadata={"floor": 2})[0].source == (tmp_path / "c.jsonl").as_posix()
    assert memory.recall("second", space="s")[0].metadata == {"page": 2, "relative_path": f"{tmp_path.name}/f.pdf"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them_give_the_same_notes(memory, tmp_path, encoding):
    files = {"a.md": GUIDE, "b.py": MODULE, "c.jsonl": RECORDS}
    write(tmp_path, files)
    stored = ingest(memory, [tmp_path], "s").stored
    write(tmp_path, {name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()})
    again = ingest(memory, [tmp_path], "s", encoding=encoding.removesuffix("-sig"))
    assert (again.unchanged, again.stored, again.forgotten, again.failed) == (stored, 0, 0, {})


def test_text_in_another_encoding_is_refused_until_it_is_named(memory, run, tmp_path):
    write(tmp_path, {"a.txt": "Доставка занимает три дня.".encode("cp1251")})
    refused = run("ingest", tmp_path, "--space=s")
    assert (refused.returncode, texts(memory)) == (1, [])
    assert "a.txt" in refused.stderr
    assert "--encoding" in refused.stderr
    assert "not known" in run("ingest", tmp_path, "--space=s", "--encoding=russian").stderr
    assert run("ingest", tmp_path, "--space=s", "--encoding=cp1251").returncode == 0
    assert texts(memory) == ["Доставка занимает три дня."]


def test_skipped_files_are_named(run, tmp_path):
    write(tmp_path, {"logo.png": "no", "a.txt": "yes"})
    result = run("ingest", tmp_path, "--space=s")
    assert (result.returncode, "logo.png" in result.stderr) == (0, True)


def test_a_model_is_shown_a_relative_path_with_lines(memory, tmp_path):
    write(tmp_path, {"src/settings.py": MODULE})
    ingest(memory, [tmp_path / "src"], "s")
    asking = [{"role": "user", "content": "Which function reads a setting?"}]
    shown = str(memory.session("coder", spaces=["s"]).assemble(asking, budget=4000).messages)
    assert 'source="src/settings.py:4-8"' in shown
    assert str(tmp_path) not in shown


def test_hidden_ignored_and_linked_files_are_skipped(memory, tmp_path):
    repository = tmp_path / "repository"
    subprocess.run(["git", "init", "-q", repository], check=True)
    write(tmp_path, {"outside.txt": "no"})
    write(
        repository,
        {".gitignore": "build/\r\n*.log\r\n", ".git/info/exclude": "mine.txt", "docs/.gitignore": "!keep.log"},
    )
    write(
        repository / "docs", dict.fromkeys([".env", ".cache/a.txt", "build/a.txt", "a.log", "mine.txt", "a.png"], "no")
    )
    write(repository / "docs", {"keep.log": "kept"})
    (repository / "docs/link.txt").symlink_to(tmp_path / "outside.txt")
    ingest(memory, [repository / "docs"], "s")
    assert texts(memory) == ["kept"]


def test_a_second_run_updates_and_forgets_only_under_its_paths(memory, tmp_path):
    write(tmp_path, {"docs/a.md": "# A\none\n# B\ntwo\n# C\nthree", "docs/b.txt": "gone", "docs2/c.txt": "neighbour"})
    ingest(memory, [tmp_path], "s")
    memory.remember("an agent's remark", space="s", source=(tmp_path / "docs/b.txt").as_posix())
    write(tmp_path, {"docs/a.md": "# A\none\n# B\nchanged"})
    (tmp_path / "docs/b.txt").unlink()
    outcome = ingest(memory, [tmp_path / "docs"], "s")
    assert (outcome.stored, outcome.unchanged, outcome.forgotten) == (1, 1, 2)
    assert texts(memory) == ["A\n\none", "neighbour", "an agent's remark", "B\n\nchanged"]
    assert [note.text for note in memory.note_history(memory.notes("s")[-1].id)] == ["B\n\ntwo", "B\n\nchanged"]


def test_a_missing_path_forgets_nothing(memory, tmp_path):
    write(tmp_path, {"docs/a.txt": "kept"})
    ingest(memory, [tmp_path / "docs"], "s")
    (tmp_path / "docs").rename(tmp_path / "unmounted")
    with pytest.raises(InvalidInput, match="There is no"):
        ingest(memory, [tmp_path / "docs"], "s")
    assert texts(memory) == ["kept"]


def test_an_unreadable_file_is_named_and_keeps_its_notes_while_the_rest_goes_on(memory, run, tmp_path):
    write(tmp_path, {"a.jsonl": '{"text": "old"}'})
    ingest(memory, [tmp_path], "s")
    write(
        tmp_path, {"a.jsonl": '{"text": "new"}\n{oops', "b.pdf": "not a PDF", "c.txt": b"\0\1\2" * 99, "d.txt": "fine"}
    )
    write_pdf(tmp_path / "scan.pdf", "")
    result = run("ingest", tmp_path, "--space", "s")
    assert result.returncode == 1
    for complaint in ("a.jsonl: line 2", "b.pdf: it is damaged", "c.txt: it is not text", "scan.pdf: it has no text"):
        assert complaint in result.stderr
    assert texts(memory) == ["old", "fine"]


def test_an_export_imports_as_the_same_notes(memory, run, tmp_path):
    memory.remember("plain\u2028第二行", space="s")
    run(
        "notes",
        "add",
        "full",
        "--space=s",
        "--key=k",
        "--source=wiki",
        "--subject=ann",
        "--meta=n=1",
        "--expires=2100-01-01",
    )
    memory.forget(memory.remember("forgotten", space="s"))
    assert run("notes", "export", "--space", "s", "-o", tmp_path / "s.jsonl").returncode == 0
    for _ in range(2):
        assert run("notes", "import", tmp_path / "s.jsonl", "--space", "copy").stdout == "Imported 2 notes.\n"
    copies = memory.notes("copy", include_ended=True)
    assert [note.draft() for note in copies] == [note.draft() for note in memory.notes("s")]
    assert (copies[1].metadata, copies[1].subject) == ({"n": 1}, "ann")


def test_a_bad_line_stops_an_import_before_it_stores(memory, run, tmp_path):
    write(tmp_path, {"s.jsonl": '{"text": "fine"}\n{"text": "late", "time": "01/02/2024"}'})
    assert "`time` on line 2" in run("notes", "import", tmp_path / "s.jsonl", "--space", "s").stderr
    assert memory.spaces() == []


def test_notes_are_searched_updated_and_forgotten_from_the_command_line(memory, run):
    memory.remember("Report \x1b[2J one", space="s", metadata={"year": 2020})
    id = memory.remember("Report two", space="s", metadata={"year": 2024})
    hits = run("notes", "search", "report", "--space=s", "--where=year>2020", "--where=year<=2024", "--json")
    assert [hit["id"] for hit in json.loads(hits.stdout)] == [id]
    newer = run("notes", "update", id, "--text", "Report three").stdout.strip()
    assert [note["id"] for note in json.loads(run("notes", "history", id, "--json").stdout)] == [id, newer]
    assert "Report \\x1b[2J one" in run("notes", "list", "--space=s").stdout
    assert run("notes", "forget", "--space=s", "--where=year=2020").stdout == "Forgot 1 notes.\n"
    assert "Report three" in run("notes", "show", newer).stdout
