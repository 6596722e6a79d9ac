"""Sessions and what happened in them."""

from enum import StrEnum

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from tercet_server.storage.schema import Name, Time, metadata, partial_index


class EntryKind(StrEnum):
    MESSAGE = "message"
    CONTEXT = "context"
    REWIND = "rewind"
    ERASURE = "erasure"  # Some of the session's texts were erased, and it goes on without them.


sessions = Table(
    "sessions",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("id", Name, primary_key=True),
    Column("agent", Name, nullable=False),
    Column("name", Name, nullable=False),
    Column("format", Name, nullable=False),
    Column("task_id", Name),
    Column("spaces", JSON, nullable=False),
    Column("subject", Name),
    Column("policy", Text, nullable=False),  # JSON
    Column("created", Time, nullable=False),
    Column("updated", Time, nullable=False),
    Column("length", BigInteger, nullable=False),  # the number of the last entry
    Column("hash", Name, nullable=False),  # of the last entry
    Column("head", BigInteger, nullable=False),  # the newest message in the log, or 0
    Column("version", BigInteger, nullable=False),  # the last entry that changed the log
    Column("writer", Name, nullable=False),  # the client that made that change
    Column("context", BigInteger, nullable=False),  # the newest context, or 0
    # Ids of working texts. No chain covers them, and each is deleted when the next replaces it.
    Column("setup", Name),
    Column("digest", Name),  # what the built-in summary is written from
    Column("narrative", Name),  # the summary that an LLM wrote
    Column("erasure", Name),
    Column("capture", Name),  # the space in which what is said becomes recallable
    Column("all_subjects", Boolean, nullable=False, server_default=false()),
    Column("forked_from", Name),  # the session whose texts its first messages name
    UniqueConstraint("tenant", "agent", "name"),
    Index(None, "tenant", "forked_from"),
    Index(None, "tenant", "created", "id"),
    Index(None, "tenant", "agent", "created", "id"),
    Index(None, "tenant", "name", "created", "id"),
    Index(None, "tenant", "task_id", "created", "id"),
    Index(None, "tenant", "task_id", "agent", "created", "id"),
    Index(None, "tenant", "task_id", "name", "created", "id"),
    Index(None, "tenant", "subject", "created", "id"),
)


# One hash chain for each session: its messages, contexts, rewinds and erasures, numbered together from 1.
entries = Table(
    "entries",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("session_id", Name, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("kind", Name, nullable=False),  # an EntryKind
    # The message before a message, the context that a context extends (0 for a rewrite), or a rewind's new head.
    Column("parent", BigInteger, nullable=False),
    Column("time", Time, nullable=False),
    Column("text_id", Name),  # a message's JSON, or a context's record
    Column("details", Text, nullable=False),  # JSON that holds no users' text, and so outlives an erasure
    Column("task_id", Name),  # on contexts only
    Column("agent", Name),  # on contexts only: the session's, for searches
    Column("hash", Name, nullable=False),
    Column("live", Boolean, nullable=False),  # false for a message that a rewind took out of the log
    Column("stand_in", Name),  # the text that the log gives in place of an erased message
    Column("without_media", Name),  # the message's text without its large media, if it has any
    partial_index("task_id IS NOT NULL", "tenant", "task_id", "time", "session_id", "number"),
    partial_index("task_id IS NOT NULL", "tenant", "task_id", "agent", "time", "session_id", "number"),
    partial_index("agent IS NOT NULL", "tenant", "agent", "time", "session_id", "number"),
    partial_index("kind = 'context'", "tenant", "session_id", "time", "number"),
    sqlite_with_rowid=False,
)

# Where a task, constraint or note entered a context, or was left out of one. What entered stays until the next
# rewrite, and a constraint left out stays out until then.
holdings = Table(
    "holdings",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("source", Name, primary_key=True),
    Column("held", Boolean, primary_key=True),
    Column("time", Time, primary_key=True),
    Column("session_id", Name, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("place", Integer, primary_key=True),  # among the rows of this context
    Column("text_id", Name),  # the text that shows it, if it was held
    sqlite_with_rowid=False,
)

# What was made from what. A tool's result copies notes, a task or another session's message, and a note can be made
# from messages. Each side is an id, with a message's number if the id is a session's, and else 0.
derived = Table(
    "derived",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("source", Name, primary_key=True),
    Column("source_message", BigInteger, primary_key=True),
    Column("target", Name, primary_key=True),
    Column("target_message", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

# The sessions that have messages for the distiller to read.
distilling = Table(
    "distilling",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("session_id", Name, primary_key=True),
    Column("after", BigInteger, nullable=False),  # the number of the last message that it has read
    Column("due", Time, nullable=False, index=True),
)

# The index of a session's log, in runs. It is made from the log again if it is missing.
history_index = Table(
    "history_index",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("session_id", Name, primary_key=True),
    Column("method", Name, primary_key=True),  # the fingerprint of the keyword analyser, or of the embedding model
    Column("first", BigInteger, primary_key=True),  # keywords are numbered by entry, and vectors by passage
    Column("last", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
)
