import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger, primary_key=True, server_default=sa.text("snowflake_next('js53')")),
        sa.Column("item", sa.Integer, nullable=False),
        postgresql_partition_by="RANGE (id)",
    )
    op.execute("SELECT snowflake_partition('events', now(), now() + interval '3 months', '1 month')")
    op.create_table(
        "tags",
        sa.Column("event_id", sa.BigInteger, sa.ForeignKey("events.id"), primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
    )


def downgrade() -> None:
    op.drop_table("tags")
    op.drop_table("events")
