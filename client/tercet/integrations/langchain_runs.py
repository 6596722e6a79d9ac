"""Names the conversation that a LangChain call belongs to."""

import re
import threading
import uuid
from collections import OrderedDict
from typing import Any

from langchain_core.messages import AIMessage

_MARK = "tercet_reply"
_OPEN_RUNS = 10_000  # One that falls out goes on in a new session.


class RunNames:
    """A thread id names its conversation. A run without one gets a new name, since callers reuse message ids.

    Such a run is known again by a mark on its newest reply. Each mark serves once, so two runs that go on from the same
    reply do not share a conversation.
    """

    def __init__(self) -> None:
        self._by_mark: OrderedDict[str, str] = OrderedDict()
        self._lock = threading.Lock()

    def of_model_call(self, request: Any) -> str:
        with self._lock:
            return _thread_name(request) or self._by_mark.pop(_newest_mark(request), "") or _new_name()

    def of_tool_call(self, request: Any) -> str:
        return _thread_name(request) or self._by_mark.get(_newest_mark(request)) or _new_name()

    def replied(self, request: Any, name: str, reply: Any) -> None:
        if _thread_name(request):
            return
        mark = reply.response_metadata[_MARK] = uuid.uuid4().hex
        with self._lock:
            self._by_mark[mark] = name
            if len(self._by_mark) > _OPEN_RUNS:
                self._by_mark.popitem(last=False)


def _thread_name(request: Any) -> str:
    """An agent inside another graph shares its thread id, so its node and first message tell it apart."""
    info = request.runtime.execution_info
    if info is None or info.thread_id is None:
        return ""
    if not (nodes := re.findall(r"([^|:]+):[^|]*\|", info.checkpoint_ns)):
        return str(info.thread_id)
    first = next((message.id for message in request.state["messages"]), None) or uuid.uuid4()
    return "/".join(map(str, (info.thread_id, *nodes, first)))


def _newest_mark(request: Any) -> str:
    replies = (message for message in reversed(request.state["messages"]) if isinstance(message, AIMessage))
    return str(next((reply.response_metadata.get(_MARK, "") for reply in replies), ""))


def _new_name() -> str:
    return f"run-{uuid.uuid4().hex}"
