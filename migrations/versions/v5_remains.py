"""What deletions have yet to remove, when a job made way, evaluations' precision, and each row's version of JSON."""

import sqlalchemy as sa
from alembic import op

revision = "v5"
down_revision = "v4"


def upgrade() -> None:
    op.create_table(
        "remains",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("path", sa.Text),
        sa.Column("job", sa.Integer),
    )
    op.add_column("jobs", sa.Column("made_way_at", sa.Integer))
    op.add_column("evaluations", sa.Column("min_precision", sa.Float))
    op.add_column("evaluations", sa.Column("review", sa.JSON(none_as_null=True)))
    for table in ("jobs", "sweeps", "events", "offloads", "scores", "evaluations"):
        op.add_column(table, sa.Column("format_version", sa.Integer, nullable=False, server_default="1"))
