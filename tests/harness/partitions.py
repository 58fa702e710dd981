"""The bounds of partitions."""

import itertools

from .session import Session


def fetch_partition_hours(db: Session) -> list[float]:
    """Returns the length of each partition in hours, and asserts that the partitions are contiguous."""
    bounds = db.fetch_rows(r"""
        SELECT snowflake_time(bound[1]::bigint) AS starts, snowflake_time(bound[2]::bigint)
        FROM pg_class, regexp_match(pg_get_expr(relpartbound, oid), '(\d+)\D+(\d+)') AS bound
        WHERE bound IS NOT NULL ORDER BY starts""")
    bounds = [(start.timestamp(), end.timestamp()) for start, end in bounds]
    assert all(before[1] == after[0] for before, after in itertools.pairwise(bounds))
    return [(end - start) / 3600 for start, end in bounds]
