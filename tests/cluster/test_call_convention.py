"""The calling convention: declarations that do not match the library, and errors that pass through its functions."""

import pytest

RAISE_CUSTOM_ERROR = """CREATE FUNCTION raise_custom_error() RETURNS timestamptz LANGUAGE plpgsql AS $$BEGIN
    RAISE 'café' USING ERRCODE = 'U0001', DETAIL = 'détail', HINT = 'hint', CONSTRAINT = 'contrainte_é', TABLE = 't';
END$$"""


@pytest.mark.parametrize(
    ("symbol", "declaration", "arguments", "expected"),
    [
        ("snowflake_time", "() RETURNS timestamptz", "()", "argument id"),
        ("snowflake_next_for_node", "(integer) RETURNS bigint", "(1)", "argument machine"),
        ("snowflake_encrypt", "(bigint) RETURNS bigint", "(1)", "argument key_name"),
        ("snowflake_backdate", "(timestamptz) RETURNS bigint WINDOW", "(now()) OVER ()", "argument datacenter"),
        ("snowflake_decode", "(bigint, OUT timestamptz, OUT integer)", "(1)", "result column count 4"),
        ("snowflake_decode", "(bigint) RETURNS bigint", "(1)", "result column count 4"),
    ],
)
def test_mismatched_declaration_raises_42p13(connect, symbol, declaration, arguments, expected):
    superuser = connect("postgres")
    superuser.run(f"CREATE FUNCTION mismatched{declaration} LANGUAGE c AS 'pg_snowflake', '{symbol}'")
    assert superuser.expect_error("42P13", f"SELECT mismatched{arguments}").message_primary.endswith(expected)


@pytest.fixture
def latin1_db(cluster_factory):
    server = cluster_factory.create_server()
    server.psql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    server.psql("CREATE EXTENSION pg_snowflake", "latin")
    return server.connect("latin", client_encoding="UTF8")


def test_error_in_window_argument_keeps_all_fields(latin1_db):
    latin1_db.run(RAISE_CUSTOM_ERROR)
    error = latin1_db.expect_error("U0001", "SELECT snowflake_backdate(raise_custom_error(), 0, 1) OVER ()")
    assert (error.message_primary, error.message_detail, error.message_hint) == ("café", "détail", "hint")
    assert (error.constraint_name, error.table_name) == ("contrainte_é", "t")
    assert error.context.count("raise_custom_error()") == 1


def test_error_from_guarded_server_call_keeps_all_fields(latin1_db):
    """Only the planner hook calls `snowflake_first_id`, when it folds a bound. So the error unwinds through Rust."""
    latin1_db.run(RAISE_CUSTOM_ERROR)
    latin1_db.run("""CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_next());
        CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_first_id(at timestamptz, inclusive boolean) RETURNS bigint
            IMMUTABLE STRICT LANGUAGE plpgsql AS 'BEGIN RETURN raise_custom_error(); END'""")
    error = latin1_db.expect_error("U0001", "EXPLAIN SELECT * FROM events WHERE snowflake_time(id) > '2026-01-01'")
    assert (error.message_primary, error.message_detail, error.constraint_name) == ("café", "détail", "contrainte_é")
    assert error.context.count("raise_custom_error() line") == 1
