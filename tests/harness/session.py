"""A client connection, with the query methods that tests need."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray

Ids = NDArray[np.int64]


def wait_until[T](condition: Callable[[], T], seconds: float = 60) -> T:
    """Polls `condition` until it returns a true value, and returns that value. Times out after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"condition is still false after {seconds} s: {condition}")
        time.sleep(0.01)
    return result


class Session(psycopg.Connection[tuple[Any, ...]]):
    def run(self, sql: str, *parameters: object) -> psycopg.Cursor[tuple[Any, ...]]:
        return self.execute(sql.encode(self.info.encoding), parameters or None)

    def fetch_rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.run(sql, *parameters).fetchall()

    def fetch_column(self, sql: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.fetch_rows(sql, *parameters)]

    def fetch_row(self, sql: str, *parameters: object) -> tuple[Any, ...]:
        (row,) = self.fetch_rows(sql, *parameters)
        return row

    def fetch_value(self, sql: str, *parameters: object) -> Any:
        (value,) = self.fetch_row(sql, *parameters)
        return value

    def expect_error(self, sqlstate: str, sql: str, *parameters: object) -> psycopg.errors.Diagnostic:
        """Runs a statement that must fail with `sqlstate`."""
        try:
            self.run(sql, *parameters)
        except psycopg.Error as error:
            if error.sqlstate != sqlstate:
                raise
            return error.diag
        raise AssertionError(f"expected SQLSTATE {sqlstate}, but the statement succeeded: {sql}")

    def collect_warnings(self, sql: str) -> list[str]:
        """Runs a statement, and returns the messages of the warnings that it raised."""
        warnings: list[str] = []

        def record_warning(notice: psycopg.errors.Diagnostic) -> None:
            if notice.severity_nonlocalized == "WARNING":
                warnings.append(str(notice.message_primary))

        self.add_notice_handler(record_warning)
        self.run(sql)
        self.remove_notice_handler(record_warning)
        return warnings

    def wait_for_pg_sleep(self, other: "Session") -> None:
        """Waits until `other` is in `pg_sleep`, as a DDL operation is between its lock attempts."""
        activity_query = "SELECT pg_stat_clear_snapshot(), wait_event FROM pg_stat_activity WHERE pid = %s"
        wait_until(lambda: self.fetch_row(activity_query, other.info.backend_pid)[1] == "PgSleep")

    def fetch_ids(self, expression: str) -> Ids:
        """Returns the value of the `bigint[]` `expression`, without creating a Python object for each element."""
        result = self.execute(f"SELECT {expression}".encode(), binary=True).pgresult
        assert result is not None
        elements = np.frombuffer(result.get_value(0, 0) or b"", [("length", ">i4"), ("id", ">i8")], offset=20)
        return elements["id"].astype(np.int64)

    def generate_ids(self, count: int, call: str = "snowflake_next()") -> Ids:
        """Evaluates `call` `count` times in one statement, and returns the results in order."""
        return self.fetch_ids(f"ARRAY(SELECT {call} FROM (SELECT generate_series(1, {count})) AS rows)")

    def measure_burst_drift(self) -> float:
        """Generates 1.5 s of `js53` IDs in one batch, and returns the last ID's time minus the clock, in seconds."""
        last_id = "(SELECT (snowflake_batch(192000, 'js53'))[192000] AS id OFFSET 0) AS burst"
        query = f"SELECT extract(epoch FROM snowflake_time(id, 'js53') - clock_timestamp()) FROM {last_id}"
        return float(self.fetch_value(query))


def is_increasing(*batches: Sequence[int] | Ids) -> bool:
    """Returns whether the concatenation of `batches` is strictly increasing."""
    assert all(map(len, batches)), "a batch is empty, so the check would be vacuous"
    return bool((np.diff(np.concatenate(batches)) > 0).all())


def are_distinct(*batches: Sequence[int] | Ids) -> bool:
    assert all(map(len, batches)), "a batch is empty, so the check would be vacuous"
    return is_increasing(np.sort(np.concatenate(batches)))
