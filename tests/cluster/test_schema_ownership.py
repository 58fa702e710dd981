"""Who may own schema pgsnowflake and the objects in it, at installation and through an update."""

import pytest

from harness.releases import EARLIER_RELEASES, LIST_OBJECTS

INSTALL = "CREATE EXTENSION pg_snowflake SCHEMA pgsnowflake"
UPDATE = "ALTER EXTENSION pg_snowflake UPDATE"
# Fails the statement that calls it.
TRAP = "LANGUAGE plpgsql AS 'BEGIN RAISE ''captured''; END'"
MEMBERS = """
    pg_depend JOIN pg_extension ON refobjid = pg_extension.oid AND extname = 'pg_snowflake' AND deptype = 'e',
    pg_identify_object(classid, objid, 0)"""
COMMENTS = f"SELECT identity, obj_description(objid, classid::regclass::name) FROM {MEMBERS} ORDER BY 1, 2"
LEASE_ROUTINES = """
    SELECT oid, proowner::regrole::text, proacl::text FROM pg_proc
    WHERE proname = 'snowflake_lease'
        OR prosecdef AND pronamespace = 'pgsnowflake'::regnamespace AND prorettype <> 'event_trigger'::regtype
    ORDER BY oid"""


@pytest.fixture(autouse=True)
def drop_extension(db):
    db.run("DROP EXTENSION pg_snowflake")


@pytest.mark.parametrize("installer", ["alice", "postgres"])
@pytest.mark.parametrize(
    "setup",
    [
        "CREATE SCHEMA pgsnowflake AUTHORIZATION bob; GRANT ALL ON SCHEMA pgsnowflake TO alice",
        "CREATE SCHEMA pgsnowflake AUTHORIZATION bob; REVOKE CREATE ON SCHEMA pgsnowflake FROM bob",
        "CREATE SCHEMA pgsnowflake AUTHORIZATION alice; GRANT CREATE ON SCHEMA pgsnowflake TO bob",
        "CREATE SCHEMA pgsnowflake AUTHORIZATION alice; GRANT CREATE ON SCHEMA pgsnowflake TO PUBLIC",
    ],
    ids=["owner", "owner_without_create", "grant", "grant_to_public"],
)
def test_install_is_rejected_if_a_third_role_can_create_in_the_schema(db, connect, installer, setup):
    admin = connect("postgres")
    admin.run(setup)
    assert "bob" in connect(installer).expect_error("42501", INSTALL).message_primary
    admin.run("ALTER SCHEMA pgsnowflake OWNER TO alice; GRANT ALL ON SCHEMA pgsnowflake TO alice")
    admin.run("REVOKE CREATE ON SCHEMA pgsnowflake FROM bob, PUBLIC")
    connect(installer).run(INSTALL)
    assert db.fetch_value("SELECT pgsnowflake.snowflake_incr('k')") == 1


@pytest.mark.parametrize("creator", ["alice", "bob"])
@pytest.mark.parametrize(
    "statement",
    [
        f"CREATE FUNCTION pgsnowflake.check_text_argument(text, text, bigint) RETURNS void {TRAP}",
        "CREATE DOMAIN pgsnowflake.check_pool_exists AS text",
    ],
    ids=["overload", "domain"],
)
def test_install_is_rejected_if_an_object_has_an_internal_name(db, connect, creator, statement):
    db.run("CREATE SCHEMA pgsnowflake; GRANT ALL ON SCHEMA pgsnowflake TO bob")
    connect(creator).run(statement)
    db.run("REVOKE CREATE ON SCHEMA pgsnowflake FROM bob")
    assert "pgsnowflake.check_" in db.expect_error("42710", INSTALL).message_primary


def test_objects_with_other_names_are_accepted_and_unchanged(db):
    db.run("""CREATE SCHEMA pgsnowflake; CREATE FUNCTION pgsnowflake.get_one() RETURNS int RETURN 1;
              REVOKE ALL ON FUNCTION pgsnowflake.get_one FROM PUBLIC""")
    db.run(INSTALL)
    assert db.fetch_row("""SELECT obj_description(oid), has_function_privilege('bob', oid, 'EXECUTE')
                           FROM pg_proc WHERE proname = 'get_one'""") == (None, False)


@pytest.mark.parametrize("release", EARLIER_RELEASES)
def test_update_is_rejected_while_a_third_role_owns_the_schema(db, connect, release):
    admin = connect("postgres")
    admin.run(f"CREATE SCHEMA pgsnowflake AUTHORIZATION bob; {INSTALL} VERSION '{release}'")
    assert "bob" in admin.expect_error("42501", UPDATE).message_primary
    admin.run(f"ALTER SCHEMA pgsnowflake OWNER TO alice; {UPDATE}")


@pytest.mark.parametrize("release", EARLIER_RELEASES)
def test_update_does_not_adopt_a_function_that_the_owner_added_to_the_extension(db, release):
    function = "FUNCTION pgsnowflake.quarantine_new_nodes(pool text)"
    db.run(f"CREATE SCHEMA pgsnowflake; {INSTALL} VERSION '{release}'")
    db.run(f"CREATE {function} RETURNS void {TRAP}; ALTER EXTENSION pg_snowflake ADD {function}")
    assert "quarantine_new_nodes" in db.expect_error("42710", UPDATE).message_primary


def test_update_accepts_an_installer_that_is_no_longer_a_superuser(cluster_factory):
    server = cluster_factory.create_server()
    server.psql("DROP EXTENSION pg_snowflake; CREATE ROLE dba SUPERUSER LOGIN")
    server.connect(user="dba").run("CREATE EXTENSION pg_snowflake VERSION '0.2.0'")
    admin = server.connect()
    admin.run(f"ALTER ROLE dba NOSUPERUSER; {UPDATE}")
    assert admin.fetch_value("SELECT snowflake_incr('k')") == 1


def test_update_restores_altered_lease_routines_and_keeps_their_owners_and_grants(server, db, connect):
    definer = "FUNCTION pgsnowflake.snowflake_grant_node"
    db.run(f"""
        CREATE EXTENSION pg_snowflake VERSION '0.2.0'; SELECT snowflake_add_nodes('p', 0, 0, 7);
        GRANT EXECUTE ON PROCEDURE snowflake_lease TO bob;
        ALTER PROCEDURE snowflake_lease SECURITY DEFINER; ALTER {definer} RESET ALL;
        REVOKE ALL ON {definer} FROM PUBLIC; GRANT EXECUTE ON {definer} TO bob""")
    expected = db.fetch_rows(LEASE_ROUTINES)
    db.run(UPDATE)
    assert len(expected) == 4 and db.fetch_rows(LEASE_ROUTINES) == expected
    assert connect("bob").fetch_row("CALL snowflake_lease('p', 'bob')")[2] in range(8)
    assert db.fetch_value("SELECT proconfig IS NOT NULL FROM pg_proc WHERE proname = 'acquire_lease'")


@pytest.mark.parametrize(
    ("change", "revert"),
    [
        ("ALTER PROCEDURE snowflake_lease RENAME TO lease", "ALTER PROCEDURE lease RENAME TO snowflake_lease"),
        (
            "ALTER FUNCTION pgsnowflake.snowflake_cut_lease SET SCHEMA public",
            "ALTER FUNCTION public.snowflake_cut_lease SET SCHEMA pgsnowflake",
        ),
    ],
    ids=["renamed_procedure", "moved_definer"],
)
def test_update_is_rejected_while_a_lease_routine_is_missing(server, db, connect, change, revert):
    db.run(f"CREATE EXTENSION pg_snowflake VERSION '0.2.0'; {change}")
    assert "_lease(" in db.expect_error("55000", UPDATE).message_primary
    connect("postgres").run(revert)
    db.run(UPDATE)
    assert server.psql(LIST_OBJECTS, db.info.dbname) == server.psql(LIST_OBJECTS)


@pytest.mark.parametrize("schema", ["public", "pgsnowflake"])
def test_only_internal_functions_override_default_privileges(db, connect, schema):
    admin = connect("postgres")
    admin.run(f"""ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
                  CREATE SCHEMA IF NOT EXISTS {schema}; CREATE EXTENSION pg_snowflake SCHEMA {schema}""")
    functions = admin.fetch_rows(f"""
        SELECT proname, obj_description(objid, 'pg_proc') ^@ 'internal', has_function_privilege('bob', objid, 'EXECUTE')
        FROM pg_proc, {MEMBERS} WHERE (classid, objid) = (pg_proc.tableoid, pg_proc.oid)""")
    executable = {name for name, _, is_executable in functions if is_executable}
    # An event trigger calls its function with no check of privileges.
    assert executable == {name for name, is_internal, _ in functions if is_internal} - {"unsubscribe_high_water_mark"}
    assert {"acquire_lease", "check_text_argument", "snowflake_first_id", "snowflake_layout_in"} <= executable
    assert not {"snowflake_lease", "snowflake_decrypt", "snowflake_next", "snowflake_layout_end"} & executable


@pytest.mark.parametrize("release", EARLIER_RELEASES)
def test_update_leaves_the_comments_of_a_new_install(server, db, release):
    db.run(f"CREATE EXTENSION pg_snowflake VERSION '{release}'; {UPDATE}")
    assert dict(db.fetch_rows(COMMENTS)) == dict(server.connect().fetch_rows(COMMENTS))
    assert db.fetch_value("SELECT obj_description('snowflake_next(snowflake_layout)'::regprocedure)") == (
        "a new ID for the server's node, in the given layout"
    )


def test_a_member_of_the_superuser_that_owns_the_schema_does_not_prevent_installation(cluster_factory):
    server = cluster_factory.create_server()
    server.psql("CREATE ROLE app LOGIN; CREATE ROLE dba IN ROLE postgres")
    assert server.create_database("owned", owner="app").fetch_value("SELECT snowflake_next()") > 0
