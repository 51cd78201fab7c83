"""Turns keep what they decided and learned, their cost in dollars, and how their history drifted."""

from alembic import op
from sqlalchemy import Column, Double, ForeignKey, Integer, LargeBinary, Text, text

from proxy.messages.models import model_named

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
    _price_turns()
    _add_drift()
    _add_steering()


def _price_turns() -> None:
    """Their costs are in tokens of plain input, so a model's list price makes dollars of them.

    Which model wrote a summary was not stored. It is priced as the turn's own, which writes it by default.
    """
    connection = op.get_bind()
    price = text("""
        UPDATE turns SET
            cost_usd = cost * :usd * CASE WHEN coalesce(shadow_tokens, view_tokens) > :above THEN :times ELSE 1 END,
            direct_cost_usd = direct_cost * :usd * CASE WHEN history_tokens > :above THEN :times ELSE 1 END
        WHERE model = :model
    """)
    for name in connection.scalars(text("SELECT DISTINCT model FROM turns")).all():
        if (model := model_named(name)).input_usd is not None:
            above, times = model.long_prompt or (0, 1)
            connection.execute(price, {"model": name, "usd": model.input_usd / 1e6, "above": above, "times": times})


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
