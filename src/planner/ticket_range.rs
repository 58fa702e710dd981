//! Prevents `(snowflake_ticket_range(...)).*` from returning the columns of three different ranges.
//!
//! The parser generates one call for each column, and the planner merges equal calls of a set-returning function. It
//! cannot if they contain a subquery, whose copies it plans separately, or if one of the columns is a grouping key.

use pgrx::pg_sys::{FieldSelect, FuncExpr, SortGroupClause, TargetEntry};

use crate::model::error::{Error, Result};
use crate::postgres::node::NodeRef;
use crate::postgres::node::support::{SimplifyRequest, SimplifyResult, SupportRequest};

/// Rejects a select list with equal calls that the planner would not merge.
pub fn reject_split_calls(request: SupportRequest) -> Result<SimplifyResult> {
    request.inspect(|SimplifyRequest { level, function, .. }| {
        // The planner simplifies a copy of the select list, so the query's own is complete.
        let Some(query) = level.map(|level| level.get_query()) else { return Ok(()) };
        let is_range_call = |it: &NodeRef| it.cast::<FuncExpr>().is_some_and(|it| it.funcid == function);
        let (mut calls, mut is_grouped) = (Vec::new(), false);
        for entry in query.list_expanded_targets().filter_type::<TargetEntry>() {
            let previous_count = calls.len();
            let rows = entry.as_node().walk().filter_map(|node| node.cast::<FieldSelect>()?.arg());
            calls.extend(rows.filter(is_range_call));
            let mut keys = query.groupClause().filter_type::<SortGroupClause>().map(|it| it.tleSortGroupRef);
            is_grouped |= calls.len() > previous_count && keys.any(|key| key == entry.ressortgroupref);
        }
        let mut unmerged = calls.iter().enumerate().filter(|(_, call)| is_grouped || call.has_subquery());
        let is_split = unmerged.any(|(index, call)| calls[..index].contains(call));
        if is_split { Err(Error::RangeSplit) } else { Ok(()) }
    })
}
