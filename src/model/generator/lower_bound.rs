//! The lower bound, `min_timestamp`: this incarnation's IDs start from it, so they are above all earlier IDs.
//!
//! Five things raise it, and only a repair lowers it.
//!
//! - **The high-water mark in the file** covers this server's earlier incarnations, whatever the clock shows.
//! - **The startup time** covers a predecessor that left no record here: an old primary whose last WAL never arrived,
//!   or the source of a snapshot. It had stopped by the time W at which this incarnation became writable. Its clock was
//!   at most 1 s ahead of ours, and its IDs less than 1 s ahead of its clock. So they are all below W + 2 s.
//! - **The high-water mark in a database's page**, if another writer set it, covers the rows that arrived with it.
//! - **A new lease** raises it to the lease's start, and above the IDs of the previous node.
//! - **A renewal of the mark** raises it above a gap that it records, or a used range that it skips (`history.rs`).
//!
//! The second argument requires that IDs are at most 1 s ahead of a correct clock, even just after a start. So callers
//! wait for a lower bound that is a few seconds ahead. One that is further ahead means a wrong clock, and is used at
//! once.

use super::environment::{Environment, MarkPage, Startup, WatermarkState};
use super::mark_file::MarkFile;
use super::rate_limit::{MAX_CLOCK_DRIFT_MS, MAX_MARK_DRIFT_MS};
use super::writer_id::Writer;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY_MS, MonotonicTime, WallTime};

/// How far a predecessor's IDs can be ahead of this server's clock: 1 s of clock skew, plus their own drift.
const MAX_PREDECESSOR_DRIFT_MS: i64 = 1000 + MAX_CLOCK_DRIFT_MS;

/// The lower bound that one database requires.
pub struct LowerBoundCheck {
    /// A copy of the shared state, with that lower bound.
    pub state: WatermarkState,
    /// Whether it is above the shared one.
    is_raised: bool,
    /// How long this database must wait before it may raise the shared one.
    database_wait_ms: i64,
    monotonic: MonotonicTime,
}

impl WatermarkState {
    pub(super) fn set_min_timestamp(
        &mut self,
        min_timestamp: WallTime,
        now: WallTime,
        monotonic: MonotonicTime,
    ) {
        self.min_timestamp = min_timestamp;
        if min_timestamp > now + MAX_MARK_DRIFT_MS {
            self.drifted_min_timestamp = min_timestamp;
        } else {
            self.ready_at = self.ready_at.max(monotonic + (min_timestamp - MAX_CLOCK_DRIFT_MS - now) + 1);
        }
    }

    /// Makes the IDs of a new node, which is valid from `start`, higher than all IDs of this incarnation.
    pub fn change_node(&mut self, start: WallTime, now: WallTime, monotonic: MonotonicTime) {
        let min_timestamp = self.persisted_mark.max(start);
        if min_timestamp > self.min_timestamp {
            self.set_min_timestamp(min_timestamp, now, monotonic);
        }
    }

    /// Returns the mark of `page` if it may cover IDs that the history does not record, and otherwise 0.
    pub(super) fn get_foreign_mark(&self, page: MarkPage) -> WallTime {
        let mark = page.high_water_mark;
        let is_recorded = match page.writer {
            Writer::ThisIncarnation => true,
            // The last two conditions detect a file that is older than the page, as in a base backup.
            Writer::OtherIncarnation => {
                page.lsn > self.history.origin.lsn
                    && mark <= self.loaded_max_mark
                    && !self.history.is_inside_gap(mark)
            }
            Writer::OtherSystem | Writer::User => false,
        };
        if is_recorded { WallTime(0) } else { mark }
    }

    /// Returns `now`, or an estimate from the persisted mark while the clock is behind the IDs.
    fn estimate_time(&self, now: WallTime, monotonic: MonotonicTime) -> WallTime {
        let min_write_time = self.persisted_mark - MAX_MARK_DRIFT_MS;
        if min_write_time <= now { now } else { min_write_time + (monotonic - self.persisted_at) }
    }
}

/// Returns a timestamp above the IDs of any predecessor with a healthy clock.
pub(super) fn compute_predecessor_bound(startup: Startup, now: WallTime) -> WallTime {
    // A startup time in the future was read from a clock that has since been set back.
    startup.writable_since.map_or(now, |since| since.min(now)) + MAX_PREDECESSOR_DRIFT_MS
}

/// Returns the shared state or, if that is not loaded yet, its initial value, which this does not store.
pub(super) fn peek_state(env: &impl Environment, now: WallTime) -> Result<WatermarkState> {
    if let state @ WatermarkState { is_loaded: true, .. } = env.read_state() {
        return Ok(state);
    }
    let (contents, startup) = (env.read_file()?, env.get_startup());
    let file = MarkFile::take_over(contents, env.get_system_identifier(), env.get_wal_position());
    let (mark, monotonic) = (file.high_water_mark, env.read_monotonic_clock());
    if file.system_identifier.is_some_and(|identifier| identifier != env.get_system_identifier()) {
        return Err(Error::UnconfirmedCopy);
    }
    env.clock_monitor().expected_time.advance_to(file.history.max_mark, monotonic);

    // Creating the extension writes a file, so a missing one has been lost.
    let is_new_cluster = contents.is_some() && mark == WallTime(0) && startup.is_clean;
    let predecessor_bound =
        if is_new_cluster { WallTime(0) } else { compute_predecessor_bound(startup, now) };

    let mut state = WatermarkState { persisted_mark: mark, persisted_at: monotonic, ..Default::default() };
    (state.history, state.loaded_max_mark) = (file.history, file.history.max_mark);
    state.is_node_confirmed = file.is_node_confirmed;
    state.set_min_timestamp(mark.max(predecessor_bound), now, monotonic);
    Ok(state)
}

/// Returns the shared state. The first caller whose clock has not jumped initializes it.
pub fn load_state(env: &impl Environment, now: WallTime) -> Result<WatermarkState> {
    let initial = peek_state(env, now)?;
    if initial.is_loaded {
        return Ok(initial);
    }
    env.clock_monitor().check_jump(now, env.read_monotonic_clock(), env.accepts_future_mark())?;
    Ok(env.update_state(|state| {
        if !state.is_loaded {
            let is_node_confirmed = state.is_node_confirmed || initial.is_node_confirmed;
            *state = WatermarkState { is_loaded: true, is_node_confirmed, ..initial };
        }
        *state
    }))
}

/// Validates the clock and a database's high-water mark, and changes nothing.
///
/// `page` must be read before `state`: a backend raises the lower bound before it writes its writer ID to the page.
pub fn check_clock_and_mark(
    env: &impl Environment,
    page: MarkPage,
    mut state: WatermarkState,
    now: WallTime,
) -> Result<LowerBoundCheck> {
    let (monotonic, is_accepted) = (env.read_monotonic_clock(), env.accepts_future_mark());
    env.clock_monitor().check_jump(now, monotonic, is_accepted)?;
    // A standby that was created before its primary had the extension has no file to show that it is a copy.
    if page.writer == Writer::OtherSystem && !state.is_node_confirmed {
        return Err(Error::UnconfirmedCopy);
    }

    let (mark, mut database_wait_ms) = (state.get_foreign_mark(page), 0);
    let is_raised = mark > state.min_timestamp;
    if is_raised {
        let (max_mark, max_drift) = match page.writer {
            Writer::User => (now.max(state.persisted_mark) + MAX_MARK_DRIFT_MS, "5 s"),
            _ => (now.max(env.clock_monitor().expected_time.read(monotonic)) + DAY_MS, "a day"),
        };
        if mark > max_mark && !is_accepted {
            return Err(Error::MarkTooFarAhead { mark, clock: now, max_drift });
        } else if mark <= max_mark && page.writer == Writer::User {
            // All databases share the lower bound, so a user's mark raises it only once that affects no other
            // database's IDs. Layouts round it up to a tick, which is at most `MAX_CLOCK_DRIFT_MS`.
            database_wait_ms = mark + MAX_CLOCK_DRIFT_MS - state.estimate_time(now, monotonic);
            state.min_timestamp = mark;
        } else {
            state.set_min_timestamp(mark, now, monotonic);
        }
    }
    Ok(LowerBoundCheck { state, is_raised, database_wait_ms, monotonic })
}

impl LowerBoundCheck {
    /// Records the clock, and raises the shared lower bound if allowed. Returns the milliseconds to wait, if any.
    pub fn apply_min_timestamp(&self, env: &impl Environment, now: WallTime) -> Option<i64> {
        if self.database_wait_ms > 0 {
            return Some(self.database_wait_ms);
        }
        let (expected_time, required) = (&env.clock_monitor().expected_time, &self.state);
        expected_time.advance_to(now, self.monotonic);
        if self.is_raised {
            if env.accepts_future_mark() {
                expected_time.advance_to(required.min_timestamp, self.monotonic);
            }
            env.update_state(|state| {
                state.min_timestamp = state.min_timestamp.max(required.min_timestamp);
                state.ready_at = state.ready_at.max(required.ready_at);
                state.drifted_min_timestamp = state.drifted_min_timestamp.max(required.drifted_min_timestamp);
            });
        }
        Some(required.ready_at - self.monotonic).filter(|&wait_ms| wait_ms > 0)
    }
}
