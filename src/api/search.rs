//! The functions that a query by time is rewritten to call, and their support functions.

use pgrx::pg_sys::Oid;

use crate::model::error::Error;
use crate::planner;
use crate::postgres::calendar::{AnyValues, CalendarCall};
use crate::postgres::call::datum::{Date, Instant, Timestamp};
use crate::postgres::call::sql_function;
use crate::postgres::node::support::{SimplifyResult, SupportRequest};

sql_function! {
    fn snowflake_time_support(request: SupportRequest<'call>) -> SimplifyResult<'call> {
        request.inspect(planner::hooks::register_call)
    }

    fn snowflake_first_id(at: Instant, inclusive: bool; layout) -> Option<i64> {
        Ok(layout.first_id_after(at.to_wall_time(!inclusive)))
    }

    fn snowflake_last_id(at: Instant, inclusive: bool; layout) -> i64 {
        Ok(layout.max_id(at.to_wall_time(inclusive)))
    }

    fn snowflake_instant_of_timestamp(at: Timestamp) -> Instant {
        Ok(Instant::from_timestamp(at))
    }

    fn snowflake_instant_of_date(at: Date) -> Instant {
        Ok(Instant::from_date(at))
    }

    fn snowflake_invert_bound(is_upper: bool, is_inclusive: bool, function: Oid, arguments: AnyValues) -> Instant {
        let call = CalendarCall::new(function, arguments);
        let bound = call.and_then(|call| planner::time::calendar::invert_bound(&call, is_upper, is_inclusive));
        bound.map(Instant).ok_or(Error::NotCalendarCall)
    }

    fn snowflake_recheck(condition: bool) -> bool {
        Ok(condition)
    }

    fn snowflake_recheck_support(request: SupportRequest<'call>) -> SimplifyResult<'call> {
        Ok(request.estimate_as_true())
    }

    fn snowflake_above_support(request: SupportRequest<'call>) -> SimplifyResult<'call> {
        Ok(request.simplify(planner::lower_bound::expand_call))
    }
}
