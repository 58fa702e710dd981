import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.execute("CREATE EXTENSION IF NOT EXISTS pg_snowflake")
    op.create_table(
        "orders",
        sa.Column("id", sa.BigInteger, primary_key=True, server_default=sa.text("snowflake_next()")),
        sa.Column("item", sa.Integer, nullable=False),
    )


def downgrade() -> None:
    op.drop_table("orders")
