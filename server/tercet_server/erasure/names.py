"""Removes the names of spaces that were named after an erased person, from the places that still list them."""

import re

from sqlalchemy import Connection, Text, cast, select

from tercet_server.access.tables import tokens
from tercet_server.knowledge.tables import spaces
from tercet_server.sessions.tables import sessions


def remove_space_names(connection: Connection, tenant: str, subject: str) -> int:
    """Returns the number of tokens that lost a grant.

    Other names stay even where the erasure emptied their space, since agents go on using a space such as "people".
    """

    def is_gone(space: str) -> bool:
        named_after = bool(_words(subject)) and f" {_words(subject)} " in f" {_words(space)} "
        return named_after and not connection.scalar(select(spaces.c.id).filter_by(tenant=tenant, name=space))

    granted = select(tokens.c.id, tokens.c.spaces).filter_by(tenant=tenant).where(tokens.c.spaces.is_not(None))
    changed = 0
    for id, names in connection.execute(granted).all():
        # Version 0.1.0 restored the grant of all spaces as JSON's null, which the query does not leave out.
        if names and (kept := [name for name in names if not is_gone(name)]) != names:
            changed += connection.execute(tokens.update().filter_by(id=id).values(spaces=kept)).rowcount

    stored = cast(sessions.c.spaces, Text)
    first_word = _words(subject).partition(" ")[0]
    candidates = select(sessions.c.id, sessions.c.spaces, sessions.c.capture).filter_by(tenant=tenant)
    # JSON spells other letters with escapes, so only an ASCII word can narrow the search.
    candidates = candidates.where(stored.icontains(first_word) if first_word.isascii() else stored != "[]")
    for id, names, capture in connection.execute(candidates).all():
        if (kept := [name for name in names if not is_gone(name)]) != names:
            this = sessions.update().filter_by(tenant=tenant, id=id)
            connection.execute(this.values(spaces=kept, capture=capture if capture in kept else None))
    return changed


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))
