//! Rejects a DDL command that changes the layout of a column that already holds IDs, or sets a default on a child table
//! whose layout differs from its parent's.
//!
//! The old layout is recorded when the command first changes the default. The rows are read when the command has ended,
//! because until then they may not match the table's new definition.

use std::cell::RefCell;
use std::collections::HashMap;

use pgrx::pg_sys::{self, Oid};

use crate::model::error::{Error, Result};
use crate::planner::column::{Column, IdColumn};
use crate::postgres::catalog::dependency::Object;
use crate::postgres::catalog::object_access;
use crate::postgres::catalog::relation::Relation;
use crate::postgres::catalog::scan::{Key, Snapshot, scan_catalog};

thread_local! {
    /// The columns that the DDL command in progress has affected, as they were before it.
    static OLD_COLUMNS: RefCell<HashMap<Column, Option<IdColumn>>> = RefCell::default();
}

pub fn start_command() {
    OLD_COLUMNS.take();
}

/// The column holds no IDs of an earlier layout.
pub fn record_new_column(column: Column) {
    OLD_COLUMNS.with_borrow_mut(|columns| _ = columns.entry(column).or_insert(None));
}

/// The column's default is about to change, or has changed in a way that is not yet visible. That can change the layout
/// of each child table too.
pub fn record_change(column: Column) {
    if OLD_COLUMNS.with_borrow(|columns| columns.contains_key(&column)) {
        return;
    }
    let old = column.with_layout();
    OLD_COLUMNS.with_borrow_mut(|columns| columns.insert(column, old));
    let children = Relation::open(column.table, pg_sys::AccessShareLock).map(|table| table.list_children());
    children.into_iter().flatten().filter_map(|child| column.find_in(child)).for_each(record_change);
}

/// `table` is being attached to a parent, or detached from one.
pub fn record_new_parent(table: Oid) {
    let Some(relation) = Relation::open(table, pg_sys::AccessShareLock) else { return };
    let columns = (1..=relation.list_column_types().len() as i16).map(|number| Column { table, number });
    for column in columns.filter(|column| relation.find_column_type(column.number) == Some(pg_sys::INT8OID)) {
        // A local default is only compared with the parent's, so detaching can resolve a conflict between them.
        match column.find_generator_call() {
            Some(_) => record_new_column(column),
            None => record_change(column),
        }
    }
}

/// The domain's definition has changed in a way that is not yet visible.
pub fn record_domain_change(domain: Oid) {
    let dependents = Object { class: pg_sys::TypeRelationId, oid: domain }.list_dependents();
    for (table, number) in dependents.into_iter().filter(|&(_, number)| number > 0) {
        record_change(Column { table: table.oid, number });
    }
}

/// `default` is the OID of a row of pg_attrdef that is about to be deleted.
pub fn record_drop(default: Oid) {
    let (catalog, index) = (pg_sys::AttrDefaultRelationId, pg_sys::AttrDefaultOidIndexId);
    let column = scan_catalog(catalog, index, &[Key::Oid(default)], Snapshot::Catalog, |row| {
        let table = row.get(pg_sys::Anum_pg_attrdef_adrelid)?;
        Some(Column { table, number: row.get(pg_sys::Anum_pg_attrdef_adnum)? })
    });
    column.into_iter().for_each(record_change);
}

pub fn finish_command() -> Result<()> {
    for (column, old) in OLD_COLUMNS.take() {
        // Every dump turns this setting off, and must restore what its source had.
        if object_access::is_check_function_bodies_on() {
            check_against_parents(column)?;
        }
        if let Some(old) = old
            && let Some(new_layout) = column.find_layout()
            && new_layout != old.layout
            && old.has_id()
        {
            return Err(Error::LayoutChange {
                column: column.get_name(),
                old_layout: old.layout.to_string(),
                new_layout: new_layout.to_string(),
            });
        }
    }
    Ok(())
}

fn check_against_parents(column: Column) -> Result<()> {
    for parent in column.list_parents().into_iter().filter_map(Column::with_layout) {
        if let Some(layout) = column.find_generator_call().and_then(|call| call.layout)
            && layout != parent.layout
        {
            return Err(Error::ChildLayout {
                column: column.get_name(),
                child_layout: layout.to_string(),
                parent_layout: parent.layout.to_string(),
            });
        }
    }
    Ok(())
}
