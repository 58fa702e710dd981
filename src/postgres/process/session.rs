//! The current session's role and transaction.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pgrx::pg_sys;

pub fn is_superuser() -> bool {
    // SAFETY: it only looks up the current role.
    unsafe { pg_sys::superuser() }
}

pub fn is_in_transaction_block() -> bool {
    // SAFETY: reads the backend's state.
    unsafe { pg_sys::IsTransactionBlock() }
}

pub fn assign_transaction_id() {
    // SAFETY: SQL functions run inside a transaction. In parallel mode this raises an error.
    unsafe { pg_sys::GetTopTransactionId() };
}

/// Whether the synchronous standbys, if any are configured, have flushed this session's last commit.
///
/// A commit whose wait for them is cancelled still succeeds, with only a warning.
pub fn is_last_commit_replicated() -> bool {
    // SAFETY: the setting is null or a C string. The LSN is in shared memory, is aligned and only increases.
    unsafe {
        let has_standbys = pg_sys::SyncRepStandbyNames.as_ref().is_some_and(|&first| first != 0);
        let flushed = &raw mut (*pg_sys::WalSndCtl).lsn[pg_sys::SYNC_REP_WAIT_FLUSH as usize];
        !has_standbys
            || pg_sys::max_wal_senders == 0
            || AtomicU64::from_ptr(flushed).load(Relaxed) >= pg_sys::XactLastCommitEnd
    }
}
