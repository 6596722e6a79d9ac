"""What the pages say and where their links lead, on SQLite and on PostgreSQL."""

import re
from datetime import UTC, datetime, timedelta

import pytest

import talk
from web import element, links, text

pytestmark = pytest.mark.setups("embedded", "shared")

SECRET = "password=hunter2-Xk93-pQ7z"


@pytest.fixture
def web(visit, token):
    return visit(token)


def refs_in(page):
    return links(element(page.text, "pre"))


def test_a_teammates_ref_opens_the_teammates_message(memory, server, visit, web):
    task = memory.create_task("Ship it", ["Tests pass"])
    tokens = {agent: memory.create_token(agent) for agent in ("ann", "bob")}
    sessions = {}
    for agent, token in tokens.items():
        sessions[agent] = server.client(token).session("main", task=task)
        sessions[agent].append([talk.user("Go"), talk.assistant("On it"), talk.user(f"{agent}'s proof, {SECRET}")])
    ref, as_bob = f"{sessions['ann'].id}:m3", visit(tokens["bob"])
    server.client(tokens["ann"]).task(task.id).add_evidence(task.state().criteria[0].id, "Not m2", ref=ref)
    context = sessions["bob"].assemble(budget=2000)
    for viewer in (as_bob, web):
        assert [name for name, _ in refs_in(viewer.get(f"/contexts/{context.id}"))] == [ref]
        for path in (f"/contexts/{context.id}", f"/tasks/{task.id}"):
            opened = text(viewer.get(dict(links(viewer.get(path).text))[ref]).text)
            assert "ann's proof" in opened
            assert (SECRET in opened) == (viewer is web)
    # The task opens only what it cites.
    other_task, others = memory.create_task("Other"), f"/sessions/{sessions['ann'].id}/refs"
    for path in (f"{others}/m2?task={task.id}", f"{others}/m3", f"{others}/m3?task={other_task.id}"):
        assert as_bob.get(path).status_code == 404


def test_a_contexts_task_has_the_inherited_constraints_that_were_then_in_force(memory, web):
    parent = memory.create_task("Parent", constraints=["Use MySQL"])
    child = memory.create_task("Child", parent=parent)
    parent.retire_constraint(parent.state().constraints[0].id)
    in_force = parent.add_constraint("Use PostgreSQL")
    context = memory.session("s", task=child).assemble([talk.user("Go")], budget=1000)
    parent.retire_constraint(in_force)
    parent.add_constraint("Use Oracle")
    for path in (f"/contexts/{context.id}", "/told?agent=admin"):
        task_page = web.get(next(url for name, url in links(web.get(path).text) if name == child.id))
        assert re.findall(r"Use \w+", element(task_page.text, "section", 'id="constraints"')) == ["Use PostgreSQL"]
    assert f"constraint retired, inherited from {parent.id}" in text(web.get("/told?agent=admin").text)


@pytest.mark.setups("embedded")
def test_a_sessions_figures_are_the_same_on_each_of_its_pages(memory, web):
    session = memory.session("long")
    sent = sum(session.assemble([talk.user(f"Line {n}")], budget=4000).tokens for n in range(125))
    newest = web.get(f"/sessions/{session.id}").text
    older = web.get(dict(links(newest))["Older turns"]).text
    assert text(element(newest, "dl")) == text(element(older, "dl"))
    assert text(element(older, "dl")).startswith(f"Turns 125 with 0 compactions Tokens sent {sent:,} ")
    assert "5 of 125 turns" in older


@pytest.mark.parametrize("format", talk.FORMATS)
def test_only_real_refs_are_links(memory, web, format):
    session = memory.session("s", format=format)
    said = "Never use m5.large, or m2 or (m1) at m3, and keep /srv/m1 and m999."
    opening = [talk.user("Size the cluster."), talk.assistant("Any limits?"), talk.user(said)]
    assert refs_in(web.get(f"/contexts/{session.assemble(opening, budget=2500).id}")) == []
    excerpted = session.assemble(talk.round(format, 0, talk.prose(4000)))
    [(ref, url)] = refs_in(web.get(f"/contexts/{excerpted.id}"))
    assert re.search(rf"Message {ref} of admin .* Role tool Tool fetch ", text(web.get(url).text))

    session.append([talk.assistant("Noted."), talk.user("Now list the orders.")])
    talk.work(session, 10, start=1)
    page = web.get(f"/contexts/{session.assemble(compact='stage').id}")
    summary = element(element(page.text, "article", "zone-summary"), "pre")
    assert said in summary
    assert "by a model" not in page.text
    ref, url = links(summary)[0]
    assert (ref, text(element(web.get(url).text, "pre"))) == ("m3", said)
    assert {web.get(url).status_code for _, url in refs_in(page)} == {200}


@pytest.mark.parametrize("role", ["agent", "auditor"])
def test_no_link_is_refused(memory, visit, server, role):
    task = memory.create_task("Goal", ["Done"], ["Always", ("Verbose " * 900, "low")], subject="ann")
    memory.remember("Billing runs on port 5433", space="team", subject="ann")
    tokens = {"agent": memory.create_token("coder"), "auditor": memory.create_token("eve", role="auditor")}
    for client in (memory, server.client(tokens["agent"])):
        session = client.session("main", task=task, spaces=["team"], capture="people")
        session.assemble([talk.user("Which port does billing run on?")], budget=1000)
        client.task(task.id).add_evidence(task.state().criteria[0].id, "See", ref=f"{session.id}:m1")
        session.assemble([talk.assistant("5433"), talk.user("Thanks")])
    web, seen, waiting = visit(tokens[role]), set(), ["/", "/search?q=billing", "/told?agent=coder&rule=Always"]
    while waiting:
        if (path := waiting.pop()) not in seen:
            seen.add(path)
            page = web.get(path)
            assert page.status_code == 200, path
            waiting += [str(page.url.join(url.partition("#")[0])) for _, url in links(page.text)]
    assert len(seen) > 25
    assert any("/holdings/" in path for path in seen) == (role == "auditor")


def test_one_search_finds_messages_notes_tasks_names_and_ids(memory, web, visit):
    task = memory.create_task("Refund the zeppelin order", subject="Annabel Lee")
    note = memory.remember("A zeppelin order is refunded within a week", space="policies")
    memory.remember("The cat sleeps all winter", space="pets")
    session = memory.session("night-shift_7", task=task)
    context = session.assemble([talk.user("Where is my zeppelin order?")], budget=1000)

    def found(query, kind, viewer=web):
        return dict(links(element(viewer.get("/search", params={"q": query}).text, "section", f'id="{kind}"')))

    hit = found("zeppelin orders", "messages")["Where is my zeppelin order?"]
    assert text(element(web.get(hit).text, "pre")) == "Where is my zeppelin order?"
    assert list(found("zeppelin order", "notes")) == [note]
    assert list(found("ZEPPEL", "tasks").values()) == [f"/tasks/{task.id}"]
    assert list(found("nabel", "people")) == ["Annabel Lee"]
    assert list(found("olici", "spaces")) == ["policies"]
    for part in ("Shift_", "dmi", session.id[6:]):
        assert list(found(part, "sessions").values()) == [f"/sessions/{session.id}"]
    assert found("%", "sessions") == found("shift__", "sessions") == {}
    assert [list(found(id[:-3], "ids")) for id in (task.id, note)] == [[task.id], [note]]
    for id in (task.id, session.id, context.id, note, f"{session.id}:m1", task.add_constraint("Be kind")):
        page = web.get("/search", params={"q": f' "{id}" '}, follow_redirects=True)
        assert (page.status_code, page.url.path.endswith(id.rpartition(":")[2])) == (200, True)

    memory.session("chat", capture="people").append([talk.user(f"Zeppelin number {n}") for n in range(50)])
    assert note in found("zeppelin", "notes")

    rival = visit(memory.create_token("rival", spaces=["pets"]))
    for query, kind in (("zeppelin", "messages"), ("zeppelin", "notes"), ("shift", "sessions"), (note[:-1], "ids")):
        assert found(query, kind, rival) == {}


@pytest.mark.parametrize("format", talk.FORMATS)
def test_a_context_shows_its_neighbours_what_came_and_went_and_the_reply(memory, web, format):
    session = memory.session("s", format=format)
    first = session.assemble([talk.user("Check the orders.")], budget=2500)
    second = session.assemble(talk.round(format, 0, "ORD-7 is late", text="I will look."))
    *_, before = talk.work(session, 6, start=1, words=100)
    compacted = session.assemble(compact="stage")
    pages = [web.get(f"/contexts/{context.id}").text for context in (first, second, compacted)]
    steps = [{name: url for name, url in links(page) if name in ("Previous", "Next")} for page in pages]
    assert steps[0] == {"Next": f"/contexts/{second.id}"}
    assert steps[2] == {"Previous": f"/contexts/{before.id}"}
    replies = [text(element(page, "section", 'id="reply"')) for page in pages]
    assert all(words in replies[0] for words in ("I will look.", 'fetch({"page":'))
    assert "ORD-7" not in replies[0]
    assert "No reply" in replies[2]
    assert "ORD-7 is late" in element(pages[1], "li", 'class="came"')
    assert element(pages[1], "li", 'class="went"') == ""
    assert "summary" in element(pages[2], "li", 'class="came"')
    assert "ORD-7 is late" in element(pages[2], "li", 'class="went"')
    assert "Check the orders" not in element(pages[2], "section", 'id="difference"')


def test_a_persons_page_has_their_sessions_profile_and_notes_and_no_one_elses(memory, web, visit):
    for subject in ("ann/1 & co", "bob"):
        memory.remember(f"{subject} is a vegetarian", space="people", subject=subject, pinned=True)
        memory.session(f"chat of {subject}", subject=subject, capture="people").append([talk.user(f"I am {subject}")])
    people = dict(links(element(web.get("/people").text, "ul")))
    assert list(people) == ["ann/1 & co", "bob"]
    page = web.get(people["ann/1 & co"]).text
    assert "ann/1 & co is a vegetarian" in text(element(page, "section", 'id="profile"'))
    assert text(element(page, "section", "notes")).startswith("Notes in people 1, oldest first I am ann/1 & co")
    assert "chat of ann/1 & co" in text(element(page, "section", 'id="sessions"'))
    assert "bob" not in text(element(page, "main")).split()
    rival = visit(memory.create_token("rival", spaces=["team"]))
    assert "Nobody is here yet" in rival.get("/people").text
    assert "No session, task or note" in rival.get(people["bob"]).text
    memory.erase(subject="bob")
    assert "No session, task or note" in web.get(people["bob"]).text


def test_the_overview_has_the_figures_that_the_api_gives(memory, web):
    talk.work(memory.session("s"), 12, budget=2000, model="gpt-4o")
    total = memory.overview().total
    figures = f"12 {total.whole_tokens:,} {total.tokens:,} {total.reuse:.0%} {round(100 * total.saving)}%"
    page = web.get("/overview").text
    assert text(element(page, "table", 'id="models"')).endswith(f"gpt-4o {figures}")
    assert text(element(page, "table", 'id="agents"')).endswith(f"admin {figures}")
    assert "No context was assembled from 2001-01-25 to 2001-01-31" in web.get("/overview?last=2001-01-31").text


def test_what_is_gone_or_not_found_is_said_in_plain_words(memory, web):
    erased, forgotten = (memory.remember(words, space="team") for words in ("Secret one", "Another"))
    memory.create_task("Goal")
    erasure = memory.erase(note=erased).id
    memory.forget(forgotten)
    page = web.get(f"/notes/{erased}")
    assert (page.status_code, "Secret" in page.text) == (410, False)
    assert re.search(f"This note was erased admin erased {erased} on .* {erasure}", text(page.text))
    expected = {
        f"/notes/{forgotten}": "This note was forgotten on",
        "/?text=zeppelin": "No task matches. Clear the filters",
        "/sessions?agent=nobody": "No session matches.",
        "/sessions": "There are no sessions",
        "/people?name=x": "No person matches.",
        "/knowledge?space=team&subject=x": "No note matches.",
        "/knowledge?space=team": "This space has no notes.",
        "/search?q=zeppelin": "Nothing that your token can read matches zeppelin",
    }
    assert [path for path, words in expected.items() if words not in text(web.get(path).text)] == []


def test_an_expired_token_ends_the_sign_in_and_says_so(memory, visit, server):
    token = memory.create_token("brief", role="auditor", expires_at=datetime.now(UTC) + timedelta(hours=1))
    web = visit(token)
    assert web.get("/sessions").status_code == 200
    [brief] = [found for found in memory.tokens() if found.agent == "brief"]
    server.rows("UPDATE tokens SET expires_at = 1 WHERE id = :id", id=brief.id)
    assert f"The token {brief.id} is expired; ask an admin" in web.get("/sessions", follow_redirects=True).text
    again = web.post("/sign-in", data={"token": token})
    assert (again.status_code, "is expired" in again.text) == (403, True)
    assert "This server does not know the token." in web.post("/sign-in", data={"token": "tct_wrong"}).text
    assert 'role="alert"' not in visit().get("/sign-in").text
