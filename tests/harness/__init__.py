"""Disposable PostgreSQL servers, for the tests, the soak and the benchmarks."""

from .cluster import VERSION, Cluster, ClusterFactory
from .session import Session, are_distinct, is_increasing, wait_until

__all__ = ["VERSION", "Cluster", "ClusterFactory", "Session", "are_distinct", "is_increasing", "wait_until"]
