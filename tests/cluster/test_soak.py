"""A short run of `make soak`, and a test that its check detects violations."""

import numpy as np
import pytest

import soak_leases
from soak import Sample, check_samples, run_soak
from soak_pauses import PauseRecorder

LIMITS = {"timeout_seconds": 240, "max_sync_delay": 0.03}


@pytest.mark.parametrize("healthy", [False, True], ids=["skewed clocks", "healthy clocks"])
def test_short_soak_finds_no_duplicate_or_out_of_order_value(healthy):
    fault_count = 12 if healthy else 20
    totals = run_soak(seed=1, min_id_count=5_000_000, fault_count=fault_count, healthy=healthy, **LIMITS)
    assert min(totals[kind] for kind in ["backend kill", "server kill", "failover", "slow sync", "tickets"]) > 0
    assert min(totals["max_resume_seconds"], totals["max_gap_seconds"]) > 0
    assert ("clock step" not in totals) == healthy
    # With skewed clocks, only the rows that survive a failover must be below later IDs.
    assert healthy or totals["survivors"] > 0


def test_short_lease_soak_finds_no_duplicate_or_out_of_order_id():
    totals = soak_leases.run_soak(seed=1, fault_count=11, **LIMITS)
    assert min(totals[kind] for kind in soak_leases.SERVER_FAULTS + soak_leases.REGISTRY_FAULTS) > 0
    assert totals["ids"] > 100_000 and totals["application_ids"] > 0
    assert min(totals["max_resume_seconds"], totals["max_gap_seconds"]) > 0


def test_pause_ends_at_the_same_servers_next_id_or_at_the_end_of_the_soak():
    pauses = PauseRecorder()
    pauses.id_times = [("a", 1), ("b", 9), ("a", 12), ("a", 11)]
    pauses.writable_times = [("a", 7), ("b", 8)]
    assert pauses.compute_pauses(end_time=13) == {"max_resume_seconds": 4, "max_gap_seconds": 8}
    pauses.writable_times.append(("b", 10))
    assert pauses.compute_pauses(end_time=30) == {"max_resume_seconds": 20, "max_gap_seconds": 18}


@pytest.mark.parametrize(
    ("start_event", "ranges", "expected_text"), [(1, [[3, 5]], "repeated"), (3, [[3, 4]], "out of order")]
)
def test_check_samples_detects_duplicate_and_out_of_order_values(start_event, ranges, expected_text):
    first = Sample("id", "db", 0, 0, 2, 4, np.array([[1, 2], [5, 6]]))
    check_samples([first, Sample("id", "db", 0, 1, 4, 2, np.array([[3, 4]]))])
    with pytest.raises(AssertionError, match=expected_text):
        check_samples([first, Sample("id", "db", 0, start_event, 4, 2, np.array(ranges))])
