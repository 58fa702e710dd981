//! Finds the decoders and conditions in a query level, and applies the guards to each.

use pgrx::pg_sys::NodeTag::{T_Aggref, T_BoolExpr, T_FromExpr, T_JoinExpr, T_List, T_NullIfExpr, T_NullTest};
use pgrx::pg_sys::{CaseExpr, Oid, OnConflictExpr, RangeTblEntry, SubPlan};

use super::context::{Guard, Position};
use super::decoders;
use crate::model::error::Result;
use crate::planner::comparison::{Comparison, ComparisonKind};
use crate::planner::functions::Function;
use crate::planner::scope::Scope;
use crate::postgres::node::{NodeRef, QueryLevel, Strategy, View, function, support};

/// It is idempotent. A restore is exempt, because the dump's source accepted the query.
pub fn guard_level(level: QueryLevel, has_paths: bool) -> Result<()> {
    if support::is_restoring() {
        return Ok(());
    }
    let guard = Guard { level, scope: Scope::Planned(level), has_paths, probe_cache: Default::default() };
    let (query, branches) = (level.get_query(), level.list_append_relations());
    let row = Position { is_filter: false, is_grouped: false, is_mutable: !has_paths };
    // Paths have their own copies of output expressions, and each partition or branch has its own conditions.
    let filter = Position { is_filter: !has_paths, is_mutable: !has_paths || branches.is_empty(), ..row };
    let is_grouped = query.hasAggs || !query.groupClause.is_null() || !query.groupingSets.is_null();

    guard.visit_all(query.jointree(), filter)?;
    guard.visit_all(query.targetList().chain(query.havingQual()), Position { is_grouped, ..row })?;
    for list in [query.returningList(), query.withCheckOptions(), query.mergeActionList(), branches] {
        guard.visit_all(list, row)?;
    }
    #[cfg(not(before_pg17))]
    guard.visit_all(query.mergeJoinCondition(), row)?;
    // The arbiter is skipped: it must stay equal to the definition of its index.
    if let Some(conflict) = query.onConflict().and_then(NodeRef::cast::<OnConflictExpr>) {
        guard.visit_all(conflict.onConflictSet(), row)?;
        guard.visit_all(conflict.onConflictWhere(), Position { is_mutable: true, ..row })?;
    }
    for entry in query.rtable().filter_type::<RangeTblEntry>() {
        guard.visit_all(entry.securityQuals(), filter)?;
        guard.visit_all(entry.functions().chain(entry.values_lists().take_while(|_| entry.lateral)), row)?;
        #[cfg(not(before_pg18))]
        guard.visit_all(entry.groupexprs().take_while(|_| level.is_being_folded()), row)?;
    }
    Ok(())
}

impl<'plan> Guard<'plan> {
    fn visit_all(&self, nodes: impl IntoIterator<Item = NodeRef<'plan>>, position: Position) -> Result<()> {
        nodes.into_iter().try_for_each(|node| self.visit_node(node, position))
    }

    /// Guards the children of `node` first, so that each decoder's layout is checked before anything wraps it.
    fn visit_node(&self, node: NodeRef<'plan>, position: Position) -> Result<()> {
        if let Some(subplan) = node.cast::<SubPlan>() {
            return self.visit_subplan(subplan, position);
        }
        match Function::from_call(node) {
            Some(function) if function.is_check() => return Ok(()),
            Some(function) if function.is_decoder() => {
                self.check_call_layout(node, &self.scope.find_id_columns(node.list_arguments()[0]))?;
            }
            _ => {}
        }
        let tag = node.get_tag();
        let is_grouped = position.is_grouped && tag != T_Aggref;
        // An equivalence class may hold a copy of an operand, with any condition inside it.
        let is_connective = matches!(tag, T_List | T_FromExpr | T_JoinExpr | T_BoolExpr)
            || Function::from_call(node) == Some(Function::Recheck);
        let is_mutable = position.is_mutable && (!self.has_paths || is_connective);
        self.visit_all(node.list_children(), Position { is_grouped, is_mutable, ..position })?;
        self.guard_condition(node, position)
    }

    /// It is not inlined, because `visit_node` must fit as many levels on the stack as PostgreSQL's own walkers do.
    #[inline(never)]
    fn guard_condition(&self, node: NodeRef<'plan>, position: Position) -> Result<()> {
        let tag = node.get_tag();
        if let Some(operand) = node.cast::<CaseExpr>().and_then(|case| case.arg()) {
            return self.guard_operand(operand, position);
        } else if tag != T_NullIfExpr && !decoders::is_condition(node) || tag == T_NullTest {
            return Ok(());
        }
        let comparisons = list_builtin_comparisons(node);
        comparisons.iter().try_for_each(|&comparison| self.check_bound_layout(comparison))?;
        self.guard_comparisons(&comparisons, position)?;
        let other_operands = match comparisons[..] {
            [] => node.list_children(),
            [Comparison { kind: ComparisonKind::Array, bound, .. }] => vec![bound.get()],
            _ => Vec::new(),
        };
        other_operands.into_iter().try_for_each(|operand| self.guard_operand(operand, position))
    }

    /// `value IN (subquery)` may be hashed, which evaluates its two sides separately. So each is guarded by itself.
    #[inline(never)]
    fn visit_subplan(&self, subplan: View<'plan, SubPlan>, position: Position) -> Result<()> {
        let Some(mut pending) = subplan.testexpr().map(|test| vec![test]) else { return Ok(()) };
        while let Some(node) = pending.pop() {
            if node.get_tag() == T_BoolExpr || decoders::is_condition(node) {
                pending.extend(node.list_children());
            } else {
                self.visit_node(node, position)?;
                self.guard_operand(node, position)?;
            }
        }
        let outputs = self.scope.enter_subplan(subplan).map(|scope| scope.list_outputs());
        self.guard_decoders(decoders::find_decoders_in(outputs.unwrap_or_default(), false), position)
    }

    fn guard_operand(&self, operand: NodeRef<'plan>, position: Position) -> Result<()> {
        self.guard_decoders(self.scope.find_decoders(operand), position)
    }
}

/// It is empty unless every operator is built in. A tie matters to `<>` and to each column of a row as it does to `=`.
fn list_builtin_comparisons(condition: NodeRef) -> Vec<Comparison> {
    let mut comparisons = Comparison::list(condition, |operator: Oid| {
        let name = function::find_builtin_operator_name(operator)?;
        let strategy = Strategy::ALL.into_iter().find(|it| it.get_operator_name() == &*name);
        strategy.or((&*name == c"<>").then_some(Strategy::Equal))
    });
    if let [Comparison { kind: ComparisonKind::Row(_), .. }, ..] = comparisons[..] {
        comparisons.iter_mut().for_each(|comparison| comparison.strategy = Strategy::Equal);
        if comparisons.len() < condition.list_argument_slots().len() {
            comparisons.clear();
        }
    }
    comparisons
}
