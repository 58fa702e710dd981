"""New partitions in publications."""

from harness import wait_until

PARTITION = "SELECT snowflake_partition('{}', '2026-01-01', '2026-01-0{}', '1 day'{})"


def test_subscriber_gets_the_rows_of_a_new_partition_after_the_steps_in_the_notice(cluster_factory):
    publisher = cluster_factory.create_server({"wal_level": "logical", "max_replication_slots": 20})
    db, subscriber = publisher.connect(), publisher.create_database("subscriber")
    tables = ["by_root", "via_root", "by_name", "by_schema"]
    for session in (db, subscriber):
        session.run("CREATE SCHEMA old; CREATE SCHEMA new")
        for table in tables:
            session.run(f"""CREATE TABLE {table} (id snowflake_serial, "A b" text, secret text) PARTITION BY RANGE (id);
                            {PARTITION.format(table, 2, ", schema_name => 'old'" * (table == "by_schema"))}""")
    db.run("""
        CREATE PUBLICATION by_root FOR TABLE by_root;
        CREATE PUBLICATION via_root FOR TABLE via_root WITH (publish_via_partition_root);
        CREATE PUBLICATION by_name FOR TABLE by_name_p2026_01_01 (id, "A b") WHERE ("A b" <> 'it''s hidden')
            WITH (publish = insert);
        CREATE PUBLICATION by_schema FOR TABLES IN SCHEMA old""")
    db.run("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
    subscriber.run(f"""CREATE SUBSCRIPTION s CONNECTION 'host={publisher.base_directory} dbname=postgres'
                       PUBLICATION {", ".join(tables)} WITH (create_slot = false, copy_data = false)""")

    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    for table in tables:
        for session in (db, subscriber):
            session.run(PARTITION.format(table, 3, ", schema_name => 'new'"))
    expected_notices = [f"subscribers of publication {table} must add new.{table}_p2026_01_02" for table in tables]
    assert notices == expected_notices[:1] + expected_notices[2:]

    subscriber.run("ALTER SUBSCRIPTION s REFRESH PUBLICATION WITH (copy_data = false)")
    for table in tables:
        rows = "unnest(ARRAY['it''s hidden', 'shown'])"
        db.run(f"INSERT INTO {table} SELECT snowflake_min('2026-01-02'), {rows}, 'secret'")
    wait_until(lambda: subscriber.fetch_rows(f"TABLE {tables[-1]}"))
    assert [len(subscriber.fetch_rows(f"TABLE {table}")) for table in tables] == [2, 2, 1, 2]
    assert subscriber.fetch_row('SELECT "A b", secret FROM by_name') == ("shown", None)


def test_new_partition_never_leaves_a_publication_silently(db, connect):
    db.run(f"""
        CREATE TABLE t (id snowflake_serial NOT NULL) PARTITION BY RANGE (id); CREATE UNIQUE INDEX ON t (id);
        {PARTITION.format("t", 3, "")}; ALTER TABLE t_p2026_01_02 REPLICA IDENTITY USING INDEX t_p2026_01_02_id_idx;
        CREATE PUBLICATION archive FOR TABLE t_p2026_01_01""")
    connect("postgres").run("CREATE PUBLICATION latest FOR TABLE t_p2026_01_02")
    assert "publication latest" in db.expect_error("42501", PARTITION.format("t", 4, "")).message_primary
    assert db.fetch_value("SELECT to_regclass('t_p2026_01_03')") is None

    connect("postgres").run("ALTER PUBLICATION latest OWNER TO alice")
    db.run("CREATE TABLE rest PARTITION OF t DEFAULT; CREATE PUBLICATION rest FOR TABLE rest")
    (warning,) = db.collect_warnings(PARTITION.format("t", 4, ""))
    assert warning == "publication archive has some partitions of public.t, but not public.t_p2026_01_03"
    query = "SELECT pubname FROM pg_publication_tables WHERE tablename = 't_p2026_01_03' ORDER BY 1"
    assert db.fetch_column(query) == ["latest", "rest"]
    db.run("INSERT INTO t VALUES (snowflake_min('2026-01-03')); DELETE FROM t_p2026_01_03")
    (warning,) = db.collect_warnings("SELECT snowflake_expire('t', '2026-01-03')")
    assert "publication archive loses its last partition" in warning
