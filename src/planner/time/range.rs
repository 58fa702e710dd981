//! The range of `id` that a comparison of `snowflake_time(id)` implies.
//!
//! The time is a monotonic function of the ID, so `snowflake_time(id) < t` holds up to some last ID, and
//! `snowflake_time(id) >= t` from some first one. If no `bigint` is high enough, that first ID is null. So a range can
//! stand for its comparison only where null counts as false: among conditions that are joined by `AND` and `OR`.

use pgrx::pg_sys::BoolExprType::{AND_EXPR, OR_EXPR};
use pgrx::pg_sys::{self, TIMESTAMPTZOID};

use super::calendar::{self, Step};
use super::call::{TimeCall, find_checked_value};
use crate::planner::comparison::{Comparison, ComparisonKind};
use crate::planner::functions::{Function, find_executable_function};
use crate::postgres::node::Strategy::{Greater, GreaterEqual, Less, LessEqual};
use crate::postgres::node::function::find_datetime_strategy;
use crate::postgres::node::{NodeRef, QueryLevel, list_types};

/// Which comparisons to derive ranges from.
#[derive(Clone, Copy)]
pub enum Target {
    /// Those whose bound is the same for all rows.
    Filters,
    /// Those of the relation with this range table index, whose bound may be from another relation.
    Relation(i32),
}

/// An inclusive range of IDs.
pub struct IdRange<'plan> {
    pub time: TimeCall<'plan>,
    pub first: Option<NodeRef<'plan>>,
    pub last: Option<NodeRef<'plan>>,
    /// Whether the comparison checks each row for a legacy key, so that a scan must not skip those.
    is_checked: bool,
}

/// The calendar functions that `value` applies, their input, and whether it has a check for legacy keys.
fn split_value(value: NodeRef) -> (Vec<Step>, NodeRef, bool) {
    let unchecked = find_checked_value(value);
    let (steps, input) = calendar::split_steps(unchecked.unwrap_or(value));
    (steps, input, unchecked.is_some())
}

/// The comparisons in `condition` whose value is a time of an ID, or a calendar function of one.
pub fn list_comparisons(condition: NodeRef) -> Vec<Comparison> {
    let is_time = |value| Function::from_call(split_value(value).1) == Some(Function::TimeDecoder);
    // Most conditions have none, and need no operator lookup.
    let has_time = condition.list_arguments().into_iter().any(is_time);
    let mut comparisons = if has_time { Comparison::list(condition, find_datetime_strategy) } else { vec![] };
    comparisons.retain(|comparison| is_time(comparison.value.get()));
    comparisons
}

impl<'plan> IdRange<'plan> {
    /// `None` unless `condition` is a single comparison that the range can replace.
    pub fn find_exact(level: QueryLevel<'plan>, condition: NodeRef<'plan>, target: Target) -> Option<Self> {
        let is_direct = |it: &Comparison| {
            it.kind == ComparisonKind::Operator
                && Function::from_call(it.value.get()) == Some(Function::TimeDecoder)
        };
        let mut comparisons = list_comparisons(condition).into_iter().filter(is_direct);
        comparisons.find_map(|it| Self::new(level, it, it.bound.get(), target))
    }

    /// `bound` is the comparison's, or one element of its array.
    pub fn new(
        level: QueryLevel<'plan>,
        comparison: Comparison<'plan>,
        bound: NodeRef<'plan>,
        target: Target,
    ) -> Option<Self> {
        let strategy = match (comparison.kind, comparison.strategy) {
            // Rows that tie on their first column may compare either way, as in `(snowflake_time(id), id) < ($1, $2)`.
            (ComparisonKind::Row(0), Less) => LessEqual,
            (ComparisonKind::Row(0), Greater) => GreaterEqual,
            (ComparisonKind::Row(0) | ComparisonKind::Operator | ComparisonKind::Array, strategy) => strategy,
            _ => return None,
        };
        let value = comparison.value.get();
        let (mut steps, input, is_checked) = split_value(value);
        let time = TimeCall::recognize(level, input)?;
        let is_accepted = |operand| target.accepts_operand(time, operand);
        steps.iter().flat_map(Step::list_options).chain([bound]).all(is_accepted).then_some(())?;
        steps.splice(..0, Step::find_implicit_cast(value, bound));

        let make_call = |name, arguments: &[_]| {
            let function = find_executable_function(time.call, name, &list_types(arguments))?;
            Some(level.arena.make_call(function, arguments))
        };
        let needs_cast = value.get_type() == TIMESTAMPTZOID && bound.get_type() != TIMESTAMPTZOID;
        let bound = if needs_cast { make_call(c"snowflake_instant", &[bound])? } else { bound };
        let make_bound = |is_upper, mut is_inclusive| {
            let mut instant = bound.copy();
            for step in &steps {
                (instant, is_inclusive) = (step.invert(instant, is_upper, is_inclusive, time.call)?, true);
            }
            let mut arguments = vec![instant, level.arena.make_boolean(is_inclusive)];
            arguments.extend(time.layout_argument.map(NodeRef::copy));
            let name = if is_upper { c"snowflake_last_id" } else { c"snowflake_first_id" };
            // The arguments have been folded already, so only a call on a constant can be simplified.
            let is_constant = bound.cast::<pg_sys::Const>().is_some();
            make_call(name, &arguments)
                .map(|call| if is_constant { level.fold_constants(call) } else { call })
        };
        let (mut first, mut last) = (None, None);
        if !matches!(strategy, Less | LessEqual) {
            first = Some(make_bound(false, strategy != Greater)?);
        }
        if !matches!(strategy, Greater | GreaterEqual) {
            last = Some(make_bound(true, strategy != Less)?);
        }
        Some(Self { time, first, last, is_checked })
    }

    pub fn is_equality(&self) -> bool {
        self.first.is_some() && self.last.is_some()
    }

    pub fn make_conditions(&self) -> Vec<NodeRef<'plan>> {
        let Self { time: TimeCall { id, layout, .. }, first, last, is_checked } = *self;
        let bounds = [(GreaterEqual, first), (LessEqual, last)].into_iter();
        let range =
            Vec::from_iter(bounds.filter_map(|(strategy, it)| Some(id.compare_bigint(strategy, it?))));
        if !is_checked {
            return range;
        }
        let arena = id.arena;
        let make_max_key = || arena.make_bigint(layout.max_legacy_key());
        // The planner estimates two bounds as a range only if they are in the same operand.
        let lower_bound = first.map(|_| {
            let is_legacy = id.compare_bigint(LessEqual, make_max_key());
            arena.make_connective(OR_EXPR, &[arena.make_connective(AND_EXPR, &range), is_legacy])
        });
        let upper_bound = last.map(|last| {
            let last = arena.make_call(pg_sys::F_INT8LARGER.into(), &[last.copy(), make_max_key()]);
            id.compare_bigint(LessEqual, last)
        });
        // A comparison outside the `OR` also prevents pruning by `id IS NOT NULL`; see `protect_default_partition`.
        let is_not_negative = id.compare_bigint(GreaterEqual, arena.make_bigint(0));
        [lower_bound, Some(is_not_negative), upper_bound].into_iter().flatten().collect()
    }

    /// The conditions that exclude numbers outside the layout, for each column whose `ranges` are all unbounded at one
    /// end. Such a number has no time, and a `DELETE` of old rows must not delete a row whose key is -1.
    pub fn make_layout_bounds(ranges: &[Self]) -> Vec<NodeRef<'plan>> {
        let mut conditions = Vec::new();
        for (index, Self { time, .. }) in ranges.iter().enumerate() {
            if ranges[..index].iter().any(|other| other.time.call == time.call) {
                continue;
            }
            let list_same = || ranges.iter().filter(|other| other.time.call == time.call);
            // The planner estimates two bounds of a column as a narrow range unless it knows both values.
            let mut add_bound = |strategy, bound| {
                let id = time.id.make_distinct_alias();
                conditions.push(id.compare_bigint(strategy, id.arena.make_bigint(bound)));
            };
            if list_same().all(|range| range.first.is_none()) {
                add_bound(GreaterEqual, 0);
            }
            if list_same().all(|range| range.last.is_none()) && time.layout.last_id() < i64::MAX {
                add_bound(LessEqual, time.layout.last_id());
            }
        }
        conditions
    }
}

impl Target {
    /// Whether an index on the ID of `time` can be searched with a value that is computed from `operand`.
    fn accepts_operand(self, time: TimeCall, operand: NodeRef) -> bool {
        let is_known = match self {
            Self::Filters => !operand.walk().any(NodeRef::is_row_dependent),
            Self::Relation(index) => {
                index == time.range_table_index && operand.list_vars().all(|it| it.varno != index)
            }
        };
        is_known && operand.is_repeatable()
    }
}
