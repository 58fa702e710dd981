//! Recognizes calls of the extension's C functions, and builds calls of its internal ones.

use std::ffi::CStr;

use pgrx::pg_sys::{self, FuncExpr, Oid};

use crate::model::layout::Layout;
use crate::postgres::catalog::schema_cache::SchemaCache;
use crate::postgres::node::{NodeRef, QueryLevel, function};
use crate::postgres::unguarded::GetUserId;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// `snowflake_next`
    Generator,
    /// `snowflake_time`
    TimeDecoder,
    /// `snowflake_decode`, whose first result column is the time.
    RowDecoder,
    OtherDecoder,
    /// `snowflake_min` and `snowflake_max`
    KeyBound,
    CheckValue,
    CheckBound,
    CheckLayout,
    /// Wraps a condition whose selectivity the planner must not count.
    Recheck,
}

impl Function {
    /// The function that `expression` calls, if it is one of these. It is identified by C symbol, not by SQL name.
    pub fn from_call(expression: NodeRef) -> Option<Self> {
        static CACHE: SchemaCache<u32, Option<Function>> = SchemaCache::new();
        let oid = Some(expression.cast::<FuncExpr>()?.funcid).filter(|&oid| !function::is_builtin(oid))?;
        CACHE.get_or_compute(oid.to_u32(), || {
            Some(match function::find_symbol(oid)?.strip_prefix(b"snowflake_")? {
                b"next" | b"next_for_node" => Self::Generator,
                b"time" => Self::TimeDecoder,
                b"decode" => Self::RowDecoder,
                b"datacenter" | b"machine" | b"sequence" | b"to_uuid" => Self::OtherDecoder,
                b"min" | b"max" => Self::KeyBound,
                b"check_value" => Self::CheckValue,
                b"check_bound" => Self::CheckBound,
                b"check_layout" => Self::CheckLayout,
                b"recheck" => Self::Recheck,
                _ => return None,
            })
        })
    }

    pub fn is_check(self) -> bool {
        matches!(self, Self::CheckValue | Self::CheckBound | Self::CheckLayout)
    }

    pub fn is_decoder(self) -> bool {
        matches!(self, Self::TimeDecoder | Self::RowDecoder | Self::OtherDecoder)
    }
}

/// The value of an optional `layout` argument, unless it is null or not a constant.
pub fn read_constant_layout(argument: Option<NodeRef>) -> Option<Layout> {
    let Some(argument) = argument else { return Some(Layout::DEFAULT) };
    // A stored expression is not folded, so it can still contain a cast from a string.
    match argument.cast::<pg_sys::CoerceViaIO>() {
        Some(cast) => cast.arg()?.strip_casts().read_text()?.decode_prefix().parse().ok(),
        None => argument.strip_casts().read_layout(),
    }
}

/// Looks in the schema of the support function of `public_call`, which only a superuser can attach.
pub fn find_internal_function(public_call: NodeRef, name: &CStr, types: &[Oid]) -> Option<Oid> {
    static SCHEMAS: SchemaCache<u32, Oid> = SchemaCache::new();
    let oid = public_call.cast::<FuncExpr>()?.funcid;
    let get_schema = || function::get_schema(function::get_support_function(oid));
    function::find_function(SCHEMAS.get_or_compute(oid.to_u32(), get_schema), name, types)
}

/// As [`find_internal_function`], but `None` also if the current role lacks the `EXECUTE` privilege.
pub fn find_executable_function(public_call: NodeRef, name: &CStr, types: &[Oid]) -> Option<Oid> {
    find_internal_function(public_call, name, types).filter(|&oid| function::can_execute(oid, GetUserId()))
}

/// Checks the `EXECUTE` privilege for a call that is to be replaced, since the executor will not see it.
pub fn can_replace_call(level: QueryLevel, oid: Oid) -> bool {
    function::can_execute(oid, pg_sys::ACL_ID_PUBLIC.into()) || {
        level.add_role_dependency();
        function::can_execute(oid, GetUserId())
    }
}
