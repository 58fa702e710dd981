//! The page of a sequence, read and written under its buffer's lock.
//!
//! `setval` is unsuitable: two calls can race, and the lower value can be written last.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pgrx::pg_sys::{self, AclResult, BufferGetPage, FormData_pg_sequence_data as SequenceData, Oid};

use super::catalog::relation::Relation;
use super::catalog::syscache::CacheRow;
use super::unguarded::GetUserId;
use crate::model::error::{Error, Result};

pub struct Sequence(Relation);

impl Sequence {
    /// `relation` must be locked against `ALTER SEQUENCE`, and be permanent if its page is to be written.
    pub fn new(relation: Relation) -> Result<Self> {
        let is_sequence = relation.is_kind(pg_sys::RELKIND_SEQUENCE);
        if is_sequence { Ok(Self(relation)) } else { Err(Error::NotASequence(relation.name())) }
    }

    pub fn relation(&self) -> &Relation {
        &self.0
    }

    /// Whether the current role has a privilege that `nextval` accepts.
    pub fn has_nextval_privilege(&self) -> bool {
        self.has_any_privilege((pg_sys::ACL_USAGE | pg_sys::ACL_UPDATE) as pg_sys::AclMode)
    }

    fn has_any_privilege(&self, privileges: pg_sys::AclMode) -> bool {
        // SAFETY: the lock prevents the sequence from being dropped.
        unsafe { pg_sys::pg_class_aclcheck(self.0.oid(), GetUserId(), privileges) == AclResult::ACLCHECK_OK }
    }

    /// Returns the sequence's row of pg_sequence, and its relfilenode.
    pub fn read_catalog(&self) -> (pg_sys::FormData_pg_sequence, u32) {
        // SAFETY: an open relation has its pg_class row. The cached tuple is padded to the struct's size.
        unsafe {
            let row = CacheRow::find(pg_sys::SysCacheIdentifier::SEQRELID, self.0.oid());
            (*row.expect("the sequence exists").fields(), (*(*self.0.raw()).rd_rel).relfilenode.to_u32())
        }
    }

    pub fn lock_page<const EXCLUSIVE: bool>(&self) -> Result<Page<'_, EXCLUSIVE>> {
        #[cfg(before_pg19)]
        use pg_sys as modes;
        #[cfg(not(before_pg19))]
        use pg_sys::BufferLockMode as modes;
        let mode = if EXCLUSIVE { modes::BUFFER_LOCK_EXCLUSIVE } else { modes::BUFFER_LOCK_SHARE };
        // SAFETY: reading a block that is missing raises an error. The page is checked while it is locked.
        unsafe {
            let buffer = pg_sys::ReadBuffer(self.0.raw(), 0);
            pg_sys::LockBuffer(buffer, mode as _);
            let page = Page { sequence: self, buffer };
            if is_valid_sequence_page(BufferGetPage!(buffer).get()) {
                return Ok(page);
            }
        }
        Err(Error::PageDamaged(self.0.name()))
    }
}

/// Reads a sequence, unless the current role could not see its value in `pg_sequences`, or it has been dropped or is being
/// altered.
///
/// Unlike `pg_sequence_last_value`, it does not wait for the sequence's lock, and releases it before it returns.
pub fn read_if_available(oid: Oid) -> Result<Option<SequenceData>> {
    // `ALTER SEQUENCE` replaces the sequence's file, under a lock that does not conflict with `AccessShareLock`.
    let Some(relation) = Relation::open_nowait(oid, pg_sys::RowExclusiveLock) else { return Ok(None) };
    // SAFETY: it only reads the server's state.
    let is_standby = unsafe { pg_sys::RecoveryInProgress() };
    let has_page = relation.is_permanent() || !(is_standby || relation.is_other_temp());
    let sequence = Sequence::new(relation)?;
    if !has_page || !sequence.has_any_privilege((pg_sys::ACL_SELECT | pg_sys::ACL_USAGE) as pg_sys::AclMode) {
        return Ok(None);
    }
    Ok(Some(sequence.lock_page::<READ>()?.read()))
}

pub const READ: bool = false;
pub const WRITE: bool = true;

pub struct Page<'a, const EXCLUSIVE: bool> {
    sequence: &'a Sequence,
    buffer: pg_sys::Buffer,
}

/// From commands/sequence.c, which no header exports. It starts the page's special space.
const SEQ_MAGIC: u32 = 0x1717;

/// The layout of a sequence's page: the special space is last, and the only tuple precedes it.
const SPECIAL_OFFSET: usize = pg_sys::BLCKSZ as usize - 8;
const DATA_OFFSET: usize = SPECIAL_OFFSET - size_of::<SequenceData>();
const TUPLE_HEADER_SIZE: usize = pg_sys::SizeofHeapTupleHeader.next_multiple_of(8);
const TUPLE_OFFSET: usize = DATA_OFFSET - TUPLE_HEADER_SIZE;

/// Whether `page` has the layout of a sequence's. A page of zeros passes the buffer manager's checks, even checksums.
///
/// # Safety
/// `page` must belong to a locked buffer.
unsafe fn is_valid_sequence_page(page: pg_sys::Page) -> bool {
    // SAFETY: every offset that is read is constant, aligned and within the page.
    unsafe {
        let header = page.cast::<pg_sys::PageHeaderData>();
        let item = page.add(pg_sys::SizeOfPageHeaderData).cast::<pg_sys::ItemIdData>().read();
        let tuple = page.add(TUPLE_OFFSET).cast::<pg_sys::HeapTupleHeaderData>();
        let items_end = pg_sys::SizeOfPageHeaderData + size_of_val(&item);
        let offsets = [(*header).pd_lower, (*header).pd_upper, (*header).pd_special, (*tuple).t_hoff.into()];
        offsets.map(usize::from) == [items_end, TUPLE_OFFSET, SPECIAL_OFFSET, TUPLE_HEADER_SIZE]
            && (item.lp_flags(), item.lp_off() as usize) == (pg_sys::LP_NORMAL, TUPLE_OFFSET)
            && page.add(SPECIAL_OFFSET).cast::<u32>().read() == SEQ_MAGIC
            && page.add(DATA_OFFSET + offset_of!(SequenceData, is_called)).cast::<u8>().read() <= 1
    }
}

/// Detects a write to a page, as by `setval`, at the cost of one load and no lock.
///
/// It compares the LSN in the buffer that contained the page, so reuse of the buffer for another page also counts as
/// a write. Uniqueness never depends on it.
#[derive(Clone, Copy)]
pub struct PageLsnSnapshot {
    current: &'static AtomicU64,
    saved: u64,
}

impl PageLsnSnapshot {
    #[inline(always)]
    pub fn is_unchanged(&self) -> bool {
        self.current.load(Relaxed) == self.saved
    }
}

impl<const EXCLUSIVE: bool> Page<'_, EXCLUSIVE> {
    pub fn read(&self) -> SequenceData {
        // SAFETY: the buffer is pinned and locked, and its page has been checked.
        unsafe { BufferGetPage!(self.buffer).get().add(DATA_OFFSET).cast::<SequenceData>().read() }
    }

    /// `None` for a page that has never been logged. Under `wal_level = minimal`, writes may leave its LSN at 0.
    pub fn snapshot_lsn(&self) -> Option<PageLsnSnapshot> {
        // SAFETY: a permanent relation's buffers are in shared memory, which outlives the backend. A page is
        // aligned, and starts with its LSN.
        let current = unsafe { AtomicU64::from_ptr(BufferGetPage!(self.buffer).get().cast()) };
        Some(PageLsnSnapshot { current, saved: current.load(Relaxed) }).filter(|lsn| lsn.saved != 0)
    }

    pub fn lsn(&self) -> u64 {
        // SAFETY: the buffer is pinned and locked, and every page starts with its LSN.
        unsafe { pg_sys::PageGetLSN!(BufferGetPage!(self.buffer)).get() }
    }
}

impl Page<'_, WRITE> {
    /// Writes the page and logs it, without flushing. The change does not roll back.
    pub fn write(&mut self, last_value: i64, log_cnt: i64) {
        // SAFETY: the buffer is locked exclusively, and the write goes to the copy that `GenericXLogFinish`
        // applies. A delta record would be wrong: `nextval` logs ahead, so a standby's page differs from ours.
        unsafe {
            let record = pg_sys::GenericXLogStart(self.sequence.0.raw());
            let flags = pg_sys::GENERIC_XLOG_FULL_IMAGE as i32;
            let page = pg_sys::GenericXLogRegisterBuffer(record, self.buffer, flags);
            let data = page.add(DATA_OFFSET).cast::<SequenceData>();
            ((*data).last_value, (*data).log_cnt, (*data).is_called) = (last_value, log_cnt, true);
            pg_sys::GenericXLogFinish(record);
        }
    }
}

impl<const EXCLUSIVE: bool> Drop for Page<'_, EXCLUSIVE> {
    fn drop(&mut self) {
        // After an error, the transaction's abort cleans up.
        if !std::thread::panicking() {
            // SAFETY: the buffer was pinned and locked once, in `lock_page`.
            unsafe { pg_sys::UnlockReleaseBuffer(self.buffer) }
        }
    }
}

/// Returns once WAL is durable up to `lsn`.
///
/// It does not wait for a synchronous standby: that wait ignores query cancels, and any commit that stores a value
/// follows this record in WAL.
pub fn flush_wal(lsn: u64) {
    // SAFETY: `lsn` is from a page of a permanent relation, so WAL has been inserted that far.
    unsafe { pg_sys::XLogFlush(lsn) }
}

/// Rejects `operation` in a process that cannot write pages.
pub fn check_writable(operation: &'static str) -> Result<()> {
    // SAFETY: both only read the backend's state.
    let (is_standby, is_worker) =
        unsafe { (pg_sys::RecoveryInProgress(), pg_sys::ParallelWorkerNumber >= 0) };
    if is_read_only() || is_standby {
        return Err(Error::ReadOnly(operation));
    }
    // A leader and its workers do not conflict on heavyweight locks, and they do not share `snowflake_last`.
    if is_worker { Err(Error::ParallelWorker(operation)) } else { Ok(()) }
}

#[inline(always)]
pub fn is_read_only() -> bool {
    // SAFETY: reads a variable of this backend.
    unsafe { pg_sys::XactReadOnly }
}
