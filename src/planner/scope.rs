//! Follows a value back through views, subqueries, CTEs and joins, to the columns and expressions that it comes from.

use std::collections::BTreeSet;
use std::rc::Rc;

use pgrx::pg_sys::SubLinkType::{ARRAY_SUBLINK, EXPR_SUBLINK, ROWCOMPARE_SUBLINK};
use pgrx::pg_sys::{self, NodeTag, Query, RTEKind, SubPlan, TargetEntry, Var};

use super::column::{Column, IdColumn};
use super::functions::Function;
use crate::postgres::node::{NodeList, NodeRef, QueryLevel, View, support};

/// The query level that an expression's `Var`s refer to.
#[derive(Clone)]
pub enum Scope<'plan> {
    /// A level that the planner has started on.
    Planned(QueryLevel<'plan>),
    /// A subquery in an expression, with the node that passes it values from the level that contains it.
    Subplan(QueryLevel<'plan>, Rc<(View<'plan, SubPlan>, Self)>),
    /// A subquery that has only been parsed, and the level that contains it.
    Parsed(Rc<(View<'plan, Query>, Self)>),
}

#[derive(Clone)]
pub enum Origin<'plan> {
    Column(Column),
    Expression(NodeRef<'plan>, Scope<'plan>),
}

impl<'plan> Scope<'plan> {
    fn get_query(&self) -> View<'plan, Query> {
        match self {
            Self::Planned(level) | Self::Subplan(level, _) => level.get_query(),
            Self::Parsed(subquery) => subquery.0,
        }
    }

    /// This scope, and then each that contains it.
    fn list_ancestors(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.clone()), |scope| match scope {
            Self::Planned(level) => level.get_parent().map(Self::Planned),
            Self::Subplan(_, call) => Some(call.1.clone()),
            Self::Parsed(subquery) => Some(subquery.1.clone()),
        })
    }

    /// The innermost level that the planner has started on.
    fn get_level(&self) -> QueryLevel<'plan> {
        match self {
            Self::Planned(level) | Self::Subplan(level, _) => *level,
            Self::Parsed(subquery) => subquery.1.get_level(),
        }
    }

    fn enter_subquery(&self, subquery: Option<NodeRef<'plan>>) -> Option<Self> {
        Some(Self::Parsed(Rc::new((subquery?.cast()?, self.clone()))))
    }

    pub fn enter_subplan(&self, subplan: View<'plan, SubPlan>) -> Option<Self> {
        let level = self.get_level().find_subplan_level(subplan.plan_id)?;
        Some(Self::Subplan(level, Rc::new((subplan, self.clone()))))
    }

    /// The definitions of this level's output columns.
    pub fn list_outputs(&self) -> Vec<Origin<'plan>> {
        let entries = self.get_query().targetList().filter_type::<TargetEntry>();
        entries.filter(|entry| !entry.resjunk).flat_map(|entry| self.resolve_output(entry.resno)).collect()
    }

    /// The definitions of an output column: one for each branch of a set operation, from right to left.
    fn resolve_output(&self, number: i16) -> Vec<Origin<'plan>> {
        let query = self.get_query();
        let (mut operands, mut origins) = (Vec::from_iter(query.setOperations()), Vec::new());
        if operands.is_empty() {
            let is_select = query.commandType == pg_sys::CmdType::CMD_SELECT;
            let outputs = if is_select { query.targetList() } else { query.returningList() };
            return self
                .to_origins(outputs.get(number).and_then(|entry| entry.cast::<TargetEntry>()?.expr()));
        }
        while let Some(operand) = operands.pop() {
            if let Some(operation) = operand.cast::<pg_sys::SetOperationStmt>() {
                operands.extend(operation.larg().into_iter().chain(operation.rarg()));
            } else if let Some(branch) = operand.cast::<pg_sys::RangeTblRef>() {
                origins.extend(self.resolve_column(branch.rtindex, number).unwrap_or_default());
            }
        }
        origins
    }

    /// The definitions of a column of the range table entry with this index.
    fn resolve_column(&self, index: i32, number: i16) -> Option<Vec<Origin<'plan>>> {
        let entry = self.get_query().get_range_table_entry(index)?;
        Some(match entry.rtekind {
            RTEKind::RTE_RELATION => vec![Origin::Column(Column { table: entry.relid, number })],
            RTEKind::RTE_SUBQUERY => self.enter_subquery(entry.subquery())?.resolve_output(number),
            RTEKind::RTE_JOIN => self.to_origins(entry.joinaliasvars().get(number)),
            #[cfg(not(before_pg18))]
            RTEKind::RTE_GROUP => self.to_origins(entry.groupexprs().get(number)),
            RTEKind::RTE_VALUES if entry.lateral && number > 0 => {
                let get_column =
                    |row: NodeRef<'plan>| row.list_children().into_iter().nth(number as usize - 1);
                self.to_origins(entry.values_lists().filter_map(get_column))
            }
            RTEKind::RTE_FUNCTION => self.to_origins(find_function_column(entry.functions(), number)),
            RTEKind::RTE_CTE => {
                let scope = self.list_ancestors().nth(entry.ctelevelsup as usize)?;
                scope.enter_subquery(scope.get_query().find_cte_query(&entry))?.resolve_output(number)
            }
            _ => return None,
        })
    }

    /// The planner replaces a reference to an outer level, and an uncorrelated subquery, with a parameter.
    fn resolve_parameter(&self, id: i32) -> Option<Vec<Origin<'plan>>> {
        let find_ordinal = |ids: Vec<u32>| (1_i16..).zip(ids).find(|it| it.1 == id as u32).map(|it| it.0);
        self.list_ancestors().find_map(|scope| {
            let (Self::Planned(level) | Self::Subplan(level, _)) = scope else { return None };
            // A reference is listed by the outer level while the subquery is being planned, and later by the subplan.
            let mut references = level.list_outer_references().filter_type::<pg_sys::PlannerParamItem>();
            if let Some(reference) = references.find(|it| it.paramId == id) {
                return Some(scope.to_origins(reference.item()));
            } else if let Self::Subplan(_, call) = &scope
                && let Some(ordinal) = find_ordinal(call.0.parParam())
            {
                return Some(call.1.to_origins(call.0.args().get(ordinal)));
            }
            let mut init_plans = level.list_init_plans().filter_type::<SubPlan>();
            init_plans.find_map(|subplan| scope.resolve_subplan(subplan, find_ordinal(subplan.setParam())?))
        })
    }

    fn resolve_subplan(&self, subplan: View<'plan, SubPlan>, number: i16) -> Option<Vec<Origin<'plan>>> {
        matches!(subplan.subLinkType, EXPR_SUBLINK | ARRAY_SUBLINK | ROWCOMPARE_SUBLINK).then_some(())?;
        Some(self.enter_subplan(subplan)?.resolve_output(number))
    }

    /// If `expression` only refers to a value that is defined elsewhere: that value's definitions.
    pub fn resolve_reference(&self, expression: NodeRef<'plan>) -> Option<Vec<Origin<'plan>>> {
        support::check_stack_depth();
        if let Some(var) = expression.cast::<Var>() {
            self.list_ancestors().nth(var.varlevelsup as usize)?.resolve_column(var.varno, var.varattno)
        } else if let Some(placeholder) = expression.cast::<pg_sys::PlaceHolderVar>() {
            Some(self.list_ancestors().nth(placeholder.phlevelsup as usize)?.to_origins(placeholder.phexpr()))
        } else if let Some(parameter) = expression.cast::<pg_sys::Param>() {
            (parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC)
                .then(|| self.resolve_parameter(parameter.paramid))?
        } else if let Some(subplan) = expression.cast::<SubPlan>() {
            self.resolve_subplan(subplan, 1)
        } else {
            let link = expression.cast::<pg_sys::SubLink>().filter(|it| it.subLinkType == EXPR_SUBLINK)?;
            Some(self.enter_subquery(link.subselect())?.resolve_output(1))
        }
    }

    fn to_origins(&self, expressions: impl IntoIterator<Item = NodeRef<'plan>>) -> Vec<Origin<'plan>> {
        expressions.into_iter().map(|expression| Origin::Expression(expression, self.clone())).collect()
    }

    /// Where the `bigint` value of `expression` can come from unchanged. A recursive CTE is followed once.
    pub fn trace_value(&self, expression: NodeRef<'plan>) -> Vec<Origin<'plan>> {
        let (mut pending, mut origins, mut visited) =
            (self.to_origins([expression]), Vec::new(), BTreeSet::new());
        while let Some(origin) = pending.pop() {
            let Origin::Expression(expression, scope) = origin else {
                origins.push(origin);
                continue;
            };
            let value = expression.strip_casts();
            if visited.insert(value.as_ptr::<()>()) {
                match scope.resolve_reference(value).or_else(|| Some(scope.to_origins(list_inputs(value)?))) {
                    Some(definitions) => pending.extend(definitions),
                    None => origins.push(Origin::Expression(value, scope)),
                }
            }
        }
        origins
    }

    /// The columns of a known layout that the value of `id` can come from.
    pub fn find_id_columns(&self, id: NodeRef<'plan>) -> Vec<IdColumn> {
        let to_id_column = |origin| {
            let Origin::Column(column) = origin else { return None };
            let source = column.find_layout_source();
            // A cached plan must be invalidated when a parent or a referenced key gets a layout.
            source.other_tables.iter().for_each(|&table| self.get_level().add_table_dependency(table));
            source.layout.map(|layout| IdColumn { column, layout })
        };
        self.trace_value(id).into_iter().filter_map(to_id_column).collect()
    }
}

/// If `expression` returns one of its inputs unchanged: those inputs.
fn list_inputs(expression: NodeRef) -> Option<Vec<NodeRef>> {
    use pg_sys::{F_LAG_ANYELEMENT, F_LAG_ANYELEMENT_INT4, F_LEAD_ANYELEMENT, F_LEAD_ANYELEMENT_INT4};
    if matches!(expression.get_tag(), NodeTag::T_CoalesceExpr | NodeTag::T_MinMaxExpr) {
        return Some(expression.list_children());
    }
    let window_call = expression.cast::<pg_sys::WindowFunc>().filter(|call| {
        let oid = call.winfnoid.to_u32();
        matches!(oid, F_LAG_ANYELEMENT | F_LAG_ANYELEMENT_INT4 | F_LEAD_ANYELEMENT | F_LEAD_ANYELEMENT_INT4)
            || matches!(oid, pg_sys::F_FIRST_VALUE | pg_sys::F_LAST_VALUE | pg_sys::F_NTH_VALUE)
    });
    Some(vec![window_call.map_or_else(|| get_min_or_max_input(expression), |call| call.args().next())?])
}

/// The argument of `min` or `max`, as an aggregate or a window function.
pub fn get_min_or_max_input(expression: NodeRef) -> Option<NodeRef> {
    use pg_sys::{F_MAX_DATE, F_MAX_INT8, F_MAX_TIMESTAMP, F_MAX_TIMESTAMPTZ};
    use pg_sys::{F_MIN_DATE, F_MIN_INT8, F_MIN_TIMESTAMP, F_MIN_TIMESTAMPTZ};
    let (function, input) = match expression.cast::<pg_sys::Aggref>() {
        Some(call) => (call.aggfnoid, call.args().next()?.cast::<TargetEntry>()?.expr()),
        None => expression.cast::<pg_sys::WindowFunc>().map(|call| (call.winfnoid, call.args().next()))?,
    };
    let is_min = matches!(function.to_u32(), F_MIN_INT8 | F_MIN_TIMESTAMPTZ | F_MIN_TIMESTAMP | F_MIN_DATE);
    let is_max = matches!(function.to_u32(), F_MAX_INT8 | F_MAX_TIMESTAMPTZ | F_MAX_TIMESTAMP | F_MAX_DATE);
    input.filter(|_| is_min || is_max)
}

/// The expression that computes a column of a function in `FROM`.
fn find_function_column(functions: NodeList, mut number: i16) -> Option<NodeRef> {
    for function in functions.filter_type::<pg_sys::RangeTblFunction>() {
        if i32::from(number) <= function.funccolcount {
            let call = function.funcexpr()?;
            let is_row = Function::from_call(call) == Some(Function::RowDecoder);
            return Some(if is_row { call.make_field_select(number) } else { call });
        }
        number -= function.funccolcount as i16;
    }
    None
}
