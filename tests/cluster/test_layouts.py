"""Layouts under concurrency and as stored values. tests/pg_regress covers their input syntax."""

import psycopg
import pytest

from harness import are_distinct, is_increasing

CUSTOM_LAYOUT = (
    '{"epoch": "2025-01-01T00:00:00Z", "tick_ms": 10, "time_bits": 39, "machine_bits": 3, "sequence_bits": 16}'
)


def test_every_preset_generates_increasing_ids_with_the_current_time(cluster_factory):
    db = cluster_factory.create_server().connect()
    for layout in [*db.fetch_column("SELECT name FROM pgsnowflake.snowflake_presets"), CUSTOM_LAYOUT]:
        ids = db.generate_ids(3000, f"snowflake_next(0, 0, '{layout}')")
        assert is_increasing([0], ids, db.fetch_ids(f"snowflake_batch(3000, 0, 0, '{layout}')"))
        drift = db.fetch_value("SELECT snowflake_time(%s, %s) - now()", ids[-1].item(), layout)
        assert abs(drift.total_seconds()) < 60


def test_equivalent_layout_spellings_share_one_generator(db, connect, pool):
    calls = ["1, 2, 'twitter'", "1, 2, ' Twitter '", """1, 2, '{"epoch": 1288834974657}'""", "0, 34, 'leaf'"]
    assert are_distinct(*pool.map(lambda call: connect().generate_ids(100_000, f"snowflake_next({call})"), calls))
    # Separate generators would also return distinct IDs if the clients happened to run sequentially.
    status = "SELECT count(*) FROM pgsnowflake.snowflake_status WHERE layout IN ('twitter', 'leaf')"
    assert db.fetch_value(f"{status} AND datacenter * 32 + machine = 34") == 1


@pytest.mark.parametrize("disabled_setting", ["enable_sort", "enable_hashagg"])
def test_layouts_can_be_grouped_sorted_and_indexed(db, disabled_setting):
    db.run(f"""CREATE TABLE t AS SELECT layout FROM pgsnowflake.snowflake_presets, generate_series(1, 3);
               CREATE INDEX ON t (layout); SET {disabled_setting} = off""")
    assert db.fetch_column("SELECT count(*) FROM t GROUP BY layout") == [3] * 11
    assert db.fetch_row("SELECT count(DISTINCT layout), count(*) FILTER (WHERE layout = 'leaf') FROM t") == (11, 3)
    db.run("SET enable_seqscan = off")
    operators = ["<", "=", ">", "<=", ">="]
    counts = [db.fetch_value(f"SELECT count(*) FROM t WHERE layout {operator} 'leaf'") for operator in operators]
    assert sum(counts[:3]) == 33 and counts[3:] == [counts[0] + 3, counts[2] + 3]
    validate = "SELECT amvalidate(oid) FROM pg_opclass WHERE opcname = 'snowflake_layout_ops'"
    assert db.fetch_column(validate) == [True] * 2


def test_layouts_round_trip_through_binary_copy_and_a_dump(db, restore):
    db.run(f"CREATE TABLE t (layout snowflake_layout, id bigint DEFAULT snowflake_next('{CUSTOM_LAYOUT}'))")
    db.run(f"CREATE INDEX ON t (snowflake_time(id, '{CUSTOM_LAYOUT}'))")
    db.run(f"INSERT INTO t SELECT layout FROM pgsnowflake.snowflake_presets UNION ALL SELECT '{CUSTOM_LAYOUT}'")
    with db.cursor().copy("COPY t TO STDOUT (FORMAT binary)") as copy:
        data = b"".join(copy)
    with db.cursor().copy("COPY t FROM STDIN (FORMAT binary)") as copy:
        copy.write(data)
    query = "SELECT id, layout::text, count(*) FROM t GROUP BY 1, 2 ORDER BY 1"
    assert [count for *_, count in db.fetch_rows(query)] == [2] * 12
    assert restore().fetch_rows(query) == db.fetch_rows(query)

    with (
        pytest.raises(psycopg.errors.InvalidTextRepresentation, match="no preset"),
        db.cursor().copy("COPY t FROM STDIN (FORMAT binary)") as copy,
    ):
        copy.write(data.replace(b"twitter", b"twi\0\xff\xffr"))
