"""Turns keep what they decided and learned, and their cost in dollars."""

from alembic import op
from sqlalchemy import Column, Double, Integer, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("decision", "prepared", "learned", "cached"):
        op.add_column("turns", Column(name, LargeBinary))
    op.add_column("turns", Column("fallback", Text))
    op.add_column("turns", Column("cost_usd", Double))
    op.add_column("turns", Column("direct_cost_usd", Double))
    op.add_column("turns", Column("pings", Integer, nullable=False, server_default="0"))
