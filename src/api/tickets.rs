//! Values of ordinary sequences, allocated from shared memory.

use pgrx::pg_sys::Oid;

use crate::model::error::Error;
use crate::planner::ticket_range;
use crate::postgres::call::row::Row;
use crate::postgres::call::{CallSiteCache, sql_function};
use crate::postgres::node::support::{SimplifyResult, SupportRequest};
use crate::runtime::tickets::{self, CachedRange};

/// Keeps the shared 64-bit counter far from overflow.
const MAX_RANGE_SIZE: i64 = 1_000_000_000;

sql_function! {
    fn snowflake_ticket(seq: Oid, cache: CallSiteCache<CachedRange>) -> i64 {
        Ok(tickets::allocate_ticket(cache.0, seq))
    }

    fn snowflake_ticket_range(seq: Oid, count: i64) -> Row<(i64, i64, i64)> {
        tickets::allocate_range(seq, Error::check_range("count", count, 1, MAX_RANGE_SIZE)?).map(Row)
    }

    fn snowflake_ticket_range_support(request: SupportRequest<'call>) -> SimplifyResult<'call> {
        ticket_range::reject_split_calls(request)
    }
}
