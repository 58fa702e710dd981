//! Returns new IDs to the present after the clock was ahead, by moving the mark back into a gap of the [`history`].
//!
//! The pages are not lowered, so a standby or a dump stays above every ID. The counters must move back, which makes
//! the ranges that backends have reserved unsafe. So the repair, under the renewal lock:
//!
//! 1. Sets `is_repairing` and increments `repair_count`. A backend that sees the flag waits for the lock, and one that
//!    sees the count change discards the range that it was reserving.
//! 2. Waits until no backend can allocate from an earlier range.
//! 3. Writes the file, resets the counters, and lowers the shared mark and the lower bound.
//!
//! A cancel or an error before the end leaves the counters as they were, and the next backend to acquire the lock
//! clears the flag. After a crash, the old file and the new one are both valid.
//!
//! [`history`]: super::history

use super::environment::{Environment, MarkPage, WatermarkState};
use super::high_water_mark::write_state;
use super::lower_bound::{check_clock_and_mark, compute_predecessor_bound, load_state};
use super::rate_limit::MAX_MARK_DRIFT_MS;
use crate::model::error::{Error, Result};
use crate::model::lease::state::LeaseEnvironment;
use crate::model::time::WallTime;

/// What a repair needs from a server, in addition to what ID generation needs.
pub trait RepairEnvironment: LeaseEnvironment {
    /// Returns once every cached range is stale, and every backend has checked for interrupts since. No backend does
    /// that between validating a range and allocating from it.
    fn wait_for_backends(&self) -> Result<()>;
    /// Resets the counter of each generator whose last ID has a timestamp of `min_timestamp` or later.
    fn reset_counters(&self, min_timestamp: WallTime);
}

pub fn repair_clock(env: &impl RepairEnvironment) -> Result<()> {
    let page = env.read_page()?;
    load_state(env, env.read_wall_clock())?;
    env.with_renewal_lock(true, || repair_under_lock(env, page))
        .expect("a caller that waits acquires the lock")
}

fn repair_under_lock(env: &impl RepairEnvironment, page: MarkPage) -> Result<()> {
    // A call that is rejected stops no backend.
    plan_repair(env, page)?;
    env.update_state(|state| (state.is_repairing, state.repair_count) = (true, state.repair_count + 1));
    env.wait_for_backends()?;

    let repaired = plan_repair(env, page)?;
    write_state(env, &repaired)?;
    env.reset_counters(repaired.persisted_mark);
    let (clock, monotonic) = (env.read_wall_clock(), env.read_monotonic_clock());
    env.update_lease_state(|lease, state| {
        // The lease may start after the new lower bound. The count makes the worker discard one that it is renewing.
        (lease.active, lease.renewable) = Default::default();
        state.repair_count += 1;
        (state.persisted_mark, state.history) = (repaired.persisted_mark, repaired.history);
        (state.persisted_at, state.write_errno) = (monotonic, 0);
        (state.drifted_min_timestamp, state.is_repairing) = (WallTime(0), false);
        state.set_min_timestamp(repaired.persisted_mark, clock, monotonic);
    });
    env.clock_monitor().clear_drift().into_iter().for_each(|event| env.log_clock_event(event));
    Ok(())
}

/// Returns a copy of the shared state, with the mark and the history that a repair would leave.
fn plan_repair(env: &impl Environment, page: MarkPage) -> Result<WatermarkState> {
    // Not `now`: the transaction may have started while the clock was ahead.
    let clock = env.read_wall_clock();
    let mut state = check_clock_and_mark(env, page, env.read_state(), clock)?.state;
    let mark = state.persisted_mark.max(state.min_timestamp);
    if mark <= clock + MAX_MARK_DRIFT_MS {
        return Err(Error::NothingToRepair { clock });
    }
    let foreign_mark = state.get_foreign_mark(page);
    state.history.shrink_gaps(foreign_mark);
    let time = clock.max(compute_predecessor_bound(env.get_startup(), clock));
    let new_mark = state.history.rewind_mark(time).filter(|_| foreign_mark <= time + MAX_MARK_DRIFT_MS);
    state.persisted_mark = new_mark.ok_or(Error::NoUnusedRange { clock, mark })?;
    Ok(state)
}
