//! Sleeping, and the wait events that `pg_stat_activity` shows.

use pgrx::pg_sys;

use crate::model::generator::environment::WaitEvent;

#[cfg(not(before_pg17))]
fn get_event_id(event: WaitEvent) -> u32 {
    let name = match event {
        WaitEvent::RateLimit => c"SnowflakeRateLimit",
        WaitEvent::MarkAhead => c"SnowflakeMarkAhead",
        WaitEvent::MarkWrite => c"SnowflakeMarkWrite",
        WaitEvent::Lease => c"SnowflakeLease",
        WaitEvent::Registry => c"SnowflakeRegistry",
        WaitEvent::WorkerIdle => c"SnowflakeKeeperIdle",
    };
    // SAFETY: the name is copied, and a name that is already registered returns its existing ID.
    unsafe { pg_sys::WaitEventExtensionNew(name.as_ptr()) }
}

#[cfg(before_pg17)]
fn get_event_id(_: WaitEvent) -> u32 {
    pg_sys::PG_WAIT_EXTENSION
}

pub fn with_wait_event<R>(event: WaitEvent, action: impl FnOnce() -> R) -> R {
    // SAFETY: this is the inline `pgstat_report_wait_start`, whose pointer is always valid.
    let report = |event_id| unsafe { pg_sys::my_wait_event_info.write_volatile(event_id) };
    report(get_event_id(event));
    let result = action();
    report(0);
    result
}

/// Sleeps until the timeout, or until the latch is set. A query cancel raises an error, and `SIGTERM` ends the lease worker.
pub fn sleep(event: WaitEvent, timeout_ms: i64) {
    wait_for_socket(event, -1, 0, timeout_ms);
}

/// Like `sleep`, but also wakes if `socket` has one of the `WL_SOCKET_*` events in `socket_flags`. Returns whether it has.
pub fn wait_for_socket(event: WaitEvent, socket: i32, socket_flags: u32, timeout_ms: i64) -> bool {
    let flags = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH | socket_flags;
    // SAFETY: the latch is this backend's, and no LWLock is held. On exit the kernel closes the socket.
    unsafe {
        let events =
            pg_sys::WaitLatchOrSocket(pg_sys::MyLatch, flags as i32, socket, timeout_ms, get_event_id(event));
        pg_sys::ResetLatch(pg_sys::MyLatch);
        let is_lease_worker = matches!(event, WaitEvent::Registry | WaitEvent::WorkerIdle);
        if is_lease_worker && (&raw const pg_sys::ShutdownRequestPending).read_volatile() != 0 {
            // After status 0, the postmaster would never restart a static worker.
            pg_sys::proc_exit(1);
        }
        pgrx::check_for_interrupts();
        events as u32 & socket_flags != 0
    }
}

/// Waits until every process of the server has checked for interrupts, which one that waits for its client in the middle
/// of a statement does not. A query cancel raises an error. After `false`, for a timeout, the caller must raise one.
pub fn wait_for_interrupt_checks(timeout_ms: i32) -> bool {
    // The only kind of barrier. It makes each process close its relation files, as `DROP DATABASE` does.
    let kind = pg_sys::ProcSignalBarrierType::PROCSIGNAL_BARRIER_SMGRRELEASE;
    // SAFETY: no LWLock is held, and interrupts are not held off, so this backend absorbs the barrier too. The timer is
    // otherwise used only while waiting for a lock, and an abort disables it.
    let wait = || unsafe {
        pg_sys::enable_timeout_after(pg_sys::TimeoutId::LOCK_TIMEOUT, timeout_ms);
        pg_sys::WaitForProcSignalBarrier(pg_sys::EmitProcSignalBarrier(kind));
        pg_sys::disable_timeout(pg_sys::TimeoutId::LOCK_TIMEOUT, true);
        true
    };
    pgrx::PgTryBuilder::new(wait)
        .catch_when(pgrx::PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE, |_| false)
        .execute()
}
