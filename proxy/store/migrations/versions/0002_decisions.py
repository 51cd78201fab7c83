"""Turns keep what they decided and learned, their cost in dollars, and how their history drifted."""

from alembic import op
from sqlalchemy import Column, Double, ForeignKey, Integer, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("decision", "prepared", "learned", "cached", "own_calls", "refusals"):
        op.add_column("turns", Column(name, LargeBinary))
    for name in ("fallback", "user"):
        op.add_column("turns", Column(name, Text))
    op.add_column("turns", Column("cost_usd", Double))
    op.add_column("turns", Column("direct_cost_usd", Double))
    op.add_column("turns", Column("pings", Integer, nullable=False, server_default="0"))
    _add_drift()
    _add_steering()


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
