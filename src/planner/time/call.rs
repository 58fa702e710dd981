//! The calls of `snowflake_time` that can be planned on the ID.

use pgrx::pg_sys::RTEKind::{RTE_RELATION, RTE_SUBQUERY};
use pgrx::pg_sys::{FuncExpr, Var};

use crate::model::layout::Layout;
use crate::planner::functions::{self, Function};
use crate::postgres::node::{NodeRef, QueryLevel};

/// `snowflake_time(id [, layout])`, of a column and in a constant layout.
#[derive(Clone, Copy)]
pub struct TimeCall<'plan> {
    pub call: NodeRef<'plan>,
    pub id: NodeRef<'plan>,
    pub range_table_index: i32,
    pub column_number: i16,
    /// Whether the column is that of a table with no partitions or children.
    pub is_single_table: bool,
    pub layout_argument: Option<NodeRef<'plan>>,
    pub layout: Layout,
}

impl<'plan> TimeCall<'plan> {
    /// `None` also if the role lacks the `EXECUTE` privilege.
    pub fn recognize(level: QueryLevel<'plan>, call: NodeRef<'plan>) -> Option<Self> {
        Function::from_call(call).filter(|&function| function == Function::TimeDecoder)?;
        let function = call.cast::<FuncExpr>()?;
        let (id, layout_argument) = (function.args().get(1)?, function.args().get(2));
        let var = id.strip_casts().cast::<Var>().filter(|var| var.varlevelsup == 0)?;
        let entry = level.get_query().get_range_table_entry(var.varno)?;
        let is_table = entry.rtekind == RTE_RELATION;
        // The planner pushes a condition on a subquery down unchanged, and it is rewritten there. But it never pushes
        // one into a `security_barrier` view, and the tables of a `UNION ALL` receive it too late to be pruned.
        (is_table || entry.rtekind == RTE_SUBQUERY && (entry.security_barrier || entry.inh)).then_some(())?;
        let layout = functions::read_constant_layout(layout_argument)?;
        functions::can_replace_call(level, function.funcid).then_some(())?;
        let (range_table_index, column_number, is_single_table) =
            (var.varno, var.varattno, is_table && !entry.inh);
        Some(Self { call, id, range_table_index, column_number, is_single_table, layout_argument, layout })
    }
}

/// The argument of `value`, if `value` checks each row for a legacy key.
pub fn find_checked_value(value: NodeRef) -> Option<NodeRef> {
    (Function::from_call(value) == Some(Function::CheckValue)).then(|| value.list_arguments()[0])
}
