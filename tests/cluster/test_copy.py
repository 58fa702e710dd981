"""COPY uses multi-row inserts with generator defaults, and no other statement treats a generator as STABLE."""

import pytest
from psycopg import errors

COLUMNS = [
    "bigint DEFAULT snowflake_next()",
    "bigint DEFAULT snowflake_next('js53')",
    "bigint DEFAULT snowflake_next(1, 2)",
    "bigint DEFAULT snowflake_next(1, current_setting('max_index_keys')::int - 1, 'twitter')",
    "snowflake_serial",
    "int DEFAULT snowflake_ticket('tickets')",
    "text DEFAULT snowflake_to_base62(snowflake_next())",
    "uuid DEFAULT snowflake_uuid4()",
    "uuid DEFAULT snowflake_uuid7()",
]
ROW_COUNT = 2000


@pytest.fixture(autouse=True)
def tickets(db):
    db.run("CREATE SEQUENCE tickets")


def copy_rows(db):
    """Copies ROW_COUNT rows into t, and returns the number of buffer fetches that this caused for t."""
    fetch_count_query = "SELECT pg_stat_get_xact_blocks_fetched('t'::regclass)"
    with db.transaction():
        before = db.fetch_value(fetch_count_query)
        with db.cursor().copy("COPY t (n) FROM STDIN") as copy:
            copy.write("".join(f"{n}\n" for n in range(ROW_COUNT)))
        return db.fetch_value(fetch_count_query) - before


@pytest.mark.parametrize("column", COLUMNS)
def test_copy_inserts_in_batches_and_generates_a_distinct_value_per_row(db, connect, column):
    db.run(f"CREATE TABLE t (id {column}, n int)")
    assert 0 < copy_rows(connect()) < ROW_COUNT / 10
    ids = db.fetch_column("SELECT id FROM t ORDER BY n")
    assert len(set(ids)) == ROW_COUNT and (ids == sorted(ids) or "uuid4" in column)


def test_volatile_argument_sees_every_previously_copied_row(db):
    db.run("""CREATE TABLE t (id bigint, n int);
              CREATE FUNCTION loaded() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN count(*) % 32 FROM t; END';
              ALTER TABLE t ALTER id SET DEFAULT snowflake_next(0, loaded())""")
    copy_rows(db)
    assert db.fetch_value("SELECT bool_and(snowflake_machine(id) = n % 32) FROM t")


@pytest.mark.parametrize("cost", ["DEFAULT", "0", "1e308"])
def test_function_that_uses_its_argument_twice_receives_one_id(db, cost):
    db.run(f"SET cpu_operator_cost = {cost}")
    db.run("""CREATE FUNCTION twice(id bigint) RETURNS bigint IMMUTABLE RETURN id - id;
              CREATE TABLE t (id bigint DEFAULT twice(snowflake_next()), n int)""")
    copy_rows(db)
    assert db.fetch_column("SELECT DISTINCT id FROM t") == [0]


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("caller", ["statement", "row trigger", "statement trigger", "query of COPY TO"])
def test_add_column_generates_a_distinct_value_per_row(db, column, caller):
    add_column = f"ALTER TABLE old ADD id {column}"
    db.run("CREATE TABLE old AS SELECT generate_series(1, 50) AS n; CREATE TABLE t (id snowflake_serial, n int)")
    if caller == "statement":
        db.run(add_column)
    elif caller == "query of COPY TO":
        db.run(f"CREATE FUNCTION add() RETURNS void LANGUAGE sql AS $${add_column}$$")
        db.run("CREATE FUNCTION folded() RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN add(); END'")
        with db.cursor().copy("COPY (SELECT folded()) TO STDOUT") as copy:
            list(copy)
    else:
        trigger_level = "ROW WHEN (new.n = 7)" if caller == "row trigger" else "STATEMENT"
        db.run(f"""CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {add_column}; RETURN new; END$$;
                   CREATE TRIGGER add BEFORE INSERT ON t FOR EACH {trigger_level} EXECUTE FUNCTION add()""")
        copy_rows(db)
    assert db.fetch_value("SELECT count(DISTINCT id) FROM old") == 50


def test_copy_to_query_calls_the_generator_for_each_row(db):
    query = "SELECT n FROM generate_series(1, 4) AS n WHERE snowflake_ticket('tickets') % 2 = 0"
    with db.cursor().copy(f"COPY ({query}) TO STDOUT") as copy:
        assert list(copy.rows()) == [("2",), ("4",)]


def test_copy_raises_the_errors_and_checks_the_privileges_of_the_generator(db, server):
    db.run("CREATE TABLE t (id bigint DEFAULT snowflake_next(1, 99), n int)")
    with pytest.raises(errors.InvalidParameterValue, match="machine 99 is out of range"):
        copy_rows(db)
    server.psql("REVOKE ALL ON FUNCTION snowflake_next(int, int) FROM PUBLIC", db.info.dbname)
    with pytest.raises(errors.InsufficientPrivilege, match="permission denied for function snowflake_next"):
        copy_rows(db)


def test_users_cannot_call_the_stable_wrapper(db):
    db.expect_error("42883", "SELECT pgsnowflake.snowflake_in_copy(1)")
    with pytest.raises((errors.FeatureNotSupported, errors.UndefinedFunction)):
        db.run("SELECT pgsnowflake.snowflake_in_copy('1')")
