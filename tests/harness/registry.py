"""Calls of a registry's procedures, on its pool `p`."""

import itertools
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

import psycopg

from .session import Session

LEASE = "CALL snowflake_lease('p', 'me', %s)"
RENEW = "CALL snowflake_renew(%s, %s)"
RELEASE = "CALL snowflake_release(%s, %s)"


class Lease(NamedTuple):
    token: UUID
    datacenter: int
    machine: int
    starts: datetime
    ends: datetime


def acquire_lease(db: Session, duration: str | None = None, is_server: bool = False) -> Lease:
    holder = "db1:5432, postmaster 1" if is_server else "me"
    return Lease(*db.fetch_row("CALL snowflake_lease('p', %s, %s)", holder, duration))


def exhaust_pool(db: Session, duration: str | None = None, is_server: bool = False) -> list[Lease]:
    leases = []
    try:
        while True:
            leases.append(acquire_lease(db, duration, is_server))
    except psycopg.errors.ProgramLimitExceeded:
        return leases


def find_overlaps(leases: Iterable[Lease]) -> list[tuple[Lease, Lease]]:
    ordered = sorted(leases, key=lambda lease: (lease.machine, lease.starts, lease.ends))
    return [(a, b) for a, b in itertools.pairwise(ordered) if a.machine == b.machine and a.ends > b.starts]
