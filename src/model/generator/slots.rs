//! Maps each generator to its slot in shared memory.
//!
//! Every node of every preset has a fixed slot, so no database can exhaust them, and the lookup needs no lock.
//! Generators of custom layouts get their slots from a hash table.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use super::rate_limit::RateLimiter;
use crate::model::c_option::COption;
use crate::model::counter::{Atomic, Counter};
use crate::model::error::{Error, Result};
use crate::model::layout::text::PRESETS;
use crate::model::layout::{Generator, Layout};
use crate::model::time::WallTime;

/// The index of each preset's first slot, followed by that of the first custom slot.
const FIRST_SLOTS: [usize; PRESETS.len() + 1] = {
    let (mut first, mut preset) = ([0; _], 0);
    while preset < PRESETS.len() {
        first[preset + 1] = first[preset] + (1 << PRESETS[preset].1.node_bits());
        preset += 1;
    }
    first
};
const FIRST_CUSTOM_SLOT: usize = FIRST_SLOTS[PRESETS.len()];
const CUSTOM_SLOT_COUNT: usize = 8192;
pub const SLOT_COUNT: usize = FIRST_CUSTOM_SLOT + CUSTOM_SLOT_COUNT;

/// How many custom generators one database may add.
const QUOTA: usize = 2048;
/// The quota for the last quarter of the table, so that three databases at their full quota do not starve the others.
const RESERVE_QUOTA: usize = 16;

/// A generator's shared state.
#[derive(Default)]
#[repr(C, align(32))]
pub struct Slot<A = AtomicU64> {
    pub counter: Counter<A>,
    pub rate_limiter: RateLimiter,
    /// The index of the preset that the last caller used, because `twitter` and `leaf` share their slots.
    last_preset: AtomicU8,
}

impl<A: Atomic> Slot<A> {
    /// Resets the counter if its last ID in `layout` has a timestamp of `min_timestamp` or later.
    pub fn reset_counter_from(&self, layout: &Layout, min_timestamp: WallTime) {
        if self.counter.peek() > layout.to_counter_value_ceil(min_timestamp) {
            self.counter.reset();
        }
    }
}

impl Slot {
    pub fn record_preset(&self, layout: &Layout) {
        if let Some(preset) = PRESETS.iter().position(|(_, preset)| preset == layout)
            && usize::from(self.last_preset.load(Relaxed)) != preset
        {
            self.last_preset.store(preset as u8, Relaxed);
        }
    }

    /// Returns this slot's `generator` with the preset that the last caller used.
    pub fn apply_last_preset(&self, generator: Generator) -> Generator {
        let alias = Generator { layout: PRESETS[usize::from(self.last_preset.load(Relaxed))].1, ..generator };
        if alias.has_same_ids(&generator) { alias } else { generator }
    }
}

/// An odd stride visits each of a preset's slots once, and keeps adjacent nodes on different cache lines.
fn compute_slot_index(preset: usize, node_id: u64) -> usize {
    FIRST_SLOTS[preset] + (node_id as usize * 5) % (1 << PRESETS[preset].1.node_bits())
}

/// Returns the slot index of a generator that has the same IDs as a preset.
pub fn find_preset_slot(generator: &Generator) -> Option<usize> {
    let is_alias = |&(_, layout): &(_, Layout)| generator.has_same_ids(&Generator { layout, ..*generator });
    PRESETS.iter().position(is_alias).map(|preset| compute_slot_index(preset, generator.node_id))
}

pub fn list_preset_generators() -> impl Iterator<Item = (usize, Generator)> {
    PRESETS.iter().enumerate().flat_map(|(preset, &(_, layout))| {
        let to_entry = move |node_id| (compute_slot_index(preset, node_id), Generator { layout, node_id });
        (0..1 << layout.node_bits()).map(to_entry)
    })
}

/// A custom generator, and the OID of the database that added it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CustomEntry(pub Generator, pub u32);

/// An open-addressing hash table. Entries stay until the server stops, because eviction would lose the last ID.
#[repr(transparent)]
pub struct CustomSlots([COption<CustomEntry>; CUSTOM_SLOT_COUNT]);

impl Default for CustomSlots {
    fn default() -> Self {
        Self([COption::None; _])
    }
}

impl CustomSlots {
    /// Returns the bucket that contains `generator`, or else the empty bucket where it belongs.
    fn find_bucket(&self, generator: &Generator) -> Option<usize> {
        let hash = generator.hash();
        let mut buckets = (0..CUSTOM_SLOT_COUNT).map(|probe| (hash + probe) % CUSTOM_SLOT_COUNT);
        buckets.find(|&bucket| self.0[bucket].as_ref().is_none_or(|entry| entry.0.has_same_ids(generator)))
    }

    pub fn find_slot(&self, generator: &Generator) -> Option<usize> {
        let bucket = self.find_bucket(generator)?;
        self.0[bucket].as_ref().map(|_| FIRST_CUSTOM_SLOT + bucket)
    }

    /// Rejects a new generator if `database` has reached its quota.
    pub fn check_quota(&self, database: u32) -> Result<()> {
        let entries = self.0.iter().filter_map(COption::as_ref);
        let quota = match CUSTOM_SLOT_COUNT - entries.clone().count() {
            0 => 0,
            free_count if free_count <= CUSTOM_SLOT_COUNT / 4 => RESERVE_QUOTA,
            _ => QUOTA,
        };
        let count = entries.filter(|entry| entry.1 == database).count();
        if count < quota { Ok(()) } else { Err(Error::TooManyGenerators(count)) }
    }

    /// Returns the slot index of `generator`, and assigns one if it is new.
    pub fn find_or_insert(&mut self, generator: &Generator, database: u32) -> Result<usize> {
        if let Some(slot_index) = self.find_slot(generator) {
            return Ok(slot_index);
        }
        self.check_quota(database)?;
        let bucket = self.find_bucket(generator).expect("a table within its quota has an empty bucket");
        self.0[bucket] = COption::Some(CustomEntry(*generator, database));
        Ok(FIRST_CUSTOM_SLOT + bucket)
    }

    /// Lists every entry, with the layout that its first caller used.
    pub fn list_generators(&self) -> impl Iterator<Item = (usize, Generator)> {
        (FIRST_CUSTOM_SLOT..).zip(&self.0).filter_map(|(index, entry)| Some((index, entry.as_ref()?.0)))
    }
}
