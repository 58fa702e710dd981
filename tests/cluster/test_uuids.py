"""UUID generation. tests/pg_regress has the test vectors of RFC 9562."""

import uuid

import pytest

from harness import VERSION


def is_strictly_increasing(values):
    return values == sorted(set(values))


def test_uuid7_increases_within_a_statement_and_across_connections(db, connect):
    values = db.fetch_column("SELECT snowflake_uuid7() FROM generate_series(1, 100000)")
    values += [session.fetch_value("SELECT snowflake_uuid7()") for session in [connect(), db] * 200]
    assert is_strictly_increasing(values)
    assert {(value.version, value.variant) for value in values} == {(7, uuid.RFC_4122)}
    assert db.fetch_value("SELECT snowflake_uuid_time(snowflake_uuid7()) >= date_trunc('milliseconds', now())")


def test_uuid7_increases_after_a_backward_clock_jump(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    db = server.connect()
    first = db.fetch_value("SELECT snowflake_uuid7()")
    server.set_clock(-3600)
    assert is_strictly_increasing([first, *db.fetch_column("SELECT snowflake_uuid7() FROM generate_series(1, 1000)")])


@pytest.mark.parametrize("preloaded", ["", "pg_snowflake"])
def test_no_two_processes_share_random_bits(cluster_factory, preloaded):
    server = cluster_factory.create_server({"shared_preload_libraries": preloaded})
    query = "SELECT snowflake_uuid4(), snowflake_uuid7() FROM generate_series(1, 500)"
    rows = [row for _ in range(8) for row in server.connect().fetch_rows(query)]
    v4_uuids, v7_uuids = zip(*rows, strict=True)
    assert len(set(v4_uuids)) == len({value.bytes[9:] for value in v7_uuids}) == 4000
    assert {(value.version, value.variant) for value in v4_uuids} == {(4, uuid.RFC_4122)}
    for values, random_bits in [(v4_uuids, set(range(128)) - {62, 63, 76, 77, 78, 79}), (v7_uuids, range(56))]:
        assert all(1750 < sum(value.int >> bit & 1 for value in values) < 2250 for bit in random_bits)


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1"])
def test_uuid5_does_not_depend_on_the_database_encoding(server, db, encoding):
    name = f"{db.info.dbname}_encoded"
    server.psql(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    session = server.connect(name, client_encoding="UTF8")
    session.run("CREATE EXTENSION pg_snowflake; CREATE TABLE names (name text)")
    names = ["", "Zoë", "ü" * 100_000]
    session.run("INSERT INTO names SELECT unnest(%s::text[])", names)
    uuids = session.fetch_column("SELECT snowflake_uuid5(%s, name) FROM names", uuid.NAMESPACE_URL)
    assert uuids == [uuid.uuid5(uuid.NAMESPACE_URL, name) for name in names]
    session.expect_error("22P02", "SELECT snowflake_from_base62('é')")


@pytest.mark.skipif(VERSION < 18, reason="uuid_extract_timestamp reads version 7 from PostgreSQL 18")
def test_uuid_time_matches_uuid_extract_timestamp(db):
    assert db.fetch_row("""
        SELECT count(*) FILTER (WHERE snowflake_uuid_time(value) IS DISTINCT FROM uuid_extract_timestamp(value)),
            count(snowflake_uuid_time(value)) > 30000
        FROM generate_series(1, 10000) AS n,
            unnest(ARRAY[md5(n::text)::uuid, uuidv7(), snowflake_uuid7(),
                         snowflake_to_uuid(snowflake_next())]) AS value""") == (0, True)
