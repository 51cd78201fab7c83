"""Turns say which trace they belong to, and whether they came on a subscription login."""

from alembic import op
from sqlalchemy import Boolean, Column, Text, false

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("turns", Column("trace_id", Text))
    op.add_column("turns", Column("subscription", Boolean, nullable=False, server_default=false()))
