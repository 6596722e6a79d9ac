"""A session's tools and sections, which stay as they were until the caller sends others."""

import json
from dataclasses import dataclass, field, replace
from typing import Self

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.common import checks
from tercet_server.context.turn import Setup
from tercet_server.sessions.request import AssembleRequest
from tercet_server.storage import texts


@dataclass(frozen=True)
class SentSetup:
    tools_json: str = ""  # kept so that the same tools sent again are not parsed again
    setup: Setup = field(default_factory=Setup)

    @classmethod
    def read(cls, body: bytes) -> Self:
        stored = json.loads(body)
        tools_json = stored.pop("tools_json")
        return cls(tools_json, Setup(jsontext.well_formed(json.loads(tools_json or "[]")), **stored))

    def written(self) -> bytes:
        fields = {name: value for name, value in vars(self.setup).items() if name != "tools"}
        return jsontext.dump(fields | {"tools_json": self.tools_json})

    def after(self, request: AssembleRequest) -> SentSetup:
        setup, tools_json = self.setup, request.tools_json or self.tools_json
        if tools_json != self.tools_json:
            tools = checks.parse_json(tools_json, "`tools`")
            if not isinstance(tools, list):
                raise InvalidInput("`tools` must be a list.")
            setup = replace(setup, tools=jsontext.well_formed(tools), mark=texts.digest(tools_json.encode())[:12])
        if request.sections is not None:
            setup = replace(setup, sections=request.sections)
        if request.dynamic_sections is not None:
            setup = replace(setup, dynamic_sections=request.dynamic_sections)
        return SentSetup(tools_json, setup)
