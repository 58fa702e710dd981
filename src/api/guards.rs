//! The functions that the planner's guards add to a plan, and the column lookups of the DDL operations.

use pgrx::pg_sys::Oid;

use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::model::time::WallTime;
use crate::planner;
use crate::planner::column::{Column, legacy_keys};
use crate::postgres::call::row::Row;
use crate::postgres::call::sql_function;
use crate::postgres::node::support::{AnyValue, PlannerOnly, SimplifyResult, SupportRequest};

fn to_column(table: Oid, number: i32) -> Result<Column> {
    Ok(Column { table, number: Error::check_range("column", number.into(), 1, i16::MAX.into())? as i16 })
}

#[inline(always)]
fn reject_if(is_rejected: bool, table: Oid, number: i32) -> Result<()> {
    if is_rejected { Err(to_column(table, number)?.reject_plan()) } else { Ok(()) }
}

sql_function! {
    fn snowflake_between_support(request: SupportRequest<'call>) -> SimplifyResult<'call> {
        Ok(request.simplify(planner::between::expand_call))
    }

    fn snowflake_check_value(value: AnyValue, is_rejected: bool, table: Oid, column: i32) -> AnyValue {
        reject_if(is_rejected, table, column).map(|()| value)
    }

    fn snowflake_check_bound(bound: AnyValue, is_rejected: bool, table: Oid, column: i32) -> AnyValue {
        reject_if(is_rejected, table, column).map(|()| bound)
    }

    fn snowflake_check_layout(layout: Layout, table: Oid, column: i32) -> Layout {
        let column = to_column(table, column)?.with_layout();
        column.map_or(Ok(()), |column| column.check_layout(layout)).map(|()| layout)
    }

    fn snowflake_find_age_limit(_caller: PlannerOnly, table: Oid, column: i32) -> Option<WallTime> {
        Ok(legacy_keys::find_age_limit(to_column(table, column)?))
    }

    fn snowflake_get_max_legacy_key(layout: Layout) -> i64 {
        Ok(layout.max_legacy_key())
    }

    fn snowflake_describe_column(table: Oid, column: i32) -> Row<(Option<Layout>, bool, Option<i32>, Option<i32>)> {
        let column = to_column(table, column)?;
        let call = column.find_generator_call();
        let (datacenter, machine) = (call.and_then(|call| call.datacenter), call.and_then(|call| call.machine));
        Ok(Row((column.find_layout(), call.is_some(), datacenter, machine)))
    }
}
