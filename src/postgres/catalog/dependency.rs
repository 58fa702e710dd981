//! The dependencies and owners of objects, from pg_depend and pg_shdepend.

use pgrx::pg_sys::{self, Oid};

use super::extension;
use super::scan::{Key, Snapshot, Tuple, list_catalog_rows, scan_catalog};

/// A row of a system catalog.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object {
    pub class: Oid,
    pub oid: Oid,
}

impl Object {
    /// Lists what the whole object depends on, such as a table's schema, parents and extension, but not its columns' types.
    /// Each has the number of the referenced column, or 0.
    pub fn list_referenced(self) -> Vec<(Self, i16)> {
        self.list_rows(pg_sys::DependDependerIndexId, |row| {
            row.get::<i32>(pg_sys::Anum_pg_depend_objsubid).filter(|&number| number == 0)?;
            Self::read_address(row, pg_sys::Anum_pg_depend_refclassid)
        })
    }

    /// Lists what depends on the object, each with the number of the dependent column, or 0.
    pub fn list_dependents(self) -> Vec<(Self, i16)> {
        self.list_rows(pg_sys::DependReferenceIndexId, |row| {
            Self::read_address(row, pg_sys::Anum_pg_depend_classid)
        })
    }

    fn list_rows<R>(self, index: u32, read: impl Fn(&Tuple) -> Option<R>) -> Vec<R> {
        list_catalog_rows(pg_sys::DependRelationId, index, &[Key::Oid(self.class), Key::Oid(self.oid)], read)
    }

    /// Reads a class, an OID and a column's number from three consecutive columns.
    fn read_address(row: &Tuple, first_column: u32) -> Option<(Self, i16)> {
        let object = Self { class: row.get(first_column)?, oid: row.get(first_column + 1)? };
        Some((object, row.get::<i32>(first_column + 2)? as i16))
    }

    /// Returns the role whose `DROP OWNED` drops the object. That is `None` for a predefined role.
    pub fn find_owner(self) -> Option<Oid> {
        let keys = [extension::get_database_oid().into(), self.class, self.oid].map(Key::Oid);
        let (catalog, index) = (pg_sys::SharedDependRelationId, pg_sys::SharedDependDependerIndexId);
        scan_catalog(catalog, index, &keys, Snapshot::Catalog, |row| {
            row.get::<i8>(pg_sys::Anum_pg_shdepend_deptype).filter(|&kind| kind as u8 == b'o')?;
            row.get(pg_sys::Anum_pg_shdepend_refobjid)
        })
    }
}
