//! A table's column of IDs: its layout, and its legacy keys.

pub mod existing_ids;
pub mod generators;
mod layout;
pub mod legacy_keys;
mod probe;

use pgrx::pg_sys::Oid;

use crate::model::error::{ColumnName, Error, Result};
use crate::model::layout::Layout;
use crate::postgres::catalog::syscache;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Column {
    pub table: Oid,
    pub number: i16,
}

/// A column whose layout is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct IdColumn {
    pub column: Column,
    pub layout: Layout,
}

impl IdColumn {
    pub fn check_layout(self, layout: Layout) -> Result<()> {
        if layout == self.layout {
            return Ok(());
        }
        Err(Error::LayoutMismatch {
            column: self.column.get_name(),
            column_layout: self.layout.to_string(),
            given_layout: layout.to_string(),
        })
    }
}

impl Column {
    pub fn with_layout(self) -> Option<IdColumn> {
        self.find_layout().map(|layout| IdColumn { column: self, layout })
    }

    /// The column of the same name in a parent or child table.
    pub fn find_in(self, table: Oid) -> Option<Self> {
        syscache::find_matching_column(self.table, self.number, table).map(|number| Self { table, number })
    }

    pub fn get_name(self) -> Box<ColumnName> {
        let table = syscache::find_relation_name(self.table).unwrap_or_default();
        let (column, identifier) = syscache::find_column_name(self.table, self.number).unwrap_or_default();
        Box::new(ColumnName { table, column, identifier })
    }
}
