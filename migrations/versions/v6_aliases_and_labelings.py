"""Aliases, and labelings with their answers."""

import sqlalchemy as sa
from alembic import op

revision = "v6"
down_revision = "v5"


def upgrade() -> None:
    op.create_table(
        "aliases",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.Integer, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text, index=True),
        sa.Column("moved_at", sa.Integer, nullable=False),
        sa.Column("history", sa.JSON, nullable=False),
        sa.Column("format_version", sa.Integer, nullable=False, server_default="1"),
    )
    op.create_table(
        "labelings",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.Integer, nullable=False),
        sa.Column("idempotency_key", sa.Text, unique=True),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("file_id", sa.Text, nullable=False, index=True),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("survey", sa.JSON, nullable=False),
        sa.Column("labels", sa.JSON, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False, server_default="0"),
        sa.Column("format_version", sa.Integer, nullable=False, server_default="1"),
    )
    op.create_table(
        "answers",
        sa.Column("labeling", sa.Integer, sa.ForeignKey("labelings.number"), primary_key=True),
        sa.Column("row", sa.Integer, primary_key=True),
        sa.Column("labels", sa.JSON),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("format_version", sa.Integer, nullable=False, server_default="1"),
        sqlite_with_rowid=False,
    )
