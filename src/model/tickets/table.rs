//! The shared table of ticket blocks: ranges of a sequence's values that its page already covers.
//!
//! Each slot has a counter that only increases, whichever sequence uses the slot. A block maps the counter values below
//! its end to tickets. Advancing the counter to that end therefore revokes every backend's copy of the block at once,
//! so a slot can be reassigned to another sequence at any time, at the cost of a gap.
//!
//! A ticket is `origin + step * counter_value`. Suppose that a slot's counter has reached 1,000 for other sequences,
//! and the slot is reassigned to one with a step of 10 and a last value of 70. A refill of 4 values writes 110 to the
//! page, and sets the block's end to 1,004. Counter value 1,000 must map to 80, so the origin is 80 - 10 * 1,000 =
//! -9,920, and the tickets are 80, 90, 100 and 110. Another refill would leave that origin unchanged. If instead
//! `nextval` returns 120, the counter advances to 1,004, and the next refill sets the origin to -9,910, so that 1,004
//! maps to 130.

use crate::model::layout::hash_fibonacci;
use crate::model::time::MonotonicTime;

pub const TICKET_SLOT_COUNT: usize = 8192;
/// A sequence may use any of this many slots, and evicts the least recently used.
const ASSOCIATIVITY: usize = 64;

/// A database's OID and a relfilenode. `ALTER SEQUENCE` creates a new file, and its rollback returns to the old one.
pub type FileId = [u32; 2];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct SequencePage {
    pub last_value: i64,
    pub is_called: bool,
    pub lsn: u64,
}

/// All zeros in a slot that has never been used.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Block {
    pub file: FileId,
    /// The page as last written or read here. Any difference means that something else has used the sequence.
    pub page: SequencePage,
    /// The ticket for counter value 0, modulo 2^64.
    pub origin: i64,
    pub end: u64,
    /// Flushed WAL covers the counter values below this.
    pub flushed_end: u64,
    /// How many values the last refill requested; 0 restarts the growth.
    pub size: u64,
    /// Advanced by the wait for the refill's flush, which is no part of the block's lifetime.
    pub refilled_at: MonotonicTime,
    pub used_at: MonotonicTime,
    /// How long a recent flush took, if it was slow; otherwise 0.
    pub slow_flush_ms: i64,
}

pub type Table = [Block];

/// Returns the index of the slot that `file` has, or else of the slot to evict for it.
pub(super) fn find_slot(table: &Table, file: FileId) -> usize {
    let hash = hash_fibonacci(u64::from(file[0]) << 32 | u64::from(file[1]));
    // Use the hash's top bits, which are the best mixed.
    let first_index = (hash * table.len()) >> 32;
    let candidates = (0..ASSOCIATIVITY).map(|offset| (first_index + offset) % table.len());
    let existing = candidates.clone().find(|&index| table[index].file == file);
    existing.or_else(|| candidates.min_by_key(|&index| table[index].used_at)).unwrap_or_default()
}
