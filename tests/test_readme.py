import re
from pathlib import Path

import talk
from provider import Provider, Say


def test_the_readmes_loop_runs_an_agent_to_its_end(server, token, monkeypatch):
    [loop] = re.findall(r"^```py\n(.*?)^```", (Path(__file__).parent.parent / "README.md").read_text(), re.S | re.M)
    with Provider(lambda _, n: Say("Done.") if n == 3 else Say("", [("fetch", {"page": n})])) as provider:
        variables = {"TERCET_ADDRESS": server.address, "TERCET_TOKEN": token, "OPENAI_BASE_URL": f"{provider.url}/v1"}
        for name, value in (variables | {"OPENAI_API_KEY": "unused"}).items():
            monkeypatch.setenv(name, value)
        exec(loop, {"tools": [talk.tool("fetch")], "run": lambda call: talk.results("openai", (call.id, "ok"))[0]})
    assert len(provider.requests) == 4
    assert all("Never touch production" in request["messages"][0]["content"] for request in provider.requests)
