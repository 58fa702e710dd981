//! The compare-and-swap loop that allocates every ID, ticket and version 7 UUID.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A 64-bit atomic integer. The model checker supplies its own.
pub trait Atomic {
    fn get(&self) -> u64;
    fn compare_and_swap(&self, expected: u64, new: u64) -> Result<u64, u64>;
}

// Relaxed is enough: all changes to one atomic have a total order, and it publishes no other memory.
impl Atomic for AtomicU64 {
    #[inline(always)]
    fn get(&self) -> u64 {
        self.load(Relaxed)
    }

    #[inline(always)]
    fn compare_and_swap(&self, expected: u64, new: u64) -> Result<u64, u64> {
        self.compare_exchange_weak(expected, new, Relaxed, Relaxed)
    }
}

/// The lowest unallocated value. Allocation only increases it, so no value is allocated twice.
#[derive(Default)]
#[repr(transparent)]
pub struct Counter<A = AtomicU64>(A);

impl<A: Atomic> Counter<A> {
    pub fn peek(&self) -> u64 {
        self.0.get()
    }

    /// Allocates up to `max_count` values within `allowed`, or none if the counter has reached its end.
    ///
    /// A counter below `allowed` jumps into it and keeps the bits in `carry_mask`. If they were cleared, every ID of a
    /// table with few inserts would have sequence 0 and fall into one bucket of `id % n`.
    #[inline(always)]
    pub fn allocate(&self, allowed: Range<u64>, carry_mask: u64, max_count: u64) -> Option<Range<u64>> {
        self.advance(|next| {
            let mut first = next;
            if next < allowed.start {
                // A branch instead of a conditional move, so that the common case depends only on the atomic load.
                std::hint::cold_path();
                first = allowed.start | (next & carry_mask);
            }
            (first < allowed.end).then(|| first..first + max_count.min(allowed.end - first))
        })
    }

    /// Allocates exactly `count` values below `end` and returns the first, or allocates none.
    #[inline(always)]
    pub fn allocate_exactly(&self, end: u64, count: u64) -> Option<u64> {
        self.advance(|next| (next + count <= end).then(|| next..next + count)).map(|values| values.start)
    }

    /// Discards every value below `end`.
    pub fn skip_to(&self, end: u64) {
        self.advance(|next| (next < end).then_some(next..end));
    }

    /// Returns to 0. The caller must ensure that no later `allowed` range contains a value that was allocated.
    pub fn reset(&self) {
        self.advance(|_| Some(0..0));
    }

    #[inline(always)]
    fn advance(&self, choose_range: impl Fn(u64) -> Option<Range<u64>>) -> Option<Range<u64>> {
        let mut next = self.0.get();
        loop {
            let values = choose_range(next)?;
            match self.0.compare_and_swap(next, values.end) {
                Ok(_) => return Some(values),
                Err(current) => {
                    std::hint::cold_path();
                    next = current;
                }
            }
        }
    }
}
