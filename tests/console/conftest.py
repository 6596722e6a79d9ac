import contextlib
import os
import shutil
from types import SimpleNamespace

import pytest

from talk import assistant, prose, round, system, user
from web import signed_in

CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,1000",
)


@pytest.fixture(scope="package")
def site(embedded_server):
    return SimpleNamespace(
        url=embedded_server.console_url, client=embedded_server.client, operator=embedded_server.operator
    )


@pytest.fixture
def visit(server):
    """Gives a web client, signed in with the token if there is one."""
    with contextlib.ExitStack() as stack:
        yield lambda token=None: stack.enter_context(signed_in(server, token))


@pytest.fixture(scope="package")
def run(site):
    """An agent's work, with markup and Chinese in every place that takes text."""

    def marked(place):
        return f"<img src=x onerror=alert(1)></pre><script>alert(1)</script>\"'{place}：账单迁移"

    token = site.operator().create_token(marked("admin"), role="admin", tenant=marked("tenant"))
    memory = site.client(token)
    task = memory.create_task(marked("goal"), [marked("criterion")], steps=[marked("step")], subject=marked("subject"))
    rule = task.add_constraint(marked("rule"), source=marked("source"), reason=marked("reason"))
    task.record_decision(marked("decision"), reason=marked("why"), rejected=[marked("rejected")])
    task.set_fact(marked("key"), {"value": marked("value")})
    note = memory.remember(marked("数据库端口是5433"), space="team", key=marked("note"), metadata={"a": marked("meta")})
    session = memory.session(marked("name"), task=task, spaces=["team"])
    memory.remember(marked("profile"), space="users", subject=marked("subject"), pinned=True)
    opening = [system(marked("prompt")), user(marked("request"))]
    contexts = [session.assemble(opening, budget=2500, model=marked("model"), query="数据库端口")]
    for n in range(14):
        result = prose(4000 if n == 0 else 250, n) + marked(f"result {n}")
        contexts.append(session.assemble(round("openai", n, result), query=""))
    session.append([assistant(marked("reply"))])
    task.add_evidence(task.state().criteria[0].id, marked("evidence"), ref=f"{session.id}:m5")
    names = {"task": task, "rule": rule, "note": note, "session": session, "contexts": contexts}
    return SimpleNamespace(**names, token=token, memory=memory, marked=marked)


@pytest.fixture(scope="package")
def browser():
    chromium, chromedriver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("chromium and chromedriver are not both on PATH, so the console was not tested in a browser")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*CHROMIUM_FLAGS, *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else [])):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield driver
