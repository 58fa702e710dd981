//! Reads a table or a catalog without the executor, so no privilege is checked and no policy applies.

use std::ffi::CStr;

use pgrx::pg_sys::ScanDirection::{BackwardScanDirection, ForwardScanDirection};
use pgrx::pg_sys::{self, Datum, INT8OID, Oid, ScanKeyData};
use pgrx::{FromDatum, IntoDatum};

use super::relation::Relation;
use crate::postgres::call::datum::Text;

#[derive(Clone, Copy)]
pub enum Snapshot {
    Catalog,
    /// The statement's snapshot, or `Catalog` if there is none.
    Active,
    Latest,
    /// `SnapshotSelf`, which also sees the changes of the current command.
    CurrentCommand,
}

/// A condition on a key column of an index.
pub enum Key<'a> {
    Oid(Oid),
    Name(&'a CStr),
    Text(&'a [u8]),
    /// An inclusive range of `bigint`. As the first key, it makes the scan return rows in ascending order.
    Between(i64, i64),
    /// The same, in descending order.
    BetweenDescending(i64, i64),
}

/// A type whose values own their data, and so may outlive a row.
pub trait ColumnValue: FromDatum + IntoDatum {}
impl ColumnValue for i8 {}
impl ColumnValue for i16 {}
impl ColumnValue for i32 {}
impl ColumnValue for i64 {}
impl ColumnValue for Oid {}
impl ColumnValue for Vec<i16> {}
impl ColumnValue for Vec<Oid> {}

/// A row of a table. Its getters return `None` for null, and panic if the column is missing or has another type.
pub struct Tuple<'a> {
    pub(super) table: &'a Relation,
    pub(super) raw: pg_sys::HeapTuple,
}

impl Tuple<'_> {
    pub fn get<T: ColumnValue>(&self, column: impl Into<i64>) -> Option<T> {
        let (value, type_oid) = self.get_datum(column.into())?;
        // SAFETY: the value has this type.
        unsafe { T::try_from_datum(value, false, type_oid) }.expect("the column has the requested type")
    }

    /// Reads a `text`, `bytea`, `pg_node_tree` or `name` column.
    pub fn get_bytes(&self, column: impl Into<i64>) -> Option<&[u8]> {
        // SAFETY: each value is read as its type. A detoasted copy lives until the call returns.
        unsafe {
            match self.get_datum(column.into())? {
                (value, pg_sys::TEXTOID | pg_sys::BYTEAOID | pg_sys::PG_NODE_TREEOID) => {
                    Some(Text::from_datum(value).0)
                }
                (value, pg_sys::NAMEOID) => Some(CStr::from_ptr(value.cast_mut_ptr()).to_bytes()),
                (_, type_oid) => panic!("type {type_oid} is not text, bytea or name"),
            }
        }
    }

    pub fn get_tid(&self) -> pg_sys::ItemPointerData {
        // SAFETY: the row is valid for the lifetime of `self`.
        unsafe { (*self.raw).t_self }
    }

    /// Returns a column's value and type.
    pub(super) fn get_datum(&self, column: i64) -> Option<(Datum, Oid)> {
        let (descriptor, mut is_null) = (self.table.descriptor(), false);
        let type_oid = descriptor.get((column - 1) as usize).expect("the column exists").atttypid;
        // SAFETY: the row belongs to the table, which has this column.
        let value = unsafe { pg_sys::heap_getattr(self.raw, column as _, descriptor.as_ptr(), &mut is_null) };
        (!is_null).then_some((value, type_oid))
    }
}

/// As [`Relation::scan`], on a system catalog and one of its indexes.
pub fn scan_catalog<R>(
    catalog: Oid,
    index: u32,
    keys: &[Key],
    snapshot: Snapshot,
    visit: impl FnMut(&Tuple) -> Option<R>,
) -> Option<R> {
    let open = |oid| Relation::open(oid, pg_sys::AccessShareLock).expect("a system catalog exists");
    open(catalog).scan(Some(&open(index.into())), keys, snapshot, visit)
}

/// What `read` returns for the matching rows of a system catalog.
pub fn list_catalog_rows<R>(
    catalog: Oid,
    index: u32,
    keys: &[Key],
    read: impl Fn(&Tuple) -> Option<R>,
) -> Vec<R> {
    let mut values = Vec::new();
    scan_catalog(catalog, index, keys, Snapshot::Catalog, |row| {
        values.extend(read(row));
        None::<()>
    });
    values
}

impl Relation {
    /// Calls `visit` on each row that matches `keys`, until it returns a value. The keys apply to the leading columns
    /// of `index`. It panics unless that is a B-tree of this table, whose columns have the keys' types.
    pub fn scan<R>(
        &self,
        index: Option<&Self>,
        keys: &[Key],
        snapshot: Snapshot,
        mut visit: impl FnMut(&Tuple) -> Option<R>,
    ) -> Option<R> {
        let columns = &index.map(Self::list_indexed_columns).unwrap_or_default()[..keys.len()];
        assert!(index.is_none_or(|index| index.is_btree_on(self, columns)), "the index matches the keys");
        let mut scan_keys = Vec::new();
        for (&column, key) in columns.iter().zip(keys) {
            // SAFETY: the first function accepts any types, and `function` is built in.
            let mut add_key = |type_oid, strategy, function: u32, value: Datum| unsafe {
                assert!(pg_sys::IsBinaryCoercible(self.find_column_type(column).unwrap(), type_oid));
                let key = scan_keys.push_mut(ScanKeyData::default());
                pg_sys::ScanKeyInit(key, column, strategy as u16, function.into(), value);
            };
            let equal = pg_sys::BTEqualStrategyNumber;
            match *key {
                Key::Oid(oid) => add_key(pg_sys::OIDOID, equal, pg_sys::F_OIDEQ, oid.into()),
                // `nameeq` stops at the zero byte, as in `get_extension_oid`.
                Key::Name(name) => add_key(pg_sys::NAMEOID, equal, pg_sys::F_NAMEEQ, name.as_ptr().into()),
                Key::Text(text) => add_key(pg_sys::TEXTOID, equal, pg_sys::F_TEXTEQ, text.into_datum()?),
                Key::Between(min, max) | Key::BetweenDescending(min, max) => {
                    add_key(INT8OID, pg_sys::BTGreaterEqualStrategyNumber, pg_sys::F_INT8GE, min.into());
                    add_key(INT8OID, pg_sys::BTLessEqualStrategyNumber, pg_sys::F_INT8LE, max.into());
                }
            }
        }
        let is_scan_descending = matches!(keys, [Key::BetweenDescending(..), ..]);
        let ordered_index =
            index.filter(|_| is_scan_descending || matches!(keys, [Key::Between(..), ..])).map(Self::raw);
        let (table, key_count, keys) = (self.raw(), scan_keys.len() as i32, scan_keys.as_mut_ptr());
        // SAFETY: the table, the index and the keys are checked. Both snapshot functions ignore null, for which the
        // scan takes a catalog snapshot. A row is valid until the next is fetched, which is after `visit` returns.
        unsafe {
            assert!(!(*table).rd_tableam.is_null(), "the relation is a table");
            let registered = pg_sys::RegisterSnapshot(match snapshot {
                Snapshot::Active if pg_sys::ActiveSnapshotSet() => pg_sys::GetActiveSnapshot(),
                Snapshot::Latest => pg_sys::GetLatestSnapshot(),
                _ => std::ptr::null_mut(),
            });
            let is_self = matches!(snapshot, Snapshot::CurrentCommand);
            let snapshot = if is_self { &raw mut pg_sys::SnapshotSelfData } else { registered };
            let mut visit_all = |fetch: &dyn Fn() -> pg_sys::HeapTuple| {
                let rows = std::iter::repeat_with(fetch).inspect(|_| pgrx::check_for_interrupts());
                rows.take_while(|raw| !raw.is_null()).find_map(|raw| visit(&Tuple { table: self, raw }))
            };
            let result;
            if let Some(index) = ordered_index {
                let is_descending = *(*index).rd_indoption & pg_sys::INDOPTION_DESC as i16 != 0;
                let direction = if is_descending == is_scan_descending {
                    ForwardScanDirection
                } else {
                    BackwardScanDirection
                };
                let scan = pg_sys::systable_beginscan_ordered(table, index, snapshot, key_count, keys);
                result = visit_all(&|| pg_sys::systable_getnext_ordered(scan, direction));
                pg_sys::systable_endscan_ordered(scan);
            } else {
                let oid = index.map_or(pg_sys::InvalidOid, Self::oid);
                let scan = pg_sys::systable_beginscan(table, oid, index.is_some(), snapshot, key_count, keys);
                result = visit_all(&|| pg_sys::systable_getnext(scan));
                pg_sys::systable_endscan(scan);
            }
            pg_sys::UnregisterSnapshot(registered);
            result
        }
    }

    /// Scans a table, and passes each value of `column` to `visit`. It does nothing unless the column is an integer.
    pub fn for_each_integer(&self, column: i16, snapshot: Snapshot, mut visit: impl FnMut(i64)) {
        let widen: fn(usize) -> i64 = match self.find_column_type(column) {
            Some(pg_sys::INT2OID) => |value| (value as i16).into(),
            Some(pg_sys::INT4OID) => |value| (value as i32).into(),
            Some(INT8OID) => |value| value as i64,
            _ => return,
        };
        self.scan(None, &[], snapshot, |row| {
            visit(widen(row.get_datum(column.into())?.0.value()));
            None::<()>
        });
    }
}
