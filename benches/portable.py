"""The cost of one call in the portable script, compared with the extension and with nextval."""

import tempfile
from functools import partial
from pathlib import Path

from harness import Cluster, Session
from harness.portable import build_script, create_portable_database
from measure import Results, measure_medians, time_statement, wait_for_zero_drift

PORTABLE_ROW_COUNT = 20_000
EXTENSION_ROW_COUNT = 1_000_000
SETUP = """
CREATE SEQUENCE plain; CREATE SEQUENCE tickets; SELECT snowflake_create_key('ord');
CREATE TABLE inputs AS SELECT unnest(snowflake_batch({row_count})) AS id;
-- Otherwise the flush at each commit would outweigh the cheaper calls.
SET synchronous_commit = off;
SET max_parallel_workers_per_gather = 0;
"""
# Maps each call to the number of values that it returns.
CALLS = {
    "nextval('plain')": 1,
    "snowflake_next()": 1,
    "snowflake_ticket('tickets')": 1,
    "snowflake_time(id)": 1,
    "snowflake_encode_public_id(id, 'ord')": 1,
    "snowflake_batch(1000)": 1000,
}


def time_call(db: Session, call: str, row_count: int) -> float:
    """Returns nanoseconds per value, minus the time of the same scan without `call`."""
    if row_count == EXTENSION_ROW_COUNT:
        wait_for_zero_drift(db)
    source = f"(SELECT id FROM inputs LIMIT {row_count // CALLS[call]}) AS source"
    baseline, elapsed = (time_statement(db, f"SELECT count({sql}) FROM {source}") for sql in ("id", call))
    return (elapsed - baseline) / row_count * 1e9


def measure_portable(server: Cluster, results: Results) -> None:
    with tempfile.TemporaryDirectory() as output_directory:
        script = build_script(Path(output_directory))
    row_counts = {
        create_portable_database(server, "portable", script): PORTABLE_ROW_COUNT,
        server.create_database("extension"): EXTENSION_ROW_COUNT,
    }
    for db, row_count in row_counts.items():
        db.run(SETUP.format(row_count=row_count))
        db.run("VACUUM (FREEZE) inputs")
    rows = results.tables["portable"] = [["Call", "Portable script", "Extension"]]
    for call in CALLS:
        costs = measure_medians({db: partial(time_call, db, call, count) for db, count in row_counts.items()}, 9)
        rows.append([f"`{call}`", *(f"{cost:,.0f}" if cost >= 1 else "<1" for cost in costs.values())])
