"""Turns say which cache markers the proxy added, and what its markers and pings saved."""

from alembic import op
from sqlalchemy import Column, Double, LargeBinary

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("turns", Column("markers", LargeBinary))
    for name in ("cache_saving", "cache_saving_usd"):
        op.add_column("turns", Column(name, Double, nullable=False, server_default="0"))
