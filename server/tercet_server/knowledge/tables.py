"""The record of knowledge. Both indexes are rebuilt from these tables."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from tercet_server.storage.schema import Name, Time, metadata, partial_index

spaces = Table(
    "spaces",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("id", Name, nullable=False),
    Column("version", BigInteger, nullable=False),  # the change counter; a writer holds this row's lock
    Column("size", BigInteger, nullable=False),  # live passages
    # The last change to a passage with no subject, and how many of those are live. Only they go to Chroma.
    Column("shared_version", BigInteger, nullable=False, server_default="0"),
    Column("shared_size", BigInteger, nullable=False, server_default="0"),
    Column("erasures", BigInteger, nullable=False, server_default="0"),  # When it rises, replicas reload subjects.
    Column("next_expiry", Time),  # no live note expires before it
    Column("model", Name, nullable=False),  # the fingerprint of its vectors' model; empty during a reindex
    Column("model_name", Name, nullable=False),
    Column("collection", Name, nullable=False),  # its name in Chroma, where it has one
    Column("lease_holder", Name),  # the replica that feeds a shared Chroma
    Column("lease_until", Time),
    UniqueConstraint("tenant", "id"),
)

# A note never changes, but for its state. Its text is in `texts`, owned by the note.
notes = Table(
    "notes",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("id", Name, primary_key=True),
    Column("space_id", Name, nullable=False),
    Column("number", BigInteger, nullable=False),  # the change that stored it
    Column("lineage", Name, nullable=False),  # the id of its first version
    Column("text_id", Name, nullable=False),
    Column("digest", Name, nullable=False),  # of the text, to find repeats
    Column("size", Integer, nullable=False),  # of the text, in bytes
    Column("key", Name),
    Column("source", Name),
    Column("metadata_json", Text, nullable=False),
    Column("subject", Name),
    Column("expires_at", Time),
    Column("time", Time, nullable=False),
    Column("author", Name, nullable=False),
    Column("stored_at", Time, nullable=False),
    Column("state", Name, nullable=False),  # a NoteState
    Column("ended_at", Time),
    Column("ended_by", Name),
    Column("model", Name, nullable=False),  # of its passages' vectors, so that a reindex can resume
    Column("pinned", Boolean, nullable=False, server_default=false()),
    Column("session_id", Name),  # On a captured note, this and `message` say where it was said.
    Column("message", BigInteger),
    # With no statistics SQLite takes a space for ten rows and scans it, unless an index extends its two columns.
    Index(None, "tenant", "space_id", "id"),
    Index(None, "tenant", "space_id", "number"),
    Index(None, "tenant", "space_id", "subject", "digest"),
    Index(None, "tenant", "space_id", "key", "state"),
    Index(None, "tenant", "space_id", "source"),
    partial_index("expires_at IS NOT NULL", "tenant", "space_id", "state", "expires_at"),
    Index(None, "tenant", "lineage"),
    Index(None, "tenant", "subject"),
    Index(None, "tenant", "space_id", "subject", "key", "state"),
    Index(None, "tenant", "space_id", "subject", "pinned", "state"),
    partial_index("session_id IS NOT NULL", "tenant", "session_id", "message"),
)


class NoteState(StrEnum):
    LIVE = "live"
    SUPERSEDED = "superseded"
    FORGOTTEN = "forgotten"
    EXPIRED = "expired"


@dataclass
class NoteRow:
    tenant: str
    id: str
    space_id: str
    number: int
    lineage: str
    text_id: str
    digest: str
    size: int
    key: str | None
    source: str | None
    metadata_json: str
    subject: str | None
    expires_at: datetime | None
    time: datetime
    author: str
    stored_at: datetime
    model: str
    pinned: bool
    session_id: str | None = None
    message: int | None = None
    state: str = NoteState.LIVE
    ended_at: datetime | None = None
    ended_by: str | None = None


# The values in a note's metadata, in a form that both databases filter alike.
note_fields = Table(
    "note_fields",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("note_id", Name, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("space_id", Name, nullable=False),
    Column("name", LargeBinary, nullable=False),
    Column("value", LargeBinary, nullable=False),
    Column("number", Double),
    Index(None, "tenant", "space_id", "name", "value"),
)

# What is searched, and also the log that the indexes follow: when a note ends, each of its passages loses its terms
# and vectors, and gets a new change number. So does a captured passage when it gets its vectors.
passages = Table(
    "passages",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("space_id", Name, primary_key=True),
    Column("number", BigInteger, primary_key=True),  # the change that added it
    Column("change", BigInteger, nullable=False),  # the change that added, embedded or removed it
    Column("note_id", Name, nullable=False),
    Column("start", Integer, nullable=False),  # in bytes of the note's text
    Column("length", Integer, nullable=False),
    Column("windows", Integer, nullable=False),  # how many vectors it has, or had
    Column("terms", Text),  # separated by spaces
    Column("vectors", LargeBinary),  # little-endian 16-bit floats
    Column("subject", Name),  # its note's
    Index(None, "tenant", "space_id", "change"),
    Index(None, "tenant", "space_id", "subject", "change"),
    partial_index("terms IS NOT NULL AND vectors IS NULL", "number"),
    Index(None, "tenant", "note_id"),
)

# Collections that hold erased vectors or another model's, until Chroma has confirmed that they are gone.
stale_collections = Table("stale_collections", metadata, Column("name", Name, primary_key=True))

# The same for erased passages in a collection that stays.
erased_vectors = Table(
    "erased_vectors",
    metadata,
    Column("collection", Name, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("windows", Integer, nullable=False),
)
