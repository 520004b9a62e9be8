"""Sweeps, and the node that a job or an evaluation runs on."""

import sqlalchemy as sa
from alembic import op

revision = "v3"
down_revision = "v2"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("node", sa.Text))
    op.add_column("evaluations", sa.Column("node", sa.Text))

    op.add_column("jobs", sa.Column("sweep_id", sa.Text, index=True))
    op.add_column("jobs", sa.Column("combination", sa.JSON))
    op.add_column("jobs", sa.Column("rungs", sa.JSON))
    op.add_column("jobs", sa.Column("waits_at_rung", sa.Boolean, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("stop_reason", sa.Text))
    op.create_table(
        "sweeps",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.Integer, nullable=False),
        sa.Column("idempotency_key", sa.Text, unique=True),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("job", sa.JSON, nullable=False),
        sa.Column("grid", sa.JSON, nullable=False),
        sa.Column("early_stopping", sa.JSON),
        sa.Column("cancelled", sa.Boolean, nullable=False, server_default="0"),
    )
