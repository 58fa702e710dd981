"""A table of events with one row a minute, and functions that inspect the plans of queries on it."""

from typing import Any

from .session import Session

type Plan = dict[str, Any]

INSERT_ROWS = """INSERT INTO {table} SELECT snowflake_make(at, 0, 1, 0{layout}), extract(minute FROM at)::int % 3
          FROM generate_series(timestamptz '2026-02-01', '2026-02-20 23:59', '1 minute') AS at; ANALYZE {table}"""


def create_events(
    db: Session, column: str = "bigint", layout: str = "", key: str = "PRIMARY KEY (id)", partitioned: bool = False
) -> None:
    db.run(f"CREATE TABLE events (id {column}, tenant int, {key}) {'PARTITION BY RANGE (id)' * partitioned}")
    if partitioned:
        db.run(f"SELECT snowflake_partition('events', '2026-02-01', '2026-02-21', '1 day'{layout or ", 'default'"})")
    db.run(INSERT_ROWS.format(table="events", layout=layout))


def explain_query(db: Session, sql: str) -> Plan:
    *setup, query = sql.split(";")
    with db.transaction(force_rollback=True):
        db.run(";".join(setup))
        plan: Plan = db.fetch_value(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")[0]["Plan"]
    return plan


def find_scans(node: Plan, table: str = "events") -> list[Plan]:
    own_scans = [node] if "Scan" in node["Node Type"] and node.get("Relation Name", "").startswith(table) else []
    return own_scans + [scan for child in node.get("Plans", []) for scan in find_scans(child, table)]


def count_rows_read(db: Session, sql: str, table: str = "events") -> float:
    return sum(
        float(scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0)) * int(scan["Actual Loops"])
        for scan in find_scans(explain_query(db, sql), table)
    )


def list_scanned_tables(db: Session, sql: str) -> list[str]:
    return [scan["Relation Name"] for scan in find_scans(explain_query(db, sql)) if scan["Actual Loops"] > 0]
