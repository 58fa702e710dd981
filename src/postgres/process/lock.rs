//! The two kinds of lock: an LWLock that owns data, and cancellable heavyweight locks.

use std::cell::UnsafeCell;
use std::ffi::c_int;

use pgrx::pg_sys::{self, LWLockMode, LockAcquireResult};

/// Data in shared memory that is accessed only under its LWLock.
#[repr(C, align(128))]
pub struct Locked<T> {
    lock: UnsafeCell<pg_sys::LWLock>,
    data: UnsafeCell<T>,
}

impl<T> Locked<T> {
    /// Initializes the lock, and returns a pointer to the data.
    ///
    /// # Safety
    /// `this` must be valid for writes, and not yet visible to another process. The data must be valid before it is.
    pub unsafe fn initialize(this: *mut Self, tranche: c_int) -> *mut T {
        // SAFETY: guaranteed by the caller, for both fields.
        unsafe {
            pg_sys::LWLockInitialize(UnsafeCell::raw_get(&raw const (*this).lock), tranche);
            UnsafeCell::raw_get(&raw const (*this).data)
        }
    }

    pub fn read<R>(&self, action: impl FnOnce(&T) -> R) -> R {
        // SAFETY: the shared lock excludes writers.
        self.with_lock(LWLockMode::LW_SHARED, || action(unsafe { &*self.data.get() }))
    }

    pub fn write<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the exclusive lock makes this the only reference; an LWLock is not re-entrant.
        self.with_lock(LWLockMode::LW_EXCLUSIVE, || action(unsafe { &mut *self.data.get() }))
    }

    /// Waiting for an LWLock cannot be cancelled, so `action` must not block.
    fn with_lock<R>(&self, mode: LWLockMode::Type, action: impl FnOnce() -> R) -> R {
        // SAFETY: the lock is initialized. If `action` panics, the transaction's abort releases it.
        unsafe {
            pg_sys::LWLockAcquire(self.lock.get(), mode);
            let result = action();
            pg_sys::LWLockRelease(self.lock.get());
            result
        }
    }
}

/// Runs `action` under a heavyweight lock, so a wait can be cancelled and an error releases it. Unless `should_wait`,
/// returns `None` if the lock is not available.
fn with_heavyweight_lock<R>(
    tag: pg_sys::LOCKTAG,
    mode: pg_sys::LOCKMODE,
    should_wait: bool,
    action: impl FnOnce() -> R,
) -> Option<R> {
    // SAFETY: the lock manager copies the tag, and SQL functions run inside a transaction.
    unsafe {
        if pg_sys::LockAcquire(&tag, mode, false, !should_wait) == LockAcquireResult::LOCKACQUIRE_NOT_AVAIL {
            return None;
        }
        let result = action();
        pg_sys::LockRelease(&tag, mode, false);
        Some(result)
    }
}

/// Runs `action` under the server-wide renewal lock. Unless `should_wait`, returns `None` if the lock is held.
pub fn with_renewal_lock<R>(should_wait: bool, action: impl FnOnce() -> R) -> Option<R> {
    // No SQL command acquires a lock of this type, and a standby allows it.
    let tag = pg_sys::LOCKTAG {
        locktag_field1: 0,
        locktag_field2: pg_sys::ExtensionRelationId.to_u32(),
        locktag_field3: 0,
        locktag_field4: u16::from_be_bytes(*b"SF"),
        locktag_type: pg_sys::LockTagType::LOCKTAG_USERLOCK as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    };
    with_heavyweight_lock(tag, pg_sys::ExclusiveLock as pg_sys::LOCKMODE, should_wait, action)
}

/// Locks the pair of `table` and `node_id` until the transaction ends. It conflicts with no lock on the table itself.
pub fn lock_table_node(table: pg_sys::Oid, node_id: u64) {
    // PostgreSQL never locks a relation as an object. Nodes with the same low 16 bits share a lock.
    // SAFETY: any OID can be locked.
    unsafe {
        pg_sys::LockDatabaseObject(
            pg_sys::RelationRelationId,
            table,
            node_id as u16,
            pg_sys::ExclusiveLock as _,
        )
    }
}

/// Whether a command has locked `database` in order to drop, rename, move or copy it. Each of them waits a few seconds
/// for the database's other sessions to end.
pub fn is_database_locked(database: u32) -> bool {
    // This is the lock that a new connection acquires.
    let tag = pg_sys::LOCKTAG {
        locktag_field1: 0,
        locktag_field2: pg_sys::DatabaseRelationId.to_u32(),
        locktag_field3: database,
        locktag_field4: 0,
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    };
    with_heavyweight_lock(tag, pg_sys::RowExclusiveLock as pg_sys::LOCKMODE, false, || ()).is_none()
}
