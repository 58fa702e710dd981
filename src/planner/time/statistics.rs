//! Estimates how many distinct times a column's IDs have, for joins and groups on the time.
//!
//! The column's own statistics do not show it: a million IDs can have a million times, or a thousand.

use pgrx::pg_sys::AccessShareLock;

use super::call::{TimeCall, find_checked_value};
use crate::model::layout::Layout;
use crate::planner::column::Column;
use crate::postgres::catalog::relation::Relation;
use crate::postgres::catalog::scan::{Key, Snapshot};
use crate::postgres::catalog::schema_cache::SchemaCache;
use crate::postgres::node::relation::BaseRelation;
use crate::postgres::node::statistics::ColumnStatistics;
use crate::postgres::node::{NodeRef, QueryLevel};

const SAMPLE_COUNT: usize = 9;
/// The most rows to read for one sample.
const MAX_TICK_ROW_COUNT: u32 = 4096;

/// Makes the planner call [`estimate_statistics`] for each time of `relation` that the query joins or groups on.
pub fn request_statistics(relation: BaseRelation) {
    let keys = relation.list_key_expressions().into_iter();
    keys.filter(|&key| recognize_time(relation.level, key).is_some())
        .for_each(|key| relation.request_statistics(key));
}

fn recognize_time<'plan>(level: QueryLevel<'plan>, key: NodeRef<'plan>) -> Option<TimeCall<'plan>> {
    TimeCall::recognize(level, find_checked_value(key).unwrap_or(key))
}

/// The statistics of `time`, an expression of `relation`. The largest partition represents a partitioned table.
pub fn estimate_statistics<'plan>(
    relation: BaseRelation<'plan>,
    time: NodeRef<'plan>,
) -> Option<ColumnStatistics> {
    static FRACTIONS: SchemaCache<(u32, i16, (u64, u64)), f64> = SchemaCache::new();
    // The planner continues with the statistics from `CREATE STATISTICS` if there are none here.
    (!relation.has_extended_statistics(time)).then_some(())?;
    let (level, table) = (relation.level, relation.find_largest_table()?);
    let TimeCall { column_number: number, layout, .. } = recognize_time(level, time)?;
    // A partition can have another number for the column.
    let get_number = |it| recognize_time(level, it).map(|it| it.column_number);
    let index = relation.list_requested_expressions().position(|it| get_number(it) == Some(number))?;
    let number = get_number(table.list_requested_expressions().nth(index)?)?;

    let column = Column { table: table.get_entry().relid, number };
    let statistics = ColumnStatistics::find(column.table, number)?;
    let fraction = FRACTIONS.get_or_compute((column.table.to_u32(), number, layout.to_bits()), || {
        let row_count = table.get_row_count().max(1.0);
        let value_fraction = 1.0 - statistics.get_null_fraction();
        let tick_row_count =
            sample_ticks(column, layout, &statistics.list_histogram_bounds(), row_count * value_fraction);
        (value_fraction / tick_row_count).min(statistics.count_distinct(row_count) / row_count)
    });
    Some(statistics.with_distinct_fraction(fraction))
}

/// Returns the median number of rows that have the same time as a row, from some of the histogram's `bounds`.
fn sample_ticks(column: Column, layout: Layout, bounds: &[i64], row_count: f64) -> f64 {
    let table = Relation::open(column.table, AccessShareLock);
    let index = table.as_ref().and_then(|table| table.open_bigint_index(column.number));
    let count_rows = |bucket: &[i64]| {
        let time = layout.decode(bucket[0]).ok()?.time;
        let (first, last, mut count) = (layout.min_id(time), layout.max_id(time), 0);
        if let (Some(table), Some(index)) = (&table, &index) {
            table.scan(Some(index), &[Key::Between(first, last)], Snapshot::Catalog, |_| {
                count += 1;
                (count == MAX_TICK_ROW_COUNT).then_some(())
            });
        }
        // The bucket's average is a lower bound, which needs no index.
        let tick_count = ((bucket[1] - first) as f64 / ((last - first) as f64 + 1.0)).max(1.0);
        Some((row_count / (bounds.len() - 1) as f64 / tick_count).max(count.into()))
    };
    let buckets = bounds.windows(2).step_by(bounds.len().div_ceil(SAMPLE_COUNT).max(1));
    let mut counts = Vec::from_iter(buckets.filter_map(count_rows));
    counts.sort_by(f64::total_cmp);
    counts.get(counts.len() / 2).map_or(1.0, |count| count.max(1.0))
}
