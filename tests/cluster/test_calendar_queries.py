"""Conditions on a calendar function of snowflake_time(id) use the key, and return the rows that a scan returns."""

import random

import pytest

from harness.plans import create_events, explain_query

# Each zone with an instant at which its UTC offset changes.
TRANSITIONS = [
    ("America/New_York", "2026-03-08 07:00+00"),
    ("America/New_York", "2026-11-01 06:00+00"),
    ("America/Havana", "2026-11-01 05:00+00"),  # repeats midnight
    ("America/Santiago", "2026-09-06 04:00+00"),  # skips midnight
    ("America/St_Johns", "2006-10-29 02:31+00"),  # returns to the previous day
    ("Australia/Lord_Howe", "2026-04-04 15:00+00"),  # by half an hour
    ("Asia/Kathmandu", "1985-12-31 18:30+00"),  # by a quarter of an hour
    ("Antarctica/Casey", "2010-03-04 15:00+00"),  # three hours back
    ("Pacific/Apia", "2011-12-30 10:00+00"),  # skips a day
    ("AAA0BBB-0:20,J100/2:10,J200/2:10", "2026-04-10 02:10+00"),
]
TIME = "snowflake_time(id, 'mastodon')"
UNITS = ["second", "minute", "hour", "hour", "day", "day", "week", "month", "year"]


def build_value(generator, zone):
    unit = generator.choice(UNITS)
    local = generator.choice([f"{TIME}::timestamp", f"({TIME} AT TIME ZONE '{zone}')"])
    return generator.choice(
        [
            f"{TIME}::date",
            local,
            f"{local}::date",
            f"{local}::date::timestamptz",
            f"({TIME} AT TIME ZONE interval '-3:30')",
            f"({TIME} AT TIME ZONE 'UTC' AT TIME ZONE '{zone}')",
            f"({local} AT TIME ZONE '{zone}')",
            f"date_trunc('{unit}', {TIME})",
            f"date_trunc('{unit}', {TIME}, '{zone}')",
            f"date_trunc('{unit}', {local})",
            f"date_bin('25 min', {local}, '2001-01-01')",
        ]
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_random_conditions_return_the_same_rows_with_the_rewrite_on_and_off(db, connect, seed):
    generator, baseline = random.Random(seed), connect()
    baseline.run("SET pg_snowflake.rewrite_time = off")
    db.run("CREATE TABLE t (id bigint PRIMARY KEY); SET enable_seqscan = off; SET jit = off")
    for zone, transition in TRANSITIONS:
        db.run(f"""TRUNCATE t; INSERT INTO t SELECT DISTINCT snowflake_min(at + shift, 'mastodon')
                   FROM CAST('{transition}' AS timestamptz) AS center,
                       unnest('{{3 hours, 27 hours}}'::interval[], '{{10 min, 3 hours}}'::interval[])
                           AS grid (radius, step),
                       generate_series(center - radius, center + radius, step) AS at,
                       unnest('{{-1 ms, 0}}'::interval[]) AS shift""")
        for _ in range(100):
            value = build_value(generator, zone)
            session_zone = generator.choice([zone, zone, generator.choice(TRANSITIONS)[0]])
            for session in (db, baseline):
                session.run(f"SET TimeZone = '{session_zone}'")
            kind = generator.choice(["date", "timestamp", "timestamptz"])
            bounds = db.fetch_column(f"SELECT ({value})::{kind}::text FROM t ORDER BY id")
            bound = generator.choice([*bounds, "infinity", "-infinity"])
            query = f"SELECT id FROM t WHERE {value} {generator.choice(['<', '<=', '=', '>=', '>'])} '{bound}'::{kind}"
            assert sorted(db.fetch_column(query)) == sorted(baseline.fetch_column(query)), (session_zone, query)
            assert "Index Cond" in str(db.fetch_column(f"EXPLAIN {query}")), query


@pytest.mark.parametrize("partitioned", [False, True])
def test_prepared_statement_follows_the_time_zone(db, partitioned):
    create_events(db, partitioned=partitioned)
    db.run("""SET plan_cache_mode = force_generic_plan; PREPARE q AS
              SELECT min(snowflake_time(id)) AT TIME ZONE 'UTC' || '', count(*) FROM events
              WHERE snowflake_time(id)::date = '2026-02-10'""")
    for zone, start in [("UTC", "10 00"), ("Asia/Tokyo", "09 15"), ("America/Los_Angeles", "10 08")]:
        db.run(f"SET TimeZone = '{zone}'")
        assert db.fetch_row("EXECUTE q") == (f"2026-02-{start}:00:00", 1440)


def test_bound_follows_the_set_of_abbreviations(db):
    create_events(db)
    query = """SELECT min(snowflake_time(id))::text FROM events
               WHERE (snowflake_time(id) AT TIME ZONE 'IST')::date = '2026-02-10'"""
    assert db.fetch_value(query) == "2026-02-09 22:00:00+00"
    db.run("SET timezone_abbreviations = 'India'")
    assert db.fetch_value(query) == "2026-02-09 18:30:00+00"


def test_estimate_is_that_of_the_range_and_a_scan_evaluates_only_the_condition(db):
    create_events(db)
    plan = explain_query(db, "SELECT * FROM events WHERE snowflake_time(id)::date >= '2026-02-03'")
    assert (plan["Node Type"], plan["Plan Rows"]) == ("Seq Scan", pytest.approx(18 * 1440, rel=0.05))
    assert "invert_bound" not in plan["Filter"]


@pytest.mark.parametrize(
    "arguments",
    [
        "'pg_sleep(float8)'::regprocedure, now()",
        "'date_trunc(text, timestamptz)'::regprocedure, 1, now()",
        "'date_trunc(text, timestamptz)'::regprocedure, 'day'::text, 1",
        "'date_trunc(text, timestamptz, text)'::regprocedure, 'day'::text, now()",
    ],
)
def test_only_a_calendar_function_with_its_own_types_is_called(db, arguments):
    db.expect_error("22023", f"SELECT pgsnowflake.invert_bound(true, true, {arguments})")
