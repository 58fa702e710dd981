//! Bounds the time that a statement waits for slow storage.
//!
//! If a sync takes about as long as the high-water mark's margin, the next renewal is due as soon as one ends, and a
//! statement would wait for each ID. But an ID's timestamp need only be at or after the start of its statement. So
//! after a wait, the statement has a grace period: it keeps the clock reading from before the wait, and does not renew
//! early. Its IDs continue below the durable mark, by overflow of their sequence field.
//!
//! Uniqueness does not depend on this. The clock checks, the lower bound and the rate limit use the real clock.

use super::environment::{Environment, GracePeriod};
use crate::model::time::{SLOW_SYNC_MS, WallTime};

/// A wait adds this multiple of its duration to the grace period, so a long statement waits for a fifth of its time.
const GRACE_FACTOR: i64 = 4;

fn get_grace_period(env: &impl Environment) -> Option<GracePeriod> {
    env.grace_period().get().filter(|grace| grace.statement_start == env.get_statement_start())
}

/// Returns the clock reading that the statement keeps, if it is in a grace period.
pub(super) fn get_grace_time(env: &impl Environment) -> Option<WallTime> {
    get_grace_period(env).filter(|grace| env.read_monotonic_clock() < grace.end).map(|grace| grace.time)
}

/// Runs `wait`, which may wait for a sync. If that is slow, the statement keeps the clock reading `time`.
pub(super) fn wait_for_storage<R>(env: &impl Environment, time: WallTime, wait: impl FnOnce() -> R) -> R {
    let start = env.read_monotonic_clock();
    let result = wait();
    let wait_ms = env.read_monotonic_clock() - start;
    if wait_ms >= SLOW_SYNC_MS {
        let previous_end = get_grace_period(env).map_or(start, |grace| grace.end.max(start));
        let end = previous_end + (1 + GRACE_FACTOR) * wait_ms;
        env.grace_period().set(Some(GracePeriod { statement_start: env.get_statement_start(), time, end }));
    }
    result
}
