//! The progress of concurrent adoptions, in shared memory, since a transaction's own writes are not visible to others.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A prime, since the OIDs of an application's tables are often evenly spaced.
const SLOT_COUNT: usize = 251;

#[derive(Clone, Copy)]
pub enum Phase {
    Waiting,
    Copying,
    Indexing,
    Replaying,
    Swapping,
}

const PHASE_NAMES: [&str; 5] = ["waiting", "copying", "indexing", "replaying", "swapping"];

/// Of two tables that share a slot, only the later one's progress is shown. Nothing else depends on a slot.
#[repr(transparent)]
pub struct ProgressTable([Progress; SLOT_COUNT]);

#[repr(C)]
pub struct Progress {
    table: AtomicU32,
    phase: AtomicU32,
    copied_row_count: AtomicU64,
    applied_entry_count: AtomicU64,
}

impl ProgressTable {
    fn get_slot(&self, table: u32) -> &Progress {
        &self.0[table as usize % SLOT_COUNT]
    }

    /// Takes the table's slot.
    pub fn record(&self, table: u32, phase: Phase, copied_row_count: u64, applied_entry_count: u64) {
        let slot = self.get_slot(table);
        slot.table.store(table, Relaxed);
        slot.phase.store(phase as u32, Relaxed);
        slot.copied_row_count.store(copied_row_count, Relaxed);
        slot.applied_entry_count.store(applied_entry_count, Relaxed);
    }

    /// Returns the phase's name and the two counts.
    pub fn read(&self, table: u32) -> Option<(&'static str, u64, u64)> {
        let slot = Some(self.get_slot(table)).filter(|slot| slot.table.load(Relaxed) == table)?;
        let phase = PHASE_NAMES[slot.phase.load(Relaxed) as usize];
        Some((phase, slot.copied_row_count.load(Relaxed), slot.applied_entry_count.load(Relaxed)))
    }
}
