//! A comparison: `a < b`, `a IS DISTINCT FROM b`, `a = ANY (b)`, or one pair of columns of `(a, ...) < (b, ...)`.

use pgrx::pg_sys::{NodeTag, Oid, OpExpr, RowCompareExpr, ScalarArrayOpExpr};

use crate::postgres::node::{NodeRef, Slot, Strategy};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ComparisonKind {
    Operator,
    Distinct,
    /// The bound is an array.
    Array,
    /// The pair of columns with this index.
    Row(usize),
}

/// `value <strategy> bound`
#[derive(Clone, Copy)]
pub struct Comparison<'plan> {
    pub value: Slot<'plan>,
    pub strategy: Strategy,
    pub bound: Slot<'plan>,
    pub kind: ComparisonKind,
}

impl<'plan> Comparison<'plan> {
    /// Each comparison in `condition`, once from each side that is not an array. The list ends at the first operator
    /// for which `find_strategy` returns `None`.
    pub fn list(condition: NodeRef<'plan>, find_strategy: fn(Oid) -> Option<Strategy>) -> Vec<Self> {
        use ComparisonKind::{Array, Distinct, Operator, Row};
        let operators = if let Some(rows) = condition.cast::<RowCompareExpr>() {
            Vec::from_iter(rows.opnos().into_iter().map(Oid::from_u32).zip((0..).map(Row)))
        } else if let Some(call) = condition.cast::<OpExpr>() {
            vec![(call.opno, if condition.get_tag() == NodeTag::T_OpExpr { Operator } else { Distinct })]
        } else {
            Vec::from_iter(condition.cast::<ScalarArrayOpExpr>().map(|call| (call.opno, Array)))
        };
        let (slots, mut comparisons) = (condition.list_argument_slots(), Vec::new());
        let (left, right) = slots.split_at(slots.len() / 2);
        for ((operator, kind), (&value, &bound)) in operators.into_iter().zip(left.iter().zip(right)) {
            let Some(strategy) = find_strategy(operator) else { break };
            comparisons.push(Self { value, strategy, bound, kind });
            if kind != Array {
                comparisons.push(Self { value: bound, strategy: strategy.commute(), bound: value, kind });
            }
        }
        comparisons
    }
}
