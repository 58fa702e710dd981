//! ID allocation: the slow path validates a range of counter values, and the fast path allocates from it atomically.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::environment::{Environment, WaitEvent};
use super::grace_period::get_grace_time;
use super::high_water_mark::{MarkRequest, ensure_mark_persisted};
use super::lower_bound::{check_clock_and_mark, load_state};
use super::slots::Slot;
use crate::model::counter::{Atomic, Counter};
use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::model::time::WallTime;

/// Counter values whose timestamps are at or above the statement's start and the lower bound, and below the rate limit,
/// a durable high-water mark and the end of any lease.
///
/// A range becomes stale when the clock ticks, and its backend then requests a new one. Only a repair makes a range
/// unsafe, and it first waits until no backend uses one.
#[derive(Clone, Copy)]
pub struct AllocationRange {
    start: u64,
    end: u64,
}

impl AllocationRange {
    pub fn is_at_or_after(&self, layout: &Layout, time: WallTime) -> bool {
        self.start >= layout.to_counter_value_ceil(time)
    }

    /// Allocates up to `max` counter values, or none if the range is exhausted.
    #[inline(always)]
    pub fn allocate(&self, counter: &Counter<impl Atomic>, layout: &Layout, max: u64) -> Option<Range<u64>> {
        counter.allocate(self.start..self.end, layout.sequence_mask(), max)
    }
}

/// Allocates from 1 to `max_count` counter values, waiting if necessary. Also returns the range that contains them.
pub fn allocate_range(
    env: &impl Environment,
    slot: &Slot<impl Atomic>,
    layout: &Layout,
    max_count: u64,
) -> Result<(Range<u64>, AllocationRange)> {
    loop {
        if let AllocationResult::Range(range) = try_reserve_range(env, slot, layout, WallTime(i64::MAX))?
            && let Some(values) = range.allocate(&slot.counter, layout, max_count)
        {
            return Ok((values, range));
        }
    }
}

/// Returns the first counter value that the clock and the lower bound allow, and the timestamp of the next ID of a
/// counter that is at `counter_value`.
pub(super) fn compute_next_timestamp(
    layout: &Layout,
    counter_value: u64,
    min_timestamp: WallTime,
    clock: WallTime,
) -> Result<(u64, WallTime)> {
    let start = layout.to_counter_value(clock).max(layout.to_counter_value_ceil(min_timestamp));
    let (next, end) = (counter_value.max(start), layout.end());
    if clock >= end {
        Err(Error::LayoutEnded { end, time_bits: layout.time_bits, tick_ms: layout.tick_ms })
    } else if next >= layout.end_counter_value() {
        Err(Error::LayoutExhausted { clock, end })
    } else if next == 0 && clock < layout.epoch {
        Err(Error::ClockBeforeEpoch { clock, epoch: layout.epoch })
    } else {
        Ok((start, layout.to_timestamp(next)))
    }
}

pub enum AllocationResult {
    Range(AllocationRange),
    /// The caller has slept, and must retry.
    Retry,
    LeaseExhausted,
}

/// Returns a range whose timestamps are before `lease_end`, or sleeps if there is none yet.
pub fn try_reserve_range(
    env: &impl Environment,
    slot: &Slot<impl Atomic>,
    layout: &Layout,
    lease_end: WallTime,
) -> Result<AllocationResult> {
    loop {
        let page = env.read_page()?;
        // The clock is read after any wait for DDL.
        let now = env.now();
        let grace_time = get_grace_time(env).map(|time| time.min(now));

        let check = check_clock_and_mark(env, page, load_state(env, now)?, now)?;
        let (state, id_time) = (&check.state, grace_time.unwrap_or(now));
        if state.is_repairing {
            // A repair holds the lock, so a flag that is still set under it is that of an interrupted one.
            env.with_renewal_lock(true, || env.update_state(|state| state.is_repairing = false));
            return Ok(AllocationResult::Retry);
        }
        let (start, next) =
            compute_next_timestamp(layout, slot.counter.peek(), state.min_timestamp, id_time)?;
        if let Some(wait_ms) = check.apply_min_timestamp(env, now) {
            return env.sleep(WaitEvent::MarkAhead, wait_ms).map(|()| AllocationResult::Retry);
        } else if next >= lease_end {
            return Ok(AllocationResult::LeaseExhausted);
        }

        // The rate limit is applied first, so that no layout's ticks can push the high-water mark further ahead.
        let (time, tick_ms) = (now.max(state.drifted_min_timestamp), layout.tick_ms.into());
        let limit = slot.rate_limiter.update(time, next, tick_ms, env.read_monotonic_clock());
        if next >= limit {
            slot.rate_limiter.wait_count.fetch_add(1, Relaxed);
            return env.sleep(WaitEvent::RateLimit, next - limit + 1).map(|()| AllocationResult::Retry);
        }

        let request = MarkRequest { page, state, now, grace_time, next };
        let Some(mark) = ensure_mark_persisted(env, &request)? else { continue };
        if let Some(event) = env.clock_monitor().record_drift(env.read_wall_clock(), next) {
            env.log_clock_event(event);
        }
        // From here until it allocates, the caller must not check for interrupts: a repair waits for that.
        if env.read_state().repair_count != state.repair_count {
            return Ok(AllocationResult::Retry);
        }
        let end = layout.to_counter_value_ceil(limit.min(mark).min(lease_end));
        return Ok(AllocationResult::Range(AllocationRange { start, end }));
    }
}
