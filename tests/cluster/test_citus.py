"""The guard against Citus workers that share a node, and adoption on Citus. It is not installed, so tests imitate it.

Citus connects to a worker as the client's role, with an `application_name` that identifies the client. It sends
ALTER DATABASE and ALTER ROLE to every worker as they are, and SET LOCAL too if `citus.propagate_set_commands` is on.
"""

import pytest

from harness.leases import build_lease_settings, create_registry

TASK = "citus_internal gpid=10000012345"
RUN_COMMAND = "citus_run_command gpid=10000012345"
# Citus's install script creates this table. The coordinator updates it on each worker that gets its metadata.
CREATE_LOCAL_GROUP = """
    CREATE SCHEMA citus;
    CREATE TABLE citus.pg_dist_local_group (groupid int NOT NULL PRIMARY KEY);
    INSERT INTO citus.pg_dist_local_group VALUES (0);
    ALTER TABLE citus.pg_dist_local_group SET SCHEMA pg_catalog"""
# This table has a row for each of Citus's tables. partkey is the distribution column, or null in a reference table.
CREATE_PARTITION_CATALOG = """
    CREATE SCHEMA citus;
    CREATE TABLE citus.pg_dist_partition (logicalrelid regclass NOT NULL, partmethod "char" NOT NULL, partkey text);
    ALTER TABLE citus.pg_dist_partition SET SCHEMA pg_catalog; GRANT SELECT ON pg_dist_partition TO PUBLIC"""
DISTRIBUTE_TABLES = """
    INSERT INTO pg_dist_partition
    SELECT name::regclass, CASE WHEN number > 0 THEN 'h' ELSE 'n' END::"char",
        '{VAR :varno 1 :varattno ' || number || ' :vartype 23 :vartypmod -1 :varcollid 0 :varlevelsup 0 :location -1}'
    FROM unnest('{sharded, keys, lines, plain, copies, countries}'::text[], '{2, 1, 1, 1}'::int[])
        AS t (name, number)"""
# For INSERT ... SELECT, Citus sends the column's default to the workers, in the select list.
INSERT_TASK = "INSERT INTO orders_102008 (id, tenant) SELECT {}, tenant FROM generate_series(1, 100) AS tenant"
CREATE_SHARD = "CREATE TABLE orders_102008 (id bigint, tenant integer)"
MACHINE = "SELECT snowflake_machine(snowflake_next())"


def expect_rejection(session, sql, expected_detail):
    error = session.expect_error("55000", sql)
    assert "other Citus servers may use the same node" in error.message_primary
    assert expected_detail in error.message_detail
    assert "configuration file" in error.message_hint


@pytest.mark.parametrize("application_name", [TASK, RUN_COMMAND])
def test_task_rejects_a_call_that_specifies_its_node(db, connect, application_name):
    db.run(CREATE_SHARD)
    task = connect(application_name=application_name)
    # The last is the server's own node, which every other worker would use too.
    for call in ["snowflake_next(1, 2)", "(snowflake_batch(2, 1, 2))[1]", "snowflake_next(0, 1, 'twitter')"]:
        expect_rejection(task, INSERT_TASK.format(call), "argument of the call")
        db.run(INSERT_TASK.format(call))
    assert task.fetch_value(MACHINE) == 1


@pytest.mark.parametrize("name", ["machine", "datacenter"])
def test_task_rejects_a_setting_that_citus_propagates(db, connect, name):
    admin, database = connect("postgres"), db.info.dbname
    admin.run("CREATE TABLE notes (id snowflake_serial); LOAD 'pg_snowflake'")
    for target, source in [(f"DATABASE {database}", "database"), (f"ROLE postgres IN DATABASE {database}", "user")]:
        admin.run(f"ALTER {target} SET pg_snowflake.{name} = 7")
        task = connect("postgres", application_name=TASK)
        for sql in [MACHINE, "SELECT snowflake_batch(2)"]:
            expect_rejection(task, sql, f"pg_snowflake.{name}")
        expect_rejection(task, "INSERT INTO notes DEFAULT VALUES", source)
        assert "Citus" in task.fetch_value("SELECT problem FROM snowflake_health() WHERE NOT can_draw")
        assert connect("postgres").fetch_value(f"SELECT snowflake_{name}(snowflake_next())") == 7
        admin.run(f"ALTER {target} RESET ALL")

    task = connect("postgres", application_name=TASK)
    expect_rejection(task, f"{MACHINE}; SET LOCAL pg_snowflake.{name} = 7; {MACHINE}", "session")
    assert task.fetch_value(MACHINE) == 1


def test_worker_rejects_a_shared_node_in_a_direct_connection_and_the_coordinator_does_not(db, connect):
    admin = connect("postgres")
    admin.run(CREATE_LOCAL_GROUP)
    admin.run("SET pg_snowflake.machine = 7")
    db.run("SELECT snowflake_next(1, 2)")
    assert admin.fetch_value(MACHINE) == 7

    admin.run("UPDATE pg_dist_local_group SET groupid = 1")
    expect_rejection(db, "SELECT snowflake_next(1, 2)", "argument of the call")
    expect_rejection(admin, MACHINE, "session")
    assert db.fetch_value(MACHINE) == 1


def test_task_generates_ids_with_a_leased_node(cluster_factory, id_checker):
    worker = cluster_factory.create_server(build_lease_settings(create_registry(cluster_factory)))
    # A leased node does not depend on this setting.
    worker.psql("ALTER DATABASE postgres SET pg_snowflake.datacenter = 7")
    task = worker.connect(application_name=TASK)
    assert id_checker.generate_ids(task) == (1, 0)
    expect_rejection(task, "SELECT snowflake_next(2, 2)", "argument of the call")


def test_adoption_reports_the_columns_that_citus_cannot_alter(db, connect):
    db.run("""
        CREATE TABLE sharded (tenant int, id bigserial PRIMARY KEY); CREATE TABLE keys (tenant int, id serial UNIQUE);
        CREATE TABLE lines (key int REFERENCES keys (id)); CREATE TABLE copies (key serial REFERENCES keys (id));
        CREATE TABLE countries (id bigint GENERATED BY DEFAULT AS IDENTITY);
        CREATE TABLE plain (tenant int, id serial)""")
    connect("postgres").run(f"{CREATE_PARTITION_CATALOG}; {DISTRIBUTE_TABLES}")
    arguments = "'plain', 'id', extra_columns => '{sharded.id, keys.id, countries.id}'"
    errors = db.fetch_rows(f"SELECT object, problem FROM snowflake_adopt_check({arguments}) WHERE severity = 'error'")
    assert [(name.split(".")[1], problem.split(",")[0]) for name, problem in errors] == [
        ("countries", "is an identity column"),
        ("sharded", "is a distribution column"),
        ("copies", "keeps a sequence"),
        ("lines", "is a distribution column"),
    ]
    assert "Citus" in db.expect_error("0A000", f"SELECT snowflake_adopt({arguments})").message_primary
    assert db.fetch_column("SELECT snowflake_adopt('plain', 'id')")
