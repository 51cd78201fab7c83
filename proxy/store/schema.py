"""The tables as they are now. A change here needs a migration in `migrations`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)
from sqlalchemy.dialects.postgresql import ARRAY

from proxy.messages.usage import Usage

PRICE_CLASSES = Usage.__struct_fields__

metadata = MetaData()


def _session(primary_key: bool = False) -> Column[bytes]:
    owner = ForeignKey("sessions.key", ondelete="CASCADE")
    return Column("session_key", LargeBinary, owner, nullable=False, primary_key=primary_key)


secrets = Table(
    "secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

# The settings that processes which share the store must know of each other, under these names.
RETENTION, NO_ARCHIVE_SINCE = "retention", "no_archive_since"
FILES_DIR = "files_dir:"  # and a hash of the folder's path
remembered = Table(
    "remembered",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)

sessions = Table(
    "sessions",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("id", Text, nullable=False, index=True),
    Column("parent", Text),
    Column("title", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("titled_by", Text),  # the user whose words the title is
    Index("ix_sessions_tenant", "tenant", "created_at"),
)

# Everything with content is a piece: a message, a reply, a checkpoint, a system prompt with its tools. A piece is
# named by a hash that includes the tenant, so resent and forked histories share rows and tenants never do.
pieces = Table(
    "pieces",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("parent", LargeBinary),  # for a message in a chain, the one before it
    Column("body", LargeBinary, nullable=False),  # JSON, compressed with zstd
)

# A piece lives while a session holds it. To hold a piece is to hold its parent.
holdings = Table(
    "holdings",
    metadata,
    _session(primary_key=True),
    Column("piece", LargeBinary, ForeignKey("pieces.id"), primary_key=True, index=True),
    Column("size", Integer, nullable=False),  # of the piece and its passages, so that retention need not read them
    sqlite_with_rowid=False,
)

turns = Table(
    "turns",
    metadata,
    Column("id", Text, primary_key=True),
    _session(),
    Column("at", Double, nullable=False),
    Column("model", Text, nullable=False),
    Column("link", LargeBinary, nullable=False),
    Column("depth", Integer, nullable=False),
    Column("side", Boolean, nullable=False),
    Column("preamble", LargeBinary, nullable=False),
    Column("checkpoint", LargeBinary),
    Column("shadow_checkpoint", LargeBinary),
    Column("reply", LargeBinary),
    Column("hidden", LargeBinary),
    Column("hidden_rounds", Integer, nullable=False),
    Column("status", Integer),
    Column("request_id", Text),
    Column("stages", Text, nullable=False),
    Column("scale", Double, nullable=False),
    Column("window", BigInteger),
    Column("history_tokens", BigInteger, nullable=False),
    Column("view_tokens", BigInteger, nullable=False),
    Column("shadow_tokens", BigInteger),
    Column("summary_calls", Integer, nullable=False),
    Column("cost", Double, nullable=False),
    Column("direct_cost", Double, nullable=False),
    Column("duration_ms", Double, nullable=False),
    *(
        Column(f"{usage}_{kind}", BigInteger, nullable=False)
        for usage in ("usage", "summary_usage")
        for kind in PRICE_CLASSES
    ),
    Column("decision", LargeBinary),  # this and the next three are JSON
    Column("prepared", LargeBinary),
    Column("learned", LargeBinary),
    Column("cached", LargeBinary),
    Column("fallback", Text),
    Column("cost_usd", Double),
    Column("direct_cost_usd", Double),
    Column("pings", Integer, nullable=False, server_default="0"),
    Column("fingerprint", LargeBinary),
    Column("drift", LargeBinary),  # this and the next two are JSON
    Column("own_calls", LargeBinary),
    Column("refusals", LargeBinary),
    Column("user", Text),
    Column("indexed", Boolean, nullable=False, server_default=false()),  # for search; each write of the turn resets it
    Column("parent", Text),  # it may be in another session, or gone
    Column("starts_part", Boolean, nullable=False, server_default=false()),
    Column("unseen", Integer, nullable=False, server_default="0"),
    Column("prefix", LargeBinary),
    Column("signature", LargeBinary),
    Column("markers", LargeBinary),  # JSON
    Column("cache_saving", Double, nullable=False, server_default="0"),
    Column("cache_saving_usd", Double, nullable=False, server_default="0"),
    Column("trace_id", Text),
    Column("subscription", Boolean, nullable=False, server_default=false()),
    Index("ix_turns_indexed", "indexed", "at"),
    Index("ix_turns_session", "session_key", "at"),
    *(Index(f"ix_turns_{name}", name, "user", "at") for name in ("link", "fingerprint", "parent")),
    Index("ix_turns_user", "user"),
)

ARCHIVED = turns.c.preamble != b""  # `Turn.archived`, in SQL

# Which pieces make up the history of a turn that has drifted. Any other turn's are the chain that ends in its link.
layouts = Table(
    "layouts",
    metadata,
    Column("turn_id", Text, ForeignKey("turns.id", ondelete="CASCADE"), primary_key=True),
    Column("base", Text, index=True),  # a turn of the same session, whose history has the other messages
    Column("messages", LargeBinary, nullable=False),  # JSON: ids of pieces, by the number of the message
)

compactions = Table(
    "compactions",
    metadata,
    _session(primary_key=True),
    Column("checkpoint", LargeBinary, primary_key=True),
    Column("turn_id", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("trigger", Text, nullable=False),
    Column("stages", Text, nullable=False),
    Column("pre_tokens", BigInteger, nullable=False),
    Column("post_tokens", BigInteger, nullable=False),
    Column("duration_ms", Double, nullable=False),
    Column("shadow", Boolean, nullable=False),
)

# When a session, a user or a tenant was erased, so that a write under way on any replica does not bring it back.
erasures = Table(
    "erasures",
    metadata,
    Column("session_key", LargeBinary, primary_key=True),
    Column("at", Double, nullable=False),
)

# With no body yet, a row is one replica's claim to be making the summary.
summaries = Table(
    "summaries",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("session_key", LargeBinary, nullable=False, index=True),
    Column("claimed_until", Double, nullable=False),
    Column("body", LargeBinary),
)

pins = Table(
    "pins",
    metadata,
    _session(primary_key=True),
    Column("id", Text, primary_key=True),
    Column("text", Text, nullable=False),
    Column("at", Double, nullable=False),
)

# A session's request to compact, until a turn has served it.
compact_requests = Table(
    "compact_requests",
    metadata,
    _session(primary_key=True),
    Column("id", Text, nullable=False),
    Column("focus", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("checkpoint", LargeBinary),  # that a turn made for it, before that turn failed
)

# A message at its place in a session, for search. On SQLite, triggers keep the FTS5 table `passage_words` in step with
# this one, and count deleted rows in `erased_passages`. The migration makes those.
passages = Table(
    "passages",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("session_key", LargeBinary, nullable=False),
    Column("piece", LargeBinary, nullable=False),
    Column("place", Integer, nullable=False),  # the number in its ref
    Column("turn_id", Text, nullable=False),  # the first that had it, which may have been trimmed since
    Column("at", Double, nullable=False),
    Column("words", ARRAY(Integer).with_variant(Text, "sqlite"), nullable=False),  # their hashes
    ForeignKeyConstraint(["session_key", "piece"], ["holdings.session_key", "holdings.piece"], ondelete="CASCADE"),
    Index("ix_passages_place", "session_key", "piece", "place", unique=True),
    Index("ix_passages_words", "words", postgresql_using="gin").ddl_if(dialect="postgresql"),
)
