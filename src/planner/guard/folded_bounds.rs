//! The results of `snowflake_min` and `snowflake_max` that the planner has folded into constants.
//!
//! It folds `snowflake_min('2026-01-01')` before any hook or support function sees the call. So the function itself
//! records each such result, for the rest of the client's statement.

use std::cell::RefCell;
use std::collections::VecDeque;

use pgrx::pg_sys::Const;

use crate::model::layout::Layout;
use crate::postgres::node::NodeRef;
use crate::postgres::unguarded::GetCurrentStatementStartTimestamp;

const MAX_BOUND_COUNT: usize = 1024;

fn with_bounds<R>(access: impl FnOnce(&mut VecDeque<(i64, Layout)>) -> R) -> R {
    thread_local! {
        static BOUNDS: RefCell<(i64, VecDeque<(i64, Layout)>)> = RefCell::default();
    }
    let statement_start = GetCurrentStatementStartTimestamp();
    BOUNDS.with_borrow_mut(|(recorded_start, bounds)| {
        if std::mem::replace(recorded_start, statement_start) != statement_start {
            bounds.clear();
        }
        access(bounds)
    })
}

pub fn record_bound(key: i64, layout: Layout) {
    with_bounds(|bounds| {
        bounds.truncate(MAX_BOUND_COUNT - 1);
        bounds.push_front((key, layout));
    });
}

pub fn has_bounds() -> bool {
    with_bounds(|bounds| !bounds.is_empty())
}

/// The layouts in which `snowflake_min` or `snowflake_max` has returned this constant.
pub fn find_layouts(expression: NodeRef) -> Vec<Layout> {
    // A literal has a location in the statement's text, and a folded call has none.
    let is_folded = expression.cast::<Const>().is_some_and(|constant| constant.location == -1);
    let Some(key) = expression.read_integer().filter(|_| is_folded) else { return Vec::new() };
    with_bounds(|bounds| bounds.iter().filter(|bound| bound.0 == key).map(|bound| bound.1).collect())
}
