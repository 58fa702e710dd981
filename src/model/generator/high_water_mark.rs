//! The high-water mark: a durable timestamp above that of every generated ID. After a crash or a restart, IDs continue
//! from it, so they cannot repeat even if the clock has been set back.
//!
//! It is stored twice. A file in the data directory covers all databases of this server after a restart. The page of
//! each database's sequence `snowflake_mark` accompanies its rows to other servers, through WAL and dumps. Before this
//! incarnation writes a page, the lower bound covers the page's old value and the file covers its new value. So a
//! backend that finds this incarnation's writer ID in the page only has to flush the page's WAL. A repair lowers only
//! the file's mark, so IDs stay below the lower of the two.
//!
//! The mark is set 2 s ahead of the clock and renewed when 1 s is left, so only the renewing backend waits for I/O:
//!
//! | Clock | File | Page | What happens |
//! | --- | --- | --- | --- |
//! | 10.0 | 12.0 | 12.0 | Both are durable. Every backend may generate IDs below 12.0. |
//! | 11.0 | 13.0 | 12.0 | One backend acquires the renewal lock, and writes and syncs the file. The others continue. |
//! | 11.0 | 13.0 | 13.0 | It writes the page, and does not flush the WAL. IDs must still be below 12.0. |
//! | 12.0 | 13.0 | 13.0 | Each backend flushes that WAL, which some commit has usually done, and passes 12.0. |
//!
//! The next renewal is due at about that time. A crash at any step leaves a file that is above every ID. A standby that
//! has a row also has a page above the row's ID, because the page precedes the row in WAL. On an idle server the mark
//! is behind the clock, so the next caller writes the file, and writes and flushes the page, before it gets an ID.

use super::environment::{Environment, MarkPage, WatermarkState};
use super::grace_period::wait_for_storage;
use super::history::MIN_MARGIN_MS;
use super::mark_file::MarkFile;
use super::writer_id::Writer;
use crate::model::error::{Error, Result};
use crate::model::time::WallTime;

/// How far the high-water mark is set ahead of the last ID, and so how much time a restart skips.
const MAX_MARGIN_MS: i64 = 2000;

/// What one attempt to reserve a range has read.
pub(super) struct MarkRequest<'a> {
    pub page: MarkPage,
    pub state: &'a WatermarkState,
    pub now: WallTime,
    /// The earlier clock reading that the statement keeps during a grace period.
    pub grace_time: Option<WallTime>,
    /// The next ID's timestamp.
    pub next: WallTime,
}

/// Returns a durable high-water mark above the next ID's timestamp, or `None` if the page must be read again.
pub(super) fn ensure_mark_persisted(
    env: &impl Environment,
    request: &MarkRequest,
) -> Result<Option<WallTime>> {
    let &MarkRequest { page, state, now, grace_time, next } = request;
    let id_time = grace_time.unwrap_or(now);
    // The margin grows with the distance from the lower bound, so that a server in a crash loop, with its clock behind,
    // does not gain a whole margin at each start.
    let margin_ms = (2 * (next - state.min_timestamp)).clamp(MIN_MARGIN_MS, MAX_MARGIN_MS);
    let threshold = (id_time + MAX_MARGIN_MS / 2).max(next + margin_ms / 2);

    // After a repair, a page in the future covers the file's mark only if it has the history's highest mark.
    let mark = page.high_water_mark.min(state.persisted_mark);
    let is_page_stale = page.high_water_mark > mark && page.high_water_mark < state.history.max_mark;

    // With half of the margin left, one caller renews while the others continue. They block only at the mark itself.
    let must_wait = page.writer != Writer::ThisIncarnation || mark <= next || is_page_stale;
    if must_wait || (grace_time.is_none() && mark < threshold) {
        let queued_at = env.read_monotonic_clock();
        let renew = || {
            // Adding the wait for the lock makes one write cover every queued caller. A new reading of the wall clock
            // would do that too, but could contain an unchecked jump.
            let time = now + (env.read_monotonic_clock() - queued_at);
            renew_file(env, request, threshold, (time + MAX_MARGIN_MS).max(next + margin_ms))
        };
        let is_file_current =
            state.persisted_mark >= threshold && !state.history.has_gap_below(state.get_foreign_mark(page));
        let renewal = match is_file_current {
            true => Some(Ok(Some(state.persisted_mark))),
            false => wait_for_storage(env, id_time, || env.with_renewal_lock(must_wait, renew)),
        };
        if let Some(renewal) = renewal {
            // Outside the renewal lock: the page may wait for DDL, which must not block other databases.
            if let Some(file_mark) = renewal? {
                let is_in_future = page.high_water_mark > file_mark;
                let new_mark = if is_in_future { env.read_state().history.max_mark } else { file_mark };
                if page.writer != Writer::ThisIncarnation || new_mark > page.high_water_mark {
                    env.replace_page(page, new_mark.max(page.high_water_mark))?;
                }
            }
            return Ok(None);
        }
    }

    // A page is visible before its WAL is flushed. The flush is deferred until IDs reach the previous mark, by which
    // time some commit has usually done it. A flushed mark above the page's is from before a `setval`.
    if !(next + 1..=page.high_water_mark).contains(&env.flushed_mark().get()) {
        wait_for_storage(env, id_time, || env.flush_wal(page.lsn))?;
        env.flushed_mark().set(page.high_water_mark);
    }
    Ok(Some(env.flushed_mark().get().min(mark)))
}

/// Advances the file's mark to `new_mark` if it is below `threshold`. Returns the file's mark, or `None` if a repair
/// has made `request` obsolete. The caller holds the renewal lock, which prevents a lower mark from being written last.
fn renew_file(
    env: &impl Environment,
    request: &MarkRequest,
    threshold: WallTime,
    new_mark: WallTime,
) -> Result<Option<WallTime>> {
    let mut renewed = env.read_state();
    if renewed.repair_count != request.state.repair_count {
        return Ok(None);
    }
    let foreign_mark = renewed.get_foreign_mark(request.page);
    let WatermarkState { persisted_mark: mark, history, write_duration_ms, .. } = &mut renewed;
    // Busy databases share one write.
    let min_timestamp = (*mark < threshold)
        .then(|| history.advance_mark(mark, new_mark, request.next.max(request.now), *write_duration_ms));
    // The page is about to be overwritten, so the file must record that its rows may be in the gaps.
    if history.has_gap_below(foreign_mark) || min_timestamp.is_some() {
        history.shrink_gaps(foreign_mark);
        let start = env.read_monotonic_clock();
        write_state(env, &renewed)?;
        let (clock, monotonic) = (env.read_wall_clock(), env.read_monotonic_clock());
        env.update_state(|state| {
            (state.persisted_mark, state.history) = (renewed.persisted_mark, renewed.history);
            (state.persisted_at, state.write_duration_ms, state.write_errno) =
                (monotonic, monotonic - start, 0);
            if let Some(min_timestamp) = min_timestamp.filter(|&time| time > state.min_timestamp) {
                state.set_min_timestamp(min_timestamp, clock, monotonic);
            }
        });
    }
    Ok(Some(renewed.persisted_mark))
}

/// Writes the mark and the history of `state` to the file, and records a failure. The caller holds the renewal lock.
pub(super) fn write_state(env: &impl Environment, state: &WatermarkState) -> Result<()> {
    let result = env.write_file(build_file(env, state));
    if let Err(Error::MarkFileAccess { cause, .. }) = &result {
        env.update_state(|state| state.write_errno = cause.raw_os_error().unwrap_or(0));
    }
    result
}

fn build_file(env: &impl Environment, state: &WatermarkState) -> MarkFile {
    let WatermarkState { persisted_mark: high_water_mark, is_node_confirmed, history, .. } = *state;
    MarkFile {
        high_water_mark,
        system_identifier: Some(env.get_system_identifier()),
        is_node_confirmed,
        history,
    }
}

/// Returns what this server would write to a file that has these `contents`. The caller holds the renewal lock.
fn get_current_file(env: &impl Environment, contents: Option<MarkFile>) -> MarkFile {
    let (state, system_identifier) = (env.read_state(), env.get_system_identifier());
    // Once the state is loaded, the file may contain a renewal whose sync failed.
    if state.is_loaded {
        return build_file(env, &state);
    }
    let file = MarkFile::take_over(contents, system_identifier, env.get_wal_position());
    MarkFile {
        system_identifier: Some(system_identifier),
        is_node_confirmed: state.is_node_confirmed,
        ..file
    }
}

/// Initializes a new page with the file's highest mark, which covers the rows that outlived a dropped extension.
///
/// A server with no file gets one with a mark of 0. That identifies a new cluster, and a copy from before the first ID.
pub fn initialize_page(env: &impl Environment) -> Result<()> {
    let read_mark = || -> Result<WallTime> {
        let contents = env.read_file()?;
        let file = get_current_file(env, contents);
        if contents.is_none() {
            env.write_file(file)?;
        }
        Ok(file.history.max_mark)
    };
    let mark = env.with_renewal_lock(true, read_mark).expect("a caller that waits acquires the lock")?;
    env.replace_page(env.read_page()?, mark)
}

/// Records a superuser's confirmation that no other server uses this server's node, although it may be a copy.
pub fn confirm_node(env: &impl Environment) -> Result<()> {
    let confirm = || {
        env.write_file(MarkFile { is_node_confirmed: true, ..get_current_file(env, env.read_file()?) })?;
        env.update_state(|state| state.is_node_confirmed = true);
        Ok(())
    };
    env.with_renewal_lock(true, confirm).expect("a caller that waits acquires the lock")
}
