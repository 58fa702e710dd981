//! Tickets: an ordinary sequence's values, allocated in order from a block in shared memory.
//!
//! The sequence's page is the upper bound. No value is returned until the WAL that covers it is flushed, so a crash
//! skips the rest of the block, and `nextval` continues above it.

pub mod table;

use self::table::{Block, FileId, SequencePage, Table};
use crate::model::counter::{Atomic, Counter};
use crate::model::error::{Error, Result};
use crate::model::time::{MonotonicTime, SLOW_SYNC_MS};

/// With one spare value, a commit flushes the refill of a rarely used sequence, and no ticket waits for the disk.
const MIN_REFILL_SIZE: u64 = 2;
const MAX_REFILL_SIZE: u64 = 1 << 24;
/// A refill takes at most the remaining values divided by this, so a crash skips little of a small sequence.
const REFILL_DIVISOR: u64 = 1024;
/// The size grows if a block lasts less than the minimum lifetime, and halves if it lasts more than the maximum.
const MIN_LIFETIME_MS: i64 = 1000;
/// The maximum lifetime over the minimum. On slow storage, also the minimum over the duration of a flush.
const LIFETIME_RATIO: i64 = 4;

/// A sequence that does not cycle.
#[derive(Clone, Copy)]
pub struct SequenceDefinition {
    pub file: FileId,
    pub step: i64,
    /// `MAXVALUE`, or `MINVALUE` if the step is negative.
    pub bound: i64,
}

impl SequenceDefinition {
    /// Returns the next value after `page`, and the number of values from it to the bound.
    fn compute_remaining(&self, page: SequencePage) -> (i64, u64) {
        let step = i128::from(self.step);
        let first = i128::from(page.last_value) + if page.is_called { step } else { 0 };
        let distance = (i128::from(self.bound) - first) * step.signum();
        let count = if distance < 0 { 0 } else { distance / step.abs() + 1 };
        (first as i64, count.min(i64::MAX.into()) as u64)
    }
}

/// Sets `last_value` in a locked page and in WAL, and returns the new page.
pub type WritePage<'a> = &'a mut dyn FnMut(i64) -> SequencePage;

/// What ticket allocation needs from a server, for one sequence.
pub trait TicketEnvironment {
    type Atomic: Atomic;

    fn definition(&self) -> &SequenceDefinition;
    fn name(&self) -> String;
    fn read_monotonic_clock(&self) -> MonotonicTime;
    /// Runs `action` under the page's lock.
    fn with_page<R>(&self, action: impl FnOnce(SequencePage, WritePage) -> R) -> Result<R>;
    /// Runs `action` under the table's lock. It must not block.
    fn with_table<R>(&self, action: impl FnOnce(&mut Table) -> R) -> R;
    fn counter(&self, slot: usize) -> &Counter<Self::Atomic>;
    fn flush_wal(&self, lsn: u64) -> Result<()>;
}

/// A backend's copy of a block. It never becomes unsafe, but does not reflect later changes to the sequence.
#[derive(Clone, Copy)]
pub struct TicketRange {
    pub slot: usize,
    end: u64,
    origin: i64,
    step: i64,
}

impl TicketRange {
    /// Allocates `count` consecutive tickets and returns the first, or allocates none if fewer are left.
    #[inline(always)]
    pub fn allocate(&self, counter: &Counter<impl Atomic>, count: u64) -> Option<i64> {
        counter.allocate_exactly(self.end, count).map(|value| add_steps(self.origin, self.step, value))
    }
}

/// Returns `start + step * count`. Wrapping is harmless: it cancels out within a sequence's bounds.
#[inline(always)]
pub fn add_steps(start: i64, step: i64, count: u64) -> i64 {
    start.wrapping_add(step.wrapping_mul(count as i64))
}

#[derive(Clone, Copy)]
pub enum TicketRequest {
    One,
    /// Consecutive tickets. These always write the page, so that a commit can wait for a standby to receive it.
    Range(u64),
}

impl TicketRequest {
    fn count(self) -> u64 {
        if let Self::Range(count) = self { count } else { 1 }
    }
}

/// Returns the first allocated ticket, and the range that contains it.
pub fn allocate_tickets(env: &impl TicketEnvironment, amount: TicketRequest) -> Result<(i64, TicketRange)> {
    let SequenceDefinition { step, bound, .. } = *env.definition();
    let requested = amount.count();
    loop {
        let result = env.with_page(|page, write| refill_if_due(env, amount, page, write))?;
        // The name may need a catalog lookup, which must not happen under the page's lock.
        let to_error = |remaining| Error::SequenceExhausted { name: env.name(), bound, remaining, requested };
        let (slot, mut block) = result.map_err(to_error)?;
        // A refill is flushed only once its values are needed. By then some commit has usually flushed it.
        if env.counter(slot).peek() + requested > block.flushed_end {
            let start = env.read_monotonic_clock();
            env.flush_wal(block.page.lsn)?;
            let now = env.read_monotonic_clock();
            block.flushed_end = block.end;
            env.with_table(|table| table[slot].record_flush(block.end, now - start, now));
        }
        // Ending the range at the threshold makes some backend refill the block while half of it is left.
        let is_early = requested == 1 && env.counter(slot).peek() < block.refill_threshold();
        let end = if is_early { block.flushed_end.min(block.refill_threshold()) } else { block.flushed_end };
        let range = TicketRange { slot, end, origin: block.origin, step };
        if let Some(first) = range.allocate(env.counter(slot), requested) {
            return Ok((first, range));
        }
    }
}

/// Returns the sequence's slot and block, refilled if that is due. If the sequence has too few values left, returns
/// their number as the error. The caller holds the page's lock.
fn refill_if_due(
    env: &impl TicketEnvironment,
    amount: TicketRequest,
    page: SequencePage,
    write: WritePage,
) -> std::result::Result<(usize, Block), u64> {
    let (sequence, now) = (env.definition(), env.read_monotonic_clock());
    let (slot, block, next) = env.with_table(|table| {
        let slot = claim_slot(env, table, page);
        (slot, table[slot], env.counter(slot).peek())
    });
    let (first, available) = sequence.compute_remaining(page);
    let (requested, remaining) = (amount.count(), block.end - next + available);
    if remaining < requested {
        return Err(remaining);
    }
    let is_due = next + requested > block.refill_threshold() && available > 0;
    let (size, is_refill) = match amount {
        TicketRequest::One if !is_due => return Ok((slot, block)),
        // Ranges reserve spare values only on slow storage, where a flush for each would be too expensive.
        TicketRequest::Range(count) if block.slow_flush_ms == 0 => (count, false),
        TicketRequest::Range(_) if !is_due => (0, false),
        _ => (block.compute_refill_size(now).min(available / REFILL_DIVISOR).max(requested), true),
    };
    let size = size.min(available);

    // The table's lock is not held during the write, so the slot may have been reassigned: claim it again.
    let new_page = write(add_steps(first, sequence.step, size.wrapping_sub(1)));
    Ok(env.with_table(|table| {
        let slot = claim_slot(env, table, page);
        let block = &mut table[slot];
        block.origin = add_steps(first, sequence.step, block.end.wrapping_neg());
        block.end += size;
        block.page = new_page;
        if is_refill {
            (block.size, block.refilled_at) = (size, now);
        }
        (slot, *block)
    }))
}

/// Returns the sequence's slot, and discards the slot's block unless it ends where `page` does.
fn claim_slot(env: &impl TicketEnvironment, table: &mut Table, page: SequencePage) -> usize {
    let file = env.definition().file;
    let slot = table::find_slot(table, file);
    let block = &mut table[slot];
    if block.file != file || block.page != page {
        // With frequent calls of `nextval`, large blocks that are discarded unused would exhaust the sequence. A block
        // that was due for a refill wasted fewer values than it returned, and may keep its size.
        let keeps_size = block.file == file && env.counter(slot).peek() >= block.refill_threshold();
        env.counter(slot).skip_to(block.end);
        let size = if keeps_size { block.size } else { 0 };
        *block = Block { file, page, size, flushed_end: block.end, ..*block };
    }
    block.used_at = env.read_monotonic_clock();
    slot
}

impl Block {
    fn refill_threshold(&self) -> u64 {
        self.end.saturating_sub(self.size / 2)
    }

    fn compute_refill_size(&self, now: MonotonicTime) -> u64 {
        let lifetime_ms = (now - self.refilled_at).max(1);
        let min_lifetime_ms = MIN_LIFETIME_MS.max(LIFETIME_RATIO * self.slow_flush_ms);
        let size = if self.size == 0 {
            return 1;
        } else if lifetime_ms < min_lifetime_ms {
            // Enough to last as long as a flush. Doubling would take a statement a flush for each power of two.
            self.size.saturating_mul((self.slow_flush_ms / lifetime_ms).max(2) as u64)
        } else if lifetime_ms <= LIFETIME_RATIO * min_lifetime_ms {
            self.size
        } else {
            self.size / 2
        };
        size.clamp(MIN_REFILL_SIZE, MAX_REFILL_SIZE)
    }

    /// Records a flush that covers the counter values below `end`, unless another backend has done so.
    fn record_flush(&mut self, end: u64, wait_ms: i64, now: MonotonicTime) {
        if end > self.flushed_end {
            // The estimate decays, because a flush that a commit has already done takes no time on any storage.
            let flush_ms = wait_ms.max(self.slow_flush_ms / 2);
            self.slow_flush_ms = if flush_ms >= SLOW_SYNC_MS { flush_ms } else { 0 };
            (self.flushed_end, self.refilled_at) = (end, now.min(self.refilled_at + wait_ms));
        }
    }
}
