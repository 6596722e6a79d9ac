import subprocess
import sys

import pytest

COMMAND = "from tercet.cli import main; main({})"


@pytest.mark.parametrize(
    ("absent", "code", "extra"),
    [
        ("agents", "import tercet.integrations.agents", "agents"),
        ("langchain langchain_core", "import tercet.integrations.langchain", "langchain"),
        ("mcp", "import tercet.integrations.mcp", "mcp"),
        ("mcp", COMMAND.format(["mcp"]), "mcp"),
        ("alembic", "import tercet; tercet.local('data')", "server"),
        ("filelock", COMMAND.format(["serve", "--data", "data"]), "server"),
        ("aiohttp", COMMAND.format(["run", "--data", "data", "true"]), "proxy"),
        ("onnxruntime", COMMAND.format(["run", "--data", "data", "--space", "team", "true"]), "server"),
        ("sqlalchemy", COMMAND.format(["try", "-"]), "server"),
    ],
)
def test_a_missing_package_names_its_extra(absent, code, extra, tmp_path):
    script = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); {code}"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, input="")
    assert result.returncode == 1
    assert f"Install tercet[{extra}]" in result.stderr.splitlines()[-1]
    assert ("Traceback" in result.stderr) == ("main" not in code)
