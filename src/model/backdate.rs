//! IDs for existing rows, with each row's own timestamp.

use std::collections::HashMap;

use super::error::{Error, Result};
use super::layout::{Generator, Layout};
use super::time::{DAY_MS, WallTime};

/// The previous row of a window that is ordered by time.
#[derive(Clone, Copy)]
pub struct PreviousRow {
    layout: Layout,
    at: WallTime,
    counter_value: u64,
}

/// Returns the next row's ID. Rows that exceed a tick's capacity overflow into the following ticks.
///
/// `find_max_id(min, max)` returns the maximum existing ID in that inclusive range. The range is the rest of a tick,
/// and its `min` increases with each call. The row's ID is the `min` of the first range that has no ID.
#[inline(always)]
pub fn backdate_row(
    previous: &mut Option<PreviousRow>,
    generator: &Generator,
    at: WallTime,
    mut find_max_id: impl FnMut(i64, i64) -> Result<Option<i64>>,
) -> Result<i64> {
    let layout = generator.layout;
    let mut value = layout.try_to_counter_value(at)?;
    match *previous {
        Some(row) if row.layout != layout => return Err(Error::BackdateLayout),
        Some(row) if row.at > at => return Err(Error::BackdateOrder { at, previous: row.at }),
        Some(row) if row.counter_value >= value => value = row.counter_value + 1,
        // As for generated IDs, the sequence carries over so that `id % n` is uniform. Only its low half does, which
        // leaves nearly the whole tick for rows with the same timestamp.
        Some(row) => value |= (row.counter_value + 1) & layout.sequence_mask() >> (layout.sequence_bits / 2),
        None => {}
    }
    let mask = layout.sequence_mask();
    while value < layout.end_counter_value()
        && let Some(id) = find_max_id(generator.to_id(value), generator.to_id(value | mask))?
    {
        value = (value & !mask) + layout.decode(id)?.sequence as u64 + 1;
    }
    if value >= layout.end_counter_value() {
        return Err(layout.build_range_error(layout.end()));
    }
    *previous = Some(PreviousRow { layout, at, counter_value: value });
    Ok(generator.to_id(value))
}

/// Whether `snowflake_next` has no node other than the one that backdating uses.
pub fn has_one_node(layout: &Layout) -> bool {
    layout.node_bits() == 0
}

/// Rejects an ID that a column of `layout` would read as a legacy key, or that `snowflake_next` may yet generate or may
/// have generated for a row that is not committed.
pub fn check_id_time(layout: &Layout, id: i64, now: WallTime) -> Result<()> {
    let time = layout.decode(id)?.time;
    if id <= layout.max_legacy_key() {
        return Err(Error::BackdateTooEarly(time));
    }
    (!has_one_node(layout) || time + DAY_MS < now).ok_or(Error::BackdateTooRecent(time))
}

/// The maximum ID of each tick, among those that one generator has assigned.
#[derive(Default)]
pub struct AssignedIds {
    /// Ticks that were assigned in ascending order, as all of one window's are. Each takes only 8 bytes.
    ascending: Vec<i64>,
    /// The others, by the tick's start in milliseconds.
    by_tick: HashMap<i64, i64>,
}

impl AssignedIds {
    /// `id` must be above the assigned IDs of its tick.
    pub fn insert(&mut self, layout: &Layout, id: i64) -> Result<()> {
        let time = layout.decode(id)?.time;
        if self.is_below(id) {
            self.ascending.pop_if(|last| *last >= layout.min_id(time));
            self.ascending.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
            self.ascending.push(id);
        } else {
            self.by_tick.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
            self.by_tick.insert(time.0, id);
        }
        Ok(())
    }

    /// Whether every assigned ID is below `id`.
    pub fn is_below(&self, id: i64) -> bool {
        self.ascending.last().is_none_or(|&last| last < id)
    }

    /// Returns the maximum assigned ID from `min` to `max`, which is the end of the tick of `min`.
    pub fn find_max(&self, layout: &Layout, min: i64, max: i64) -> Result<Option<i64>> {
        if self.is_below(min) {
            return Ok(None);
        }
        let ascending_id = self.ascending[..self.ascending.partition_point(|&id| id <= max)].last();
        let other_id = self.by_tick.get(&layout.decode(min)?.time.0);
        Ok(ascending_id.max(other_id).copied().filter(|&id| id >= min))
    }
}
