"""The registry: pools, and leasing, renewing and releasing in SQL."""

import itertools
import random
from datetime import timedelta

import psycopg
import pytest

from harness import wait_until
from harness.registry import LEASE, RELEASE, RENEW, acquire_lease, exhaust_pool, find_overlaps

MS = timedelta(milliseconds=1)


def test_lease_can_be_acquired_renewed_and_released(db):
    assert db.fetch_value("SELECT snowflake_add_nodes('p', 3, 4, 5, '10 min')") == 2
    first, second = acquire_lease(db), acquire_lease(db, "90.0009 s")
    assert [(lease.datacenter, lease.machine) for lease in (first, second)] == [(3, 4), (3, 5)]
    assert (first.ends - first.starts, second.ends - second.starts) == (timedelta(minutes=10), timedelta(seconds=90))
    assert first.starts.microsecond % 1000 == 0
    db.expect_error("54000", LEASE, None)

    assert db.fetch_value(RENEW, first.token, "1 s") == first.ends
    assert db.fetch_value(RENEW, second.token, None) >= second.starts + timedelta(minutes=10)
    assert db.fetch_rows("SELECT pool, machine, holder, held FROM pgsnowflake.snowflake_leases ORDER BY 2") == [
        ("p", 4, "me", True),
        ("p", 5, "me", True),
    ]
    # Without hyphens, the text of a token is the same whether it is stored as uuid or as bytea.
    stored_rows = db.fetch_column("SELECT replace(node::text, '-', '') FROM pgsnowflake.snowflake_nodes AS node")
    assert [first.token.hex in node for node in stored_rows] == [False, False]

    db.run(RELEASE, first.token, first.starts)
    db.expect_error("55000", RENEW, first.token, None)
    third = acquire_lease(db)
    db.run(RELEASE, first.token, "-infinity")
    assert third.machine == 4 and third.starts > first.starts and db.fetch_value(RENEW, third.token, None) >= third.ends


@pytest.mark.parametrize(
    ("offset_ms", "expected_end_ms"), [(-5000, 0), (0, 1), (30_000.5, 30_001), (60_000, 60_000), (9e9, 60_000)]
)
def test_release_truncates_the_lease_to_just_after_the_last_id(db, offset_ms, expected_end_ms):
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 0)")
    lease = acquire_lease(db, "1 min")
    db.run(RELEASE, lease.token, lease.starts + offset_ms * MS)
    expected = (lease.starts + expected_end_ms * MS, expected_end_ms > 1)
    assert db.fetch_row("SELECT ends, held FROM pgsnowflake.snowflake_leases") == expected


def test_expired_lease_cannot_be_renewed_and_the_longest_free_node_is_leased_first(db):
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 2)")
    later, sooner = acquire_lease(db, "1.2 s"), acquire_lease(db, "1 s")
    wait_until(lambda: not db.fetch_value("SELECT bool_or(held) FROM pgsnowflake.snowflake_leases"))
    db.expect_error("55000", RENEW, later.token, None)
    new_leases = exhaust_pool(db)
    assert [lease.machine for lease in new_leases] == [2, 1, 0]
    assert not find_overlaps([later, sooner, *new_leases])


def test_add_nodes_is_idempotent_and_rejects_invalid_arguments(db):
    build_query = "SELECT snowflake_add_nodes({})".format
    valid_arguments = ["'p', 0, 0, 3, '1 day'", "'p', 0, 0, 3, '1 day'", "'p', 0, 2, 5"]
    assert [db.fetch_value(build_query(arguments)) for arguments in valid_arguments] == [4, 0, 2]
    for sqlstate, arguments in [
        ("42710", "'q', 0, 5, 9"),
        ("22023", "'p', 1, 0, 1, '1 hour'"),
        ("22023", "'q', 1, 0, 1, '25 hours'"),
        ("22023", "'q', 1, 0, 1, '0.5 s'"),
        ("22023", "'q', 1, 5, 4"),
        ("22023", "'q', -1, 0, 0"),
        ("22023", "' q', 1, 0, 0"),
        ("22004", "NULL, 1, 0, 0"),
        ("22004", "'q', 1, NULL, 0"),
        ("54000", "'q', 1, 0, 2147483647"),
    ]:
        db.expect_error(sqlstate, build_query(arguments))
    db.expect_error("54000", "SELECT snowflake_add_nodes('q', n, 0, 0) FROM generate_series(1, 257) AS n")
    assert db.fetch_value("SELECT count(*) FROM pgsnowflake.snowflake_leases") == 6


def test_invalid_lease_calls_are_rejected(db):
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 3)")
    token = acquire_lease(db).token
    for duration in ["0.9 s", "61 min", "-1 hour"]:
        db.expect_error("22023", LEASE, duration)
        db.expect_error("22023", RENEW, token, duration)
    assert "case-sensitive" in db.expect_error("42704", "CALL snowflake_lease('P', 'me')").message_hint
    db.expect_error("22004", "CALL snowflake_lease('p', NULL)")
    db.expect_error("22004", RENEW, None, None)
    db.expect_error("22004", RELEASE, token, None)
    for call in ["CALL snowflake_lease('p', 'me')", f"CALL snowflake_renew('{token}')"]:
        assert "autocommit" in db.expect_error("2D000", f"BEGIN; {call}").message_hint
        db.run("ROLLBACK")
    assert db.fetch_value("SELECT count(*) FROM pgsnowflake.snowflake_leases WHERE held") == 1


def test_leasing_requires_a_grant_that_a_dump_preserves(server, db, connect, restore):
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 7)")
    bob, token = connect("bob"), acquire_lease(db).token
    bob.expect_error("42501", "SELECT snowflake_add_nodes('q', 1, 0, 0)")
    bob.expect_error("42501", LEASE, None)
    bob.expect_error("42501", RENEW, token, None)
    bob.expect_error("42501", "SELECT pgsnowflake.acquire_lease('p', 'me', NULL)")
    bob.expect_error("42501", "DELETE FROM pgsnowflake.snowflake_sentinel")
    db.run("GRANT EXECUTE ON PROCEDURE snowflake_lease TO bob")
    for session in (bob, server.connect(restore().info.dbname, "bob")):
        lease = acquire_lease(session)
        session.run(RENEW, lease.token, None)
        session.run(RELEASE, lease.token, lease.starts)


def test_owners_trigger_does_not_run_as_the_caller(db, connect):
    db.run("""SELECT snowflake_add_nodes('p', 0, 0, 0);
              CREATE FUNCTION who() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '%', current_user; END $$;
              CREATE TRIGGER who BEFORE UPDATE ON pgsnowflake.snowflake_nodes EXECUTE FUNCTION who()""")
    assert connect("postgres").expect_error("P0001", LEASE, None).message_primary == "pg_database_owner"


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_concurrent_callers_never_get_overlapping_leases(db, connect, pool, isolation):
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 5)")

    def run_client(seed):
        session, rng, leases = connect(), random.Random(seed), []
        session.run(f"SET default_transaction_isolation = '{isolation}'")
        while len(leases) < 40:
            try:
                lease = acquire_lease(session, "1 min")
            except psycopg.errors.ProgramLimitExceeded:
                continue
            session.run(RENEW, lease.token, "2 min")
            last_id_time = lease.starts + rng.randrange(30) * MS
            session.run(RELEASE, lease.token, last_id_time)
            leases.append(lease._replace(ends=last_id_time + MS))
        return leases

    assert not find_overlaps(itertools.chain(*pool.map(run_client, range(8))))


def test_server_nodes_are_leased_only_to_servers_and_for_a_duration_that_their_age_limits(db):
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 7)")
    long_lease, short_lease = acquire_lease(db, "1 min", is_server=True), acquire_lease(db, "5 s", is_server=True)
    assert (long_lease.machine, long_lease.ends - long_lease.starts, short_lease.machine) == (0, 60_000 * MS, 1)
    assert db.fetch_value(RENEW, short_lease.token, "1 hour") - db.fetch_value("SELECT now()") <= 5000 * MS
    db.run("UPDATE pgsnowflake.snowflake_nodes SET starts = starts - interval '65 s' WHERE machine = 1")
    assert 120_000 * MS <= db.fetch_value(RENEW, short_lease.token, "1 hour") - short_lease.starts < 150_000 * MS

    assert [lease.machine for lease in exhaust_pool(db, "5 s")] == [4]
    fallback = acquire_lease(db, "1 min", is_server=True)
    assert (fallback.machine, fallback.ends - fallback.starts) == (2, 5000 * MS)
    db.run("UPDATE pgsnowflake.snowflake_nodes SET pool = 'q' WHERE machine = 7")
    assert db.fetch_row("CALL snowflake_lease('q', 'me')")[2] == 7


def test_renewal_by_a_server_marks_added_nodes_but_none_that_an_application_holds(db):
    db.run("SELECT snowflake_add_nodes('p', 0, 1, 2)")
    application_lease, server_lease = acquire_lease(db), acquire_lease(db, "5 s", is_server=True)
    db.run("SELECT snowflake_add_nodes('p', 0, 3, 4)")
    db.run(RENEW, server_lease.token, None)
    assert [lease.machine for lease in exhaust_pool(db)] == [4]
    assert db.fetch_value(RENEW, application_lease.token, None) > application_lease.ends - MS
    assert db.fetch_column("SELECT machine FROM pgsnowflake.snowflake_nodes WHERE server_pool = pool ORDER BY 1") == [
        2,
        3,
    ]
