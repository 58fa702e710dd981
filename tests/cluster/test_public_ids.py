"""The text form of public IDs. src/model/tests/encoding.rs checks every single error exhaustively."""

import random
import re

from harness.manual import ROOT
from harness.public_ids import compute_crc, encode_public_id, encrypt_block, encrypt_id

SECRET = bytes.fromhex("1b1a1918131211100b0a090803020100")
PUBLIC_ID = encode_public_id(3, "ord", SECRET)
CONVERT = """SELECT snowflake_encrypt(id, name), snowflake_encode_public_id(id, name),
                 snowflake_decode_public_id(text, name), snowflake_decode_public_id(upper(text), name, true)
             FROM (SELECT %s::bigint, %s::text, %s::text) AS input (id, name, text)"""


def test_independent_implementation_matches_the_published_vectors():
    assert encrypt_block(0x3B7265747475432D, SECRET) == 0x8C6FA548454E028B
    assert compute_crc(b"123456789") == 0x059E


def test_library_matches_the_reference_and_the_independent_implementation(db):
    vectors = re.findall(r"(?m)^\| `(\w+)` \| (\d+) \| (\d+) \| `(\w+)` \|$", (ROOT / "docs/reference.md").read_text())
    assert len(vectors) == 5
    for name, id, value, text in vectors:
        assert (int(value), text) == (encrypt_id(int(id), SECRET), encode_public_id(int(id), name, SECRET))

    generator = random.Random(1)
    cases = [(name, SECRET, int(id)) for name, id, _, _ in vectors]
    cases += [(f"K_{n}".ljust(n, "x"), generator.randbytes(16), generator.getrandbits(n % 64)) for n in range(256)]
    for name, secret, id in cases:
        db.run("SELECT snowflake_create_key(%s, %s, if_not_exists => true)", name, secret)
        text = encode_public_id(id, name, secret)
        assert db.fetch_row(CONVERT, id, name, text) == (encrypt_id(id, secret), text, id, id)


def test_invalid_text_raises_22p02_or_returns_null(db):
    db.run("SELECT snowflake_create_key(name, %s) FROM unnest('{ord, ORD, usr}'::text[]) AS name", SECRET)
    assert "0" in PUBLIC_ID
    for text, cause in [
        ("", "start with"),
        (PUBLIC_ID[4:], "start with"),
        (encode_public_id(1, "usr", SECRET), "start with"),
        (f" {PUBLIC_ID}", "start with"),
        (PUBLIC_ID[:-1], "16 digits"),
        (PUBLIC_ID + "0" * 100_000, "16 digits"),
        (PUBLIC_ID.replace("0", "o"), "16 digits"),
        (PUBLIC_ID[:-2] + "é", "16 digits"),
        (PUBLIC_ID.replace("0", "1", 1), "checksum"),
        ("ord_" + "z" * 16, "checksum"),
        ("ord" + encode_public_id(1, "usr", SECRET)[3:], "checksum"),
        (encode_public_id(1, "ORD", SECRET), "checksum"),
    ]:
        assert cause in db.expect_error("22P02", "SELECT snowflake_decode_public_id(%s, 'ord')", text).message_primary
        assert db.fetch_value("SELECT snowflake_decode_public_id(%s, 'ord', null_if_invalid => true)", text) is None


def test_null_option_hides_no_other_error(db, connect):
    db.run("SELECT snowflake_create_key(name) FROM unnest(ARRAY['ord', '', 'a b', 'a-b', 'é']) AS name")
    calls = ["SELECT snowflake_encode_public_id(1, %s)", "SELECT snowflake_decode_public_id('x', %s, true)"]
    bob = connect("bob")
    for call in calls:
        bob.expect_error("42501", call, "ord")
        db.expect_error("42704", call, "missing")
        for name in ["", "a b", "a-b", "é"]:
            assert f'"{name}" cannot be the prefix' in db.expect_error("22023", call, name).message_primary
    db.expect_error("22023", "SELECT snowflake_encode_public_id(-1, 'ord')")


def test_grant_after_an_update_survives_a_dump(server, db, restore):
    db.run("DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake VERSION '0.2.0'")
    db.run("SELECT snowflake_create_key('ord'); ALTER EXTENSION pg_snowflake UPDATE")
    db.run("GRANT EXECUTE ON FUNCTION snowflake_decode_public_id TO bob")
    public_id = db.fetch_value("SELECT snowflake_encode_public_id(7, 'ord')")
    bob = server.connect(restore().info.dbname, "bob")
    assert bob.fetch_value("SELECT snowflake_decode_public_id(%s, 'ord')", public_id) == 7
    bob.expect_error("42501", "SELECT snowflake_encode_public_id(7, 'ord')")
