"""snowflake_expire."""

import pytest

OLD_ID = "snowflake_min('2025-06-01')"
PARTITIONS = "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 't'::regclass ORDER BY 1"


def create_partitioned_table(db, layout="default"):
    db.run(f"""
        CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next('{layout}')) PARTITION BY RANGE (id);
        CREATE TABLE first PARTITION OF t FOR VALUES FROM (MINVALUE) TO (snowflake_min('2026-01-01', '{layout}'));
        CREATE TABLE last PARTITION OF t FOR VALUES FROM (snowflake_min('2026-02-01', '{layout}')) TO (MAXVALUE);
        CREATE TABLE rest PARTITION OF t DEFAULT;
        SELECT snowflake_partition('t', '2026-01-01', '2026-01-03', '1 day')""")


@pytest.mark.parametrize("layout", ["default", "js53", "sonyflake"])
@pytest.mark.parametrize(
    ("cutoff", "expected"),
    [
        ("-infinity", []),
        ("2025-12-31 23:59:59.99", []),
        ("2026-01-01", ["first"]),
        ("2026-01-02 23:59:59", ["first", "t_p2026_01_01"]),
        ("infinity", ["first", "t_p2026_01_01", "t_p2026_01_02"]),
    ],
)
def test_only_partitions_that_end_by_the_cutoff_are_dropped(db, layout, cutoff, expected):
    create_partitioned_table(db, layout)
    partitions = db.fetch_column(PARTITIONS)
    assert db.fetch_column("SELECT snowflake_expire('t', %s)", cutoff) == [f"public.{name}" for name in expected]
    assert db.fetch_column(PARTITIONS) == [name for name in partitions if name not in expected]
    assert db.fetch_column("SELECT relname FROM pg_class WHERE relname = ANY (%s)", expected) == []
    assert db.fetch_column("SELECT snowflake_expire('t', %s)", cutoff) == []


def test_keep_table_detaches_without_dropping(db):
    create_partitioned_table(db)
    db.run(f'INSERT INTO t VALUES ({OLD_ID}); ALTER TABLE first RENAME TO "It\'s %s"')
    assert db.fetch_column("SELECT snowflake_expire('t', '2026-01-01', keep_table => true)") == ['public."It\'s %s"']
    assert db.fetch_column("TABLE t") == [] and len(db.fetch_column('TABLE "It\'s %s"')) == 1


@pytest.mark.parametrize("keep_table", [False, True])
def test_partition_with_referenced_rows_is_not_removed(db, keep_table):
    create_partitioned_table(db)
    db.run(f"""CREATE TABLE c (t bigint REFERENCES t ON DELETE CASCADE); INSERT INTO t VALUES ({OLD_ID});
               INSERT INTO c TABLE t; ALTER TABLE c ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    expire = f"SELECT snowflake_expire('t', '2026-01-02', {keep_table})"
    db.expect_error("23503", expire)
    db.run("TRUNCATE c")
    assert db.fetch_column(expire) == ["public.first", "public.t_p2026_01_01"]
    assert db.fetch_value("SELECT count(*) FROM pg_constraint WHERE confrelid = 't'::regclass") == 1


def test_partition_is_dropped_with_its_subpartitions(db):
    db.run("""CREATE TABLE t (id snowflake_serial) PARTITION BY RANGE (id);
              CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (snowflake_min('2026-01-01')) PARTITION BY HASH (id);
              CREATE TABLE b PARTITION OF a FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    assert db.fetch_column("SELECT snowflake_expire('t', now())") == ["public.a"]
    assert db.fetch_value("SELECT to_regclass('b')") is None


@pytest.mark.parametrize("bounds", ["(0) TO (1000000)", f"(MINVALUE) TO ({OLD_ID})"])
def test_partition_with_legacy_keys_is_not_expired(db, bounds):
    db.run(f"""CREATE TABLE t (id bigserial) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t DEFAULT;
              CREATE TABLE small PARTITION OF t FOR VALUES FROM {bounds}; INSERT INTO t DEFAULT VALUES""")
    expire = "SELECT snowflake_expire('t', now() - interval '1 year')"
    db.expect_error("55000", expire)
    db.run("SELECT snowflake_adopt('t', 'id')")
    assert "public.small" in db.collect_warnings(expire)[0] and db.fetch_column("TABLE t") == [1]


def test_unknown_or_conflicting_layout_is_rejected(db):
    create_partitioned_table(db, "js53")
    partitions = db.fetch_column(PARTITIONS)
    db.expect_error("22023", "SELECT snowflake_expire('t', '2026-01-01', layout => 'default')")
    db.run("ALTER TABLE t ALTER id DROP DEFAULT")
    db.expect_error("55000", "SELECT snowflake_expire('t', '2026-01-01')")
    assert db.fetch_column(PARTITIONS) == partitions
    assert db.fetch_column("SELECT snowflake_expire('t', '2026-01-01', layout => 'js53')") == ["public.first"]


def test_invalid_arguments_missing_privileges_and_dependent_views_are_rejected(db, connect):
    create_partitioned_table(db)
    db.expect_error("22004", "SELECT snowflake_expire('t', NULL)")
    db.expect_error("42809", "SELECT snowflake_expire('rest', now())")
    connect("bob").expect_error("42501", "SELECT snowflake_expire('t', now())")
    db.expect_error("2BP01", "CREATE VIEW v AS TABLE first; SELECT snowflake_expire('t', now())")


def test_expiry_fails_if_row_security_could_hide_referencing_rows(db, connect):
    create_partitioned_table(db)
    db.run(f"INSERT INTO t VALUES ({OLD_ID}); GRANT ALL ON t TO bob; CREATE SCHEMA s; GRANT ALL ON SCHEMA s TO bob")
    connect("bob").run("""CREATE TABLE s.c (t bigint REFERENCES t); INSERT INTO s.c TABLE t;
                          GRANT SELECT ON s.c TO alice; ALTER TABLE s.c ENABLE ROW LEVEL SECURITY""")
    db.expect_error("42501", "SELECT snowflake_expire('t', now())")


@pytest.mark.parametrize("setting", ["off", "on"])
def test_layout_of_the_root_table_applies_with_any_quote_all_identifiers(db, setting):
    db.run(f"""CREATE TABLE root (id bigint DEFAULT snowflake_next('discord'), kind int) PARTITION BY LIST (kind);
               CREATE TABLE t (LIKE root) PARTITION BY RANGE (id); ALTER TABLE root ATTACH PARTITION t DEFAULT;
               SET quote_all_identifiers = {setting};
               SELECT snowflake_partition('t', now(), now() + '1 hour', '1 day'); INSERT INTO root DEFAULT VALUES""")
    db.expect_error("22023", "SELECT snowflake_expire('t', now() - interval '1 year', layout => 'twitter')")


@pytest.mark.parametrize("keep_table", [False, True])
def test_rows_that_expire_together_may_reference_each_other_but_a_surviving_row_may_not(db, schema, keep_table):
    a, b, c, survivor = (f"snowflake_min('2026-01-0{day}')" for day in "1234")
    db.run(f"""
        CREATE TABLE t (id snowflake_serial, kind int DEFAULT 1, link bigint, link_kind int, PRIMARY KEY (kind, id),
            CONSTRAINT "Link" FOREIGN KEY (link_kind, link) REFERENCES t ON DELETE CASCADE) PARTITION BY RANGE (id);
        CREATE TABLE first PARTITION OF t FOR VALUES FROM (MINVALUE) TO ({b}) PARTITION BY HASH (id);
        CREATE TABLE below PARTITION OF first FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE POLICY old ON t USING (id < {survivor}); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        SELECT snowflake_partition('t', '2026-01-02', '2026-01-05', '1 day');
        INSERT INTO t (id, link, link_kind) VALUES ({a}, {c}, 1), ({b}, {a}, 1), ({c}, {b}, 1), ({c} + 1, {c}, 1),
            ({survivor}, {a}, 1);
        ALTER TABLE t FORCE ROW LEVEL SECURITY""")
    before, expire = schema(), f"SELECT snowflake_expire('t', '2026-01-04', {keep_table})"
    error = db.expect_error("23503", expire)
    assert (error.constraint_name, schema()) == ("Link", before) and "public.first" in error.message_primary

    db.run("UPDATE t_p2026_01_04 SET link_kind = NULL")
    assert db.fetch_column(expire) == ["public.first", "public.t_p2026_01_02", "public.t_p2026_01_03"]
    assert db.fetch_value("SELECT relforcerowsecurity FROM pg_class WHERE relname = 't'")
    db.expect_error("23503", f"UPDATE t_p2026_01_04 SET link_kind = 1, link = {b}")
    assert db.fetch_value("SELECT count(*) FROM t_p2026_01_04") == 1
    if keep_table:
        assert db.fetch_value("SELECT count(*) FROM t_p2026_01_03") == 2


def test_deferred_check_of_a_deleted_row_is_not_discarded(db):
    create_partitioned_table(db)
    db.run(f"""CREATE TABLE c (id bigint REFERENCES t INITIALLY DEFERRED);
               INSERT INTO t VALUES ({OLD_ID}); INSERT INTO c TABLE t""")
    db.expect_error("55006", "DELETE FROM t; SELECT snowflake_expire('t', now(), keep_table => true)")


def test_order_lines_and_then_their_orders_are_detached_and_readable_by_their_owner(db, connect):
    db.run("""
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO bob;
        CREATE TABLE products (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE all_products PARTITION OF products DEFAULT;
        CREATE TABLE orders (id snowflake_serial PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE lines (id bigint REFERENCES orders, product int REFERENCES products) PARTITION BY RANGE (id);
        CREATE POLICY every ON lines USING (true);
        ALTER TABLE lines ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        SELECT snowflake_partition(name, '2026-01-01', '2026-01-03', '1 day')
        FROM unnest('{orders, lines}'::regclass[]) AS name;
        INSERT INTO orders VALUES (snowflake_min('2026-01-01')); INSERT INTO lines TABLE orders""")
    expire = "SELECT snowflake_expire(%s, '2026-01-02', keep_table => true)"
    db.expect_error("23503", expire, "orders")
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    for table in ("lines", "orders"):
        assert db.fetch_column(expire, table) == [f"public.{table}_p2026_01_01"]
        assert len(db.fetch_rows(f"TABLE {table}_p2026_01_01")) == 1
    assert notices == ["dropping foreign key lines_id_fkey of detached table public.lines_p2026_01_01"]
    assert connect("bob").fetch_rows("TABLE lines_p2026_01_01") == []
    db.expect_error("23503", "UPDATE lines_p2026_01_01 SET product = 1")
    db.expect_error("23503", "INSERT INTO lines VALUES (snowflake_min('2026-01-02'))")


def test_partition_of_an_interrupted_detach_is_named_and_its_references_prevent_expiry(db, connect):
    db.run("""CREATE TABLE t (id snowflake_serial PRIMARY KEY, link bigint REFERENCES t) PARTITION BY RANGE (id);
              SELECT snowflake_partition('t', now() - interval '2 days', now() + '1 day', '1 day')""")
    oldest, _, current, _ = db.fetch_column(PARTITIONS)
    reader = connect()
    reader.run("BEGIN; TABLE t")
    db.run("SET lock_timeout = '50 ms'")
    db.expect_error("55P03", f"ALTER TABLE t DETACH PARTITION {oldest} CONCURRENTLY")
    reader.run("COMMIT")
    db.run("RESET lock_timeout")
    assert oldest in db.expect_error("55000", "SELECT snowflake_expire('t', now())").message_hint
    db.run("ALTER TABLE t DROP CONSTRAINT t_link_fkey")
    (warning,) = db.collect_warnings("SELECT snowflake_expire('t', now())")
    assert oldest in warning and "DETACH CONCURRENTLY" in warning
    assert db.fetch_column(PARTITIONS)[:2] == [oldest, current]
