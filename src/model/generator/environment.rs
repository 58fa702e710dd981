//! What ID generation needs from a server, as seen by one backend.

use std::cell::Cell;

use super::clock_monitor::{ClockEvent, ClockMonitor};
use super::history::{History, WalPosition};
use super::mark_file::MarkFile;
use super::writer_id::Writer;
use crate::model::error::Result;
use crate::model::time::{MonotonicTime, WallTime};

/// The high-water mark of the backend's database, as read from the page of its sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MarkPage {
    pub high_water_mark: WallTime,
    /// The value cannot identify the writer: another database may already have a higher mark.
    pub writer: Writer,
    pub lsn: u64,
}

/// An incarnation's lower bound and persisted high-water mark, with what qualifies them. It is in shared memory.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct WatermarkState {
    /// The lower bound: no new ID has an earlier timestamp.
    pub min_timestamp: WallTime,
    /// When the clock will be within `MAX_CLOCK_DRIFT_MS` of `min_timestamp`. Generation waits until then.
    pub ready_at: MonotonicTime,
    /// The maximum `min_timestamp` that was too far ahead to wait for. The rate limit uses it in place of the clock.
    pub drifted_min_timestamp: WallTime,
    /// The high-water mark in the file, and when it was written or read.
    pub persisted_mark: WallTime,
    pub persisted_at: MonotonicTime,
    /// The history in the file.
    pub history: History,
    /// The history's highest mark when the file was read.
    pub loaded_max_mark: WallTime,
    /// How long the last renewal took to write the file.
    pub write_duration_ms: i64,
    /// Incremented when a repair starts, and when it ends. That invalidates all earlier copies of this state.
    pub repair_count: u32,
    /// Nonzero if the last write of the file failed.
    pub write_errno: i32,
    /// Whether the file has been read.
    pub is_loaded: bool,
    /// Whether a superuser has confirmed that no other server uses this server's node.
    pub is_node_confirmed: bool,
    /// Whether a repair is running, or was interrupted.
    pub is_repairing: bool,
}

/// How an incarnation started.
#[derive(Clone, Copy, Default)]
pub struct Startup {
    /// When it began to accept writes, or soon after. `None` if that has only just happened, or has not yet.
    pub writable_since: Option<WallTime>,
    /// Whether it followed a clean shutdown, in a cluster that has never been promoted.
    pub is_clean: bool,
}

/// Until `end`, the statement that began at `statement_start` generates IDs as if the clock read `time`.
#[derive(Clone, Copy)]
pub struct GracePeriod {
    pub statement_start: WallTime,
    pub time: WallTime,
    pub end: MonotonicTime,
}

/// What a process waits for, as shown in `pg_stat_activity`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitEvent {
    RateLimit,
    /// For the clock to approach a high-water mark.
    MarkAhead,
    MarkWrite,
    /// For the lease worker to acquire or renew a lease.
    Lease,
    Registry,
    WorkerIdle,
}

pub trait Clock {
    /// May lag by a kernel tick.
    fn read_wall_clock(&self) -> WallTime;
    fn read_monotonic_clock(&self) -> MonotonicTime;
    /// The start of the statement, or of the transaction if that is later. No new ID has an earlier timestamp.
    fn get_statement_start(&self) -> WallTime;
    /// The wall clock, or the statement's start if that is later.
    fn now(&self) -> WallTime {
        self.read_wall_clock().max(self.get_statement_start())
    }
    fn sleep(&self, event: WaitEvent, duration_ms: i64) -> Result<()>;
}

/// The two durable copies of the high-water mark: the database's page, and the server's file.
pub trait MarkStorage {
    fn read_page(&self) -> Result<MarkPage>;
    /// Writes `mark` and this incarnation's writer ID to the page, if the page still equals `expected`.
    fn replace_page(&self, expected: MarkPage, mark: WallTime) -> Result<()>;
    fn flush_wal(&self, lsn: u64) -> Result<()>;
    /// The maximum mark whose WAL this backend has flushed.
    fn flushed_mark(&self) -> &Cell<WallTime>;
    /// This backend's latest grace period.
    fn grace_period(&self) -> &Cell<Option<GracePeriod>>;

    fn read_file(&self) -> Result<Option<MarkFile>>;
    /// Writes the file durably. A crash leaves the old contents or the new.
    fn write_file(&self, file: MarkFile) -> Result<()>;
    /// Runs `action` under the server-wide lock on the file. Unless `should_wait`, returns `None` if the lock is held.
    /// `action` must not access a page, because a backend that is waiting here may hold the page's lock.
    fn with_renewal_lock<R>(&self, should_wait: bool, action: impl FnOnce() -> R) -> Option<R>;
}

pub trait Environment: Clock + MarkStorage {
    fn get_startup(&self) -> Startup;
    fn get_system_identifier(&self) -> u64;
    /// The end of the flushed WAL.
    fn get_wal_position(&self) -> WalPosition;
    /// Whether a superuser has accepted a high-water mark or a clock that is far in the future.
    fn accepts_future_mark(&self) -> bool;

    fn read_state(&self) -> WatermarkState;
    /// Runs `action` under the state's exclusive lock. It must not block.
    fn update_state<R>(&self, action: impl FnOnce(&mut WatermarkState) -> R) -> R;
    fn clock_monitor(&self) -> &ClockMonitor;
    fn log_clock_event(&self, event: ClockEvent);
}
