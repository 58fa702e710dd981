//! The rate limit: a bound on the clock drift, which is an ID's timestamp minus the clock.

use std::sync::atomic::AtomicU64;

use crate::model::layout::MAX_TICK_MS;
use crate::model::time::{MonotonicTime, VirtualClock, WallTime};

/// How far a burst of IDs may run ahead of the clock.
pub const MAX_CLOCK_DRIFT_MS: i64 = 1000;
// The lower bound is rounded up to a whole tick, which must not take an ID past the maximum drift.
const _: () = assert!(MAX_TICK_MS <= MAX_CLOCK_DRIFT_MS);

/// How far a high-water mark can be ahead of a correct clock: the IDs' drift and the mark's margin add up to 3 s, and
/// another server's clock may differ. A mark that is further ahead means that a clock is or was wrong.
pub const MAX_MARK_DRIFT_MS: i64 = 5000;

#[derive(Default)]
#[repr(C)]
pub struct RateLimiter {
    /// Normally equal to the wall clock. While that is behind the IDs, this advances with the monotonic clock instead,
    /// so callers keep the layout's rate and do not stall.
    ///
    /// Callers race to update it. That can briefly lower or raise the rate, and uniqueness never depends on it.
    clock: VirtualClock,
    pub wait_count: AtomicU64,
}

impl RateLimiter {
    /// Returns the exclusive upper bound on timestamps, given the timestamp of the `next` ID.
    ///
    /// `monotonic` must be read after `now` and `next`, or a delay between the reads becomes extra drift.
    pub fn update(&self, now: WallTime, next: WallTime, tick_ms: i64, monotonic: MonotonicTime) -> WallTime {
        // The minimum keeps every wait within a tick. The maximum stops this clock at the IDs, so that idle time lets
        // the wall clock catch up.
        let time =
            self.clock.read(monotonic).clamp(now.max(next - MAX_CLOCK_DRIFT_MS - tick_ms), now.max(next));
        self.clock.set(time, monotonic);
        time + MAX_CLOCK_DRIFT_MS
    }
}
