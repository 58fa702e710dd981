//! Builds calls of the functions of `sql/guards.sql`, which the guards add to a plan.

use std::ffi::CStr;

use pgrx::pg_sys::ANYELEMENTOID;

use crate::model::error::{Error, Result};
use crate::planner::column::IdColumn;
use crate::planner::functions;
use crate::postgres::node::{NodeRef, list_types};

/// `(value, is_rejected)`: returns `value`, or raises the error for a legacy key if `is_rejected` is true.
pub const CHECK_VALUE: &CStr = c"check_value";
/// As [`CHECK_VALUE`], for a comparison's bound.
pub const CHECK_BOUND: &CStr = c"check_bound";
/// `(layout)`: returns `layout`, or raises an error if that is not the column's.
pub const CHECK_LAYOUT: &CStr = c"check_layout";
/// `(NULL)`: returns the time that the column's legacy keys are older than, or null if it has none.
pub const FIND_AGE_LIMIT: &CStr = c"find_age_limit";

/// Builds `name(arguments..., table, column number)`, to guard `call`.
pub fn make_check<'plan>(
    name: &CStr,
    arguments: &[NodeRef<'plan>],
    call: NodeRef<'plan>,
    IdColumn { column, .. }: IdColumn,
) -> Result<NodeRef<'plan>> {
    let arguments = [arguments, &call.arena.make_column_arguments(column.table, column.number)].concat();
    let mut types = list_types(&arguments);
    if name == CHECK_VALUE || name == CHECK_BOUND {
        types[0] = ANYELEMENTOID;
    }
    let function = functions::find_internal_function(call, name, &types).ok_or(Error::UpdateRequired)?;
    Ok(call.arena.make_call(function, &arguments))
}
