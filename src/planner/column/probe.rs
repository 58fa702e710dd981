//! Searches a range of a column's keys, in a table and its inheritors.
//!
//! It reads indexes and tables directly. That takes a few microseconds for each index, needs no privilege, is not
//! subject to row security, and runs no user function.

use pgrx::pg_sys::{self, AccessShareLock};

use super::Column;
use crate::postgres::catalog::relation::Relation;
use crate::postgres::catalog::scan::{Key, Snapshot};

/// A table could not be read: it is a foreign table, or reading it would exceed the probe's limits.
pub struct Unreadable;

pub type ProbeResult = Result<Option<i64>, Unreadable>;

/// A query may need only one of a table's children, so a limited probe does not read more than this many.
const MAX_CHILD_COUNT: usize = 16;
/// A limited probe scans a range partition of up to this size, such as a default partition that is nearly empty.
const MAX_SCANNED_BLOCK_COUNT: u32 = 16;

/// Reads one table, without its inheritors. The last two arguments are `max` and `is_bounded` of `visit_inheritors`.
pub type TableVisitor<'a> = dyn FnMut(&Relation, Column, &mut i64, bool) -> Result<(), Unreadable> + 'a;

pub struct Probe {
    pub snapshot: Snapshot,
    /// Whether to scan tables of any size, read any number of children, and wait for their locks.
    pub is_exhaustive: bool,
}

impl Probe {
    /// Returns the minimum key from `min` to `max`.
    pub fn find_min_key(&self, column: Column, min: i64, mut max: i64) -> ProbeResult {
        let mut min_key = None;
        self.visit_inheritors(column, min, &mut max, false, &mut |table, column, max, is_bounded| {
            if !table.is_kind(pg_sys::RELKIND_RELATION) {
                return Err(Unreadable);
            } else if let Some(index) = table.open_bigint_index(column.number) {
                let keys = [Key::Between(min, *max)];
                min_key =
                    table.scan(Some(&index), &keys, self.snapshot, |row| row.get(column.number)).or(min_key);
            } else if self.is_exhaustive || is_bounded && table.count_blocks() <= MAX_SCANNED_BLOCK_COUNT {
                table.for_each_integer(column.number, self.snapshot, |key| {
                    min_key = (min..=min_key.unwrap_or(*max)).contains(&key).then_some(key).or(min_key);
                });
            } else {
                return Err(Unreadable);
            }
            *max = min_key.unwrap_or(*max);
            Ok(())
        })?;
        Ok(min_key)
    }

    /// Calls `visit` on the table and on each inheritor that can hold a key from `min` to `max`, except partitioned
    /// tables. `visit` may lower `max`, to skip later partitions.
    ///
    /// `is_bounded` says that the table is a range partition on `column`, or a descendant of one.
    pub fn visit_inheritors(
        &self,
        column: Column,
        min: i64,
        max: &mut i64,
        is_bounded: bool,
        visit: &mut TableVisitor,
    ) -> Result<(), Unreadable> {
        pgrx::check_for_interrupts();
        let table = match self.is_exhaustive {
            true => Relation::open(column.table, AccessShareLock),
            false => Some(Relation::open_nowait(column.table, AccessShareLock).ok_or(Unreadable)?),
        };
        let Some(table) = table.filter(|table| !table.is_other_temp()) else { return Ok(()) };
        if !table.is_kind(pg_sys::RELKIND_PARTITIONED_TABLE) {
            visit(&table, column, max, is_bounded)?;
        }

        let range_partitions = table.list_range_partitions(column.number, min, *max);
        let is_bounded = is_bounded || range_partitions.is_some();
        let children = range_partitions
            .unwrap_or_else(|| table.list_children().into_iter().map(|child| (child, i64::MIN)).collect());
        if !self.is_exhaustive && children.iter().filter(|child| child.1 <= min).count() > MAX_CHILD_COUNT {
            return Err(Unreadable);
        }
        for (child, lower_bound) in children {
            if lower_bound <= *max
                && let Some(column) = column.find_in(child)
            {
                self.visit_inheritors(column, min, max, is_bounded, visit)?;
            }
        }
        Ok(())
    }
}
