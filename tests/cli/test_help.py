import subprocess
import sys

import click

from tercet.cli import main


def commands(group, path=()):
    for name, command in group.commands.items():
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "tercet", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"grpc", "rich", "asyncio", "tercet_server", "pydantic", "mcp"}


def test_every_command_explains_itself(run):
    for path, command in commands(main):
        assert command.help, path
        assert " ".join(path) in run(*path, "-h")
