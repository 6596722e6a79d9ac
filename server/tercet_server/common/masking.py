"""Masks credentials and card numbers in text that Tercet copies.

The vendors' key formats come from detect-secrets. Every pattern runs on RE2, which takes linear time on any input.
"""

from collections.abc import Callable
from typing import Any

import re2
from detect_secrets.plugins import (
    aws,
    azure_storage_key,
    discord,
    github_token,
    gitlab_token,
    keyword,
    mailchimp,
    openai,
    pypi_token,
    sendgrid,
    slack,
    square_oauth,
    stripe,
    telegram_token,
)

MASK = b"[masked]"

_VENDOR_PATTERNS = [
    # RE2 has no lookahead and no large counts. Neither is needed, because a match runs to the end of its word.
    re2.sub(r",\d+}", ",}", pattern.pattern.replace(r"(?!\w)", ""))
    for patterns in (
        aws.AWSKeyDetector.denylist[:1],  # The secret key has no form of its own, and is found by its name.
        azure_storage_key.AzureStorageKeyDetector.denylist,
        discord.DiscordBotTokenDetector.denylist,
        github_token.GitHubTokenDetector.denylist,
        gitlab_token.GitLabTokenDetector.denylist,
        mailchimp.MailchimpDetector.denylist,
        openai.OpenAIDetector.denylist,
        pypi_token.PypiTokenDetector.denylist,
        sendgrid.SendGridDetector.denylist,
        slack.SlackDetector.denylist,
        square_oauth.SquareOAuthDetector.denylist,
        stripe.StripeDetector.denylist,
        telegram_token.TelegramBotTokenDetector.denylist,
    )
    for pattern in patterns
]
# Formats that detect-secrets lacks, or matches only in part.
_OTHER_PATTERNS = [
    r"sk-(?:ant|proj|or|svcacct|admin|live|test)-[\w-]{12}",
    r"(?:sk-|gsk_|xai-|hf_|npm_|whsec_|[rs]k_(?:test|live)_)[A-Za-z0-9]{20}",
    r"(?:github_pat_|tct_|AIza|ya29\.)[\w-]{30}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8}",
]
_WORD_START = r"(?:\\[nrt]|\b)"  # Tools often return JSON, where a line starts after an escape.
_KEY = rf"{_WORD_START}(?P<secret>(?:{'|'.join([*_VENDOR_PATTERNS, *_OTHER_PATTERNS])})[\w-]*(?:\.[\w-]+)*)"
_PRIVATE_KEY = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?P<secret>(?:(?:\s|\\[nrt])+[\w+/=][\w+/=:,-]*)+)"
_IN_URL = r"://[^\s:/@]*:(?P<secret>[^\s/\"'\\]+)@"
_IN_HEADER = r"(?i)(?:bearer|authorization\\?[\"']?[:=] ?\\?[\"']?(?:basic|token|bearer)) +(?P<secret>[\w.~+/-]{8,}=*)"
_SECRET_NAMES = "|".join(
    [*(name.replace("_?", "[_ -]?") for name in keyword.DENYLIST), "(?:secret|access)[_-]?key", "_pass", "token"]
)
_ASSIGNED = (
    rf"(?i)(?P<name>[\w-]*(?:{_SECRET_NAMES}))\\?[\"']?(?P<sign> ?(?::=|=>|[=:]) *| is:? )"
    r"(?:\\?[\"'`](?P<quoted>[^\"'`\\\n]{4,200})\\?[\"'`]|\\?[\"'`]?(?P<secret>[^\s\"'`\\,;&]{3,}[^\s\"'`\\,;&.)}]))"
)
_CARD = (
    r"(?P<before>\\[nrt]|\w[.-]|\b)(?P<secret>"
    r"(?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|35\d\d|6[0245]\d\d)(?:[ -]?\d{4}){3}|3[04678]\d\d[ -]?\d{6}[ -]?\d{4,5}|62\d{17}"
    r")(?P<after>[.-]\w|\b)"
)
_PLACEHOLDER = re2.compile(rb"^(?:[$<{%\[*]|\.\.\.|~?/\w+/|\./)")
_CODE = re2.compile(rb"[(\[]|^[A-Za-z_.|]*:?$|^[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+$")
_PAGE_TOKEN = re2.compile(rb"(?i)page|next|continuation|cursor|sync")


def masked(text: str) -> str:
    """The text with each credential and card number replaced by a mark. Masking it again changes nothing."""
    data = text.encode(errors="surrogatepass")
    if not _ANY_RULE.search(data):
        return text
    for pattern, replacement in _RULES:
        data = pattern.sub(replacement, data)
    return data.decode(errors="surrogatepass")


def _hide(match: Any, group: str = "secret", mark: bytes = MASK) -> bytes:
    start, end = match.span(match.re.groupindex[group.encode()])
    return bytes(match.string[match.start() : start] + mark + match.string[end : match.end()])


def _hide_in_url(match: Any) -> bytes:
    return bytes(match[0]) if _PLACEHOLDER.search(match[b"secret"]) else _hide(match)


def _hide_in_header(match: Any) -> bytes:
    is_prose = match[0].lower().startswith(b"bearer") and match[b"secret"].rstrip(b".").isalpha()
    return bytes(match[0]) if is_prose and len(match[b"secret"]) < 20 else _hide(match)


def _hide_assigned(match: Any) -> bytes:
    """A name such as `password` is as common in source code as in settings, so the value decides."""
    name, quoted = match[b"name"], match[b"quoted"]
    value = quoted or match[b"secret"]
    in_environment = name.removeprefix(b"n").isupper() and match[b"sign"] == b"="  # It may follow an escaped newline.
    if _PLACEHOLDER.search(value):
        is_secret = False
    elif name.lower().endswith(b"token") and not in_environment:
        looks_random = len(value) >= 12 and b" " not in value and not _CODE.search(value)
        is_secret = looks_random and not _PAGE_TOKEN.search(name)
    elif b"is" in match[b"sign"].lower() and not quoted:
        is_secret = any(byte in b"0123456789" for byte in value)
    else:
        is_secret = bool(quoted) or in_environment or not _CODE.search(value)
    return _hide(match, "quoted" if quoted else "secret") if is_secret else bytes(match[0])


def _hide_card(match: Any) -> bytes:
    digits = match[b"secret"].replace(b" ", b"").replace(b"-", b"")
    inside_an_id = match[b"before"].endswith((b".", b"-")) or match[b"after"]
    if inside_an_id or not _passes_luhn(digits):
        return bytes(match[0])
    return _hide(match, mark=b"[masked card ending " + digits[-4:] + b"]")


def _passes_luhn(digits: bytes) -> bool:
    values = [int(digit) for digit in reversed(digits.decode())]
    return (sum(values[::2]) + sum(sum(divmod(2 * value, 10)) for value in values[1::2])) % 10 == 0


_REPLACEMENTS: dict[str, Callable[[Any], bytes]] = {
    _PRIVATE_KEY: _hide,
    _KEY: _hide,
    _IN_URL: _hide_in_url,
    _IN_HEADER: _hide_in_header,
    _ASSIGNED: _hide_assigned,
    _CARD: _hide_card,
}
_RULES = [(re2.compile(pattern.encode()), replacement) for pattern, replacement in _REPLACEMENTS.items()]
# Most texts hold no secret, which one pass can tell.
_ANY_RULE = re2.compile("|".join(f"(?:{re2.sub('[?]P<[a-z]+>', '?:', rule)})" for rule in _REPLACEMENTS).encode())
