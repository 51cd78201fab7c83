"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    def session(primary_key: bool) -> Column[bytes]:
        owner = ForeignKey("sessions.key", ondelete="CASCADE")
        return Column("session_key", LargeBinary, owner, nullable=False, primary_key=primary_key)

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
        session(primary_key=True),
        Column("piece", LargeBinary, ForeignKey("pieces.id"), primary_key=True, index=True),
        Column("size", Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turns",
        Column("id", Text, primary_key=True),
        session(primary_key=False),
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
        session(primary_key=True),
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
