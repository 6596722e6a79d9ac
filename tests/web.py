"""Reads the console's pages without a browser."""

import contextlib
import html
import re

import httpx


@contextlib.contextmanager
def signed_in(server, token):
    with httpx.Client(base_url=server.console_url, trust_env=False, timeout=60) as web:
        if token:
            assert web.post("/sign-in", data={"token": token}).status_code == 303
        yield web


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def links(markup):
    """The text and the URL of each link."""
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', markup, re.DOTALL)
    return [(text(inner), html.unescape(url)) for url, inner in found]


def element(markup, tag, attribute=""):
    """All that stands in the elements with this tag and attribute. They must not nest."""
    return "\n".join(re.findall(rf"<{tag}\b[^>]*?{re.escape(attribute)}[^>]*>(.*?)</{tag}>", markup, re.DOTALL))
