"""Two libraries that one running server has loaded share its memory only if they agree on the layout."""

import pytest

from harness import VERSION, is_increasing, wait_until
from harness.releases import EARLIER_RELEASES, read_sql_file

NEXT = "SELECT snowflake_next()"


def switch_library(server, session, release):
    """Makes new connections load the library of `release`, or with `None` this version's."""
    server.use_library(release)
    session.run("SELECT pg_reload_conf()")
    wait_until(lambda: (session.fetch_value("SHOW dynamic_library_path") == "$libdir") == (release is None))


@pytest.mark.parametrize("release", EARLIER_RELEASES)
def test_segment_of_an_earlier_release_requires_a_restart_and_leaks_no_lock(pool, cluster_factory, release):
    server = cluster_factory.create_server(release=release)
    old = server.connect()
    first_id = old.fetch_value(NEXT)
    switch_library(server, old, None)

    new = server.connect()
    assert "needs a restart" in new.expect_error("55000", NEXT).message_primary
    new.run(read_sql_file("generator/health.sql"))
    new.run("BEGIN; CREATE TABLE t (id bigint)")
    new.run(f"DO $$ BEGIN {NEXT.replace('SELECT', 'PERFORM')}; EXCEPTION WHEN SQLSTATE '55000' THEN END $$")
    assert new.fetch_row("SELECT can_draw, error_code FROM snowflake_health()") == (False, "55000")
    # This would block if the open transaction still held the lock of PostgreSQL's segment registry.
    pool.submit(server.connect().expect_error, "55000", NEXT).result(timeout=10)
    new.run("INSERT INTO t VALUES (1); COMMIT")
    assert old.fetch_value("SELECT count(*) FROM t") == 1
    assert old.fetch_value(NEXT) > first_id


@pytest.mark.parametrize("release", EARLIER_RELEASES)
def test_earlier_release_rejects_the_current_segment(cluster_factory, release):
    server = cluster_factory.create_server()
    server.psql(f"DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake VERSION '{release}'")
    new = server.connect()
    first_id = new.fetch_value(NEXT)
    switch_library(server, new, release)
    server.connect().expect_error("XX000" if VERSION >= 17 and release == "0.1.0" else "55000", NEXT)
    assert new.fetch_value(NEXT) > first_id


def test_segment_that_the_health_check_attaches_survives_its_subtransaction(cluster_factory):
    server = cluster_factory.create_server()
    server.restart()
    first, second = server.connect(), server.connect()
    for session in (first, second):
        assert session.fetch_value("SELECT can_draw FROM snowflake_health()")
    assert is_increasing([session.fetch_value(NEXT) for session in (first, second, first)])
