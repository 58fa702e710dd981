//! Runs the checks of ID generation without generating an ID.

use std::io;

use super::allocate::compute_next_timestamp;
use super::environment::Environment;
use super::lower_bound::{check_clock_and_mark, peek_state};
use super::mark_file::build_io_error;
use super::rate_limit::{MAX_CLOCK_DRIFT_MS, MAX_MARK_DRIFT_MS};
use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::model::time::WallTime;

pub struct Health {
    /// How far a new ID's timestamp would be ahead of the clock.
    pub id_drift_ms: i64,
    /// How far the higher of the file's high-water mark and the database's is ahead of the clock.
    pub mark_drift_ms: i64,
    /// The error that generating an ID would raise.
    pub error: Option<Error>,
}

/// Returns a message and a hint if new IDs are `id_drift_ms` ahead of the clock, and no correct clock explains that.
pub fn describe_drift(id_drift_ms: i64, is_standby: bool) -> Option<(String, String)> {
    let hint = if is_standby {
        "Correct this server's clock if it is wrong. If the primary's clock was ahead, a promotion continues from that \
         time, even after snowflake_repair_clock() there."
    } else {
        "Correct the server's clock if it is wrong. Then, as a superuser, run: SELECT snowflake_repair_clock();"
    };
    (id_drift_ms > MAX_MARK_DRIFT_MS)
        .then(|| (format!("new IDs are dated {} s in the future", id_drift_ms / 1000), hint.into()))
}

/// Checks a generator of `layout` whose counter is at `counter_value`.
pub fn check_health(env: &impl Environment, layout: &Layout, counter_value: u64) -> Health {
    let (page, now) = (env.read_page(), env.now());
    let peeked = peek_state(env, now);
    let mut state = *peeked.as_ref().unwrap_or(&env.read_state());
    let mark = page.as_ref().map_or(WallTime(0), |page| page.high_water_mark).max(state.persisted_mark);

    let check = || -> Result<()> {
        state = check_clock_and_mark(env, page?, peeked?, now)?.state;
        compute_next_timestamp(layout, counter_value, state.min_timestamp, now)?;
        let errno = state.write_errno;
        if errno == 0 { Ok(()) } else { Err(build_io_error("write", io::Error::from_raw_os_error(errno))) }
    };
    let error = check().err();
    // Generation waits until the lower bound is within the maximum drift, unless it is too far ahead to wait for.
    let drift_ms = (state.min_timestamp - now).min(MAX_CLOCK_DRIFT_MS).max(state.drifted_min_timestamp - now);
    Health { id_drift_ms: drift_ms.max(0), mark_drift_ms: (mark - now).max(0), error }
}

/// Returns the error that the clock or a high-water mark would cause for a new generator of `layout`.
pub fn check_can_generate(env: &impl Environment, layout: &Layout) -> Result<()> {
    let (page, now) = (env.read_page()?, env.now());
    let check = check_clock_and_mark(env, page, peek_state(env, now)?, now)?;
    compute_next_timestamp(layout, 0, check.state.min_timestamp, now).map(drop)
}
