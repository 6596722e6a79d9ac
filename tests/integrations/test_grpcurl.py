import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import rules

PAGE = Path(__file__).parents[2] / "docs/other-languages.md"
MISSING = [program for program in ("grpcurl", "jq") if not shutil.which(program)]


@pytest.mark.skipif(MISSING, reason=f"{' and '.join(MISSING)} not on PATH, so the calls in {PAGE.name} were not run")
def test_the_pages_calls_work(server, token, memory, tmp_path):
    script = "\n".join(re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE))
    env = os.environ | {"TERCET_ADDRESS": server.address, "TERCET_TOKEN": token}
    result = subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=tmp_path, env=env, capture_output=True)
    assert result.returncode == 0, result.stderr

    request = json.loads((tmp_path / "request.json").read_text())
    rules.check("openai", request)
    assert "Never touch production" in rules.text(request)
    assert "Billing runs PostgreSQL 15" in rules.text(request)
    context = json.loads((tmp_path / "replayed.json").read_text())["context"]
    assert memory.replay(context["id"]).request == request
    assert b"Billing runs PostgreSQL 15" in result.stdout
    assert b"Version 15." in result.stdout
