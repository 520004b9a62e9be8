"""What deletions have yet to remove, and when a job made way for an evaluation."""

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
