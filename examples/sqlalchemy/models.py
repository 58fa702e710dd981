from sqlalchemy import BigInteger, Connection, ForeignKey, MetaData, create_engine, event, func, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

# Connects with the PG* environment variables.
engine = create_engine("postgresql+psycopg://")


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    # Without monotonic=True, SQLAlchemy sends an INSERT for each object.
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True, server_default=func.snowflake_next(monotonic=True))
    item: Mapped[int]


# Alembic compares this default with PostgreSQL's text of it, which has the cast.
NEXT_JS53_ID = func.snowflake_next(text("'js53'::snowflake_layout"), monotonic=True)


class Event(Base):
    __tablename__ = "events"
    __table_args__ = ({"postgresql_partition_by": "RANGE (id)"},)

    id: Mapped[int] = mapped_column(BigInteger, primary_key=True, server_default=NEXT_JS53_ID)
    item: Mapped[int]


class Tag(Base):
    __tablename__ = "tags"

    event_id: Mapped[int] = mapped_column(ForeignKey("events.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)


@event.listens_for(Base.metadata, "before_create")
def create_extension(_metadata: MetaData, connection: Connection, **_: object) -> None:
    connection.execute(text("CREATE EXTENSION IF NOT EXISTS pg_snowflake"))


@event.listens_for(Event.__table__, "after_create")
def create_partitions(_table: object, connection: Connection, **_: object) -> None:
    connection.execute(text("SELECT snowflake_partition('events', now(), now() + interval '3 months', '1 month')"))
