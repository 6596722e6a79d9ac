"""The file that a person is handed."""

import gzip
import re

import pytest

import talk
from servers import tercet
from talk import assistant, system, user
from tercet import NotFound


@pytest.mark.parametrize("format", talk.FORMATS)
def test_it_holds_the_persons_data_and_nobody_elses(memory, tmp_path, format):
    task = memory.create_task("Answer everyone's requests")
    memory.remember("The handbook's rule", space="people")
    for name, city in (("ann", "Zürich"), ("bob", "Bergen")):
        session = memory.session(name, task, format=format, subject=name, capture="people")
        said = [system("Our own prompt"), user(f"Send it to {city}\nProfile\n======="), assistant("Sent.")]
        session.assemble([*said, *talk.round(format, 1, "API_KEY=abcdef123456", text="Checking")], budget=4000)
        session.run_tool("tercet_set_fact", {"key": "depot", "value": f"{city} North"})
        for text in ("Lives in Leeds", f"Lives in {city}"):
            memory.remember(text, space="people", key="city", subject=name, pinned=True)
        memory.remember("Asked for a refund", space="people", subject=name)

    memory.export_subject(tmp_path / "ann.txt", "ann")
    text = (tmp_path / "ann.txt").read_text(encoding="utf-8")
    assert re.findall(r"^(\w.*)\n=+$", text, re.MULTILINE) == ["Profile", "Other notes", "Tasks", "Conversations"]
    assert re.search(r"replaced on .*\n    Lives in Leeds\n\n[\d: -]+\n    Lives in Zürich\n", text)
    assert re.search(r"You, .* \(m2\)\n    Send it to Zürich\n", text)
    assert all(text.count(once) == 1 for once in ("Sent.", "Fact depot = Zürich North", "API_KEY=[masked]"))
    assert not re.search("Bergen|bob|handbook|Our own prompt|everyone", text)

    memory.export_tenant(tmp_path / "rows.gz", subject="ann")
    rows = gzip.decompress((tmp_path / "rows.gz").read_bytes()).decode()
    assert ("North" in rows, "Bergen" in rows) == (True, False)


@pytest.mark.setups("embedded")
def test_the_command_and_an_unknown_subject(server, memory, token, tmp_path):
    memory.remember("Likes tea", space="people", subject="ann")
    tercet("export", tmp_path / "ann.txt", "--subject", "ann", "--address", server.address, "--token", token)
    assert "Likes tea" in (tmp_path / "ann.txt").read_text()
    with pytest.raises(NotFound, match="spelling"):
        memory.export_subject(tmp_path / "anne.txt", "anne")
    assert not (tmp_path / "anne.txt").exists()
