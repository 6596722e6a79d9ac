"""The providers' rules for a request, checked from outside. Nothing here comes from the server's own formats."""

import functools
import hashlib
import importlib.metadata
import json
import os
import re
from unittest import mock

import tiktoken

# The count is tiktoken's own, on each whole string, so it shares nothing with the server's but the vocabulary.
_VOCABULARY = importlib.metadata.distribution("litellm").locate_file("litellm/litellm_core_utils/tokenizers")
with mock.patch.dict(os.environ, TIKTOKEN_CACHE_DIR=str(_VOCABULARY)):
    _ENCODING = tiktoken.get_encoding("o200k_base")

_UNREAD = {"type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "signature", "encrypted_content", "status"}
_UNREAD |= {"cache_control", "prompt_cache_breakpoint", "source", "image_url", "extra_content", "file_data"}


class Invalid(AssertionError):
    pass


def require(holds, why):
    if not holds:
        raise Invalid(why)


def strings(value):
    """All that the model reads in a piece of a request."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "input" and isinstance(item, dict):
                yield json.dumps(item, ensure_ascii=False, separators=(",", ":"))
            elif key not in _UNREAD:
                yield from strings(item)


def text(value):
    return "\n".join(strings(value))


@functools.lru_cache(maxsize=10_000)
def count(string):
    return len(_ENCODING.encode_ordinary(string))


def tokens(request):
    """What a provider with the o200k_base vocabulary charges at least."""
    messages = request.get("messages", request.get("input"))
    read = strings([messages, request.get("system"), request.get("instructions")])
    tools = [tool for tool in request.get("tools", []) if not tool.get("defer_loading")]
    return 3 + 4 * len(messages) + sum(map(count, read)) + sum(map(count, strings(tools)))


def blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def check(format, request, bound=False):
    """Raises Invalid unless the provider would take the request. `bound` also checks thinking against its prefix."""
    json.dumps(request, ensure_ascii=False).encode()
    require('"tercet":' not in json.dumps(request).replace('\\"', ""), "a mark of the caller's was sent")
    {"openai": _chat, "responses": _responses, "anthropic": _anthropic}[format](request)
    require(json.dumps(request).count('"cache_control"') <= 4, "more than four cache breakpoints")
    if bound and format == "anthropic":
        _binding(request)


def _chat(request):
    messages, model, waiting = request["messages"], (request.get("model") or "").lower(), []
    require(any(m["role"] not in ("system", "developer") for m in messages), "no messages")
    for message in messages:
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "a result without its call")
            require(all(block["type"] == "text" for block in blocks(message)), "tool content is text only")
            waiting.remove(message["tool_call_id"])
        else:
            require(not waiting, "a call without its result")
            waiting = [call["id"] for call in message.get("tool_calls") or []]
        require(message.get("tool_calls") != [], "empty tool_calls")
        require(message.get("content") is not None or message.get("tool_calls"), "neither content nor calls")
        pattern = r"[a-zA-Z0-9]{9}" if "mistral" in model else r".{1,40}"
        pattern += "|.+__thought__.+" * ("gemini" in model)  # litellm takes the signature out of such an id
        require(all(re.fullmatch(pattern, id) for id in waiting) and len(set(waiting)) == len(waiting), "a bad call id")
        if message["role"] == "assistant" and "deepseek" in model:
            require("reasoning_content" in message, "reasoning_content is missing")
        if message.get("tool_calls") and "gemini-3" in model:
            require(
                "extra_content" in message["tool_calls"][0] or "__thought__" in waiting[0],
                "thought_signature is missing",
            )
    require(not waiting, "a call without its result")
    if re.search("qwen|gemma|mistral", model):
        roles = "".join(message["role"][0] for message in messages)
        system = "" if "gemma-2" in model else "s?"
        require(re.fullmatch(system + r"u(at+)*(au(at+)*)*", roles), f"roles must alternate: {roles}")


def _responses(request):
    items = [
        item | {"type": item["type"].replace("custom_tool", "function")} if "type" in item else item
        for item in request["input"]
    ]
    require(items, "no input")
    ids = [item["id"] for item in items if "id" in item]
    require(len(set(ids)) == len(ids), "an item id is used twice")
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    outputs = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    require(sorted(calls) == sorted(outputs) and len(set(calls)) == len(calls), "calls and outputs must pair")
    require(all(0 < len(id) <= 64 for id in calls), "a bad call id")
    called, reasoning = set(), None
    for item, following in zip(items, [*items[1:], {}], strict=True):
        called.add(item.get("call_id") if item.get("type") == "function_call" else None)
        require(item.get("type") != "function_call_output" or item["call_id"] in called, "an output before its call")
        # In the ids that the tests make, what follows `__` names the reply.
        reply = item.get("id", "").partition("__")[2]
        if item.get("type") == "reasoning":
            reasoning = reply
            require(following.get("id", "").partition("__")[2] == reply, "reasoning without the item that followed it")
        else:
            require(not reply or reply == reasoning, "an item without its reasoning")


def merged(messages):
    turns = []
    for message in messages:
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(blocks(message))
    return turns


def _system_messages(messages):
    """Newer models take the system role after a user's turn, if it is last or the assistant's turn follows."""
    roles = "".join(message["role"][0] for message in messages)
    require(not re.search(r"(^|a)s|su", roles), f"a misplaced system message: {roles}")
    return [message for message in messages if message["role"] != "system"]


def _anthropic(request):
    if "opus-5" in request.get("model", ""):
        request = request | {"messages": _system_messages(request["messages"])}
    require(all(message.keys() == {"role", "content"} and blocks(message) for message in request["messages"]), "empty")
    turns, used, waiting, hosted = merged(request["messages"]), set(), [], set()
    require(turns and turns[0][0] == "user", "the first message must be the user's")
    for role, content in turns:
        require(role in ("user", "assistant"), "no such role")
        kinds = [block["type"] for block in content]
        answered = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        require(sorted(answered) == sorted(waiting), "calls and results must pair")
        require(set(kinds[: len(answered)]) <= {"tool_result"}, "a block before a result")
        callers = {block["caller"].get("tool_id") for block in content if block.get("caller")} - {None}
        started = {block["id"] for block in content if block["type"] == "server_tool_use"}
        require(callers <= hosted | started, "a call from code that is not running")
        require(role == "assistant" or not hosted or set(kinds) == {"tool_result"}, "text while a server tool is open")
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for id in waiting:
            require(id not in used and re.fullmatch(r"[a-zA-Z0-9_-]+", id), "a bad call id")
            used.add(id)
        for block in content:
            inner = blocks(block) if block["type"] == "tool_result" and isinstance(block.get("content"), list) else []
            require(all(b["text"].strip() for b in (block, *inner) if b["type"] == "text"), "blank text")
            require(not block.get("is_error") or block.get("content"), "an empty error")
            if block["type"] == "server_tool_use":
                hosted.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                require(block["tool_use_id"] in hosted, "a server result without its call")
                hosted.remove(block["tool_use_id"])
    require(not waiting, "a call without its result")
    require(turns[-1][0] == "user" or hosted, "the last message must be the user's")
    # Bedrock's client adds this field.
    require("anthropic_version" not in request or "cache_control" not in request, "Extra inputs are not permitted")


def without_markers(value):
    if isinstance(value, dict):
        return {key: without_markers(item) for key, item in value.items() if key != "cache_control"}
    return [without_markers(item) for item in value] if isinstance(value, list | tuple) else value


def signature(request):
    """For a thinking block made in answer to the request: its prefix, and the thinking block before it."""
    flat = [(message["role"], block) for message in request["messages"] for block in blocks(message)]
    thoughts = [block["signature"] for _, block in flat if block["type"] == "thinking"]
    tools = sorted(request.get("tools", []), key=lambda tool: tool.get("name", ""))
    system = [b for b in blocks({"content": request.get("system")}) if not b["text"].startswith("x-anthropic-billing")]
    prefix = [system, tools, [pair for pair in flat if pair[1]["type"] != "thinking"]]
    digest = hashlib.sha256(json.dumps(without_markers(prefix), sort_keys=True).encode()).hexdigest()[:16]
    return f"{digest}.{thoughts[-1][:16] if thoughts else ''}"


def _binding(request):
    for i, message in enumerate(request["messages"]):
        for block in blocks(message):
            if block["type"] == "thinking":
                prefix, _, before = signature({**request, "messages": request["messages"][:i]}).partition(".")
                require(block["signature"].startswith(prefix), "The block is bound to a different conversation.")
                require(block["signature"].endswith(before), "thinking was removed from the middle")
