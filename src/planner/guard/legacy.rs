//! Makes a condition raise an error where its result would depend on the age of a legacy key.
//!
//! A column with no legacy key gets no guard (`assumption.rs`). Otherwise the guard is the first of these that applies,
//! where `limit` is a time that all legacy keys are older than, and `f` is a monotonic function:
//!
//! | Condition | Guard |
//! | --- | --- |
//! | `f(time) < bound`, in `WHERE` or `ON` | `f(time) < check_bound(bound, f(limit) > bound)` |
//! | the same anywhere else, or with no index | `check_value(f(time), is_legacy AND f(limit) > bound) < bound` |
//! | any other use of a decoder | `decoder(check_value(id, is_legacy))` |
//! | one that cannot be changed in the plan | the statement is rejected |
//!
//! The first form checks the bound, because an index scan skips the legacy keys that a check of each row would need.

use std::collections::BTreeSet;

use pgrx::pg_sys::BoolExprType::AND_EXPR;
use pgrx::pg_sys::BoolTestType::IS_TRUE;

use super::checks::{CHECK_BOUND, CHECK_VALUE, FIND_AGE_LIMIT, make_check};
use super::context::{Guard, Position};
use super::decoders::Decoder;
use super::key_filter::{KeyFilter, find_key_filter};
use super::monotonic::MonotonicFunction;
use crate::model::error::Result;
use crate::planner::column::legacy_keys::LegacyKeys;
use crate::planner::comparison::{Comparison, ComparisonKind};
use crate::planner::functions::Function;
use crate::postgres::node::NodeRef;
use crate::postgres::node::Strategy::{self, Equal, Greater, GreaterEqual, Less, LessEqual};
use crate::postgres::process::clock::to_timestamptz;

/// `function(time) <strategy> bound`, where the time is that of `decoder`.
struct MonotonicComparison<'plan> {
    comparison: Comparison<'plan>,
    function: MonotonicFunction<'plan>,
    /// A copy of the comparison's value, without the guards of other columns.
    value: NodeRef<'plan>,
    decoder: Decoder<'plan>,
    key_filter: Option<KeyFilter>,
}

impl<'plan> Guard<'plan> {
    /// Guards `comparisons`, which are those of one condition.
    pub fn guard_comparisons(&self, comparisons: &[Comparison<'plan>], position: Position) -> Result<()> {
        // A condition is visited again when the planner pushes it into a subquery.
        let mut operands = comparisons.iter().flat_map(|it| [it.value.get(), it.bound.get()]);
        if operands.any(|operand| Function::from_call(operand).is_some_and(Function::is_check)) {
            return Ok(());
        }
        // Both sides are analyzed before either is changed.
        let mut pending = Vec::new();
        for &comparison in comparisons {
            let value = comparison.value.get();
            let unfiltered = self.filter_unfiltered(self.scope.find_decoders(value));
            let is_candidate = !unfiltered.is_empty() && !value.is_volatile();
            let function = is_candidate.then(|| MonotonicFunction::recognize(value, &self.scope)).flatten();
            for (decoder, key_filter) in unfiltered {
                if let Some(function) = function.clone() {
                    let value = value.copy();
                    pending.push(MonotonicComparison { comparison, function, value, decoder, key_filter });
                } else {
                    self.guard_decoder(decoder, position)?;
                }
            }
        }
        pending.iter().try_for_each(|monotonic| self.guard_monotonic(monotonic, position))
    }

    fn guard_monotonic(&self, monotonic: &MonotonicComparison<'plan>, position: Position) -> Result<()> {
        let MonotonicComparison { comparison, decoder: Decoder { call, column, .. }, .. } = *monotonic;
        let (bound, arena) = (comparison.bound.get(), call.arena);
        // Once there are paths, an equality join or an index scan has its own copy of the comparison.
        let is_copied = self.has_paths
            && bound.walk().any(NodeRef::is_row_dependent)
            && (comparison.strategy == Equal || self.level.has_table());
        let is_mutable = position.is_mutable && !is_copied;
        let legacy_keys = self.find_legacy_keys(column, !is_mutable);
        let limit = match legacy_keys {
            LegacyKeys::Absent => return Ok(()),
            LegacyKeys::OlderThan(limit) => arena.make_timestamptz(to_timestamptz(limit)),
            LegacyKeys::Unknown if is_mutable => {
                make_check(FIND_AGE_LIMIT, &[arena.make_null_internal()], call, column)?
            }
            LegacyKeys::Unknown => return Err(column.column.build_legacy_key_error()),
        };
        let is_undecided = Some(monotonic.make_undecided_test(limit))
            .filter(|test| test.is_repeatable())
            .map(|test| self.level.fold_constants(test.make_boolean_test(IS_TRUE)));
        if is_undecided.and_then(NodeRef::read_integer) == Some(0) {
            return Ok(());
        } else if !is_mutable {
            return Err(column.column.build_legacy_key_error());
        }
        if let (LegacyKeys::OlderThan(_), Some(is_undecided)) = (legacy_keys, is_undecided)
            && (position.is_filter && monotonic.function.is_direct && monotonic.key_filter.is_none())
            && list_tables(is_undecided).is_subset(&(&list_tables(bound) - &list_tables(call)))
        {
            comparison.bound.set(make_check(CHECK_BOUND, &[bound, is_undecided], call, column)?);
            return Ok(());
        }
        // A join can use a hash table or an index only while each side of its condition reads its own tables.
        let is_undecided = is_undecided
            .filter(|&it| !position.is_filter || list_tables(it).is_subset(&list_tables(monotonic.value)))
            .unwrap_or_else(|| limit.make_not_null_test());
        self.guard_value(monotonic, is_undecided)
    }

    /// Makes the comparison's value raise an error for a legacy key if the condition `undecided` is true.
    fn guard_value(&self, monotonic: &MonotonicComparison<'plan>, undecided: NodeRef<'plan>) -> Result<()> {
        let (Decoder { call, column, .. }, arena) = (monotonic.decoder, self.level.arena);
        let max_time = to_timestamptz(column.layout.decode(column.layout.max_legacy_key())?.time);
        let max_value = self.level.fold_constants(monotonic.function.apply(arena.make_timestamptz(max_time)));
        let strategy = if monotonic.function.is_decreasing { GreaterEqual } else { LessEqual };
        let is_legacy = monotonic.value.copy().make_comparison(strategy, max_value, false);
        let is_rejected = arena.make_connective(AND_EXPR, &[is_legacy, undecided]).make_boolean_test(IS_TRUE);
        let slot = monotonic.comparison.value;
        make_check(CHECK_VALUE, &[slot.get(), is_rejected], call, column).map(|check| slot.set(check))
    }

    /// Makes each decoder raise an error for a legacy key.
    pub fn guard_decoders(&self, decoders: Vec<Decoder<'plan>>, position: Position) -> Result<()> {
        self.filter_unfiltered(decoders).into_iter().try_for_each(|it| self.guard_decoder(it.0, position))
    }

    fn guard_decoder(&self, decoder: Decoder<'plan>, position: Position) -> Result<()> {
        let Decoder { call, column, is_local } = decoder;
        let id = call.list_argument_slots()[0];
        // Above a grouping, a call must stay equal to the grouping key or the aggregate that it is part of.
        let is_mutable = !self.has_paths && is_local && !position.is_grouped && !id.get().is_volatile();
        match self.find_legacy_keys(column, !is_mutable) {
            LegacyKeys::Absent => Ok(()),
            _ if !is_mutable => Err(column.column.build_legacy_key_error()),
            _ => {
                let max_key = call.arena.make_bigint(column.layout.max_legacy_key());
                let is_legacy = id.get().compare_bigint(LessEqual, max_key);
                make_check(CHECK_VALUE, &[id.get(), is_legacy], call, column).map(|check| id.set(check))
            }
        }
    }

    /// The decoders that may read a legacy key.
    fn filter_unfiltered(
        &self,
        mut decoders: Vec<Decoder<'plan>>,
    ) -> Vec<(Decoder<'plan>, Option<KeyFilter>)> {
        decoders.retain(|it| !matches!(self.find_legacy_keys(it.column, false), LegacyKeys::Absent));
        let filtered = decoders.into_iter().map(|decoder| (decoder, find_key_filter(self.level, decoder)));
        filtered.filter(|&(_, filter)| filter != Some(KeyFilter::NoLegacyKey)).collect()
    }
}

impl<'plan> MonotonicComparison<'plan> {
    /// Builds the condition that the comparison's result differs among the times before `limit`.
    fn make_undecided_test(&self, limit: NodeRef<'plan>) -> NodeRef<'plan> {
        let Self { comparison, function, .. } = self;
        let orient = |strategy: Strategy| if function.is_decreasing { strategy.commute() } else { strategy };
        // A legacy key's time is less than the limit, but a function such as `date` can map both to one value.
        let is_tie_decided =
            function.is_identity() || matches!(orient(comparison.strategy), LessEqual | Greater);
        let strategy = orient(if is_tie_decided { Greater } else { GreaterEqual });
        let (bound, is_any) = (comparison.bound.get(), comparison.kind == ComparisonKind::Array);
        let mut tests = vec![function.apply(limit).make_comparison(strategy, bound.copy(), is_any)];
        if function.is_identity() {
            // Every time is after `-infinity`.
            tests.push(limit.arena.make_timestamptz(i64::MIN).make_comparison(Less, bound.copy(), is_any));
        }
        limit.arena.make_connective(AND_EXPR, &tests)
    }
}

/// The range table indexes of the columns in `expression`.
fn list_tables(expression: NodeRef) -> BTreeSet<i32> {
    expression.list_vars().map(|var| var.varno).collect()
}
