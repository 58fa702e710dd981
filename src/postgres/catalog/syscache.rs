//! Lookups in the system caches.

use std::ffi::{CStr, c_int};
use std::ptr::NonNull;

use pgrx::pg_sys::{self, Datum, HeapTuple, Oid, SysCacheIdentifier};

use crate::postgres::encoding;

pub fn find_relation_name(relation: Oid) -> Option<String> {
    // SAFETY: it accepts any OID, and returns a C string or null.
    unsafe { NonNull::new(pg_sys::get_rel_name(relation)).map(|name| encoding::decode_name(name.as_ptr())) }
}

/// Returns a column's name, and that name as an SQL identifier.
pub fn find_column_name(table: Oid, column: i16) -> Option<(String, String)> {
    // SAFETY: it accepts any OID and number. The name is a C string, and so is its quoted form.
    unsafe {
        let name = NonNull::new(pg_sys::get_attname(table, column, true))?.as_ptr();
        Some((encoding::decode_name(name), encoding::decode_name(pg_sys::quote_identifier(name))))
    }
}

/// Returns the number of a user column.
pub fn find_column_number(table: Oid, name: &CStr) -> Option<i16> {
    // SAFETY: it accepts any OID and name.
    Some(unsafe { pg_sys::get_attnum(table, name.as_ptr()) }).filter(|&number| number > 0)
}

/// Returns the number of the column in `other_table` that has the same name as `column` of `table`.
pub fn find_matching_column(table: Oid, column: i16, other_table: Oid) -> Option<i16> {
    // SAFETY: it accepts any OID and number, and the name is a C string.
    unsafe {
        let name = NonNull::new(pg_sys::get_attname(table, column, true))?.as_ptr();
        find_column_number(other_table, CStr::from_ptr(name))
    }
}

/// Lists the name and schema of a column's type while it is user-defined, then those of its base type, and so on.
pub fn list_user_types(table: Oid, column: i16) -> impl Iterator<Item = (String, Oid)> {
    // SAFETY: it accepts any OID and number.
    let mut next_type = unsafe { pg_sys::get_atttype(table, column) };
    // SAFETY: the cache is keyed by a type's OID, and a `name` ends with a zero byte.
    std::iter::from_fn(move || unsafe {
        (next_type.to_u32() >= pg_sys::FirstNormalObjectId).then_some(())?;
        let row = CacheRow::find(SysCacheIdentifier::TYPEOID, next_type)?;
        let fields = row.fields::<pg_sys::FormData_pg_type>();
        next_type = fields.typbasetype;
        Some((encoding::decode_name(fields.typname.data.as_ptr()), fields.typnamespace))
    })
}

/// Returns the result type and the parameter types that `function` declares. It raises an error if there is none.
pub fn get_function_signature(function: Oid) -> (Oid, Vec<Oid>) {
    let (mut types, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: the lookup returns `count` types.
    unsafe {
        let result = pg_sys::get_func_signature(function, &mut types, &mut count);
        (result, (0..count as usize).map(|index| *types.add(index)).collect())
    }
}

/// A row of a system catalog, pinned in its cache.
pub struct CacheRow {
    cache: c_int,
    tuple: HeapTuple,
}

impl CacheRow {
    /// # Safety
    /// `cache` must be keyed by one OID.
    pub unsafe fn find(cache: SysCacheIdentifier::Type, key: Oid) -> Option<Self> {
        // SAFETY: guaranteed by the caller.
        let tuple = unsafe { pg_sys::SearchSysCache1(cache as c_int, key.into()) };
        (!tuple.is_null()).then(|| Self { cache: cache as c_int, tuple })
    }

    /// The value of a column, unless it is null. A pointer is valid until the row is dropped.
    ///
    /// # Safety
    /// The catalog must have a column with this number.
    pub unsafe fn get(&self, column: u32) -> Option<Datum> {
        let mut is_null = true;
        // SAFETY: guaranteed by the caller, and the tuple is from this cache.
        let value = unsafe { pg_sys::SysCacheGetAttr(self.cache, self.tuple, column as i16, &mut is_null) };
        (!is_null).then_some(value)
    }

    /// The fixed-length columns.
    ///
    /// # Safety
    /// `T` must be the catalog's `FormData` struct.
    pub unsafe fn fields<T>(&self) -> &T {
        // SAFETY: guaranteed by the caller.
        unsafe { &*pg_sys::GETSTRUCT!(self.tuple).get().cast::<T>() }
    }
}

impl Drop for CacheRow {
    fn drop(&mut self) {
        // After an error, the transaction's abort cleans up.
        if !std::thread::panicking() {
            // SAFETY: the tuple was pinned once, in `find`.
            unsafe { pg_sys::ReleaseSysCache(self.tuple) }
        }
    }
}
