"""One call to the model, whose reply may come whole or as a stream."""

import json
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tercet import jsontext
from tercet.errors import StreamBroken
from tercet.operation import Steps
from tercet.session_records import Context
from tercet.streamed_reply import StreamedReply

OnEvent = Callable[[Any], Any]
_END = object()


@dataclass(frozen=True)
class Answer:
    """With both fields set, the stream broke, and the reply holds the text that had come."""

    reply: Any = None
    error: BaseException | None = None


def call_model(
    create: Callable[..., Any], context: Context, format: str, on_event: OnEvent | None, asynchronous: bool
) -> Steps[Answer]:
    request = dict(context.request)
    if on_event:
        request["stream"] = True
        if format == "openai":  # Without this, a stream reports no usage.
            request["stream_options"] = {"include_usage": True}
    try:
        reply = yield partial(create, **request)
    except Exception as error:
        return Answer(error=error)
    if isinstance(reply, (Mapping, list, tuple)) or hasattr(reply, "model_dump") or not _is_stream(reply):
        context.restore_tool_names(reply)
        return Answer(reply)
    return (yield from _read(reply, context, StreamedReply.of(format), on_event, asynchronous))


def cut_off_reply(error: BaseException) -> list[Any]:
    """The reply inside the error that OpenAI's `parse` raises at the output limit. Any other error has none."""
    return [vars(error)["completion"]] if type(error).__name__ == "LengthFinishReasonError" else []


def describe(error: BaseException) -> str:
    """The error as the server reads it. Some SDKs keep the provider's words only in the message, or in the body."""
    return f"{error!r} {error} {getattr(error, 'body', '')}"[:20_000].encode(errors="replace").decode()


def _is_stream(reply: Any) -> bool:
    return hasattr(reply, "__iter__") or hasattr(reply, "__aiter__")


def _read(
    stream: Any, context: Context, reply: StreamedReply, on_event: OnEvent | None, asynchronous: bool
) -> Steps[Answer]:
    awaited = asynchronous and isinstance(stream, AsyncIterable)
    events: Iterator[Any] | Any = aiter(stream) if awaited else iter(stream)
    following: Any = anext if awaited else next
    error: BaseException | None = None
    try:
        while (event := (yield partial(following, events, _END))) is not _END:
            context.restore_tool_names(event)
            reply.add(json.loads(jsontext.dump(event)))
            if on_event:
                yield partial(on_event, event)
    except GeneratorExit:
        raise
    except BaseException as raised:  # Also after a cancellation, what was shown belongs in the log.
        error = raised
    if close := getattr(stream, "aclose" if awaited and hasattr(stream, "aclose") else "close", None):
        yield close
    if not (error or reply.finished):
        cause = f"with this error: {json.dumps(reply.error)}" if reply.error else "before the reply did"
        error = StreamBroken(f"The model's stream ended {cause}. Call again to go on.")
    return Answer(reply.whole(), error)
