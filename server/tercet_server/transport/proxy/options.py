"""What the proxy's flags and a request's headers ask for, and whose request it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tercet.errors import InvalidInput

TOKEN_HEADER = "x-tercet-token"

_CREDENTIAL = re.compile(r"(authorization|api-?key|subscription-key|virtual-key|-token|account-id)$")
_CONVERSATION_IDS = (
    "x-tercet-session",
    "x-claude-code-session-id",
    "x-claude-code-agent-id",
    "thread-id",
    "session-id",
    "session_id",
    "x-openai-subagent",
    "x-session-id",
)


@dataclass(frozen=True)
class TurnOptions:
    budget: int | None = None
    task: str = ""
    spaces: tuple[str, ...] = ()
    subject: str = ""
    capture: str = ""
    redact: bool = False
    redact_patterns: tuple[str, ...] = ()
    summarise: bool = False

    def overridden_by(self, headers: Mapping[str, str]) -> TurnOptions:
        options = self
        if budget := headers.get("x-tercet-budget", "").strip():
            if not re.fullmatch(r"[1-9][0-9]{0,7}", budget):
                raise InvalidInput("The header X-Tercet-Budget must be a whole number of tokens, such as 50000.")
            options = replace(options, budget=int(budget))
        if spaces := [name.strip() for name in headers.get("x-tercet-spaces", "").split(",") if name.strip()]:
            options = replace(options, spaces=tuple(spaces))
        given = {name: headers.get(f"x-tercet-{name}", "").strip() for name in ("task", "subject", "capture")}
        return replace(
            options,
            task=given["task"] or self.task,
            subject=given["subject"] or self.subject,
            capture=given["capture"] or self.capture,
        )

    @property
    def redacts(self) -> bool:
        return self.redact or bool(self.redact_patterns)

    @property
    def of_session(self) -> TurnOptions:
        """The options that a session keeps for good."""
        return replace(self, budget=None, summarise=False)

    @property
    def may_be_skipped(self) -> bool:
        """Whether a request may go to the provider without Tercet. It may not if that skips a task or a redaction."""
        return not (self.task or self.redacts)


def credentials(headers: Mapping[str, str], query: Mapping[str, str]) -> list[tuple[str, str]]:
    in_headers = [(name.lower(), value) for name, value in headers.items() if _CREDENTIAL.search(name.lower())]
    return sorted([*in_headers, *((name, value) for name, value in query.items() if name.lower().endswith("key"))])


def conversation_ids(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, headers[name]) for name in _CONVERSATION_IDS if headers.get(name)]
