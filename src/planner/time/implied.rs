//! Derives ranges of IDs that a condition implies, but that cannot replace it.

use pgrx::pg_sys::BoolExprType::{AND_EXPR, OR_EXPR};
use pgrx::pg_sys::ScalarArrayOpExpr;

use super::call::TimeCall;
use super::range::{self, IdRange, Target};
use crate::planner::comparison::{Comparison, ComparisonKind};
use crate::postgres::node::Strategy::GreaterEqual;
use crate::postgres::node::{NodeRef, QueryLevel};

/// Each value of a list is a separate index scan, which the planner estimates for each partition.
const MAX_LIST_LENGTH: usize = 1000;

pub struct Deriver<'plan> {
    level: QueryLevel<'plan>,
    target: Target,
    /// The time of each range that has been derived.
    pub times: Vec<TimeCall<'plan>>,
}

impl<'plan> Deriver<'plan> {
    pub fn new(level: QueryLevel<'plan>, target: Target) -> Self {
        Self { level, target, times: Vec::new() }
    }

    /// Returns conditions that are all true if `condition` is, or none if it implies no range. They share no node with it.
    pub fn derive_conditions(&mut self, condition: NodeRef<'plan>) -> Vec<NodeRef<'plan>> {
        let operands = condition.split(OR_EXPR);
        if operands.len() == 1 {
            return range::list_comparisons(condition)
                .into_iter()
                .flat_map(|it| self.derive_range(condition, it))
                .collect();
        }
        let derive_each = |operand: &NodeRef<'plan>| {
            Vec::from_iter(operand.split(AND_EXPR).into_iter().map(|it| (it, self.derive_conditions(it))))
        };
        let derivations = Vec::from_iter(operands.iter().map(derive_each));
        if derivations.iter().flatten().all(|(_, derived)| derived.is_empty()) {
            return Vec::new();
        }
        // Another condition in an operand is kept, since it may be what lets an index serve that operand.
        let derive_or_copy = |(original, derived): (NodeRef<'plan>, Vec<_>)| {
            if derived.is_empty() && original.is_repeatable() { vec![original.copy()] } else { derived }
        };
        self.join_alternatives(
            derivations.into_iter().map(|it| it.into_iter().flat_map(derive_or_copy).collect()).collect(),
        )
    }

    fn derive_range(
        &mut self,
        condition: NodeRef<'plan>,
        comparison: Comparison<'plan>,
    ) -> Vec<NodeRef<'plan>> {
        let mut bounds = vec![comparison.bound.get()];
        if comparison.kind == ComparisonKind::Array {
            let is_any = condition.cast::<ScalarArrayOpExpr>().is_some_and(|it| it.useOr);
            bounds = bounds[0].list_array_elements(MAX_LIST_LENGTH).filter(|_| is_any).unwrap_or_default();
            // A null matches nothing, and as an operand of `OR` it would prevent a bitmap scan of a partition.
            bounds.retain(|bound| !bound.is_null_constant());
        }
        let make_conditions = |bound| {
            let Some(range) = IdRange::new(self.level, comparison, bound, self.target) else {
                return Vec::new();
            };
            self.times.push(range.time);
            range.make_conditions()
        };
        let alternatives = bounds.into_iter().map(make_conditions).collect();
        self.join_alternatives(alternatives)
    }

    /// Joins conjunctions by `OR`. An empty one is always true, and so is the result.
    fn join_alternatives(&self, mut alternatives: Vec<Vec<NodeRef<'plan>>>) -> Vec<NodeRef<'plan>> {
        if alternatives.iter().any(Vec::is_empty) {
            return Vec::new();
        } else if alternatives.len() <= 1 {
            return alternatives.pop().unwrap_or_default();
        }
        let arena = self.level.arena;
        let operands = alternatives.iter().flat_map(|it| arena.make_connective(AND_EXPR, it).split(OR_EXPR));
        let disjunction = arena.make_connective(OR_EXPR, &Vec::from_iter(operands));
        protect_default_partition(self.level, disjunction, &self.times)
    }
}

/// Returns `disjunction`, with a comparison that is always true for each ID whose table may have a default partition.
///
/// Some releases of PostgreSQL, among them 16.14 and 17.10, wrongly prune the default partition for
/// `(id >= 150 OR id = 120) AND id IS NOT NULL`. They do not prune by the null test if there is also a comparison.
/// Other tables do not get one, since the planner reads the end of each partition's index to estimate it.
pub fn protect_default_partition<'plan>(
    level: QueryLevel<'plan>,
    disjunction: NodeRef<'plan>,
    times: &[TimeCall<'plan>],
) -> Vec<NodeRef<'plan>> {
    let mut ids = Vec::new();
    for time in times.iter().filter(|time| level.may_have_default_partition(time.range_table_index)) {
        if !ids.contains(&time.id) {
            ids.push(time.id);
        }
    }
    // An operand that accepts null selects the default partition by itself.
    ids.retain(|id| disjunction.implies(id.make_not_null_test()));
    let compare =
        |id: NodeRef<'plan>| id.compare_bigint(GreaterEqual, id.arena.make_bigint(i64::MIN)).mark_redundant();
    [disjunction].into_iter().chain(ids.into_iter().map(compare)).collect()
}
