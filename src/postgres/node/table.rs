//! Reads a table's defaults, inheritance and foreign keys from the catalog. No user function runs.

use pgrx::pg_sys::{self, Oid};

use super::node_ref::{Arena, NodeRef};
use crate::postgres::catalog::scan::{Key, Snapshot, Tuple, list_catalog_rows, scan_catalog};

/// Passes `inspect` the column's default, or else its domain's. It does not lock the table.
pub fn inspect_default<R>(table: Oid, number: i16, inspect: fn(NodeRef) -> Option<R>) -> Option<R> {
    // SAFETY: `adbin` is the text of a node, which is copied. The type lookups accept any OID and number. `inspect`
    // cannot keep the node.
    unsafe {
        let default = scan_catalog(
            pg_sys::AttrDefaultRelationId,
            pg_sys::AttrDefaultIndexId,
            &[Key::Oid(table)],
            Snapshot::Catalog,
            |row| {
                row.get::<i16>(pg_sys::Anum_pg_attrdef_adnum).filter(|&column| column == number)?;
                let text = row.get_bytes(pg_sys::Anum_pg_attrdef_adbin)?;
                Some(pg_sys::stringToNode(pg_sys::pnstrdup(text.as_ptr().cast(), text.len())))
            },
        );
        let read_domain_default = || {
            let column_type = pg_sys::get_atttype(table, number);
            let is_domain = pg_sys::get_typtype(column_type) as u8 == pg_sys::TYPTYPE_DOMAIN;
            is_domain.then(|| pg_sys::get_typdefault(column_type).cast())
        };
        inspect(Arena::new().wrap(default.or_else(read_domain_default)?)?)
    }
}

pub fn is_partition(table: Oid) -> bool {
    // SAFETY: it accepts any OID.
    unsafe { pg_sys::get_rel_relispartition(table) }
}

pub fn is_partitioned(table: Oid) -> bool {
    // SAFETY: it accepts any OID.
    unsafe { pg_sys::get_rel_relkind(table) as u8 == pg_sys::RELKIND_PARTITIONED_TABLE }
}

pub fn list_parents(table: Oid) -> Vec<Oid> {
    let read_parent = |row: &Tuple| row.get(pg_sys::Anum_pg_inherits_inhparent);
    list_catalog_rows(
        pg_sys::InheritsRelationId,
        pg_sys::InheritsRelidSeqnoIndexId,
        &[Key::Oid(table)],
        read_parent,
    )
}

/// The table and number of each column that this column references.
pub fn list_referenced_columns(table: Oid, number: i16) -> Vec<(Oid, i16)> {
    list_catalog_rows(
        pg_sys::ConstraintRelationId,
        pg_sys::ConstraintRelidTypidNameIndexId,
        &[Key::Oid(table)],
        |row| {
            // Only a foreign key has `confkey`.
            let referenced: Vec<i16> = row.get(pg_sys::Anum_pg_constraint_confkey)?;
            let referencing: Vec<i16> = row.get(pg_sys::Anum_pg_constraint_conkey)?;
            let (_, key) = referencing.into_iter().zip(referenced).find(|pair| pair.0 == number)?;
            Some((row.get(pg_sys::Anum_pg_constraint_confrelid)?, key))
        },
    )
}
