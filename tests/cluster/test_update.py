"""Every update path from an earlier release preserves user data, grants and dependent objects."""

import re
import subprocess
import threading

import pytest

from harness import is_increasing, wait_until
from harness.cluster import DEFAULT_SETTINGS
from harness.manual import ROOT
from harness.releases import EARLIER_RELEASES, LIST_OBJECTS

FIRST_RELEASE = "0.1.0"
INSTALL_FIRST_RELEASE = f"CREATE EXTENSION pg_snowflake VERSION '{FIRST_RELEASE}'"
UPDATE = "ALTER EXTENSION pg_snowflake UPDATE"
CREATE_ROLES = "CREATE ROLE alice LOGIN; CREATE ROLE app LOGIN; CREATE DATABASE shop OWNER alice"

POPULATE = """
    SELECT snowflake_create_key('k'), snowflake_incr('n', by => 41), snowflake_once('s', repeat('k', 400));
    CREATE SEQUENCE s;
    CREATE TABLE t (id snowflake_serial PRIMARY KEY, ticket bigint DEFAULT snowflake_ticket('s'),
                    layout snowflake_layout DEFAULT '{"tick_ms": 7}');
    INSERT INTO t DEFAULT VALUES;
    CREATE VIEW first_row AS SELECT * FROM t ORDER BY id LIMIT 1;
    CREATE VIEW invoices AS SELECT key, value FROM snowflake_counters;
    CREATE VIEW watch AS SELECT name, (SELECT count(*) >= 0 FROM snowflake_status, snowflake_mark) AS up
        FROM snowflake_presets WHERE layout = 'js53';
    CREATE VIEW recent AS SELECT count(*) FROM first_row WHERE snowflake_between(id, '2025-01-01', 'infinity');
    GRANT SELECT ON first_row, invoices, watch, recent TO app;
    GRANT SELECT, INSERT, UPDATE ON snowflake_counters TO app;
    GRANT SELECT, INSERT ON snowflake_once_entries TO app;
    GRANT EXECUTE ON FUNCTION snowflake_encrypt, snowflake_decrypt TO app"""
REVOKE = """
    REVOKE ALL ON pgsnowflake.snowflake_counters, pgsnowflake.snowflake_once_entries FROM app;
    REVOKE ALL ON FUNCTION snowflake_encrypt, snowflake_decrypt FROM app"""
STORED_DATA = """
    SELECT id, ticket, layout::text, snowflake_time(id), snowflake_to_base62(snowflake_encrypt(id, 'k')),
        snowflake_to_base32(id), snowflake_to_uuid(id), snowflake_once('s', repeat('k', 400)),
        snowflake_incr('n', by => 0), invoices.*, watch.*, recent.*
    FROM first_row, invoices, watch, recent"""
# 0.1.0 has no registry.
POPULATE_REGISTRY = "SELECT snowflake_add_nodes('pool', 3, 0, 1); CALL snowflake_lease('pool', 'holder');"
LEASES = "SELECT pool, machine, holder, token_hash, starts FROM pgsnowflake.snowflake_nodes WHERE holder IS NOT NULL"


def build_install(release):
    """Returns SQL that installs `release`, and puts the schemas of its relations on the search_path."""
    return f"CREATE EXTENSION pg_snowflake VERSION '{release}'; SET search_path = public, pgsnowflake"


@pytest.fixture(params=EARLIER_RELEASES)
def release(request):
    return request.param


@pytest.fixture
def old_server(cluster_factory, release):
    """A server with the library of an earlier release, and a database `shop` that its owner has populated."""
    server = cluster_factory.create_server(release=release)
    server.psql(CREATE_ROLES)
    populate_registry = POPULATE_REGISTRY * (release != FIRST_RELEASE)
    server.psql(f"{build_install(release)}; {POPULATE}; {populate_registry}", "shop", "alice")
    return server


@pytest.fixture
def check_data(old_server, release):
    """Returns a function that asserts that a server returns the data of `old_server`, and generates greater IDs."""
    with old_server.connect("shop", "app") as app:
        before = app.fetch_row(STORED_DATA)
    assert before[-6:] == (41, "n", 41, "js53", True, 1)
    leases = None if release == FIRST_RELEASE else old_server.psql(LEASES, "shop")

    def check_data(server, database="shop"):
        with server.connect(database, "app") as app, server.connect(database, "alice") as alice:
            assert app.fetch_row(STORED_DATA) == before
            after = alice.fetch_row("INSERT INTO t DEFAULT VALUES RETURNING id, ticket")
        assert leases is None or ("holder" in leases and server.psql(LEASES, database) == leases)
        assert all(map(is_increasing, zip(before[:2], after, strict=True)))

    return check_data


@pytest.fixture
def check_updated(server, check_data):
    """Like `check_data`, and also after a dump and restore. Asserts that the SQL objects match a new install."""

    def check_updated(updated):
        check_data(updated)
        updated.psql("CREATE DATABASE again OWNER alice")
        updated.psql(updated.run_program("pg_dump", "--username=alice", "shop"), "again", "alice")
        check_data(updated, "again")
        updated.psql(REVOKE, "shop", "alice")
        assert updated.psql(LIST_OBJECTS, "shop") == server.psql(LIST_OBJECTS)

    return check_updated


def add_version(dump, release):
    """Returns `dump` after the changelog's command, which makes it install `release`."""
    (command,) = re.findall(r"(?m)^(sed .*) dump.sql ", (ROOT / "CHANGELOG.md").read_text())
    return subprocess.check_output(re.sub(r"\d+\.\d+\.\d+", release, command), shell=True, input=dump, text=True)


def replace_library(server):
    server.use_library(None)
    server.restart()


def upgrade_cluster(cluster_factory, old_server):
    old_server.stop()
    new_server = cluster_factory.create_empty()
    new_server.initdb()
    new_server.run_pg_upgrade(old_server)
    new_server.configure(DEFAULT_SETTINGS)
    new_server.start()
    return new_server


def test_update_in_place_preserves_data(old_server, check_data, check_updated):
    replace_library(old_server)
    check_data(old_server)
    old_server.psql(UPDATE, "shop", "alice")
    check_updated(old_server)


@pytest.mark.parametrize("dump_format", ["plain", "archive", "all"])
def test_update_after_dump_and_restore_preserves_data(cluster_factory, old_server, release, check_updated, dump_format):
    new_server = cluster_factory.create_server()
    if dump_format == "all":
        new_server.psql("DROP EXTENSION pg_snowflake")
        dump, target = old_server.run_program("pg_dumpall").replace("CREATE ROLE postgres;", ""), ()
    else:
        new_server.psql(CREATE_ROLES)
        dump, target = old_server.run_program("pg_dump", "--username=alice", "shop"), ("shop", "alice")
    if dump_format == "archive":
        old_server.run_program("pg_dump", "--username=alice", "--format=custom", "--file=dump", "shop")
        dump = old_server.run_program("pg_restore", "--clean", "--if-exists", "--file=-", "dump")
    new_server.psql(add_version(dump, release), *target)
    new_server.psql(UPDATE, "shop", "postgres" if dump_format == "all" else "alice")
    check_updated(new_server)


@pytest.mark.parametrize("dump_format", ["plain", "custom"])
def test_dump_of_0_2_0_restores_grants_and_views_on_replaced_objects(server, db, connect, dump_format):
    name, admin = db.info.dbname, connect("postgres")
    list_executable = """
        SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
            AND has_function_privilege(%s, oid, 'EXECUTE') AND proname ~ '^snowflake_' ORDER BY 1"""
    admin.run(f"""
        DROP EXTENSION pg_snowflake; {build_install("0.2.0")}; SELECT snowflake_create_key('k');
        REVOKE ALL ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC; GRANT ALL ON ALL FUNCTIONS IN SCHEMA public TO bob;
        CREATE VIEW key_names AS SELECT name FROM snowflake_keys;
        CREATE VIEW findings AS SELECT * FROM snowflake_adopt_check('pg_class', 'oid')""")
    expected_id = admin.fetch_value("SELECT snowflake_encrypt(1, 'k')")
    server.run_program("pg_dump", "--format=custom", "--no-sync", f"--file={name}", name)
    dump = server.run_program("pg_dump", name)

    admin.run("DROP EXTENSION pg_snowflake CASCADE")
    if dump_format == "plain":
        with pytest.raises(RuntimeError, match=r"function public.snowflake_adopt\(.* does not exist"):
            server.psql(f"BEGIN; {dump}", name)
        server.psql(add_version(dump, "0.2.0"), name)
    else:
        admin.run(build_install("0.2.0"))
        server.run_program("pg_restore", "--exit-on-error", f"--dbname={name}", name)
    assert admin.fetch_column("TABLE key_names") == ["k"]
    admin.run(f"DROP VIEW key_names, findings; {UPDATE}")
    assert admin.fetch_value("SELECT snowflake_encrypt(1, 'k')") == expected_id
    replaced = {"snowflake_adopt", "snowflake_adopt_check", "snowflake_create_key", "snowflake_partition"}
    assert replaced <= set(admin.fetch_column(list_executable, "bob"))
    assert not replaced & set(admin.fetch_column(list_executable, "alice"))


def test_pg_upgrade_before_the_update_preserves_data(cluster_factory, old_server, check_data, check_updated):
    new_server = upgrade_cluster(cluster_factory, old_server)
    check_data(new_server)
    new_server.psql(UPDATE, "shop")  # pg_upgrade makes the superuser the owner of every extension.
    check_updated(new_server)


def test_pg_upgrade_after_the_update_preserves_data(cluster_factory, old_server, check_updated):
    replace_library(old_server)
    old_server.psql(UPDATE, "shop", "alice")
    check_updated(upgrade_cluster(cluster_factory, old_server))


@pytest.mark.parametrize("install", ["CREATE EXTENSION pg_snowflake", f"{INSTALL_FIRST_RELEASE}; {UPDATE}"])
def test_dump_does_not_reference_the_installing_role(cluster_factory, install):
    server = cluster_factory.create_server()
    server.psql("CREATE ROLE dba SUPERUSER LOGIN; CREATE DATABASE shop")
    if UPDATE in install:
        server.psql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO pg_monitor", "shop", "dba")
    server.psql(install, "shop", "dba")
    server.psql("ALTER DEFAULT PRIVILEGES REVOKE SELECT ON TABLES FROM pg_monitor", "shop", "dba")
    dump = server.run_program("pg_dump", "--no-owner", "shop")
    assert "snowflake_keys" in dump and " dba" not in dump


def test_update_runs_no_code_of_the_database_owner(db, connect, release):
    db.run(f"""
        DROP EXTENSION pg_snowflake; {build_install(release)}; {POPULATE.replace("TO app", "TO bob")};
        CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''captured''; END';
        CREATE FUNCTION armed() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN true; END';
        CREATE OR REPLACE FUNCTION snowflake_encrypt(id bigint, key_name text) RETURNS bigint
            LANGUAGE plpgsql AS 'BEGIN RAISE ''captured''; END'""")
    # An index needs this privilege on its table's schema.
    connect("postgres").run("GRANT CREATE ON SCHEMA pgsnowflake TO alice" * (release != FIRST_RELEASE))
    for table in ["snowflake_counters", "snowflake_once_entries", "snowflake_keys"]:
        db.run(f"""
            CREATE TRIGGER trap BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION trap();
            ALTER TABLE {table} ADD CHECK (armed()), ADD extra boolean DEFAULT armed();
            CREATE INDEX ON {table} (extra) WHERE armed()""")
    # The update rejects an added column of this table, and examines its indexes in order of creation.
    db.run("""ALTER TABLE snowflake_keys DROP extra, DROP CONSTRAINT snowflake_keys_pkey;
              CREATE UNIQUE INDEX ON snowflake_keys (name) WHERE armed();
              ALTER TABLE snowflake_keys ADD PRIMARY KEY (name)""")
    db.run("""CREATE OR REPLACE FUNCTION armed() RETURNS boolean IMMUTABLE
              LANGUAGE plpgsql AS 'BEGIN RAISE ''captured''; END'""")
    db.run(UPDATE)
    assert "captured" in db.expect_error("P0001", "SELECT snowflake_incr('n')").message_primary


def test_update_fails_if_the_owner_replaced_an_extension_table(db):
    db.run(f"""DROP EXTENSION pg_snowflake; {INSTALL_FIRST_RELEASE};
               ALTER TABLE snowflake_keys RENAME TO real_keys; CREATE VIEW snowflake_keys AS TABLE real_keys""")
    assert "snowflake_keys is missing" in db.expect_error("55000", UPDATE).message_primary
    db.run(f"DROP VIEW snowflake_keys; ALTER TABLE real_keys RENAME TO snowflake_keys; {UPDATE}")
    db.run("SELECT snowflake_create_key('k'); SELECT snowflake_encrypt(1, 'k')")


def test_update_fails_and_reports_objects_that_use_a_replaced_function(server, db, connect):
    create = """CREATE VIEW blocks AS SELECT * FROM snowflake_ticket_range('s', 10);
                CREATE PROCEDURE migrate() BEGIN ATOMIC SELECT snowflake_adopt('t', 'id'); END"""
    db.run(f"""DROP EXTENSION pg_snowflake; {INSTALL_FIRST_RELEASE};
               CREATE SEQUENCE s; CREATE TABLE t (id serial); {create}""")
    objects = server.psql(LIST_OBJECTS, db.info.dbname)
    assert db.expect_error("2BP01", UPDATE).message_primary == (
        "cannot update pg_snowflake: function public.migrate() uses snowflake_adopt;"
        " rule _RETURN on view public.blocks uses snowflake_ticket_range"
    )
    assert server.psql(LIST_OBJECTS, db.info.dbname) == objects
    db.run(f"DROP VIEW blocks; DROP PROCEDURE migrate; {UPDATE}; {create}")
    assert db.fetch_row("TABLE blocks") == (1, 10, 1)
    assert server.psql(LIST_OBJECTS, db.info.dbname) == server.psql(LIST_OBJECTS)


def test_grants_on_a_replaced_function_are_preserved(server, db, connect):
    db.run("CREATE SEQUENCE s; GRANT USAGE ON s TO bob")
    connect("postgres").run(f"""
        DROP EXTENSION pg_snowflake CASCADE; {INSTALL_FIRST_RELEASE};
        REVOKE ALL ON FUNCTION snowflake_ticket_range FROM PUBLIC;
        GRANT ALL ON FUNCTION snowflake_ticket_range TO bob""")
    connect("postgres").run(UPDATE)
    connect("bob").run("SELECT snowflake_ticket_range('s', 1)")
    db.expect_error("42501", "SELECT snowflake_ticket_range('s', 1)")
    dump = server.run_program("pg_dump", db.info.dbname)
    assert re.search(r"GRANT ALL ON FUNCTION \S+ticket_range.* TO bob", dump)


def test_grants_on_the_adoption_functions_of_0_2_0_are_preserved(server, db, connect):
    db.run("CREATE TABLE t (id serial)")
    connect("postgres").run(f"""
        DROP EXTENSION pg_snowflake; {build_install("0.2.0")};
        REVOKE ALL ON FUNCTION snowflake_adopt, snowflake_adopt_check FROM PUBLIC;
        GRANT ALL ON FUNCTION snowflake_adopt_check TO alice; {UPDATE}""")
    db.run("SELECT snowflake_adopt_check('t', 'id', extra_columns => '{t.id}')")
    connect("bob").expect_error("42501", "SELECT snowflake_adopt_check('t', 'id')")
    assert "function snowflake_adopt" in db.expect_error("42501", "SELECT snowflake_adopt('t', 'id')").message_primary
    dump = server.run_program("pg_dump", db.info.dbname)
    assert re.search(r"GRANT ALL ON FUNCTION \S+adopt_check.*extra_columns.* TO alice", dump)


def test_compatibility_function_from_the_update_to_0_2_0_still_works(db, restore):
    db.run(f"""DROP EXTENSION pg_snowflake; {build_install("0.2.0")}; CREATE SEQUENCE s;
               CREATE FUNCTION snowflake_ticket_range_0_1(seq regclass, count bigint, OUT first bigint)
               BEGIN ATOMIC SELECT first FROM snowflake_ticket_range(seq, count); END; {UPDATE}""")
    assert restore().fetch_value("SELECT snowflake_ticket_range_0_1('s', 10)") == 1


def test_database_that_is_not_updated_rejects_queries_that_it_cannot_guard(db):
    db.run(f"""DROP EXTENSION pg_snowflake; {build_install("0.2.0")};
               CREATE TABLE t (id snowflake_serial PRIMARY KEY); INSERT INTO t VALUES (DEFAULT)""")
    query = "SELECT count(*) FROM t WHERE snowflake_time(id) <= now() + interval '1 minute'"
    assert db.fetch_value(query) == 1
    db.run("INSERT INTO t VALUES (1)")
    assert db.expect_error("55000", query).message_hint == f"Run {UPDATE}."
    db.run(UPDATE)
    assert db.fetch_value(query) == 2


def test_update_reports_indexes_that_must_be_rebuilt(db):
    condition = "snowflake_between(id, '2026-01-01 00:00:00.0005+00', 'infinity')"
    db.run(f"""DROP EXTENSION pg_snowflake; {INSTALL_FIRST_RELEASE}; CREATE TABLE t (id bigint);
               CREATE INDEX partial ON t (id) WHERE {condition}; CREATE VIEW plain AS SELECT {condition} FROM t""")
    warnings = db.collect_warnings(UPDATE)
    assert len(warnings) == 1 and warnings[0].endswith("is used by: index public.partial")


def test_concurrent_inserts_succeed_during_the_update(old_server, pool):
    replace_library(old_server)
    updated = threading.Event()

    def run_client(db):
        ids = []
        while not updated.is_set() or len(ids) < 200:
            ids.append(db.fetch_value("INSERT INTO t DEFAULT VALUES RETURNING id"))
        return [*ids, db.fetch_value("SELECT snowflake_once('s', %s)", str(ids[0]))]

    clients = [pool.submit(run_client, old_server.connect("shop", "alice")) for _ in range(3)]
    owner = old_server.connect("shop", "alice")
    try:
        wait_until(lambda: owner.fetch_value("SELECT count(*) > 100 FROM t"))
        owner.run(UPDATE)
    finally:
        updated.set()
    assert all(is_increasing(client.result()) for client in clients)


def test_update_does_not_deadlock_with_a_client_that_locks_in_another_order(old_server, pool):
    replace_library(old_server)
    client, owner = old_server.connect("shop", "alice"), old_server.connect("shop", "alice")
    client.run("BEGIN; SELECT snowflake_once('a', 'b')")
    update = pool.submit(owner.run, UPDATE)
    old_server.connect("shop").wait_for_pg_sleep(owner)
    client.run("SELECT snowflake_incr('n'); COMMIT")
    update.result()


@pytest.mark.parametrize("from_release", [None, *EARLIER_RELEASES])
def test_default_privileges_that_revoke_execute_break_no_call(db, connect, from_release):
    admin = connect("postgres")
    admin.run("DROP EXTENSION pg_snowflake" + (f"; {build_install(from_release)}" if from_release else ""))
    admin.run("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
    install = "CREATE EXTENSION pg_snowflake; GRANT ALL ON ALL FUNCTIONS IN SCHEMA public TO alice"
    admin.run(UPDATE if from_release else install)
    db.run("""CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES;
              SELECT snowflake_between(id, now(), now()), snowflake_ticket_range('t_id_seq', 2) FROM t;
              SELECT snowflake_once('s', repeat('k', 400)), snowflake_adopt('t', 'id')""")


def test_update_reports_a_foreign_key_that_would_fail_to_restore(db, connect):
    admin = connect("postgres")
    admin.run("DROP EXTENSION pg_snowflake")
    admin.run(f"""{INSTALL_FIRST_RELEASE}; SET session_replication_role = replica;
                  CREATE TABLE t (id bigint PRIMARY KEY, parent snowflake_serial REFERENCES t)""")
    warnings = admin.collect_warnings(UPDATE)
    assert len(warnings) == 1 and warnings[0].endswith("constraint t_parent_fkey on table public.t")
