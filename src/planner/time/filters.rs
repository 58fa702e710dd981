//! Rewrites the conditions that compare `snowflake_time(id)` with a value that is the same for all rows.
//!
//! A comparison is replaced by a range of IDs if that is exact. Otherwise the range that it implies is added, and the
//! comparison is wrapped in `recheck`, which the planner estimates as always true. The added range prunes partitions,
//! searches an index and gives the estimate. It is marked as redundant, and `paths` removes it from each scan's filter.

use pgrx::pg_sys::BOOLOID;
use pgrx::pg_sys::BoolExprType::{AND_EXPR, OR_EXPR};

use super::call::TimeCall;
use super::implied::{Deriver, protect_default_partition};
use super::range::{IdRange, Target, list_comparisons};
use super::stored::is_time_stored;
use crate::planner::functions::find_executable_function;
use crate::postgres::node::{NodeRef, QueryLevel, Strategy};

pub fn rewrite_level(level: QueryLevel) {
    level.rewrite_conditions(|conditions| {
        let mut replacer = Replacer { level, times: Vec::new(), equalities: Vec::new() };
        let replaced = replacer.replace_conjunction(conditions, true);
        let rewritten = replaced.into_iter().flat_map(|condition| add_implied_ranges(level, condition));
        rewritten.chain(replacer.equalities).collect()
    });
}

/// Whether any condition of the level compares `time` for equality with an expression of a column.
fn is_joined<'plan>(level: QueryLevel<'plan>, time: TimeCall<'plan>) -> bool {
    let nodes = level.get_query().jointree().into_iter().flat_map(NodeRef::walk);
    nodes.flat_map(list_comparisons).any(|it| {
        it.strategy == Strategy::Equal
            && it.value.get() == time.call
            && it.bound.get().list_vars().next().is_some()
    })
}

struct Replacer<'plan> {
    level: QueryLevel<'plan>,
    /// The time of each comparison that has been replaced.
    times: Vec<TimeCall<'plan>>,
    /// The replaced equalities that are kept, although the planner then counts their selectivity twice, so that it
    /// propagates their constants to the expressions that the time is joined to.
    equalities: Vec<NodeRef<'plan>>,
}

impl<'plan> Replacer<'plan> {
    fn replace_conjunction(
        &mut self,
        conditions: &[NodeRef<'plan>],
        is_outermost: bool,
    ) -> Vec<NodeRef<'plan>> {
        let (mut rewritten, mut ranges) = (Vec::new(), Vec::new());
        for &condition in conditions {
            let range = IdRange::find_exact(self.level, condition, Target::Filters);
            let Some(range) = range.filter(|range| !is_time_stored(self.level, range.time)) else {
                rewritten.extend(self.replace_disjunction(condition));
                continue;
            };
            if is_outermost && range.is_equality() && is_joined(self.level, range.time) {
                self.equalities.push(condition);
            }
            rewritten.extend(range.make_conditions());
            self.times.push(range.time);
            ranges.push(range);
        }
        rewritten.extend(IdRange::make_layout_bounds(&ranges));
        rewritten
    }

    fn replace_disjunction(&mut self, condition: NodeRef<'plan>) -> Vec<NodeRef<'plan>> {
        let (mut operands, old_count, arena) = (condition.split(OR_EXPR), self.times.len(), self.level.arena);
        if operands.len() > 1 {
            for operand in &mut operands {
                *operand = arena
                    .make_connective(AND_EXPR, &self.replace_conjunction(&operand.split(AND_EXPR), false));
            }
        }
        match &self.times[old_count..] {
            [] => vec![condition],
            times => protect_default_partition(self.level, arena.make_connective(OR_EXPR, &operands), times),
        }
    }
}

/// Returns the conditions that replace `condition`.
fn add_implied_ranges<'plan>(level: QueryLevel<'plan>, condition: NodeRef<'plan>) -> Vec<NodeRef<'plan>> {
    let mut deriver = Deriver::new(level, Target::Filters);
    let implied = deriver.derive_conditions(condition);
    let Some(&time) = deriver.times.first().filter(|_| !implied.is_empty()) else { return vec![condition] };
    // From a condition on several tables, the planner extracts one for each table, which `paths` then uses.
    if condition.list_vars().any(|var| var.varno != time.range_table_index) {
        return vec![condition];
    }
    let recheck = find_executable_function(time.call, c"recheck", &[BOOLOID]);
    let condition = match recheck.filter(|_| !deriver.times.iter().any(|&it| is_time_stored(level, it))) {
        Some(recheck) => level.arena.make_call(recheck, &[condition]),
        // The planner must see the condition, so it counts the selectivity twice. Only pruning is worth that.
        None if time.is_single_table => return vec![condition],
        None => condition,
    };
    implied.into_iter().map(NodeRef::mark_redundant).chain([condition]).collect()
}
