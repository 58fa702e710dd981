//! Finds the decoder calls that a value depends on.

use std::collections::BTreeSet;

use pgrx::pg_sys;

use crate::planner::column::IdColumn;
use crate::planner::functions::Function;
use crate::planner::scope::{Origin, Scope};
use crate::postgres::node::NodeRef;

/// A call of a decoder on a column whose layout is known. A call on a `UNION` has one for each branch.
#[derive(Clone, Copy)]
pub struct Decoder<'plan> {
    pub call: NodeRef<'plan>,
    pub column: IdColumn,
    /// Whether the call is part of the expression that was searched, and not of a subquery or a function in `FROM`.
    pub is_local: bool,
}

impl<'plan> Scope<'plan> {
    pub fn find_decoders(&self, expression: NodeRef<'plan>) -> Vec<Decoder<'plan>> {
        find_decoders_in(vec![Origin::Expression(expression, self.clone())], true)
    }
}

/// It enters neither a check nor a condition inside the value, which is guarded by itself.
pub fn find_decoders_in(origins: Vec<Origin>, is_local: bool) -> Vec<Decoder> {
    let mut pending: Vec<_> = origins.into_iter().map(|origin| (origin, is_local)).collect();
    let (mut decoders, mut visited) = (Vec::new(), BTreeSet::new());
    while let Some((origin, is_local)) = pending.pop() {
        let Origin::Expression(expression, scope) = origin else { continue };
        let function = Function::from_call(expression);
        let is_guarded = is_condition(expression) || function.is_some_and(Function::is_check);
        if is_guarded || !is_local && !visited.insert(expression.as_ptr::<()>()) {
            continue;
        }
        if function.is_some_and(Function::is_decoder) {
            let columns = scope.find_id_columns(expression.list_arguments()[0]);
            decoders.extend(columns.into_iter().map(|column| Decoder { call: expression, column, is_local }));
        } else if let Some(definitions) = scope.resolve_reference(expression) {
            pending.extend(definitions.into_iter().map(|origin| (origin, false)));
        } else if expression.cast::<pg_sys::SubPlan>().is_none() && !is_count(expression) {
            let children = expression.list_children().into_iter();
            pending.extend(children.map(|child| (Origin::Expression(child, scope.clone()), is_local)));
        }
    }
    decoders
}

/// Whether `expression` computes a boolean from values that need not be booleans.
pub fn is_condition(expression: NodeRef) -> bool {
    use pg_sys::NodeTag::*;
    match expression.get_tag() {
        T_ScalarArrayOpExpr | T_RowCompareExpr | T_DistinctExpr | T_NullTest => true,
        T_FuncExpr if Function::from_call(expression) == Some(Function::Recheck) => false,
        T_OpExpr | T_FuncExpr | T_CoerceViaIO => expression.get_type() == pg_sys::BOOLOID,
        _ => false,
    }
}

/// `count(value)` only tests for null, which does not depend on a key's age.
fn is_count(expression: NodeRef) -> bool {
    (expression.cast::<pg_sys::Aggref>())
        .is_some_and(|call| call.aggfnoid.to_u32() == pg_sys::F_COUNT_ANY && call.aggdistinct.is_null())
}
