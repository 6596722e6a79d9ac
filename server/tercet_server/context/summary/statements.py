"""Picks sentences worth keeping out of English and Chinese prose."""

import re

from tercet_server.common.delimit import one_line

_QUOTED = re.compile(r"```.*?(?:```|\Z)|^>[^\n]*", re.DOTALL | re.MULTILINE)
_BOUNDARY = re.compile(r"(?<=[.!?])\s+(?=[^a-z\s]|never|always|do)|(?<=[。！？])|\n+")
_RULE = re.compile(
    r"\b(?:never|always|must|do not|don['’]t(?! (?:know|have|remember|think|see|understand))|shall not|should not"
    r"|shouldn['’]t|under no circumstances|from now on|make sure|only use|use only|no longer)\b"
    r"|必须|不要|不得|不能|不许|不准|禁止|务必|一定要|永远|始终|切勿|千万|只能|只用|从现在",
    re.IGNORECASE,
)
_PREFERENCE = re.compile(
    r"\b(?:prefer|i['’]d rather|i would rather|avoid|remember (?:to|that)|i (?:like|dislike|hate))\b"
    r"|喜欢|偏好|希望|尽量|最好|记住|避免",
    re.IGNORECASE,
)
_PENDING = re.compile(
    r"\b(?:next|still|remain(?:s|ing)|to-?do|need to|not yet|pending)\b|接下来|下一步|还需|尚未|待办|仍需",
    re.IGNORECASE,
)
_DONE = re.compile(
    r"\b(?:done|completed|finished|fixed|created|updated|implemented|resolved|passes|successfully)\b|已经?[^\s，。]|完成",
    re.IGNORECASE,
)
_FINDING = re.compile(
    r"\b(?:found|because|caused?|shows?|confirm(?:s|ed)?|turns out|decided|the (?:issue|problem|bug) is)\b|\d"
    r"|发现|原因|因为|决定|确认|结论",
    re.IGNORECASE,
)
_INTENT = re.compile(r"\b(?:let me|let['’]s|i['’]ll|i will|i['’]m going to)\b|让我|我来|我将", re.IGNORECASE)
_ENDS = 1500  # characters read at each end of a long message; its middle is pasted material


def sentences(text: str) -> list[str]:
    if len(text) > 2 * _ENDS:
        text = f"{text[:_ENDS]}…\n…{text[-_ENDS:]}"
    pieces = _BOUNDARY.split(_QUOTED.sub("\n", text))
    return [line for piece in pieces if len(line := one_line(piece.replace("**", ""), 300).lstrip("-*#• ")) >= 4]


def user_statement(sentence: str) -> str:
    """A rule, a preference or a fact."""
    if sentence.endswith(("?", "？")):
        return "fact"
    return "rule" if _RULE.search(sentence) else "preference" if _PREFERENCE.search(sentence) else "fact"


def agent_statement(sentence: str) -> str | None:
    """What is pending, completed or a fact. None for talk."""
    if sentence.endswith(("?", "？", ":", "：")):
        return None
    if _PENDING.search(sentence):
        return "pending"
    if _INTENT.search(sentence):
        return None
    return "completed" if _DONE.search(sentence) else "fact" if _FINDING.search(sentence) else None
