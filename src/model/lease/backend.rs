//! A backend's side of a lease.

use std::ops::Range;

use super::state::{LeaseEnvironment, LeaseState};
use crate::model::c_option::COption;
use crate::model::counter::Atomic;
use crate::model::error::{Error, Result};
use crate::model::generator::allocate::{AllocationRange, AllocationResult, try_reserve_range};
use crate::model::generator::environment::WaitEvent;
use crate::model::generator::lower_bound::{check_clock_and_mark, load_state};
use crate::model::generator::rate_limit::MAX_MARK_DRIFT_MS;
use crate::model::generator::slots::Slot;
use crate::model::layout::{Generator, Layout};
use crate::model::lease_error::LeaseError;
use crate::model::time::{MonotonicTime, WallTime};

/// How long a backend waits for the lease worker. With the wait that follows a server start, a failure takes 5 s.
const LEASE_WAIT_TIMEOUT_MS: i64 = 3900;
/// How much longer it waits while the registry responds, but commits slowly.
const MAX_EXTENSION_MS: i64 = 26_000;
const POLL_INTERVAL_MS: i64 = 4;
const LAUNCH_INTERVAL_MS: i64 = 500;

/// Starts a lease worker if none is running.
fn ensure_worker_running(env: &impl LeaseEnvironment) {
    if env.is_worker_running() {
        return;
    }
    let now = env.read_monotonic_clock();
    let should_launch = env.update_lease_state(|state, _| {
        (now >= state.next_launch_at).then(|| state.next_launch_at = now + LAUNCH_INTERVAL_MS).is_some()
    });
    if should_launch {
        env.launch_worker();
    }
}

/// Waits until the registry has been tried once in this incarnation. That acquires no lease, and works on a standby.
pub fn wait_for_first_attempt(env: &impl LeaseEnvironment) -> Result<()> {
    let deadline = env.read_monotonic_clock() + LEASE_WAIT_TIMEOUT_MS;
    loop {
        ensure_worker_running(env);
        if env.read_lease_state(|state| state.last_attempt_at != MonotonicTime(0)) {
            return Ok(());
        } else if env.read_monotonic_clock() >= deadline {
            env.update_lease_state(|state, _| state.last_error.replace(Some(LeaseError::TimedOut)));
            return Ok(());
        }
        env.sleep(WaitEvent::Lease, POLL_INTERVAL_MS)?;
    }
}

/// Returns the error of a server whose next ID is further ahead of the clock than any new lease can reach.
pub fn check_drift_leasable(env: &impl LeaseEnvironment, drift_ms: i64) -> Result<()> {
    let (clock, max_lease_ms) =
        (env.read_wall_clock(), env.read_lease_state(|state| state.max_lease_ms.get()));
    let is_leasable = max_lease_ms.is_none_or(|max_ms| drift_ms < max_ms.max(MAX_MARK_DRIFT_MS));
    is_leasable
        .ok_or(Error::NoLease(LeaseError::ClockSkew { server: clock + drift_ms, registry: clock }.into()))
}

/// Sleeps for one poll interval, or fails if `deadline`, which the first call sets, has passed.
fn wait_for_worker(env: &impl LeaseEnvironment, deadline: &mut Option<MonotonicTime>) -> Result<()> {
    let monotonic = env.read_monotonic_clock();
    let overdue_ms = monotonic - *deadline.get_or_insert(monotonic + LEASE_WAIT_TIMEOUT_MS);
    let is_responding = || env.read_lease_state(|state| monotonic < state.responding_until);
    if overdue_ms >= MAX_EXTENSION_MS || overdue_ms >= 0 && !is_responding() {
        let error = env.read_lease_state(|state| state.last_error.get()).filter(LeaseError::is_failure);
        return Err(Error::NoLease(error.unwrap_or(LeaseError::TimedOut).into()));
    }
    let now = env.now();
    let previous_request = env.update_lease_state(|state, _| {
        if state.first_request_at.get().is_none() {
            (state.first_request_at, state.next_attempt_at) = (COption::Some(monotonic), monotonic);
        }
        state.requested_timestamp.replace(Some(now))
    });
    if previous_request.is_none() {
        env.wake_worker();
    }
    ensure_worker_running(env);
    env.sleep(WaitEvent::Lease, POLL_INTERVAL_MS)
}

/// Waits until the lease worker has published the value that `read` returns.
fn wait_until_published<T>(
    env: &impl LeaseEnvironment,
    deadline: &mut Option<MonotonicTime>,
    read: impl Fn(&LeaseState) -> Option<T>,
) -> Result<T> {
    loop {
        if let Some(value) = env.read_lease_state(&read) {
            ensure_worker_running(env);
            return Ok(value);
        }
        // The worker needs the lower bound. Any wait that this returns is left to the allocation that follows.
        let (page, now) = (env.read_page()?, env.now());
        check_clock_and_mark(env, page, load_state(env, now)?, now)?.apply_min_timestamp(env, now);
        wait_for_worker(env, deadline)?;
    }
}

/// Like `allocate_range`, for the leased node. Also returns that node's generator and slot.
pub fn allocate_leased_range<'a, A: Atomic + 'a>(
    env: &impl LeaseEnvironment,
    layout: &Layout,
    max_count: u64,
    get_slot: impl Fn(&Generator) -> Result<&'a Slot<A>>,
) -> Result<(Range<u64>, AllocationRange, Generator, &'a Slot<A>)> {
    let mut deadline = None;
    loop {
        // Publishing the lease raised the lower bound to its start.
        let lease = wait_until_published(env, &mut deadline, |state| state.active.get())?;

        let generator = Generator::new(layout, lease.node)?;
        let slot = get_slot(&generator)?;
        match try_reserve_range(env, slot, layout, lease.end)? {
            // If the lease is still active, the range is below the lower bound that the next lease will start from.
            AllocationResult::Range(range) if env.read_lease_state(|state| state.is_active(&lease)) => {
                // A repair may have lowered the lower bound, before the worker published this lease again.
                if range.is_at_or_after(layout, lease.start)
                    && let Some(values) = range.allocate(&slot.counter, layout, max_count)
                {
                    return Ok((values, range, generator, slot));
                }
            }
            AllocationResult::LeaseExhausted => wait_for_worker(env, &mut deadline)?,
            AllocationResult::Range(_) | AllocationResult::Retry => {}
        }
    }
}

/// Whether the registry could lease the node of `generator` to this server or to a peer.
pub fn is_in_pool(env: &impl LeaseEnvironment, generator: &Generator) -> Result<bool> {
    wait_until_published(env, &mut None, |state| Some(state.pool.as_ref()?.overlaps(generator)))
}

/// Switches back to a configured node, above the IDs of any lease. Returns whether there was a lease.
pub fn end_leasing(env: &impl LeaseEnvironment) -> bool {
    if !env.read_lease_state(|state| state.was_leased) {
        return false;
    }
    let (now, monotonic) = (env.now(), env.read_monotonic_clock());
    env.update_lease_state(|state, watermarks| {
        if std::mem::take(&mut state.was_leased) {
            watermarks.change_node(WallTime(0), now, monotonic);
            (state.active, state.last_error) = (COption::None, COption::Some(LeaseError::RegistryUnset));
        }
    });
    true
}
