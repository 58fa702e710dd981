//! Reads a column's maximum where row-level security would hide rows from a query.

use pgrx::pg_sys::{self, Oid};

use crate::model::error::{Error, Result};
use crate::postgres::catalog::relation::Relation;
use crate::postgres::catalog::scan::Snapshot;
use crate::postgres::transaction::role;

/// The maximum of an integer column between `min` and `max`, whatever policies the table has.
///
/// It is only for the table's owner, who could turn off `FORCE ROW LEVEL SECURITY`, but only under an exclusive lock.
/// The rows are read directly, so no user's function runs and nothing else is exposed.
pub fn scan_max_value(table: Oid, column: i32, min: i64, max: i64) -> Result<Option<i64>> {
    let Some(table) = Relation::open(table, pg_sys::AccessShareLock) else { return Ok(None) };
    if !table.is_kind(pg_sys::RELKIND_RELATION) || !role::has_privileges_of(table.owner()) {
        return Err(Error::NotOwner(table.name()));
    }
    let column = Error::check_range("column", column.into(), 1, table.list_column_types().len() as i64)?;
    let mut max_value = None;
    table.for_each_integer(column as i16, Snapshot::Active, |value| {
        max_value = max_value.max(Some(value).filter(|value| (min..=max).contains(value)));
    });
    Ok(max_value)
}
