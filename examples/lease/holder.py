"""Generates IDs of the default layout in this process, on a leased node.

Connects with the PG* environment variables. PGHOST and PGPORT can be comma-separated lists.
"""

import contextlib
import logging
import os
import socket
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

EPOCH_MS = 1624698370256
EPOCH = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=EPOCH_MS)
MS = timedelta(milliseconds=1)
# The TCP options end a call whose host has stopped responding.
CONNINFO = """target_session_attrs=read-write connect_timeout=3 options=-cstatement_timeout=3s
              keepalives_idle=3 keepalives_interval=1 tcp_user_timeout=5000"""


def read_clock_ms() -> int:
    return time.time_ns() // 1_000_000 - EPOCH_MS


def call_registry(sql: str, *arguments: object) -> tuple[Any, ...]:
    """Connects for each call, in order to follow a failover of the registry. The procedures require autocommit."""
    with psycopg.connect(CONNINFO, autocommit=True) as registry, registry.cursor() as cursor:
        # SQLSTATE 57014 is a timeout, as when a synchronous standby does not confirm the call. It is retried once.
        try:
            cursor.execute(sql.encode(), arguments)
        except psycopg.errors.QueryCanceled:
            cursor.execute(sql.encode(), arguments)
        return (cursor.fetchone() if cursor.description else None) or ()


class LeaseHolder:
    """The lease, lock and renewal thread of one process."""

    def __init__(self, pool: str, duration: timedelta) -> None:
        self.pool, self.duration = pool, duration
        self.lock, self.closed = threading.RLock(), threading.Event()
        self.renewer: threading.Thread | None = None
        # The next ID's milliseconds since the epoch, shifted left by 12 bits, plus its sequence number.
        self.counter_value = 0

    def acquire_lease(self) -> None:
        token, datacenter, machine, starts, ends = call_registry(
            "CALL snowflake_lease(%s, %s, %s)", self.pool, socket.gethostname(), self.duration
        )
        if not (datacenter < 32 and machine < 32):
            raise ValueError(f"the default layout has no datacenter {datacenter}, machine {machine}")
        with self.lock:
            self.token, self.node, self.end_ms = token, datacenter << 5 | machine, int((ends - EPOCH) // MS)
            self.clock_lag_ms = max(0, int((starts - EPOCH) // MS) - read_clock_ms())
            # Starting at a later millisecond keeps IDs increasing when the node changes.
            self.counter_value = max((self.counter_value >> 12) + 1, (starts - EPOCH) // MS) << 12

    def compute_renewal_delay(self) -> float:
        """An eighth of the time that remains, in seconds. The registry may grant less than `duration`."""
        remaining = (self.end_ms - read_clock_ms() - self.clock_lag_ms) / 1000
        return max(remaining / 8, 0.1) if remaining > 0 else 1

    def renew_until_closed(self) -> None:
        while not self.closed.wait(self.compute_renewal_delay()):
            try:
                try:
                    (ends,) = call_registry("CALL snowflake_renew(%s, %s)", self.token, self.duration)
                    self.end_ms = (ends - EPOCH) // MS
                except psycopg.errors.ObjectNotInPrerequisiteState:
                    self.acquire_lease()
            except (psycopg.Error, ValueError) as error:
                logging.warning("could not renew the lease: %s", error)

    def generate_id(self) -> int:
        with self.lock:
            if not self.renewer and not self.closed.is_set():
                self.acquire_lease()
                self.renewer = threading.Thread(target=self.renew_until_closed, daemon=True)
                self.renewer.start()
            counter_value = max(self.counter_value, read_clock_ms() << 12)
            if self.closed.is_set() or counter_value >> 12 >= self.end_ms:
                raise RuntimeError("the lease has expired")
            self.counter_value = counter_value + 1
            return counter_value >> 12 << 22 | int(self.node) << 12 | counter_value & 4095

    def close(self) -> None:
        with self.lock:
            self.closed.set()
        if self.renewer:
            self.renewer.join()
            last_id_time = EPOCH + ((self.counter_value - 1) >> 12) * MS
            call_registry("CALL snowflake_release(%s, %s)", self.token, last_id_time)


class Ids:
    """Safe across threads and forks. Each process leases its own node at its first ID, and releases only that one."""

    def __init__(self, pool: str, duration: timedelta = timedelta(minutes=10)) -> None:
        self.pool, self.duration = pool, duration
        # Keyed by PID, since a fork in C code runs no Python hook. The hook covers a child that reuses a PID.
        self.holders: dict[int, LeaseHolder] = {}
        os.register_at_fork(after_in_child=self.holders.clear)

    def get_holder(self) -> LeaseHolder:
        pid = os.getpid()
        return self.holders.get(pid) or self.holders.setdefault(pid, LeaseHolder(self.pool, self.duration))

    def next(self) -> int:
        return self.get_holder().generate_id()

    def close(self) -> None:
        self.get_holder().close()


if __name__ == "__main__":
    # holder.py POOL SECONDS reads a count from each line of standard input, and prints that many IDs.
    with contextlib.closing(Ids(sys.argv[1], timedelta(seconds=float(sys.argv[2])))) as ids:
        for line in sys.stdin:
            try:
                print(*(ids.next() for _ in range(int(line))), flush=True)
            except RuntimeError as error:
                print(error, flush=True)
