"""The planner's rewrites keep privilege checks, and its entry points trust no `internal` argument from SQL."""

import pytest


@pytest.mark.parametrize("source", ["t", "(SELECT id FROM t UNION ALL SELECT id FROM t) AS u"])
def test_revoke_invalidates_a_plan_that_calls_the_decoder_through_an_inlined_function(db, server, source):
    db.run("""CREATE TABLE t (id bigint PRIMARY KEY);
              CREATE FUNCTION created_at(id bigint) RETURNS timestamptz IMMUTABLE RETURN snowflake_time(id)""")
    db.run(f"PREPARE q AS SELECT count(*) FROM {source} WHERE created_at(id) > '2026-01-01'")
    assert "snowflake_time" not in "".join(db.fetch_column("EXPLAIN EXECUTE q"))
    assert db.fetch_value("EXECUTE q") == 0
    server.psql("REVOKE EXECUTE ON FUNCTION snowflake_time(bigint) FROM PUBLIC", db.info.dbname)
    db.expect_error("42501", "EXECUTE q")


@pytest.mark.parametrize(
    "symbol",
    [
        "in_copy",
        "copy_support",
        "time_support",
        "between_support",
        "above_support",
        "recheck_support",
        "ticket_range_support",
    ],
)
def test_an_invalid_internal_argument_is_rejected(cluster_factory, symbol):
    """A declaration with `bigint` in place of `internal` passes an arbitrary pointer on every minor release."""
    server = cluster_factory.create_server()
    server.psql(f"CREATE FUNCTION f(bigint) RETURNS bigint LANGUAGE c AS 'pg_snowflake', 'snowflake_{symbol}'")
    session = server.connect()
    for address in ["8", "0", "NULL"]:
        session.expect_error("0A000", f"SELECT f({address})")
