"""Oversized, non-UTF-8 and invalid input raises the documented error."""

import hashlib
import re
from pathlib import Path

import pytest

from harness import VERSION


@pytest.fixture
def create_encoded_db(server):
    names = []

    def create_encoded_db(encoding, client_encoding):
        if encoding == "MULE_INTERNAL" and VERSION >= 19:
            pytest.skip("PostgreSQL 19 removed this encoding")
        names.append(f"in_{encoding.lower()}")
        server.psql(f"CREATE DATABASE {names[-1]} ENCODING {encoding} TEMPLATE template0")
        db = server.connect(names[-1], client_encoding=client_encoding)
        db.run("CREATE EXTENSION pg_snowflake")
        return db

    yield create_encoded_db
    for name in names:
        server.psql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize(
    ("encoding", "client_encoding", "word", "expected_text"),
    [
        ("UTF8", "UTF8", "주문", "주문"),
        ("LATIN1", "UTF8", "café", "café"),
        ("LATIN1", "LATIN1", "café", "café"),
        ("EUC_KR", "UTF8", "주문", "주문"),
        ("SQL_ASCII", "UTF8", "주문", "주문"),
        ("SQL_ASCII", "LATIN1", "café", r"caf\xe9"),
        ("MULE_INTERNAL", "LATIN1", "café", r"caf\x81\xe9"),
    ],
)
def test_error_quotes_input_in_any_encoding(create_encoded_db, encoding, client_encoding, word, expected_text):
    db = create_encoded_db(encoding, client_encoding)
    db.run(f'CREATE SEQUENCE "{word}" CYCLE')
    for sqlstate, expression in [
        ("22P02", "'{}'::snowflake_layout"),
        ("22P02", "snowflake_from_base62('{}')"),
        ("22P02", "snowflake_from_base32(repeat('{}', 5000))"),
        ("42704", "snowflake_encrypt(1, '{}')"),
        ("22023", "snowflake_ticket('{}')"),
    ]:
        assert expected_text in db.expect_error(sqlstate, "SELECT " + expression.format(word)).message_primary
    # JSON is Unicode, so text that cannot be converted to Unicode is invalid JSON.
    message = db.expect_error("22P02", f"""SELECT '{{"{word}": 1}}'::snowflake_layout""").message_primary
    assert (word if expected_text == word else "invalid escape") in message
    db.expect_error("22P02", r"""SELECT '{"\uc8fc\u0000": 1}'::snowflake_layout""")


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "WIN1252", "MULE_INTERNAL"])
def test_long_non_unicode_key_maps_to_a_stable_id(create_encoded_db, encoding):
    db = create_encoded_db(encoding, "SQL_ASCII")
    once = "SELECT snowflake_once('s', repeat('k', 300) || convert_from(%s, getdatabaseencoding()))"
    # In WIN1252, the first suffix has no UTF-8 equivalent, and its bytes are the UTF-8 encoding of the second.
    suffixes = [b"\xc3\x81", b"\xc1", b"\x81\xe9"] if encoding != "MULE_INTERNAL" else [b"\x81\xe9", b"\x81\xe8", b"x"]
    ids = [db.fetch_value(once, suffix) for suffix in suffixes]
    assert len(set(ids)) == 3 and ids == [db.fetch_value(once, suffix) for suffix in suffixes]


def test_long_key_is_hashed_as_utf8_in_any_database_encoding(create_encoded_db):
    db, key = create_encoded_db("LATIN1", "UTF8"), "é" * 400
    db.run("SELECT snowflake_once('s', %s)", key)
    stored = db.fetch_value("SELECT key FROM pgsnowflake.snowflake_once_entries")
    assert stored == key[:300] + hashlib.sha256(key.encode()).hexdigest()


@pytest.mark.parametrize(
    ("sqlstate", "expression"),
    [
        ("54000", """('{"epoch": [' || repeat('1,', 25000000) || '1]}')::snowflake_layout"""),
        ("54000", "('twitter' || repeat(' ', 50000000))::snowflake_layout"),
        ("22P02", "snowflake_from_base62(repeat('é', 25000000))"),
        ("22P02", "snowflake_from_base32('1' || repeat('-', 50000000) || '!')"),
        ("42704", "snowflake_encrypt(1, repeat('k', 50000000))"),
    ],
)
def test_oversized_text_is_rejected_without_being_parsed(db, sqlstate, expression):
    assert len(db.expect_error(sqlstate, f"SELECT {expression}").message_primary) < 200
    status = Path(f"/proc/{db.info.backend_pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) < 300_000


@pytest.mark.parametrize("epoch", ["1735689600", '"1735689600"', '"20250101"', '"2025"', "202501010000", "-86400"])
def test_epoch_that_is_not_in_milliseconds_is_rejected_with_a_hint(db, epoch):
    error = db.expect_error("22023", f"""SELECT '{{"epoch": {epoch}}}'::snowflake_layout""")
    assert "too small for Unix milliseconds" in error.message_primary and "Unix seconds" in error.message_hint


def test_early_epoch_round_trips_as_a_timestamp(db):
    layout = db.fetch_value("""SELECT '{"epoch": "1970-01-21T02:08:09.600Z"}'::snowflake_layout::text""")
    assert db.fetch_value("SELECT extract(epoch FROM snowflake_time(0, %s)) * 1000", layout) == 1735689600


def test_exhausted_layout_reports_its_end_date(db):
    error = db.expect_error("2200H", """SELECT snowflake_next('{"time_bits": 32}')""")
    assert (
        "32 time bits of 1 ms were exhausted at 2021-08-15" in error.message_hint and "clock" not in error.message_hint
    )


def test_backdate_propagates_the_error_of_an_argument(db):
    db.run("""CREATE FUNCTION failing() RETURNS timestamptz LANGUAGE plpgsql
              AS $$ BEGIN RAISE 'no date' USING ERRCODE = 'AB123', COLUMN = 'at'; END $$""")
    error = db.expect_error("AB123", "SELECT snowflake_backdate(failing(), 0, 0) OVER ()")
    assert (error.message_primary, error.column_name) == ("no date", "at")


@pytest.mark.skipif(VERSION < 16, reason="soft errors were added in PostgreSQL 16")
def test_layout_input_supports_soft_errors(db):
    texts = ["x", "js53", '{"tick_ms": 0}', "x" * 2000]
    validity_query = "SELECT pg_input_is_valid(text, 'snowflake_layout') FROM unnest(%s::text[]) AS text"
    assert db.fetch_column(validity_query, texts) == [False, True, False, False]
    message, _, hint, sqlstate = db.fetch_row("SELECT * FROM pg_input_error_info('x', 'snowflake_layout')")
    assert sqlstate == "22P02" and "no preset" in message and "twitter" in hint
