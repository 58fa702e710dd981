//! Lets the planner prune partitions by the lower bound of `snowflake_between`.
//!
//! That bound is `id > before`, since `>=` cannot express a bound above the highest `bigint`. But the planner does not
//! know that no value lies between consecutive integers, so it would keep a partition that ends at `before + 1`. The
//! second comparison cannot be written in SQL: a function that uses an argument twice is not inlined when that argument
//! is a subquery, and then uses no index.

use pgrx::pg_sys::{BoolExprType, F_INT8PL, F_INT8SMALLER};

use crate::postgres::node::support::SimplifyRequest;
use crate::postgres::node::{NodeRef, Strategy};

/// Replaces `snowflake_above(id, before)` with `id >= least(before, MAX - 1) + 1 AND id > before`, or with one of the
/// two comparisons if `before` is a constant or the call is not repeatable.
pub fn expand_call(request: SimplifyRequest) -> Option<NodeRef> {
    let [id, before] = request.call.list_arguments()[..] else { return None };
    let (arena, exact) = (id.arena, id.compare_bigint(Strategy::Greater, before));
    let compare = |first| id.compare_bigint(Strategy::GreaterEqual, first);
    Some(match before.read_integer() {
        Some(before) => before.checked_add(1).map_or(exact, |first| compare(arena.make_bigint(first))),
        None if request.call.is_repeatable() => {
            let clamped =
                arena.make_call(F_INT8SMALLER.into(), &[before.copy(), arena.make_bigint(i64::MAX - 1)]);
            let first = arena.make_call(F_INT8PL.into(), &[clamped, arena.make_bigint(1)]);
            arena.make_connective(BoolExprType::AND_EXPR, &[compare(first), exact])
        }
        None => exact,
    })
}
