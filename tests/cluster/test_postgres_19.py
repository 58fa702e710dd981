"""Features that PostgreSQL 19 added."""

import pytest

from harness import wait_until
from harness.cluster import VERSION

pytestmark = pytest.mark.skipif(VERSION < 19, reason="needs PostgreSQL 19")

MARK = "SELECT last_value FROM pgsnowflake.snowflake_mark"


def test_subscription_copies_sequences_but_not_the_high_water_mark(cluster_factory):
    publisher = cluster_factory.create_server({"wal_level": "logical"}, clock=-3600)
    source, target = publisher.connect(), cluster_factory.create_server().connect()
    for session in source, target:
        session.run("CREATE SEQUENCE numbers; SELECT snowflake_next()")
    source.run("CREATE PUBLICATION p FOR ALL SEQUENCES")
    mark = target.fetch_value(MARK)

    connection = f"host={publisher.base_directory} dbname=postgres"
    for statement in [
        f"CREATE SUBSCRIPTION s CONNECTION '{connection}' PUBLICATION p",
        "ALTER SUBSCRIPTION s REFRESH PUBLICATION",
        "ALTER SUBSCRIPTION s REFRESH SEQUENCES",
    ]:
        ticket = source.fetch_value("SELECT snowflake_ticket('numbers')")
        target.run(statement)
        wait_until(lambda: target.fetch_value("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"))
        assert target.fetch_value(MARK) == mark
    assert target.fetch_value("SELECT snowflake_ticket('numbers')") > ticket


def test_excluded_table_is_not_treated_as_published(db, connect):
    partition = "SELECT snowflake_partition('{}', '2026-01-01', '2026-01-0{}', '1 day')"
    for table in "published", "excluded":
        db.run(f"CREATE TABLE {table} (id snowflake_serial) PARTITION BY RANGE (id); {partition.format(table, 2)}")
    connect("postgres").run("CREATE PUBLICATION p FOR ALL TABLES EXCEPT (TABLE excluded)")
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    for table in "published", "excluded":
        db.run(partition.format(table, 3))
    assert notices == ["subscribers of publication p must add public.published_p2026_01_02"]


def test_backdate_rejects_ignore_nulls(db):
    query = "SELECT snowflake_backdate(at, 0, 1) {} OVER (ORDER BY at) FROM (VALUES (now()), (NULL)) AS t (at)"
    assert "IGNORE NULLS" in db.expect_error("0A000", query.format("IGNORE NULLS")).message_primary


def test_on_conflict_do_select_checks_the_layout(db):
    db.run("CREATE TABLE t (id bigint DEFAULT snowflake_next('js53'), key int UNIQUE); INSERT INTO t (key) VALUES (1)")
    query = (
        "INSERT INTO t (key) VALUES (1) ON CONFLICT (key) DO SELECT WHERE snowflake_time(t.id{}) <= now() RETURNING key"
    )
    assert db.fetch_column(query.format(", 'js53'")) == [1]
    assert "js53" in db.expect_error("22023", query.format("")).message_primary


def test_repack_keeps_the_keys(db):
    db.run("SELECT snowflake_create_key('k')")
    encrypted = db.fetch_value("SELECT snowflake_encrypt(1, 'k')")
    db.run("REPACK")
    db.run("DISCARD ALL")
    assert db.fetch_value("SELECT snowflake_encrypt(1, 'k')") == encrypted
