"""A context's report, in the model's tokens."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from tercet_server.context.budget import in_model_tokens
from tercet_server.formats.parts import Stage
from tercet_server.sessions.llm_summary.prompt import is_nearly_full
from tercet_server.sessions.records import ContextRecord

_FOLDED_NAMED = 50


def report(context: ContextRecord) -> dict[str, Any]:
    """The fields of `Report` in the proto."""
    view, frame, factor = context.view, context.frame, context.view.state.factor
    folded = [cut for cut in view.omitted if cut.stage is Stage.FOLD]
    cuts = [
        *(cut for fragment in context.added for cut in fragment.cuts),
        *frame.unshown,
        *(cut for cut in view.omitted if cut.stage is not Stage.FOLD and cut.source not in view.notes),
        *islice(folded, _FOLDED_NAMED),
    ]
    return vars(frame.budget) | {
        "estimated": frame.estimated,
        "reused_tokens": frame.reused_tokens,
        "rewrite": frame.rewrite or "",
        "degraded": frame.degraded,
        "summariser": view.state.summariser,
        "summariser_failed": view.state.summariser_failed,
        "nearly_full": is_nearly_full(context),
        "missing_spaces": frame.missing_spaces,
        "renamed_tools": frame.renamed_tools or {},
        "tokens": in_model_tokens(view.tokens, factor),
        "factor": factor,
        "by_zone": scaled(view.by_zone, factor),
        "by_role": scaled(view.by_role, factor),
        "by_tool": scaled(view.by_tool, factor),
        "cuts": [vars(cut) | {"tokens": int(cut.tokens * factor)} for cut in cuts],
        "folded": len(folded),
        "notes": list(view.notes),
    }


def scaled(tokens: Mapping[str, int], factor: float) -> dict[str, int]:
    return {name: round(count * factor) for name, count in tokens.items() if count}
