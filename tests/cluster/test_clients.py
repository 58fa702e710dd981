"""The recipes in docs/clients.md and examples/, each run with its framework's tools against a real server."""

import re
import sys
from datetime import timedelta

import pytest

from harness import is_increasing
from harness.manual import ROOT, read_example
from harness.projects import CACHE, EXAMPLES

LIST_PARTITIONS = "SELECT relid::text FROM pg_partition_tree(%s) WHERE isleaf ORDER BY 1"


def test_code_in_the_clients_page_matches_the_examples():
    """Each code paragraph is in a file that its section links to. SQL is excluded, since test_manual.py runs it."""
    snippets = []
    pages = "\n## ".join((ROOT / "docs" / name).read_text() for name in ("clients.md", "javascript.md"))
    for section in pages.split("\n## "):
        files = [(EXAMPLES / path).read_text() for path in re.findall(r"\]\(\.\./examples/([^)]+)\)", section)]
        files = [re.sub(r"(?m)^ +", "", text) for text in files]
        for language, code in re.findall(r"(?ms)^```([^\n]+)\n(.*?)^```", section):
            if not language.startswith("sql"):
                snippets += [(part, files) for part in re.sub(r"(?m)^ +", "", code).split("\n\n")]
    assert len(snippets) > 10
    assert [part for part, files in snippets if not any(part.strip() in text for text in files)] == []


def check_js53_rows(project, *command, table="events"):
    """Runs `command`, which fills the empty `table`, and asserts that each printed row has its own js53 ID."""
    start_time = project.db.fetch_value("SELECT clock_timestamp() - interval '1 second'")
    printed_rows = project.fetch_json(*command)
    rows = project.db.fetch_rows(f"SELECT id, item FROM {table} ORDER BY item")
    assert len(rows) == 1000 and is_increasing([id for id, _ in rows])
    assert [(int(row["id"]), row["item"]) for row in printed_rows] == rows
    query = f"SELECT bool_and(snowflake_time(id, 'js53') BETWEEN %s AND now() + '5 s' AND id < 2 ^ 53) FROM {table}"
    assert project.db.fetch_value(query, start_time)


def add_partitions(db, table):
    """Adds a partition in the schema of `table` and one in another schema, and returns the names of all of them."""
    db.run(f"""
        CREATE SCHEMA parts;
        SELECT snowflake_partition('{table}', '2090-01-10', '2090-01-11', '1 month');
        SELECT snowflake_partition('{table}', '2090-02-10', '2090-02-11', '1 month', schema_name => 'parts')""")
    partitions = db.fetch_column(LIST_PARTITIONS, table)
    assert {f"{table}_p2090_01", f"parts.{table}_p2090_02"} < set(partitions)
    return partitions


@pytest.fixture
def rails(create_project):
    rails = create_project("rails")
    patterns = "share/rubygems-integration/all/gems/*/lib", "share/*/*/*/*/lib/concurrent-ruby", "lib/ruby/vendor_ruby"
    load_path = [str(path) for pattern in patterns for path in (CACHE / "rails" / "usr").glob(pattern)]
    assert load_path, "run `scripts/setup.sh clients` to install Rails"
    rails.env |= {"RUBYLIB": ":".join(load_path), "PATH": f"{rails.server.bin_directory}:{rails.env['PATH']}"}
    return rails


def check_rails_test_database(rails):
    # This task drops the test database and recreates it from the schema file.
    rails.run_command("rake", "db:test:prepare")
    rails.env["RAILS_ENV"], rails.db = "test", rails.server.connect("shop_test", "alice")
    assert rails.db.fetch_value("SELECT pg_get_partkeydef('events'::regclass)") == "RANGE (id)"
    check_js53_rows(rails, "rake", "partitions", "events")


def test_rails_keeps_defaults_and_partitioning_in_schema_rb(rails):
    schema_file = rails.directory / "db" / "schema.rb"

    def dump_schema_rb():
        schema_file.unlink()
        rails.run_command("rake", "db:schema:dump")
        return schema_file.read_text()

    rails.run_command("rake", "db:migrate")
    rails.check_orders("rake", "orders", has_notes=True)
    is_data_unchanged, schema = rails.populate_extension_tables(), rails.dump_schema()
    schema_rb = schema_file.read_text()
    assert re.findall(r'create_table "(\w+)"', schema_rb) == ["events", "notes", "orders", "tags"]

    for reset_task in "db:schema:load", "db:truncate_all":
        rails.run_command("rake", "db:create", reset_task)
        rails.check_orders("rake", "orders", has_notes=True)
        assert is_data_unchanged() and rails.dump_schema() == schema

    check_js53_rows(rails, "rake", "partitions", "events")
    add_partitions(rails.db, "events")
    assert dump_schema_rb().replace('  create_schema "parts"\n\n', "") == schema_rb

    schema_file.write_text(schema_rb)
    check_rails_test_database(rails)
    rails.check_orders("rake", "orders", has_notes=True)
    assert dump_schema_rb() == schema_rb


def test_rails_keeps_defaults_and_partitioning_in_structure_sql(rails):
    (rails.directory / "config" / "initializers" / "pg_snowflake.rb").unlink()
    rails.edit_file("Rakefile", "config.eager_load", "config.active_record.schema_format = :sql; config.eager_load")
    rails.run_command("rake", "db:migrate", "partitions")
    rails.run_command("rake", "db:schema:dump")
    assert "pgsnowflake" not in (rails.directory / "db" / "structure.sql").read_text()
    check_rails_test_database(rails)


def test_hibernate_generates_ids_in_each_hbm2ddl_mode(create_project):
    hibernate = create_project("hibernate")
    # These options shorten the start of each JVM.
    hibernate.env["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    socket = hibernate.server.base_directory / ".s.PGSQL.5432"
    factory = "org.newsclub.net.unix.AFUNIXSocketFactory$FactoryArg"
    url = f"jdbc:postgresql:shop?user=alice&sslmode=disable&socketFactory={factory}&socketFactoryArg={socket}"

    def build_command(mode):
        return "java", "@classpath", f"-Dhibernate.connection.url={url}", f"-Dhibernate.hbm2ddl.auto={mode}", "Orders"

    hibernate.run_command("javac", "@classpath", "Order.java", "Orders.java")
    hibernate.check_orders(*build_command("create"))
    is_data_unchanged, schema = hibernate.populate_extension_tables(), hibernate.dump_schema()
    for mode in "validate", "update":
        hibernate.db.run("TRUNCATE orders")
        hibernate.check_orders(*build_command(mode))
        assert hibernate.dump_schema() == schema

    hibernate.db.run("DROP TABLE orders;" + (hibernate.directory / "partitioned.sql").read_text())
    schema = hibernate.dump_schema()
    for mode in "none", "update":
        hibernate.db.run("TRUNCATE orders")
        check_js53_rows(hibernate, *build_command(mode), table="orders")
        assert hibernate.dump_schema() == schema
    with pytest.raises(AssertionError, match="Missing table: orders"):
        hibernate.run_command(*build_command("validate"))

    hibernate.edit_file("import.sql", "'id')", "'id', 'js53')")
    check_js53_rows(hibernate, *build_command("create"), table="orders")
    assert is_data_unchanged() and "PARTITION" not in hibernate.dump_schema()


def test_django_generates_ids_and_keeps_partitions_after_migrate_and_flush(create_project):
    django = create_project("django")
    manage = sys.executable, "manage.py"
    django.run_command(*manage, "migrate")
    django.check_orders(*manage, "orders", table="shop_order")
    is_data_unchanged, partitions = django.populate_extension_tables(), add_partitions(django.db, "shop_event")
    assert "No changes detected" in django.run_command(*manage, "makemigrations", "--check")
    tables = re.findall(
        r"db_table = '(?!auth_|django_)(.*)'", django.run_command(*manage, "inspectdb", "--include-views")
    )
    assert tables == ["shop_event", "shop_order", "shop_tag"]

    # A generated migration alters the partitioned table in place.
    django.edit_file(
        "shop/models.py", "    id = Js53", "    body = models.TextField(null=True, db_index=True)\n    id = Js53"
    )
    django.run_command(*manage, "makemigrations")
    django.run_command(*manage, "migrate")
    assert django.db.fetch_rows("SELECT body FROM parts.shop_event_p2090_02") == []

    django.run_command(*manage, "flush", "--no-input")
    django.check_orders(*manage, "orders", table="shop_order")
    check_js53_rows(django, *manage, "events", table="shop_event")
    assert is_data_unchanged() and django.db.fetch_column(LIST_PARTITIONS, "shop_event") == partitions
    assert "Found 3 test(s)" in django.run_command(*manage, "test")


ALEMBIC = sys.executable, "-m", "alembic"


def check_sqlalchemy_inserts(sqlalchemy):
    sqlalchemy.check_orders(sys.executable, "orders.py")
    check_js53_rows(sqlalchemy, sys.executable, "events.py")
    # One INSERT for the single order, one for the other 999, and one for the events.
    assert re.findall(r"INSERT INTO (orders|events)", sqlalchemy.server.read_log()) == ["orders", "orders", "events"]


def test_sqlalchemy_batches_inserts_and_alembic_detects_only_real_drift(create_project):
    sqlalchemy = create_project("sqlalchemy")
    sqlalchemy.run_command(*ALEMBIC, "upgrade", "head")
    check_sqlalchemy_inserts(sqlalchemy)
    is_data_unchanged = sqlalchemy.populate_extension_tables()
    add_partitions(sqlalchemy.db, "events")
    assert "No new upgrade operations" in sqlalchemy.run_command(*ALEMBIC, "check")
    sqlalchemy.edit_file("migrations/env.py", "include_schemas=True", "include_schemas=False")
    assert "No new upgrade operations" in sqlalchemy.run_command(*ALEMBIC, "check")
    sqlalchemy.edit_file("migrations/env.py", "include_schemas=False", "include_schemas=True")

    sqlalchemy.db.run("""
        CREATE TABLE parts.events_p2000_01 (id bigint);
        ALTER TABLE orders ALTER id SET DEFAULT 1, ADD FOREIGN KEY (item) REFERENCES orders NOT VALID""")
    with pytest.raises(AssertionError) as failure:
        sqlalchemy.run_command(*ALEMBIC, "check")
    operations = re.findall(r"\('((?:add|remove|modify)_\w+)'", str(failure.value))
    assert set(operations) == {"modify_default", "remove_fk", "remove_table"}

    sqlalchemy.run_command(*ALEMBIC, "downgrade", "base")
    sqlalchemy.run_command(*ALEMBIC, "upgrade", "head")
    sqlalchemy.check_orders(sys.executable, "orders.py")
    assert is_data_unchanged()


def test_sqlalchemy_create_all_creates_the_same_schema_as_the_migrations(create_project):
    sqlalchemy = create_project("sqlalchemy")
    sqlalchemy.run_command(sys.executable, "-c", "import models; models.Base.metadata.create_all(models.engine)")
    assert sqlalchemy.db.fetch_rows(
        "SELECT table_name::text, generator, layout::text FROM snowflake_list_columns() ORDER BY 1"
    ) == [("events", "snowflake_next", "js53"), ("orders", "snowflake_next", "default")]
    check_sqlalchemy_inserts(sqlalchemy)
    schema = sqlalchemy.dump_schema()

    sqlalchemy.db.run("DROP TABLE orders, events, tags")
    sqlalchemy.run_command(*ALEMBIC, "upgrade", "head")
    sqlalchemy.db.run("DROP TABLE alembic_version")
    assert sqlalchemy.dump_schema() == schema


def test_binary_copy_loads_pregenerated_ids(create_project):
    copy = create_project("copy")
    copy.db.run("CREATE EXTENSION pg_snowflake")
    copy.check_orders(sys.executable, "binary_copy.py")


@pytest.mark.parametrize(("layout", "time_shift"), [("discord", 22), ("js53", 12)])
def test_pg_partman_creates_one_partition_for_each_utc_day(cluster_factory, layout, time_shift):
    server = cluster_factory.create_server(clock=0)
    server.psql("CREATE ROLE alice LOGIN")
    db = server.create_database("shop", owner="alice")
    install = """
        CREATE SCHEMA partman AUTHORIZATION alice;
        CREATE EXTENSION pg_partman SCHEMA partman;
        GRANT ALL ON ALL TABLES IN SCHEMA partman TO alice"""
    server.psql(install, "shop")
    db.run(read_example("partman").replace("discord", layout).replace("<< 22", f"<< {time_shift}"))
    for day in range(1, 9):
        server.set_clock(day * 86400)
        db.run("INSERT INTO events DEFAULT VALUES")
        db.run("SELECT partman.run_maintenance()")

    bounds = db.fetch_rows(rf"""
        SELECT snowflake_time(bound[1]::bigint, '{layout}'), snowflake_time(bound[2]::bigint, '{layout}')
        FROM pg_inherits JOIN pg_class ON oid = inhrelid,
            regexp_matches(pg_get_expr(relpartbound, oid), '(\d+)\D+(\d+)') AS bound
        WHERE inhparent = 'events'::regclass ORDER BY 1""")
    midnight = db.fetch_value(f"SELECT date_trunc('day', snowflake_time(max(id), '{layout}')) FROM events")
    # The last row's day, the eight days before it, and the four that pg_partman creates in advance.
    assert bounds[-13:] == [(midnight + timedelta(day), midnight + timedelta(day + 1)) for day in range(-8, 5)]
    assert db.fetch_value("SELECT count(*) FROM events_default") == 0

    # Maintenance starts from the maximum ID, so it creates no partitions for an idle table.
    server.set_clock(14 * 86400)
    db.run("SELECT partman.run_maintenance()")
    assert db.fetch_value("INSERT INTO events DEFAULT VALUES RETURNING tableoid::regclass::text") == "events_default"
