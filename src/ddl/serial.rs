//! Rejects a foreign key from a `snowflake_serial` column. `sql/ddl/event_triggers.sql` says why.

use pgrx::pg_sys::{self, Oid};

use crate::model::error::{Error, Result};
use crate::postgres::catalog::scan::{Key, Snapshot, scan_catalog};
use crate::postgres::catalog::{extension, syscache};
use crate::postgres::encoding;

pub fn check_constraint(constraint: Oid) -> Result<()> {
    let (catalog, index) = (pg_sys::ConstraintRelationId, pg_sys::ConstraintOidIndexId);
    // Only SnapshotSelf sees a row of the command in progress.
    let error = scan_catalog(catalog, index, &[Key::Oid(constraint)], Snapshot::CurrentCommand, |row| {
        row.get::<i8>(pg_sys::Anum_pg_constraint_contype).filter(|&kind| kind as u8 == b'f')?;
        let table = row.get(pg_sys::Anum_pg_constraint_conrelid)?;
        let columns: Vec<i16> = row.get(pg_sys::Anum_pg_constraint_conkey)?;
        let column = columns.into_iter().find(|&column| is_serial(table, column))?;
        Some(Error::SerialForeignKey {
            table: syscache::find_relation_name(table)?,
            column: syscache::find_column_name(table, column)?.0,
            constraint: encoding::decode(row.get_bytes(pg_sys::Anum_pg_constraint_conname)?).into(),
        })
    });
    error.map_or(Ok(()), Err)
}

/// Whether the column's type is `snowflake_serial`, or a domain over it, which inherits its default.
pub fn is_serial(table: Oid, column: i16) -> bool {
    syscache::list_user_types(table, column)
        .any(|(name, schema)| name == "snowflake_serial" && extension::find_schema() == Some(schema))
}
