"""Turns keep what they decided and learned, their cost in dollars, and how their history drifted. Pins and search."""

from alembic import op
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

from proxy.messages.models import model_named

revision = "0002"
down_revision = "0001"

UNPRICED = "cost_usd IS NULL AND decision IS NULL AND status IS NOT NULL"
PRICE = f"""
    UPDATE turns SET
        cost_usd = cost * :usd * CASE WHEN coalesce(shadow_tokens, view_tokens) > :above THEN :times ELSE 1 END,
        direct_cost_usd = direct_cost * :usd * CASE WHEN history_tokens > :above THEN :times ELSE 1 END
    WHERE model = :model AND {UNPRICED}
"""


def upgrade() -> None:
    for name in ("decision", "prepared", "learned", "cached"):
        op.add_column("turns", Column(name, LargeBinary))
    op.add_column("turns", Column("fallback", Text))
    op.add_column("turns", Column("cost_usd", Double))
    op.add_column("turns", Column("direct_cost_usd", Double))
    op.add_column("turns", Column("pings", Integer, nullable=False, server_default="0"))
    _price_older_turns(op.get_bind())
    _add_drift()
    for name in ("own_calls", "refusals"):
        op.add_column("turns", Column(name, LargeBinary))
    op.add_column("turns", Column("user", Text))
    _add_steering()
    _add_search()
    op.create_table(
        "remembered",
        Column("name", Text, primary_key=True),
        Column("value", LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )


def _price_older_turns(connection: Connection) -> None:
    """Their costs are in tokens of plain input, so a model's list price makes dollars of them.

    Which model wrote a summary was not stored. It is priced as the turn's own, which writes it by default.
    """
    for name in connection.scalars(text(f"SELECT DISTINCT model FROM turns WHERE {UNPRICED}")).all():
        if (model := model_named(name)).input_usd is not None:
            above, times = model.long_prompt or (0, 1)
            values = {"model": name, "usd": model.input_usd / 1e6, "above": above, "times": times}
            connection.execute(text(PRICE), values)


def _add_drift() -> None:
    for name in ("trail", "drift"):
        op.add_column("turns", Column(name, LargeBinary))
    op.create_index("ix_turns_trail", "turns", ["trail", "at"])
    op.create_table(
        "layouts",
        Column("turn_id", Text, ForeignKey("turns.id", ondelete="CASCADE"), primary_key=True),
        Column("base", Text, index=True),
        Column("messages", LargeBinary, nullable=False),
    )


def _add_steering() -> None:
    op.create_table(
        "pins",
        Column("session_key", LargeBinary, ForeignKey("sessions.key", ondelete="CASCADE"), primary_key=True),
        Column("id", Text, primary_key=True),
        Column("text", Text, nullable=False),
        Column("at", Double, nullable=False),
    )
    op.create_table(
        "compact_requests",
        Column("session_key", LargeBinary, ForeignKey("sessions.key", ondelete="CASCADE"), primary_key=True),
        Column("id", Text, nullable=False),
        Column("focus", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("checkpoint", LargeBinary),
    )


def _add_search() -> None:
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
    # The indexer merges. Left to FTS5, a delete could set off a merge, and erasing must work on a full disk.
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
