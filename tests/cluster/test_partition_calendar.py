"""The time zone of a partitioned table, and the periods in it."""

import pytest

from harness.partitions import fetch_partition_hours

CREATE_TABLE = "CREATE TABLE t (id snowflake_serial) PARTITION BY RANGE (id)"
STORED_TIME_ZONE = "SELECT pgsnowflake.find_stored_time_zone('t'::regclass)"


def create_partitions(db, start, end, step="1 month", time_zone=None):
    query = "SELECT snowflake_partition('t', %s, %s, %s, time_zone => %s)::text"
    return db.fetch_column(query, f"{start} UTC", f"{end} UTC", step, time_zone)


def test_periods_start_when_the_local_clock_first_reaches_them_in_every_time_zone(db):
    """Compares the periods around the clock changes of two years with a scan of the clock, every 15 minutes."""
    db.run("""
        CREATE FUNCTION compare(zone text, change timestamptz, step interval) RETURNS boolean
            LANGUAGE sql SET TimeZone = 'UTC' AS $$
        SELECT set_config('TimeZone', zone, true);
        WITH clock AS (
            SELECT instant, max(date_bin(step, instant::timestamp, '0001-01-01')) OVER (ORDER BY instant) AS reached
            FROM generate_series(change - interval '50 hours', change + '75 hours', '15 minutes') AS instant
        )
        SELECT ARRAY(SELECT snowflake_time(lower(ids), 'twitter')
                FROM pgsnowflake.list_missing_ranges('{}', change, change + '24 hours', step, zone, 'twitter')
                ORDER BY 1)
            = ARRAY(SELECT min(instant) FROM clock GROUP BY reached
                HAVING max(instant) >= change AND min(instant) < change + '24 hours' ORDER BY 1) $$""")
    # One row for all the zones that have the same change.
    changes = db.fetch_rows("""
        SELECT array_agg(name), day FROM (
            SELECT name, day, (day AT TIME ZONE name) - (day AT TIME ZONE 'UTC') AS before,
                (day + '1 day') AT TIME ZONE name AS after, (day + '6 hours') AT TIME ZONE name AS meanwhile
            FROM pg_timezone_names, unnest('{2011-07-01, 2026-01-01}'::timestamptz[]) AS start,
                generate_series(start, start + '1 year', '1 day') AS day
            WHERE name ~ '^[A-Z][a-z]+/') AS sample
        WHERE after <> (day AT TIME ZONE 'UTC') + before + '1 day' GROUP BY day, before, after, meanwhile""")
    covered_zones = {zone for zones, _ in changes for zone in zones}
    assert {"America/Havana", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia"} <= covered_zones
    query = """SELECT step FROM unnest('{1 day, 2 hours, 1 hour, 15 minutes}'::interval[]) AS step
               WHERE NOT compare(%s, %s, step)"""
    assert [(zone, day, step) for (zone, *_), day in changes for step in db.fetch_column(query, zone, day)] == []


def test_calendar_survives_other_sessions_renames_expiry_and_a_restore(db, restore):
    db.run(f"{CREATE_TABLE}; COMMENT ON TABLE t IS 'mine'; SET TimeZone = 'America/New_York'")
    assert create_partitions(db, "2026-01-15", "2026-01-16") == ["t_p2026_01"]
    db.run("SET TimeZone = 'America/Bogota'; ALTER TABLE t_p2026_01 RENAME TO renamed")
    db.run("COMMENT ON TABLE renamed IS E'Billing. pg_snowflake time zone: America/New_York (keep)\\r\\n'")
    assert create_partitions(db, "2026-01-15", "2026-03-15") == ["t_p2026_02", "t_p2026_03"]
    assert fetch_partition_hours(db) == [31 * 24, 28 * 24, 31 * 24 - 1]
    assert db.fetch_row("SELECT current_setting('TimeZone'), obj_description('t'::regclass)") == (
        "America/Bogota",
        "mine",
    )

    db.run("SELECT snowflake_expire('t', 'infinity'); ALTER TABLE t RENAME TO u")
    copy = restore()
    copy.run("ALTER TABLE u RENAME TO t")
    assert create_partitions(copy, "2026-11-15", "2026-11-16") == ["t_p2026_11"]
    assert fetch_partition_hours(copy) == [30 * 24 + 1]
    assert copy.fetch_value("SELECT obj_description('t'::regclass)").startswith("mine\n")


@pytest.mark.parametrize(("time_zone", "shift_hours"), [("America/Bogota", 5), ("Asia/Tokyo", -9), ("cet", -1)])
def test_change_of_time_zone_resizes_one_partition(db, time_zone, shift_hours):
    db.run(CREATE_TABLE)
    create_partitions(db, "2026-01-01", "2026-01-02", "1 day")
    assert create_partitions(db, "2026-01-01", "2026-01-02", "1 day", time_zone) == []
    assert create_partitions(db, "2026-01-01", "2026-01-03 12:00", "1 day") == ["t_p2026_01_02", "t_p2026_01_03"]
    assert fetch_partition_hours(db) == [24, 24 + shift_hours, 24]
    assert db.fetch_value(STORED_TIME_ZONE).lower() == time_zone.lower()


@pytest.mark.parametrize(
    ("time_zone", "step", "start", "middle", "end"),
    [
        ("America/New_York", "1 month", "2026-01-15", "2026-02-15", "2026-12-15"),
        ("Pacific/Pago_Pago", "1 month", "2026-01-15", "2026-02-15", "2026-05-15"),
        ("America/Santiago", "1 day", "2026-09-05", "2026-09-08", "2026-09-10"),
        ("Asia/Kolkata", "1 hour", "2026-01-01 10:00", "2026-01-01 12:00", "2026-01-01 14:00"),
    ],
)
def test_table_with_no_stored_time_zone_continues_its_calendar(db, time_zone, step, start, middle, end):
    db.run(CREATE_TABLE)
    expected = create_partitions(db, start, end, step, time_zone), fetch_partition_hours(db)
    db.run(f"DROP TABLE t; {CREATE_TABLE}")
    names = create_partitions(db, start, middle, step, time_zone)
    db.run("".join(f"COMMENT ON TABLE {name} IS NULL;" for name in names))
    assert (names + create_partitions(db, start, end, step), fetch_partition_hours(db)) == expected


def test_table_of_0_2_0_with_two_calendars_continues_the_latest(db, connect):
    connect("postgres").run("DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake VERSION '0.2.0'")
    db.run(CREATE_TABLE)
    for time_zone, end in [("UTC", "2026-03-15"), ("Asia/Tokyo", "2026-05-15")]:
        db.run(f"SET TimeZone = '{time_zone}'; SELECT snowflake_partition('t', '2026-01-15', '{end}', '1 month')")
    connect("postgres").run("ALTER EXTENSION pg_snowflake UPDATE")
    assert create_partitions(connect(), "2026-05-15", "2026-07-15") == ["t_p2026_06", "t_p2026_07"]
    assert fetch_partition_hours(db)[-3:] == [31 * 24, 30 * 24, 31 * 24]
