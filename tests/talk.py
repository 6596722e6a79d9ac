"""Messages in each format, as an agent would write them."""

import base64
import io
import json
import random

from PIL import Image

FORMATS = ("openai", "responses", "anthropic")
_WORDS = ["the", "a", "of", "report", "order", "invoice", "table", "server", "value", "found", "price", "ship", "total"]


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calls(format, *wanted, text=""):
    """A reply with calls, each given as (id, name, arguments)."""
    if format == "openai":
        made = [
            {"id": id, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for id, n, a in wanted
        ]
        return [{"role": "assistant", "content": text or None, "tool_calls": made}]
    if format == "anthropic":
        made = [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in wanted]
        return [{"role": "assistant", "content": [{"type": "text", "text": text}, *made]}]
    made = [{"type": "function_call", "call_id": id, "name": n, "arguments": json.dumps(a)} for id, n, a in wanted]
    return [assistant(text), *made]


def results(format, *given):
    """Results, each given as (id, content)."""
    if format == "openai":
        return [{"role": "tool", "tool_call_id": id, "content": content} for id, content in given]
    if format == "anthropic":
        return [user([{"type": "tool_result", "tool_use_id": id, "content": content} for id, content in given])]
    return [{"type": "function_call_output", "call_id": id, "output": content} for id, content in given]


def round(format, number, content, name="fetch", arguments=None, text=""):
    id = f"call_{number}"
    return calls(format, (id, name, arguments or {"page": number}), text=text) + results(format, (id, content))


def prose(words, seed=0):
    """About one token a word."""
    choose = random.Random(seed).choice
    return "".join(choose(_WORDS) + ("\n" if i % 12 == 11 else " ") for i in range(words)).strip()


def image(format, width=200, height=100):
    content = io.BytesIO()
    Image.new("RGB", (width, height), "teal").save(content, "PNG")
    data = base64.b64encode(content.getvalue()).decode()
    if format == "anthropic":
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    url = f"data:image/png;base64,{data}"
    return (
        {"type": "image_url", "image_url": {"url": url}}
        if format == "openai"
        else {"type": "input_image", "image_url": url}
    )


def tool(name, description="Does one thing.", **more):
    schema = {"type": "object", "properties": {"page": {"type": "integer", "description": description}}}
    return {"name": name, "description": description, "inputSchema": schema, **more}


def work(session, rounds, start=0, words=300, **options):
    """Runs tool rounds, and gives every context."""
    numbers = range(start, start + rounds)
    return [session.assemble(round(session.format, n, prose(words, n)), **options) for n in numbers]
