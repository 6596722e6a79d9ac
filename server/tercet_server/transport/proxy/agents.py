"""Points a program at the proxy for one run, through its environment and arguments. No file of the user's changes."""

import json
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tercet.errors import InvalidInput
from tercet_server.transport.proxy.app import Route
from tercet_server.transport.proxy.upstream import Upstream

_ANTHROPIC, _OPENAI = "https://api.anthropic.com", "https://api.openai.com/v1"
_CHATGPT = "https://chatgpt.com/backend-api/codex"


class Launch:
    """The routes that a command needs. Each leads to where the command would have sent those requests by itself."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], upstream: str | None) -> None:
        self._command, self._environment, self._upstream = list(command), dict(environment), upstream
        self._program = Path(command[0]).stem.lower()
        self.routes: list[Route] = []
        openai = environment.get("OPENAI_BASE_URL") or environment.get("OPENAI_API_BASE")
        self._anthropic = self._route(environment.get("ANTHROPIC_BASE_URL") or _ANTHROPIC)
        self._openai = self._route(openai or _OPENAI, needs_version=True)
        self._providers: dict[str, str] = {}  # the prefix for each provider that the program's own settings name
        if self._program == "codex":
            self._route_codex()
        elif self._program == "opencode":
            self._route_opencode()

    def command(self, url: str) -> list[str]:
        settings = self._providers.items() if self._program == "codex" else ()
        overrides = [word for key, prefix in settings for word in ("-c", f"{key}={json.dumps(url + prefix)}")]
        return [self._command[0], *overrides, *self._command[1:]]

    def environment(self, url: str) -> dict[str, str]:
        changed = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), url + self._openai)
        changed["ANTHROPIC_BASE_URL"] = url + self._anthropic
        for name in ("NO_PROXY", "no_proxy"):  # A company's HTTP proxy cannot reach this machine's loopback.
            given = self._environment.get(name) or self._environment.get(name.swapcase())
            changed[name] = given if given == "*" else ",".join(filter(None, [given, "127.0.0.1"]))
        if self._program == "opencode":
            content = _json_object(self._environment.get("OPENCODE_CONFIG_CONTENT") or "{}", "OPENCODE_CONFIG_CONTENT")
            for name, prefix in self._providers.items():
                provider = content.setdefault("provider", {}).setdefault(name, {})
                provider.setdefault("options", {})["baseURL"] = url + prefix
            changed["OPENCODE_CONFIG_CONTENT"] = json.dumps(content)
        return self._environment | changed

    def _route(self, url: str, needs_version: bool = False, **by_header: Upstream) -> str:
        """`needs_version` is for programs that expect /v1 in their base URL, which --upstream need not have."""
        upstream = Upstream(self._upstream or url)
        if self._upstream and needs_version and upstream.url.path == "/":
            upstream = Upstream(f"{upstream.url.origin()}/v1")
        prefix = f"/{len(self.routes) + 1}"
        self.routes.append(Route(prefix, upstream, {} if self._upstream else by_header))
        return prefix

    def _route_codex(self) -> None:
        """Codex does not read OPENAI_BASE_URL."""
        home = self._environment.get("CODEX_HOME") or Path(self._environment.get("HOME") or Path.home(), ".codex")
        file = Path(home, "config.toml")
        try:
            settings = tomllib.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
        except (OSError, ValueError) as error:
            raise InvalidInput(f"Codex's settings in {file} cannot be read: {error}") from None
        if url := settings.get("openai_base_url"):
            self._providers["openai_base_url"] = self._route(url, needs_version=True)
        else:  # A ChatGPT login is served by another host than an API key.
            by_login = {"chatgpt-account-id": Upstream(_CHATGPT)}
            self._providers["openai_base_url"] = self._route(_OPENAI, True, **by_login)
        for name, provider in settings.get("model_providers", {}).items():
            if provider.get("base_url") and "." not in name:
                self._providers[f"model_providers.{name}.base_url"] = self._route(provider["base_url"], True)

    def _route_opencode(self) -> None:
        """It merges its settings from many files, so it is asked for the result."""
        asked = [self._command[0], "debug", "config"]
        try:
            shown = subprocess.run(asked, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True)
        except OSError as error:
            raise InvalidInput(f"{self._command[0]} cannot be run: {error.strerror}.") from None
        settings = _json_object(shown.stdout.decode(errors="replace"), "The output of `opencode debug config`")
        urls = {
            "anthropic": self._environment.get("ANTHROPIC_BASE_URL") or f"{_ANTHROPIC}/v1",
            "openai": self._environment.get("OPENAI_BASE_URL") or _OPENAI,
        }
        for name, provider in settings.get("provider", {}).items():
            if url := provider.get("options", {}).get("baseURL") or provider.get("api"):
                urls[name] = url
        self._providers = {name: self._route(url, needs_version=True) for name, url in urls.items()}


def _json_object(text: str, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise InvalidInput(f"{what} is not a JSON object, so opencode's providers cannot be found.")
    return value
