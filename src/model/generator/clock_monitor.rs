//! Detects a wall clock that has jumped forward, or that is behind the generated IDs.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::rate_limit::{MAX_CLOCK_DRIFT_MS, MAX_MARK_DRIFT_MS};
use crate::model::error::{Error, Result};
use crate::model::time::{DAY_MS, MonotonicTime, VirtualClock, WallTime};

const MAX_CLOCK_JUMP_MS: i64 = 30 * DAY_MS;

#[derive(Debug, PartialEq, Eq)]
pub enum ClockEvent {
    FellBehind { clock: WallTime, timestamp: WallTime },
    CaughtUp,
}

/// One for the whole server.
#[derive(Default)]
#[repr(C)]
pub struct ClockMonitor {
    /// The latest time that this incarnation has accepted, advanced by the monotonic clock. It never decreases, so
    /// correcting a clock that was set back by years does not count as a jump.
    pub expected_time: VirtualClock,
    /// The maximum ID timestamp seen while the clock is behind the IDs; otherwise 0.
    max_timestamp: AtomicI64,
}

impl ClockMonitor {
    /// Rejects a `clock` that is far ahead of the expected time, unless a superuser has accepted it.
    pub fn check_jump(&self, clock: WallTime, monotonic: MonotonicTime, is_accepted: bool) -> Result<()> {
        let expected = self.expected_time.read(monotonic);
        let is_valid = clock - expected <= MAX_CLOCK_JUMP_MS || is_accepted;
        if is_valid { Ok(()) } else { Err(Error::ClockJumped { clock, expected }) }
    }

    /// Returns an event once when `clock` falls behind the `timestamp` of new IDs, and once when it catches up.
    pub(super) fn record_drift(&self, clock: WallTime, timestamp: WallTime) -> Option<ClockEvent> {
        let max = self.max_timestamp.load(Relaxed);
        if timestamp - clock > MAX_MARK_DRIFT_MS {
            let is_first = timestamp.0 > max && self.max_timestamp.fetch_max(timestamp.0, Relaxed) == 0;
            return is_first.then_some(ClockEvent::FellBehind { clock, timestamp });
        }
        // Compare with the maximum, or a generator that was never ahead would report that the clock has caught up.
        let has_caught_up = max != 0 && clock + MAX_CLOCK_DRIFT_MS >= WallTime(max);
        (has_caught_up && self.max_timestamp.compare_exchange(max, 0, Relaxed, Relaxed).is_ok())
            .then_some(ClockEvent::CaughtUp)
    }

    /// Records that new IDs are no longer ahead of the clock, after a repair.
    pub(super) fn clear_drift(&self) -> Option<ClockEvent> {
        (self.max_timestamp.swap(0, Relaxed) != 0).then_some(ClockEvent::CaughtUp)
    }
}
