//! Whether a column's time is in an index, a partition key, statistics or a constraint. The planner can use those only
//! for a condition that is not rewritten.

use std::collections::BTreeSet;
use std::rc::Rc;

use pgrx::pg_sys::{self, FuncExpr, Oid};

use super::call::TimeCall;
use crate::planner::column::Column;
use crate::planner::scope::{Origin, Scope};
use crate::postgres::catalog::dependency::Object;
use crate::postgres::catalog::schema_cache::SchemaCache;
use crate::postgres::node::{QueryLevel, table};

/// Each table's OID with a column's number, or with 0 for all of its columns.
type ColumnSet = BTreeSet<(u32, i16)>;

pub fn is_time_stored<'plan>(level: QueryLevel<'plan>, time: TimeCall<'plan>) -> bool {
    static COLUMNS: SchemaCache<u32, Rc<ColumnSet>> = SchemaCache::new();
    let Some(decoder) = time.call.cast::<FuncExpr>().map(|call| call.funcid) else { return false };
    let columns = COLUMNS.get_or_compute(decoder.to_u32(), || Rc::new(list_decoded_columns(decoder)));
    let is_stored = |origin| {
        let Origin::Column(Column { table, number }) = origin else { return false };
        columns.contains(&(table.to_u32(), number)) || columns.contains(&(table.to_u32(), 0))
    };
    !columns.is_empty() && Scope::Planned(level).trace_value(time.id).into_iter().any(is_stored)
}

/// The columns of the objects that call `decoder`, in their tables and those tables' ancestors. Starting from the
/// function, it need not open any of a table's partitions.
fn list_decoded_columns(decoder: Oid) -> ColumnSet {
    let mut pending = Vec::new();
    for (dependent, _) in (Object { class: pg_sys::ProcedureRelationId, oid: decoder }).list_dependents() {
        let Object { class: catalog, oid: object } = dependent;
        let tables =
            dependent.list_referenced().into_iter().filter(|it| it.0.class == pg_sys::RelationRelationId);
        let mut columns = Vec::from_iter(tables.map(|(table, number)| Column { table: table.oid, number }));
        match catalog {
            // An index has columns. A partitioned table that calls the function does so in its key.
            pg_sys::RelationRelationId if table::is_partitioned(object) => {
                columns = vec![Column { table: object, number: 0 }]
            }
            pg_sys::RelationRelationId | pg_sys::StatisticExtRelationId => {}
            // Only partitioning through inheritance relies on constraint exclusion.
            pg_sys::ConstraintRelationId => {
                columns
                    .retain(|it| !table::is_partition(it.table) && !table::list_parents(it.table).is_empty());
            }
            _ => continue,
        }
        pending.extend(columns.into_iter().filter(|it| it.number > 0 || it.table == object));
    }
    let mut columns = ColumnSet::new();
    while let Some(column) = pending.pop() {
        if columns.insert((column.table.to_u32(), column.number)) {
            let find_in = |table| column.find_in(table).unwrap_or(Column { table, number: 0 });
            pending.extend(table::list_parents(column.table).into_iter().map(find_in));
        }
    }
    columns
}
