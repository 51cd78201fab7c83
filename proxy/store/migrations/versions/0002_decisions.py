"""Turns keep what they decided."""

from alembic import op
from sqlalchemy import Column, LargeBinary

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("turns", Column("decision", LargeBinary))
    op.add_column("turns", Column("prepared", LargeBinary))
