//! Looks up functions and operators in the system caches. Each lookup accepts an OID that does not exist.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::NonNull;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::build::Strategy;
use crate::postgres::call::datum::Text;
use crate::postgres::catalog::syscache::CacheRow;

/// `datetime_ops`, the family that orders `timestamptz`, `timestamp` and `date`; from catalog/pg_opfamily.dat.
pub(super) const DATETIME_FAMILY: Oid = Oid::from_u32(434);

pub fn is_builtin(object: Oid) -> bool {
    object.to_u32() < pg_sys::FirstNormalObjectId
}

/// The function that declares exactly these parameter types.
pub fn find_function(schema: Oid, name: &CStr, types: &[Oid]) -> Option<Oid> {
    let (cache, column) = (SysCacheIdentifier::PROCNAMEARGSNSP as c_int, pg_sys::Anum_pg_proc_oid as i16);
    // SAFETY: the keys have the cache's types.
    let function = unsafe {
        let types = pg_sys::buildoidvector(types.as_ptr(), types.len() as c_int);
        pg_sys::GetSysCacheOid(cache, column, name.as_ptr().into(), types.into(), schema.into(), 0.into())
    };
    (function != pg_sys::InvalidOid).then_some(function)
}

pub fn get_schema(function: Oid) -> Oid {
    // SAFETY: it accepts any OID.
    unsafe { pg_sys::get_func_namespace(function) }
}

pub fn get_support_function(function: Oid) -> Oid {
    // SAFETY: it accepts any OID.
    unsafe { pg_sys::get_func_support(function) }
}

/// The C symbol of `function`, if it is in this library. Only a superuser can choose either.
pub fn find_symbol(function: Oid) -> Option<Vec<u8>> {
    // SAFETY: the cache is keyed by a function's OID. Both columns are `text`, and are read while the row is pinned.
    unsafe {
        let row = CacheRow::find(SysCacheIdentifier::PROCOID, function)?;
        (Text::from_datum(row.get(pg_sys::Anum_pg_proc_probin)?).0 == b"pg_snowflake").then_some(())?;
        Some(Text::from_datum(row.get(pg_sys::Anum_pg_proc_prosrc)?).0.to_vec())
    }
}

pub fn can_execute(function: Oid, role: Oid) -> bool {
    let privilege = pg_sys::ACL_EXECUTE as pg_sys::AclMode;
    // SAFETY: it accepts any OIDs.
    unsafe {
        #[cfg(before_pg16)]
        let result = pg_sys::pg_proc_aclcheck(function, role, privilege);
        #[cfg(not(before_pg16))]
        let result = pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, role, privilege);
        result == pg_sys::AclResult::ACLCHECK_OK
    }
}

pub fn find_builtin_function_name(function: Oid) -> Option<CString> {
    find_builtin_name(function, pg_sys::get_func_name)
}

pub fn find_builtin_operator_name(operator: Oid) -> Option<CString> {
    find_builtin_name(operator, pg_sys::get_opname)
}

fn find_builtin_name(object: Oid, get_name: unsafe fn(Oid) -> *mut c_char) -> Option<CString> {
    is_builtin(object).then_some(())?;
    // SAFETY: both lookups accept any OID, and return a C string or null.
    unsafe { Some(CStr::from_ptr(NonNull::new(get_name(object))?.as_ptr()).into()) }
}

/// The operator's strategy in [`DATETIME_FAMILY`].
pub fn find_datetime_strategy(operator: Oid) -> Option<Strategy> {
    // SAFETY: it accepts any OIDs.
    let number = unsafe { pg_sys::get_op_opfamily_strategy(operator, DATETIME_FAMILY) };
    Strategy::ALL.get(usize::try_from(number - 1).ok()?).copied()
}
