"""CREATE EXTENSION by a database's owner, and the privileges that result."""

import psycopg
import pytest

from harness import is_increasing

EXTENSION_MEMBERS = """
    SELECT classid, objid FROM pg_depend JOIN pg_extension ON refobjid = pg_extension.oid
    WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e' AND extname = 'pg_snowflake'"""

# Calls every function that is written in SQL. `{s}` is the extension's schema.
CALL_SQL_FUNCTIONS = """
    CREATE TABLE public.old (id serial PRIMARY KEY); CREATE VIEW public.seen AS SELECT id FROM public.old;
    CREATE TABLE public.child (id {s}.snowflake_serial, parent int REFERENCES public.old);
    CREATE TABLE public.parted (id {s}.snowflake_serial) PARTITION BY RANGE (id);
    CREATE SEQUENCE public.numbers;
    SELECT {s}.snowflake_adopt('public.old'::regclass, 'id'::name);
    SELECT {s}.snowflake_partition('public.parted'::regclass, pg_catalog.now(),
        pg_catalog.timestamptz_pl_interval(pg_catalog.now(), '1 day'), '1 year'::interval);
    SELECT {s}.snowflake_adopt_check('public.old'::regclass, 'id'::name),
        {s}.snowflake_expire('public.parted'::regclass, '2022-01-01'::timestamptz);
    SELECT {s}.snowflake_create_key('k'::text), {s}.snowflake_stripe('public.numbers'::regclass, 1, 2);
    SELECT {s}.snowflake_incr('k'::text), {s}.snowflake_once('s'::text, pg_catalog.repeat('k', 400))
        FROM (VALUES (1), (2)) AS t;
    SELECT {s}.snowflake_once_purge('1 day'::interval), {s}.snowflake_encrypt(1::bigint, 'k'::text);
    INSERT INTO public.parted DEFAULT VALUES; INSERT INTO public.old DEFAULT VALUES;
    SELECT {s}.snowflake_revert('public.child'::regclass, 'id'::name), {s}.snowflake_health();
    SELECT * FROM pgsnowflake.snowflake_status, pgsnowflake.snowflake_presets"""


@pytest.fixture(params=["", " VERSION '0.1.0'; ALTER EXTENSION pg_snowflake UPDATE"], ids=["new", "updated"])
def build_install(request):
    """Returns a function that builds the SQL to install this version in a schema, directly or by an update."""
    return lambda schema="public": f"CREATE EXTENSION pg_snowflake SCHEMA {schema}{request.param}"


@pytest.mark.parametrize("schema", ["public", "ids", '"My %s IDs"', "pgsnowflake"])
def test_database_owner_can_install_in_any_schema_and_restore_a_dump(db, restore, build_install, schema):
    db.run(f"DROP EXTENSION pg_snowflake; CREATE SCHEMA IF NOT EXISTS {schema}")
    db.run(f"{build_install(schema)}; SET search_path = ''")
    db.run(CALL_SQL_FUNCTIONS.format(s=schema))
    restored_db = restore()
    restored_db.run("INSERT INTO old DEFAULT VALUES")
    assert is_increasing(restored_db.fetch_column("SELECT id FROM seen"))
    assert restored_db.fetch_value("SELECT count(*) FROM old") == 2
    assert restored_db.fetch_value(f"SELECT {schema}.snowflake_incr('k')") == 3


def test_shadowing_objects_in_the_schema_or_search_path_are_never_called(db, connect, build_install):
    admin = connect("postgres")
    member_oids = f"SELECT objid FROM ({EXTENSION_MEMBERS}) AS members"
    function_names = admin.fetch_column(f"SELECT proname FROM pg_proc WHERE oid IN ({member_oids})")
    assert "snowflake_adopt" in function_names
    db.run("DROP EXTENSION pg_snowflake; CREATE SCHEMA ids")
    raising_body = "LANGUAGE plpgsql AS 'BEGIN RAISE ''captured''; END'"
    # Overloads with types similar to those in the install script, and exact copies of pg_catalog signatures.
    signatures = [
        "integer",
        "varchar",
        "text, text, text",
        "text, text, text, text",
        "timestamptz, text",
        "numeric",
        "int, text",
    ]
    for name in {
        *function_names,
        "format",
        "to_timestamp",
        "pg_extension_config_dump",
        "json_to_recordset",
        "aclexplode",
    }:
        for signature in signatures:
            if (name, signature) != ("snowflake_batch", "integer"):
                db.run(f"CREATE FUNCTION ids.{name}({signature}) RETURNS int {raising_body}")
    for name, signature in [("octet_length", "text"), ("length", "text"), ("now", ""), ("sha256", "bytea")]:
        db.run(f"CREATE FUNCTION ids.{name}({signature}) RETURNS int {raising_body}")
    pairs = ["int,int", "bigint,bigint", "text,text", "oid,int", "oid,regprocedure", "float8,int", "name,text"]
    for pair in [*pairs, "timestamptz,interval"]:
        left, right = pair.split(",")
        db.run(f"CREATE FUNCTION ids.trap({pair}) RETURNS boolean {raising_body}")
        for operator in ["=", "<>", "<", "<=", ">", ">=", "+", "-", "/", "||"]:
            db.run(f"CREATE OPERATOR ids.{operator} (LEFTARG = {left}, RIGHTARG = {right}, FUNCTION = ids.trap)")
    db.run("""CREATE DOMAIN ids.int8 AS text CHECK (false);
              CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE pg_attribute ()""")

    db.run(f"SET search_path = ids, pg_catalog; {build_install('ids')}")
    db.run(CALL_SQL_FUNCTIONS.format(s="ids"))
    assert admin.fetch_value("SELECT count(*) FROM old") == 1


def test_installation_schema_contains_no_relations_or_internal_functions(db, build_install):
    db.run(f"DROP EXTENSION pg_snowflake; {build_install()}")
    assert db.fetch_column("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace") == []
    functions = """SELECT DISTINCT obj_description(oid) ~ '^(internal|I/O|impl)'
                   FROM pg_proc WHERE pronamespace = %s::regnamespace"""
    assert (db.fetch_column(functions, "public"), db.fetch_column(functions, "pgsnowflake")) == ([False], [True])
    db.run("DROP EXTENSION pg_snowflake")
    assert db.fetch_value("SELECT to_regnamespace('pgsnowflake')") is None


@pytest.mark.parametrize("creator", ["alice", "postgres"])
def test_existing_empty_internal_schema_is_reused_and_its_privileges_are_revoked(db, connect, build_install, creator):
    db.run("DROP EXTENSION pg_snowflake")
    connect("postgres").run("ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO bob")
    connect(creator).run("CREATE SCHEMA pgsnowflake; GRANT ALL ON SCHEMA pgsnowflake TO PUBLIC")
    db.run(f"{build_install()}; SELECT snowflake_incr('k')")
    for session in (db, connect("bob")):
        session.expect_error("42501", "CREATE FUNCTION pgsnowflake.planted() RETURNS int RETURN 1")
        session.expect_error("42501", "ALTER SCHEMA pgsnowflake RENAME TO moved")


def test_internal_schema_that_is_nonempty_or_owned_by_another_role_is_rejected(db, connect, build_install):
    db.run(f"DROP EXTENSION pg_snowflake; GRANT CREATE ON DATABASE {db.info.dbname} TO bob")
    bob = connect("bob")
    bob.run("CREATE SCHEMA pgsnowflake")
    assert "belongs to role bob" in db.expect_error("42501", build_install()).message_primary
    bob.run("CREATE TABLE pgsnowflake.mine AS SELECT 1")
    connect("postgres").expect_error("42P06", build_install())
    assert bob.fetch_value("TABLE pgsnowflake.mine") == 1


def test_other_roles_can_generate_and_decode_but_not_change_high_water_mark_or_node(db, connect):
    bob = connect("bob")
    query = "SELECT snowflake_machine(snowflake_next()), count(*) > 0 FROM pgsnowflake.snowflake_status"
    assert bob.fetch_row(query) == (1, True)
    for statement in [
        "SELECT setval('pgsnowflake.snowflake_mark', 1)",
        "SELECT nextval('pgsnowflake.snowflake_mark')",
        "SELECT snowflake_ticket('pgsnowflake.snowflake_mark')",
        "ALTER SEQUENCE pgsnowflake.snowflake_mark RESTART",
    ]:
        bob.expect_error("42501", statement)
    for session in (bob, db):
        session.run("SELECT snowflake_next()")
        session.expect_error("42501", "SET pg_snowflake.machine = 2")
        session.expect_error("42501", "SET pg_snowflake.datacenter = 2")
    connect().expect_error("42501", f"ALTER DATABASE {db.info.dbname} SET pg_snowflake.machine = 2")


def test_unprivileged_role_cannot_set_the_node_before_the_library_loads(cluster_factory):
    server = cluster_factory.create_server({"pg_snowflake.datacenter": 3})
    server.psql("CREATE ROLE bob LOGIN")
    node_query = "SELECT datacenter, machine FROM snowflake_decode(snowflake_next())"
    bob = server.connect(user="bob")
    bob.run("SET pg_snowflake.machine = 2; SET pg_snowflake.datacenter = 2")
    assert bob.fetch_row(node_query) == (3, 1)
    for option in ["machine=2", "datacenter=2", "DataCenter=0", "datacenter="]:
        bob = server.connect(user="bob", options=f"-c pg_snowflake.{option}")
        bob.expect_error("55000", node_query)
        bob.run("DISCARD ALL")
        bob.expect_error("55000", node_query)
    assert server.connect(options="-c pg_snowflake.datacenter=2").fetch_row(node_query) == (2, 1)


def test_invalid_datacenter_setting_raises_an_error_instead_of_defaulting_to_zero(cluster_factory):
    db = cluster_factory.create_server({"pg_snowflake.datacenter": "east"}).connect()
    assert "datacenter was rejected" in db.expect_error("55000", "SELECT snowflake_next()").message_primary


def test_default_privileges_do_not_apply_to_extension_state(db, connect):
    admin = connect("postgres")
    for kind in ["TABLES", "SEQUENCES", "FUNCTIONS"]:
        admin.run(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO bob")
    db.run("DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake; SELECT snowflake_create_key('k')")
    for expression in [
        "setval('pgsnowflake.snowflake_mark', 1)",
        "* FROM pgsnowflake.snowflake_keys",
        "* FROM pgsnowflake.key_store",
        "* FROM snowflake_list_keys()",
        "snowflake_decrypt(1, 'k')",
        "snowflake_encode_public_id(1, 'k')",
        "snowflake_decode_public_id('', 'k')",
    ]:
        connect("bob").expect_error("42501", f"SELECT {expression}")


def test_foreign_key_from_snowflake_serial_is_rejected_through_a_foreign_parent(connect):
    admin = connect("postgres")
    admin.run("""
        CREATE FOREIGN DATA WRAPPER wrapper; CREATE SERVER remote FOREIGN DATA WRAPPER wrapper;
        CREATE FOREIGN TABLE parent (x bigint) SERVER remote; CREATE TABLE target (id bigint PRIMARY KEY);
        CREATE TABLE child (FOREIGN KEY (x) REFERENCES target) INHERITS (parent)""")
    admin.expect_error("42830", "ALTER FOREIGN TABLE parent ALTER x TYPE snowflake_serial")


def test_foreign_key_from_snowflake_serial_is_rejected_in_the_replica_role(db, connect, build_install):
    db.run(f"DROP EXTENSION pg_snowflake; {build_install()}; CREATE TABLE parent (id bigint PRIMARY KEY)")
    admin, create_child = connect("postgres"), "CREATE TABLE child (parent snowflake_serial REFERENCES parent)"
    admin.run("SET session_replication_role = replica")
    admin.expect_error("42830", create_child)
    admin.run("ALTER EVENT TRIGGER snowflake_guard_foreign_keys DISABLE")
    admin.run(create_child)


def test_only_the_database_owner_can_create_the_extension(db, connect):
    db.run("DROP EXTENSION pg_snowflake")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        connect("bob").run("CREATE EXTENSION pg_snowflake")


def test_every_object_has_a_comment(db):
    uncommented = db.fetch_column(f"""
        SELECT pg_describe_object(classid, objid, 0) FROM ({EXTENSION_MEMBERS}) AS members
        WHERE obj_description(objid, classid::regclass::name) IS NULL
            AND NOT EXISTS (SELECT FROM pg_type WHERE oid = objid AND (typelem <> 0 OR typrelid <> 0))""")
    assert uncommented == []
