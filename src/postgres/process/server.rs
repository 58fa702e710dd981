//! The server's identity, and how its current incarnation started.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use pgrx::pg_sys;
#[cfg(before_pg16)]
use pgrx::pg_sys::pgstat_fetch_stat_local_beentry as get_process_status;
#[cfg(not(before_pg16))]
use pgrx::pg_sys::pgstat_get_local_beentry_by_index as get_process_status;

use super::clock;
use crate::model::generator::environment::Startup;
use crate::model::generator::history::WalPosition;
use crate::model::time::{MonotonicTime, WallTime};

pub fn get_system_identifier() -> u64 {
    // SAFETY: reads the control file's copy in shared memory.
    unsafe { pg_sys::GetSystemIdentifier() }
}

/// The end of the flushed WAL, or zeros during recovery.
pub fn get_wal_position() -> WalPosition {
    let mut position = WalPosition::default();
    // SAFETY: these read shared memory. The position is read only outside recovery, as it must be.
    unsafe {
        if !pg_sys::RecoveryInProgress() {
            position.lsn = pg_sys::GetFlushRecPtr(&raw mut position.timeline);
        }
    }
    position
}

/// The host, the port and the postmaster's PID, for the registry's list of lease holders. The registry identifies a
/// server by this form.
pub fn get_display_name() -> String {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    // SAFETY: both are set before any backend starts.
    let (port, pid) = unsafe { (pg_sys::PostPortNumber, pg_sys::PostmasterPid) };
    format!("{}:{port}, postmaster {pid}", host.trim())
}

/// Whether the cluster was ever promoted, and whether this incarnation began with recovery: of a crash, a backup or a
/// standby. `None` during recovery.
fn get_recovery_history() -> Option<(bool, bool)> {
    // SAFETY: these read shared memory. The timeline is read only outside recovery, as it must be.
    unsafe {
        let has_replayed_wal = || pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut()) != 0;
        (!pg_sys::RecoveryInProgress()).then(|| (pg_sys::GetWALInsertionTimeLine() > 1, has_replayed_wal()))
    }
}

pub fn is_standby() -> bool {
    get_recovery_history().is_none()
}

pub fn get_startup() -> Startup {
    let Some((was_promoted, has_replayed_wal)) = get_recovery_history() else { return Startup::default() };
    Startup { writable_since: get_wal_writer_start(), is_clean: !was_promoted && !has_replayed_wal }
}

/// When this incarnation became writable, if it began with recovery. A restored backup looks like a crash.
pub fn get_recovery_end() -> Option<WallTime> {
    let (_, has_replayed_wal) = get_recovery_history()?;
    has_replayed_wal.then(|| get_wal_writer_start().unwrap_or_else(clock::read_wall))
}

/// Changes with a promotion, and when the data directory's files are copied. A block-level snapshot keeps it.
pub fn get_storage_identity() -> String {
    let file = fs::metadata("global/pg_control").ok();
    let created = file.as_ref().and_then(|file| file.created().ok()?.duration_since(UNIX_EPOCH).ok());
    let (inode, created_ns) = (file.map_or(0, |file| file.ino()), created.unwrap_or_default().as_nanos());
    format!("{} {} {inode} {created_ns}", get_system_identifier(), get_wal_position().timeline)
}

/// A smart shutdown signals no backend, and shows only in the status line of the postmaster's lock file.
pub fn is_shutting_down() -> bool {
    fs::read("postmaster.pid").is_ok_and(|contents| contents.ends_with(b"\nstopping\n"))
}

/// The postmaster starts a WAL writer whenever recovery ends.
fn get_wal_writer_start() -> Option<WallTime> {
    // SAFETY: the entries, numbered from 1, are this backend's own copy, and are read before it is discarded.
    unsafe {
        let start = (1..=pg_sys::pgstat_fetch_stat_numbackends())
            .filter_map(|index| get_process_status(index).as_ref())
            .find(|process| process.backendStatus.st_backendType == pg_sys::BackendType::B_WAL_WRITER)
            .map(|process| clock::from_timestamptz(process.backendStatus.st_proc_start_timestamp) + 1);
        // Otherwise pg_stat_activity would show this snapshot for the rest of the caller's transaction.
        pg_sys::pgstat_clear_backend_activity_snapshot();
        start
    }
}

/// Without Linux's `/proc`, the monotonic time is 0. That only allows a larger clock jump before the first ID.
pub fn get_postmaster_start() -> (WallTime, MonotonicTime) {
    // SAFETY: both variables are set before any backend starts, and `sysconf` accepts any name.
    let (start, pid, ticks_per_second) =
        unsafe { (pg_sys::PgStartTime, pg_sys::PostmasterPid, libc::sysconf(libc::_SC_CLK_TCK)) };
    // `starttime` is field 22 of proc_pid_stat(5). Field 2, the name in parentheses, may contain spaces.
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let ticks = stat.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(22 - 3)?.parse::<i64>().ok());
    (clock::from_timestamptz(start), MonotonicTime(ticks.unwrap_or(0) * 1000 / ticks_per_second))
}
