from alembic import context
from models import Base, engine
from sqlalchemy import ForeignKeyConstraint, Table, text
from sqlalchemy.schema import SchemaItem

PARTITIONS_QUERY = """
    SELECT nullif(nspname, current_schema), relname
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE relispartition"""


def include_name(name: str | None, kind: str, _parents: object) -> bool:
    return (kind, name) != ("schema", "pgsnowflake")


def include_object(item: SchemaItem, _name: object, _kind: str, is_reflected: bool, _counterpart: object) -> bool:
    # PostgreSQL copies a foreign key to a partitioned table once for each partition.
    table = item.referred_table if isinstance(item, ForeignKeyConstraint) and is_reflected else item
    return not (isinstance(table, Table) and (table.schema, table.name) in partitions)


with engine.begin() as connection:
    partitions = {(schema, name) for schema, name in connection.execute(text(PARTITIONS_QUERY))}
    context.configure(
        connection,
        target_metadata=Base.metadata,
        compare_server_default=True,
        include_schemas=True,
        include_name=include_name,
        include_object=include_object,
    )
    context.run_migrations()
