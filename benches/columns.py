"""snowflake_list_columns on large schemas."""

import statistics

from harness import Cluster, Session
from measure import Results, time_statement

KEYS = ["serial", "bigint GENERATED ALWAYS AS IDENTITY", "bigserial", "bigint DEFAULT snowflake_next()"]
LIST_COLUMNS = "SELECT count(used_fraction) FROM snowflake_list_columns()"


def create_tables(db: Session, numbers: range) -> None:
    """Creates tables that each have a generated key, a foreign key, two more defaults and two narrow columns."""
    for number in numbers:
        db.run(f"""CREATE TABLE item_{number} (
            id {KEYS[number % len(KEYS)]} PRIMARY KEY, owner_id bigint REFERENCES item_{number // 2}, position int,
            item_{number // 3}_id int, created_at timestamptz DEFAULT now(), is_active boolean DEFAULT true)""")


def measure_columns(server: Cluster, results: Results) -> None:
    db = server.create_database("columns")
    rows = results.tables["columns"] = [["Tables", "`snowflake_list_columns` in a new connection, ms", "Repeated"]]
    for numbers in (range(5000), range(5000, 20000)):
        create_tables(db, numbers)
        first_times, repeated_times = [], []
        for _ in range(5):
            with server.connect("columns") as session:
                first_times.append(time_statement(session, LIST_COLUMNS))
                repeated_times.append(time_statement(session, LIST_COLUMNS))
        assert db.fetch_value(LIST_COLUMNS) == numbers.stop
        first_time, repeated_time = statistics.median(first_times), statistics.median(repeated_times)
        rows.append([f"{numbers.stop:,}", f"{first_time * 1000:,.0f}", f"{repeated_time * 1000:,.0f}"])
        if numbers.start == 0:
            results.record_max_goal("`snowflake_list_columns` on 5,000 tables, s", first_time, 1)
