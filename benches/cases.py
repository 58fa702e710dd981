"""The benchmark cases: each SQL function, and the equivalent without the extension."""

from dataclasses import dataclass

from harness import VERSION

# The planner keeps its defaults, including JIT. These settings stop background work from affecting only one case.
SETTINGS: dict[str, object] = {
    "fsync": "on",
    "shared_buffers": "4GB",
    "max_wal_size": "8GB",
    "checkpoint_timeout": "1h",
    "autovacuum": "off",
}

SETUP = """
CREATE EXTENSION pg_prewarm;
CREATE FUNCTION snowid() RETURNS bigint LANGUAGE c AS 'pg_snowflake', 'bench_snowid';
CREATE FUNCTION extern_next() RETURNS bigint LANGUAGE c AS 'pg_snowflake', 'bench_extern_next_wrapper';
CREATE FUNCTION extern_machine(bigint) RETURNS int IMMUTABLE STRICT LANGUAGE c
    AS 'pg_snowflake', 'bench_extern_machine_wrapper';
CREATE SEQUENCE plain; CREATE SEQUENCE cached CACHE 1000; CREATE SEQUENCE tickets; CREATE SEQUENCE low_bits;
CREATE SEQUENCE ranges;
CREATE FUNCTION plpgsql_id() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    ms bigint := floor(extract(epoch FROM clock_timestamp()) * 1000);
BEGIN
    RETURN (ms - 1624698370256) << 22 | (1 << 12) | nextval('low_bits') % 4096;
END $$;
SELECT snowflake_create_key('k'), snowflake_create_key('ord');
SELECT setseed(0.5);
"""

# Maps each input column to its type, and the expression that computes it from the row number `n`.
INPUTS = {
    "at": ("timestamptz", "timestamptz '2022-01-01' + n * interval '13 s' + random() * interval '13 s'"),
    "node": ("int", "floor(random() * 32)::int"),
    "id": ("bigint", "snowflake_make(at, node, 31 - node, floor(random() * 4096)::int)"),
    "base62": ("text", "snowflake_to_base62(id)"),
    "base32": ("text", "snowflake_to_base32(id)"),
    "public_id": ("text", "snowflake_encode_public_id(id, 'ord')"),
    "digits": ("text", "id::text"),
    "value": ("uuid", "snowflake_to_uuid(id)"),
}


@dataclass(frozen=True)
class Case:
    name: str
    sql: str
    # The name of the case to compare with.
    baseline: str = ""
    # The column of INPUTS that the case reads, and that the baseline scan must also read.
    input_column: str = ""


def build_case_pair(sql: str, baseline: str, input_column: str, label: str = "") -> list[Case]:
    name = label or baseline
    return [Case(sql, sql, name, input_column), Case(name, baseline, input_column=input_column)]


def build_time_sql(epoch: int) -> str:
    return f"to_timestamp(((id >> 22) + {epoch}) / 1000::float8)"


TIME = build_time_sql(1624698370256)
UUID7 = "uuidv7()" if VERSION >= 18 else "gen_random_uuid()"

FAST_GENERATORS = [
    Case("snowflake_next()", "snowflake_next()", "nextval"),
    Case("snowflake_next(1, 2)", "snowflake_next(1, 2)", "nextval"),
    Case("snowflake_next('twitter')", "snowflake_next('twitter')", "nextval"),
    Case("snowflake_next(2, node)", "snowflake_next(2, node)", "nextval", "node"),
    Case("snowflake_ticket", "snowflake_ticket('tickets')", "nextval"),
    Case("snowflake_next(), through #[pg_extern]", "extern_next()", "nextval"),
    Case("snowid crate", "snowid()"),
    Case("nextval, CACHE 1000", "nextval('cached')"),
    Case("nextval", "nextval('plain')"),
]

SLOW_GENERATORS = [
    Case("snowflake_uuid4()", "snowflake_uuid4()", "gen_random_uuid()"),
    Case("snowflake_uuid7()", "snowflake_uuid7()", UUID7),
    Case("PL/pgSQL Snowflake", "plpgsql_id()"),
    *(Case(name, name) for name in sorted({"gen_random_uuid()", UUID7})),
]

DECODERS = [
    *build_case_pair("snowflake_time(id)", TIME, "id", "time in SQL"),
    *build_case_pair("snowflake_datacenter(id)", "((id >> 17) & 31)::int", "id", "datacenter in SQL"),
    *build_case_pair("snowflake_machine(id)", "((id >> 12) & 31)::int", "id", "machine in SQL"),
    *build_case_pair("snowflake_sequence(id)", "(id & 4095)::int", "id", "sequence in SQL"),
    *build_case_pair(
        "snowflake_decode(id)",
        f"ROW({TIME}, ((id >> 17) & 31)::int, ((id >> 12) & 31)::int, (id & 4095)::int)",
        "id",
        "all fields in SQL",
    ),
    Case("snowflake_machine(id), through #[pg_extern]", "extern_machine(id)", input_column="id"),
    Case("snowflake_time(id, 'twitter')", "snowflake_time(id, 'twitter')", "time in SQL", "id"),
    Case("snowflake_machine(id, 'twitter')", "snowflake_machine(id, 'twitter')", "machine in SQL", "id"),
]

BOUND = "(floor(date_part('epoch', at) * 1000)::bigint - 1624698370256) << 22"
NAMESPACE = "'6ba7b810-9dad-11d1-80b4-00c04fd430c8'"

OTHERS = [
    *build_case_pair("snowflake_min(at)", BOUND, "at", "bound in SQL"),
    Case("snowflake_max(at)", "snowflake_max(at)", "bound in SQL", "at"),
    Case("snowflake_make", "snowflake_make(at, 1, 2, 3)", "bound in SQL", "at"),
    *build_case_pair("snowflake_to_base62(id)", "id::text", "id"),
    Case("snowflake_to_base32(id)", "snowflake_to_base32(id)", "id::text", "id"),
    Case("snowflake_from_base62", "snowflake_from_base62(base62)", "text::bigint", "base62"),
    Case("snowflake_from_base32", "snowflake_from_base32(base32)", "text::bigint", "base32"),
    Case("text::bigint", "digits::bigint", input_column="digits"),
    Case("snowflake_encrypt", "snowflake_encrypt(id, 'k')", "md5(id::text)", "id"),
    Case("snowflake_decrypt", "snowflake_decrypt(id, 'k')", "md5(id::text)", "id"),
    Case("snowflake_encode_public_id", "snowflake_encode_public_id(id, 'ord')", "nextval", "id"),
    Case("snowflake_decode_public_id", "snowflake_decode_public_id(public_id, 'ord')", "nextval", "public_id"),
    Case("md5(id::text)", "md5(id::text)", input_column="id"),
    Case("snowflake_uuid5", f"snowflake_uuid5({NAMESPACE}, digits)", "md5(id::text)", "digits"),
    Case("snowflake_uuid_time", "snowflake_uuid_time(value)", input_column="value"),
    Case("snowflake_uuid_split", "snowflake_uuid_split(value)", input_column="value"),
    Case("snowflake_uuid_join", "snowflake_uuid_join(id, id)", input_column="id"),
    Case("snowflake_to_uuid(id)", "snowflake_to_uuid(id)", input_column="id"),
    Case("snowflake_from_uuid", "snowflake_from_uuid(value)", input_column="value"),
]

CASES = FAST_GENERATORS + SLOW_GENERATORS + DECODERS + OTHERS

# Functions that are called once per statement, not for each row of a scan.
STATEMENTS = [
    Case("snowflake_batch(10)", "snowflake_batch(10)"),
    Case("snowflake_next(), snowflake_last()", "snowflake_next() - snowflake_last()"),
    Case("snowflake_between", "snowflake_between(id, '2023-01-01', '2024-01-01')", input_column="id"),
    Case("snowflake_health()", "snowflake_health()"),
    Case("snowflake_ticket_range", "snowflake_ticket_range('ranges', 1000)"),
]

# Maps a label to the definition of a primary key column.
KEYS = {
    "bigserial": "bigserial",
    "snowflake_next()": "bigint DEFAULT snowflake_next()",
    "snowflake_serial": "snowflake_serial",
    "snowflake_ticket": "bigint DEFAULT snowflake_ticket('tickets')",
    "snowflake_uuid7()": "uuid DEFAULT snowflake_uuid7()",
    UUID7: f"uuid DEFAULT {UUID7}",
}
