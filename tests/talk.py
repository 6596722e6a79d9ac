"""Messages in each format, as an agent would write them."""

import base64
import io
import json
import random

import pypdf
from PIL import Image
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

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


def pdf(pages, words=450):
    """A PDF in base64. Page N starts with "Section N", and is blank if `words` is 0."""
    writer = pypdf.PdfWriter()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    for number in range(1, pages + 1):
        page, stream = writer.add_blank_page(612, 792), DecodedStreamObject()
        lines = [f"Section {number}", *prose(words, number).splitlines()] if words else []
        stream.set_data(f"BT /F1 9 Tf 12 TL 40 760 Td {''.join(f'({line}) Tj T* ' for line in lines)}ET".encode())
        page.replace_contents(stream)
        fonts = DictionaryObject({NameObject("/F1"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    content = io.BytesIO()
    writer.write(content)
    return base64.b64encode(content.getvalue()).decode()


def document(format, data):
    if format == "anthropic":
        return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    file = {"filename": "report.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    return {"type": "file", "file": file} if format == "openai" else {"type": "input_file", **file}


def tool(name, description="Does one thing.", **more):
    schema = {"type": "object", "properties": {"page": {"type": "integer", "description": description}}}
    return {"name": name, "description": description, "inputSchema": schema, **more}


def work(session, rounds, start=0, words=300, **options):
    """Runs tool rounds, and gives every context."""
    numbers = range(start, start + rounds)
    return [session.assemble(round(session.format, n, prose(words, n)), **options) for n in numbers]
