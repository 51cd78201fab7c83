"""The store's formats, each made from the one before. A released migration never changes.

To add a format: write its function, list it in `MIGRATIONS`, raise `FORMAT`, and run `python -m tests.store.formats`.
"""

from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Integer,
    LargeBinary,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

from proxy.store import FORMAT
from proxy.store.migrations.repairs import fill_in_parents, price_older_turns, protect_unknown_limits, tidy_titles


def format_of(connection: Connection) -> str | None:
    """None where there is no store yet."""
    return MigrationContext.configure(connection).get_current_revision()


def migrate(connection: Connection, to: str = FORMAT) -> None:
    """Makes or upgrades the tables, in the caller's transaction."""
    op, found = Operations(MigrationContext.configure(connection)), format_of(connection) or ""
    for name, migration in MIGRATIONS.items():
        if found < name <= to:
            migration(op)
            connection.execute(text("UPDATE alembic_version SET version_num = :name"), {"name": name})


def _session(primary_key: bool) -> Column[bytes]:
    owner = ForeignKey("sessions.key", ondelete="CASCADE")
    return Column("session_key", LargeBinary, owner, nullable=False, primary_key=primary_key)


def _0001_first_schema(op: Operations) -> None:
    op.execute("CREATE TABLE IF NOT EXISTS alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    op.execute("INSERT INTO alembic_version VALUES ('0001')")
    op.create_table("secrets", Column("name", Text, primary_key=True), Column("value", LargeBinary, nullable=False))
    op.create_table(
        "sessions",
        Column("key", LargeBinary, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("id", Text, nullable=False, index=True),
        Column("parent", Text),
        Column("title", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
    )
    op.create_index("ix_sessions_tenant", "sessions", ["tenant", "created_at"])
    op.create_table(
        "pieces",
        Column("id", LargeBinary, primary_key=True),
        Column("parent", LargeBinary),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "holdings",
        _session(primary_key=True),
        Column("piece", LargeBinary, ForeignKey("pieces.id"), primary_key=True, index=True),
        Column("size", Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turns",
        Column("id", Text, primary_key=True),
        _session(primary_key=False),
        Column("at", Double, nullable=False),
        Column("model", Text, nullable=False),
        Column("link", LargeBinary, nullable=False, index=True),
        Column("depth", Integer, nullable=False),
        Column("side", Boolean, nullable=False),
        Column("preamble", LargeBinary, nullable=False),
        Column("checkpoint", LargeBinary),
        Column("shadow_checkpoint", LargeBinary),
        Column("reply", LargeBinary),
        Column("reply_key", LargeBinary),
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
            for kind in ("input", "cache_read", "cache_write", "cache_write_1h", "output")
        ),
    )
    op.create_index("ix_turns_session", "turns", ["session_key", "at"])
    op.create_table(
        "compactions",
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
    op.create_table(
        "erasures",
        Column("session_key", LargeBinary, primary_key=True),
        Column("at", Double, nullable=False),
    )
    op.create_table(
        "summaries",
        Column("key", LargeBinary, primary_key=True),
        Column("session_key", LargeBinary, nullable=False, index=True),
        Column("claimed_until", Double, nullable=False),
        Column("body", LargeBinary),
    )


def _0002_decisions(op: Operations) -> None:
    """Turns keep what they decided and learned, their cost in dollars, and their drift. Pins and search are added."""
    for name in ("decision", "prepared", "learned", "cached"):
        op.add_column("turns", Column(name, LargeBinary))
    op.add_column("turns", Column("fallback", Text))
    op.add_column("turns", Column("cost_usd", Double))
    op.add_column("turns", Column("direct_cost_usd", Double))
    op.add_column("turns", Column("pings", Integer, nullable=False, server_default="0"))
    price_older_turns(op.get_bind())
    _add_drift(op)
    for name in ("own_calls", "refusals"):
        op.add_column("turns", Column(name, LargeBinary))
    op.add_column("turns", Column("user", Text))
    _add_steering(op)
    _add_search(op)
    op.create_table(
        "remembered",
        Column("name", Text, primary_key=True),
        Column("value", LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )


def _add_drift(op: Operations) -> None:
    for name in ("trail", "drift"):
        op.add_column("turns", Column(name, LargeBinary))
    op.create_index("ix_turns_trail", "turns", ["trail", "at"])
    op.create_table(
        "layouts",
        Column("turn_id", Text, ForeignKey("turns.id", ondelete="CASCADE"), primary_key=True),
        Column("base", Text, index=True),
        Column("messages", LargeBinary, nullable=False),
    )


def _add_steering(op: Operations) -> None:
    op.create_table(
        "pins",
        _session(primary_key=True),
        Column("id", Text, primary_key=True),
        Column("text", Text, nullable=False),
        Column("at", Double, nullable=False),
    )
    op.create_table(
        "compact_requests",
        _session(primary_key=True),
        Column("id", Text, nullable=False),
        Column("focus", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("checkpoint", LargeBinary),
    )


def _add_search(op: Operations) -> None:
    op.add_column("turns", Column("indexed", Boolean, nullable=False, server_default=false()))
    op.create_index("ix_turns_indexed", "turns", ["indexed", "at"])
    op.create_table(
        "passages",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("session_key", LargeBinary, nullable=False),
        Column("piece", LargeBinary, nullable=False),
        Column("place", Integer, nullable=False),
        Column("turn_id", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("words", ARRAY(Integer).with_variant(Text, "sqlite"), nullable=False),
        ForeignKeyConstraint(["session_key", "piece"], ["holdings.session_key", "holdings.piece"], ondelete="CASCADE"),
    )
    op.create_index("ix_passages_place", "passages", ["session_key", "piece", "place"], unique=True)
    if op.get_bind().dialect.name == "postgresql":
        op.create_index("ix_passages_words", "passages", ["words"], postgresql_using="gin")
        return
    op.execute("""
        CREATE VIRTUAL TABLE passage_words
        USING fts5(words, content=passages, content_rowid=id, tokenize=ascii, detail=none, columnsize=0)
    """)
    # The indexer merges in the background. Left to FTS5, a delete could set off a merge, which needs time and room.
    op.execute("INSERT INTO passage_words (passage_words, rank) VALUES ('automerge', 0)")
    op.execute("CREATE TABLE erased_passages (count INTEGER NOT NULL)")
    op.execute("INSERT INTO erased_passages VALUES (0)")
    op.execute("""
        CREATE TRIGGER passage_added AFTER INSERT ON passages BEGIN
            INSERT INTO passage_words (rowid, words) VALUES (new.id, new.words);
        END
    """)
    op.execute("""
        CREATE TRIGGER passage_erased AFTER DELETE ON passages BEGIN
            INSERT INTO passage_words (passage_words, rowid, words) VALUES ('delete', old.id, old.words);
            UPDATE erased_passages SET count = count + 1;
        END
    """)


def _0003_parents(op: Operations) -> None:
    """Turns name their parent, and have one fingerprint of their reply. Sessions say whose words their title is."""
    op.add_column("turns", Column("parent", Text))
    op.add_column("turns", Column("starts_part", Boolean, nullable=False, server_default=false()))
    op.add_column("turns", Column("unseen", Integer, nullable=False, server_default="0"))
    for name in ("prefix", "signature"):
        op.add_column("turns", Column(name, LargeBinary))
    op.add_column("sessions", Column("titled_by", Text))
    op.drop_index("ix_turns_trail")
    fill_in_parents(op.get_bind())
    op.execute("ALTER TABLE turns RENAME COLUMN trail TO fingerprint")
    op.execute("ALTER TABLE turns DROP COLUMN reply_key")
    op.drop_index("ix_turns_link")
    for name in ("link", "fingerprint", "parent"):
        op.create_index(f"ix_turns_{name}", "turns", [name, "user", "at"])
    op.create_index("ix_turns_user", "turns", ["user"])


def _0004_markers(op: Operations) -> None:
    """Turns say which cache markers the proxy added, and what its markers and pings saved."""
    op.add_column("turns", Column("markers", LargeBinary))
    for name in ("cache_saving", "cache_saving_usd"):
        op.add_column("turns", Column(name, Double, nullable=False, server_default="0"))


def _0005_traces(op: Operations) -> None:
    """Turns say which trace they belong to, and whether they came on a subscription login."""
    op.add_column("turns", Column("trace_id", Text))
    op.add_column("turns", Column("subscription", Boolean, nullable=False, server_default=false()))


def _0006_repairs(op: Operations) -> None:
    """Mends the rows that earlier versions made allowance for on each read. No table changes."""
    connection = op.get_bind()
    tidy_titles(connection)
    protect_unknown_limits(connection)
    # Erasing on a full SQLite disk left the erased words' hashes in the search index, with this note.
    if connection.execute(text("DELETE FROM remembered WHERE name = 'stale_index'")).rowcount:
        op.execute("INSERT INTO passage_words (passage_words) VALUES ('rebuild')")


MIGRATIONS = {
    "0001": _0001_first_schema,
    "0002": _0002_decisions,
    "0003": _0003_parents,
    "0004": _0004_markers,
    "0005": _0005_traces,
    "0006": _0006_repairs,
}
