//! Locks on relations, which last until the transaction or subtransaction ends. Nothing here checks a privilege.

use std::ffi::CStr;
use std::time::Duration;

use pgrx::pg_sys::{self, Oid};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockMode(pg_sys::LOCKMODE);

impl LockMode {
    pub const ACCESS_SHARE: Self = Self(pg_sys::AccessShareLock as _);
    pub const SHARE_UPDATE_EXCLUSIVE: Self = Self(pg_sys::ShareUpdateExclusiveLock as _);
    pub const SHARE_ROW_EXCLUSIVE: Self = Self(pg_sys::ShareRowExclusiveLock as _);
    pub const ACCESS_EXCLUSIVE: Self = Self(pg_sys::AccessExclusiveLock as _);

    /// The mode with this name in `pg_locks`.
    pub fn parse(name: &[u8]) -> Option<Self> {
        (Self::ACCESS_SHARE.0..=Self::ACCESS_EXCLUSIVE.0)
            .map(Self)
            .find(|mode| mode.name().as_bytes() == name)
    }

    pub fn name(self) -> &'static str {
        // SAFETY: each mode of the default method has a static name.
        let name =
            unsafe { CStr::from_ptr(pg_sys::GetLockmodeName(pg_sys::DEFAULT_LOCKMETHOD as _, self.0)) };
        name.to_str().expect("the names are ASCII")
    }

    pub fn conflicts_with(self, other: Self) -> bool {
        // SAFETY: both are modes of the default method.
        unsafe { pg_sys::DoLockModesConflict(self.0, other.0) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelationLock {
    pub relation: u32,
    pub mode: LockMode,
}

impl RelationLock {
    /// Waits in the lock's queue, for `lock_timeout` at most.
    pub fn acquire(self) {
        // SAFETY: any OID can be locked, even that of a dropped relation.
        unsafe { pg_sys::LockRelationOid(Oid::from(self.relation), self.mode.0) }
    }

    /// Returns `false` instead of joining the queue.
    pub fn try_acquire(self) -> bool {
        // SAFETY: as for `acquire`.
        unsafe { pg_sys::ConditionalLockRelationOid(Oid::from(self.relation), self.mode.0) }
    }
}

/// `None` if there is no limit.
pub fn get_lock_timeout() -> Option<Duration> {
    // SAFETY: reads a setting of this backend.
    Some(Duration::from_millis(unsafe { pg_sys::LockTimeout } as u64)).filter(|timeout| !timeout.is_zero())
}

pub fn get_deadlock_timeout() -> Duration {
    // SAFETY: reads a setting of this backend.
    Duration::from_millis(unsafe { pg_sys::DeadlockTimeout } as u64)
}
