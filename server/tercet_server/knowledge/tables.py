"""The record of knowledge. Both indexes are rebuilt from these tables."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text, UniqueConstraint

from tercet_server.storage.schema import Name, Time, metadata, partial_index

spaces = Table(
    "spaces",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("id", Name, nullable=False),
    Column("version", BigInteger, nullable=False),  # the change counter; a writer holds this row's lock
    Column("size", BigInteger, nullable=False),  # live passages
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
    Column("state", Name, nullable=False),  # live, superseded, forgotten or expired
    Column("ended_at", Time),
    Column("ended_by", Name),
    Column("model", Name, nullable=False),  # of its passages' vectors, so that a reindex can resume
    # With no statistics SQLite takes a space for ten rows and scans it, unless an index extends its two columns.
    Index(None, "tenant", "space_id", "id"),
    Index(None, "tenant", "space_id", "number"),
    Index(None, "tenant", "space_id", "digest"),
    Index(None, "tenant", "space_id", "key", "state"),
    Index(None, "tenant", "space_id", "source"),
    partial_index("expires_at IS NOT NULL", "tenant", "space_id", "state", "expires_at"),
    Index(None, "tenant", "lineage"),
    Index(None, "tenant", "subject"),
)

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
# and vectors, and gets a new change number.
passages = Table(
    "passages",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("space_id", Name, primary_key=True),
    Column("number", BigInteger, primary_key=True),  # the change that added it
    Column("change", BigInteger, nullable=False),  # the change that added or removed it
    Column("note_id", Name, nullable=False),
    Column("start", Integer, nullable=False),  # in bytes of the note's text
    Column("length", Integer, nullable=False),
    Column("windows", Integer, nullable=False),  # how many vectors it has, or had
    Column("terms", Text),  # separated by spaces
    Column("vectors", LargeBinary),  # little-endian 16-bit floats
    Index(None, "tenant", "space_id", "change"),
    Index(None, "tenant", "note_id"),
)

# Collections that hold erased vectors or another model's, until Chroma has confirmed that they are gone.
stale_collections = Table("stale_collections", metadata, Column("name", Name, primary_key=True))
