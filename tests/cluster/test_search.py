"""Time ranges use the primary key and prune partitions."""

import re
from datetime import timedelta

import pytest

# Each query selects the same day, with bounds that become known at a different stage of planning or execution.
DAY_QUERIES = {
    "constants": "EXPLAIN (ANALYZE) SELECT * FROM events WHERE snowflake_between(id, '{start}', '{end}'{layout})",
    "parameters": """SET plan_cache_mode = force_generic_plan;
        PREPARE day AS SELECT * FROM events WHERE snowflake_between(id, $1, $2{layout});
        EXPLAIN (ANALYZE) EXECUTE day('{start}', '{end}')""",
    "subqueries": """EXPLAIN (ANALYZE) SELECT * FROM events WHERE snowflake_between(
        id, (SELECT timestamptz '{start}'), (SELECT timestamptz '{end}'){layout})""",
    "now": """EXPLAIN (ANALYZE) SELECT * FROM events WHERE snowflake_between(
        id, date_trunc('day', now()) - interval '3 days', date_trunc('day', now()) - interval '2 days'{layout})""",
}


@pytest.mark.parametrize("bound_kind", DAY_QUERIES)
@pytest.mark.parametrize(("column", "layout"), [("bigint", ""), ("snowflake_serial", ""), ("bigint", ", 'sonyflake'")])
@pytest.mark.parametrize("partitioned", [False, True])
def test_query_for_one_day_reads_only_that_day(db, bound_kind, column, layout, partitioned):
    db.run(f"BEGIN; CREATE TABLE events (id {column} PRIMARY KEY) {'PARTITION BY RANGE (id)' * partitioned}")
    if partitioned:
        days = "now() - interval '31 days', now() + '1 day', '1 day'"
        db.run(f"SELECT snowflake_partition('events', {days}{layout or ", 'default'"})")
    db.run(f"""INSERT INTO events SELECT snowflake_make(at, 0, 1, 0{layout})
               FROM generate_series(date_trunc('day', now()) - interval '30 days', now(), '1 minute') AS at;
               ANALYZE events""")
    start, end = db.fetch_row("SELECT current_date - 3, current_date - 2")
    *setup, explain = DAY_QUERIES[bound_kind].format(start=start, end=end, layout=layout).split(";")
    db.run(";".join(setup))
    plan = "\n".join(db.fetch_column(explain))

    assert re.search(r"actual time=\S+ rows=1440\b", plan.splitlines()[0]), plan
    if partitioned:
        # A subquery is evaluated only once, at the cost of also scanning the previous day's partition.
        days = {start - timedelta(bound_kind == "subqueries"), start}
        scanned_partitions = set(re.findall(r"on (events_p\d+_\d+_\d+) .*actual", plan))
        assert scanned_partitions == {f"events_p{day:%Y_%m_%d}" for day in days}
    else:
        assert "events_pkey" in plan and "Index Cond: ((" in plan and "Filter" not in plan, plan


@pytest.mark.parametrize("layout", ["", ", 'sonyflake'", ", 'js53'", ", 'mastodon'"])
def test_between_equals_the_comparison_on_snowflake_time_for_all_bounds(db, layout):
    last = f"snowflake_max('infinity'{layout})"
    db.run(f"""
        CREATE TABLE ids AS
            SELECT unnest(ARRAY[0, 1, {last} - 1, {last}, NULL]) AS id
            UNION SELECT unnest(ARRAY[snowflake_min(at{layout}), snowflake_max(at{layout})])
            FROM generate_series(timestamptz '2026-01-01', '2026-01-01 00:00:00.02', '10 ms') AS at;
        CREATE TABLE bounds AS
            SELECT snowflake_time(id{layout}) + shift * interval '1 us' AS at
            FROM ids, unnest('{{-1000, -1, 0, 1, 999, 1000, 9999}}'::int[]) AS shift
            UNION
            SELECT unnest('{{-infinity, infinity, 4714-11-24 BC, 294276-12-31 23:59:59.999999}}'::timestamptz[])""")
    time = f"snowflake_time(id{layout})"
    outcomes = db.fetch_rows(f"""
        SELECT DISTINCT snowflake_between(id, low.at, high.at{layout}), {time} >= low.at AND {time} < high.at
        FROM ids, bounds AS low, bounds AS high""")
    assert set(outcomes) == {(True, True), (False, False), (None, None)}


def test_between_accepts_constant_bounds_and_evaluates_a_volatile_bound_once(db):
    db.run("CREATE TABLE ids AS SELECT snowflake_max('infinity') AS id; CREATE SEQUENCE calls")
    between = "SELECT snowflake_between(id, {}, 'infinity') FROM ids"
    bounds = ["'2091-01-01'", "'2092-01-01'", "NULL", "to_timestamp(nextval('calls'))"]
    assert [db.fetch_value(between.format(bound)) for bound in bounds] == [True, False, None, True]
    assert db.fetch_value("SELECT currval('calls')") == 1


def test_between_works_in_a_recursive_sql_function(db):
    db.run("""CREATE FUNCTION f(a bigint, b bigint) RETURNS timestamptz STABLE LANGUAGE sql AS
              'SELECT CASE WHEN a <= b THEN now() WHEN snowflake_between(a, f(b, a), ''infinity'') THEN now() END'""")
    assert db.fetch_column("SELECT f(id, 0) IS NULL FROM generate_series(0::bigint, 1) AS id") == [False, True]
