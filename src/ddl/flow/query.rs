//! Follows values through the clauses and the range table of a parsed query.

use std::rc::Rc;

use pgrx::pg_sys::{self, CmdType, Query, RTEKind, RangeTblEntry, TargetEntry, Var};

use super::content::{Content, Field, Storage};
use super::state::Analysis;
use crate::planner::column::Column;
use crate::postgres::node::{NodeList, NodeRef, View, support};
use crate::postgres::parser::types::Type;

/// A recursive query below this many others is evaluated only once, or the time would be exponential in the depth.
const MAX_RECURSION_LEVEL: usize = 6;

type Contents = Rc<[Content]>;

struct Level<'plan> {
    query: View<'plan, Query>,
    /// The output columns of each CTE so far, by the address of its query.
    cte_outputs: Vec<(*mut (), Contents)>,
    /// The columns of each range table entry so far. A relation's are not listed.
    entries: Vec<Contents>,
}

/// Evaluates one statement.
pub struct Evaluator<'analysis, 'plan> {
    pub analysis: &'analysis mut Analysis,
    /// The content of each `Param`, in the order of their IDs.
    pub parameters: Vec<Content>,
    /// The output columns of the subquery whose comparison is being evaluated.
    pub sublink_outputs: Contents,
    /// Whether the statement has an expression for which the parser used a widened column's old type.
    pub has_stale_type: bool,
    /// Whether it passes a key to a narrow parameter of one of the application's functions.
    pub has_narrow_call: bool,
    levels: Vec<Level<'plan>>,
}

/// Lists the names and expressions of a query's select list or `RETURNING` list.
pub fn list_outputs<'plan>(
    query: &View<'plan, Query>,
) -> impl Iterator<Item = (String, NodeRef<'plan>)> + use<'plan> {
    let entries =
        if query.commandType == CmdType::CMD_SELECT { query.targetList() } else { query.returningList() };
    entries
        .filter_type::<TargetEntry>()
        .filter(|it| !it.resjunk)
        .filter_map(|it| Some((it.get_name(), it.expr()?)))
}

/// Whether a row of one of the query's tables may not reach its output.
fn can_omit_rows(query: View<Query>) -> bool {
    let from = query.jointree().and_then(NodeRef::cast::<pg_sys::FromExpr>);
    let has_inner_join = query
        .rtable()
        .filter_type::<RangeTblEntry>()
        .any(|entry| entry.rtekind == RTEKind::RTE_JOIN && entry.jointype == pg_sys::JoinType::JOIN_INNER);
    from.is_some_and(|it| !it.quals.is_null())
        || has_inner_join
        || query.hasAggs
        || query.havingQual().or(query.limitCount()).is_some()
}

fn merge_rows(rows: impl Iterator<Item = Contents>) -> Contents {
    let merge = |row: Contents, other: Contents| {
        row.iter().zip(&*other).map(|(a, b)| a.clone().merge(b.clone())).collect()
    };
    rows.reduce(merge).unwrap_or_default()
}

impl<'analysis, 'plan> Evaluator<'analysis, 'plan> {
    pub fn new(analysis: &'analysis mut Analysis, parameters: Vec<Content>) -> Self {
        let (sublink_outputs, levels) = (Contents::default(), Vec::new());
        Self { analysis, parameters, sublink_outputs, has_stale_type: false, has_narrow_call: false, levels }
    }

    /// Runs `evaluate` for code that only some rows reach, if `is_conditional`.
    pub fn with_condition<T>(&mut self, is_conditional: bool, evaluate: impl FnOnce(&mut Self) -> T) -> T {
        let was_conditional = self.analysis.site.is_conditional;
        self.analysis.site.is_conditional |= is_conditional;
        let result = evaluate(self);
        self.analysis.site.is_conditional = was_conditional;
        result
    }

    /// Returns the contents of the output columns.
    pub fn evaluate_query(&mut self, node: Option<NodeRef<'plan>>) -> Contents {
        pgrx::check_for_interrupts();
        support::check_stack_depth();
        let Some(query) = node.and_then(NodeRef::cast::<Query>) else { return Contents::default() };
        if let Some(utility) = query.utilityStmt() {
            self.evaluate_all(utility.cast::<pg_sys::CallStmt>().and_then(|call| call.funcexpr()));
            self.evaluate_query(
                utility.cast::<pg_sys::CreateTableAsStmt>().and_then(|create| create.query()),
            );
            utility
                .find_altered_sequence()
                .into_iter()
                .for_each(|oid| self.analysis.check_named_sequence(oid));
            return Contents::default();
        }
        let is_filtered = can_omit_rows(query);
        self.levels.push(Level { query, cte_outputs: Vec::new(), entries: Vec::new() });
        let outputs = self.with_condition(is_filtered, |this| this.evaluate_level(query));
        self.levels.pop();
        outputs.iter().map(|content| content.clone().apply_condition(is_filtered)).collect()
    }

    fn get_level(&mut self) -> &mut Level<'plan> {
        self.levels.last_mut().expect("a query is being evaluated")
    }

    fn evaluate_level(&mut self, query: View<'plan, Query>) -> Contents {
        for cte in query.cteList().filter_type::<pg_sys::CommonTableExpr>() {
            // The second pass gives a recursive term the rows of the first.
            for _ in 0..=u8::from(cte.cterecursive && self.levels.len() <= MAX_RECURSION_LEVEL) {
                let outputs = self.evaluate_query(cte.ctequery());
                self.get_level().cte_outputs.push((cte.ctequery.cast(), outputs));
            }
        }
        for entry in query.rtable().filter_type::<RangeTblEntry>() {
            let columns = self.evaluate_entry(entry);
            self.get_level().entries.push(columns);
        }
        if query.setOperations().is_some() {
            return merge_rows(self.get_level().entries.iter().cloned());
        }
        self.with_condition(true, |this| this.evaluate_conditional_clauses(query));
        self.evaluate_assignments(query, query.targetList());
        self.evaluate_all(list_outputs(&query).map(|(_, expression)| expression))
    }

    fn evaluate_conditional_clauses(&mut self, query: View<'plan, Query>) {
        self.evaluate_all(
            [query.jointree(), query.havingQual(), query.limitCount(), query.limitOffset()]
                .into_iter()
                .flatten(),
        );
        #[cfg(not(before_pg17))]
        self.evaluate_all(query.mergeJoinCondition());
        if let Some(conflict) = query.onConflict().and_then(NodeRef::cast::<pg_sys::OnConflictExpr>) {
            self.evaluate_all(conflict.onConflictWhere());
            self.evaluate_assignments(query, conflict.onConflictSet());
        }
        for action in query.mergeActionList().filter_type::<pg_sys::MergeAction>() {
            self.evaluate_all(action.qual());
            self.evaluate_assignments(query, action.targetList());
        }
    }

    pub fn evaluate_all(&mut self, expressions: impl IntoIterator<Item = NodeRef<'plan>>) -> Contents {
        expressions.into_iter().map(|expression| self.evaluate(expression)).collect()
    }

    /// Evaluates the entries that are not output columns: the values for the query's table, and sort keys.
    fn evaluate_assignments(&mut self, query: View<'plan, Query>, entries: NodeList<'plan>) {
        let table = query.get_range_table_entry(query.resultRelation).map(|entry| entry.relid);
        for entry in entries.filter_type::<TargetEntry>().filter(|entry| entry.resjunk || table.is_some()) {
            let content = entry.expr().map(|expression| self.evaluate(expression)).unwrap_or_default();
            if let Some(table) = table.filter(|_| !entry.resjunk) {
                let column = Column { table, number: entry.resno };
                let data_type = self
                    .analysis
                    .find_new_type(column)
                    .unwrap_or_else(|| Type::of_column(table, column.number));
                self.analysis.store(&Storage::Column(column), data_type, content);
            }
        }
    }

    fn evaluate_entry(&mut self, entry: View<'plan, RangeTblEntry>) -> Contents {
        match entry.rtekind {
            RTEKind::RTE_SUBQUERY => self.evaluate_query(entry.subquery()),
            RTEKind::RTE_JOIN => self.evaluate_all(entry.joinaliasvars()),
            #[cfg(not(before_pg18))]
            RTEKind::RTE_GROUP => self.evaluate_all(entry.groupexprs()),
            RTEKind::RTE_VALUES => {
                merge_rows(entry.values_lists().map(|row| self.evaluate_all(row.list_children())))
            }
            RTEKind::RTE_FUNCTION => {
                entry.functions().filter_type().flat_map(|it| self.evaluate_table_function(it)).collect()
            }
            RTEKind::RTE_CTE => {
                let level = &self.levels[self.levels.len() - 1 - entry.ctelevelsup as usize];
                let address = level.query.find_cte_query(&entry).map(NodeRef::as_ptr);
                level
                    .cte_outputs
                    .iter()
                    .rfind(|it| Some(it.0) == address)
                    .map(|it| it.1.clone())
                    .unwrap_or_default()
            }
            _ => {
                self.analysis.check_named_sequence(entry.relid);
                Contents::default()
            }
        }
    }

    fn evaluate_table_function(&mut self, function: View<'plan, pg_sys::RangeTblFunction>) -> Vec<Content> {
        let call = function.funcexpr().expect("an entry has a call");
        let (content, data_type) = (self.evaluate(call), Type::of_expression(call));
        if data_type.oid != pg_sys::RECORDOID && data_type.find_relation().is_none() {
            return vec![content];
        }
        let mut contents = self.analysis.read_fields(&content, data_type, function.funccolcount as usize);
        for (content, declared_type) in contents.iter_mut().zip(function.list_declared_types()) {
            if content.as_sampled_id().is_some() {
                *content = self.analysis.store(&Storage::ColumnDefinition, declared_type, content.clone());
            }
        }
        contents
    }

    pub fn read_var(&self, var: View<'plan, Var>) -> Content {
        let level = &self.levels[self.levels.len() - 1 - var.varlevelsup as usize];
        let (analysis, data_type) = (&self.analysis, Type::of_expression(var.as_node()));
        let entry = level.query.get_range_table_entry(var.varno).expect("a Var refers to an entry");
        if matches!(entry.rtekind, RTEKind::RTE_RELATION | RTEKind::RTE_NAMEDTUPLESTORE) {
            let content = match var.varattno {
                ..0 => Content::Unknown,
                0 => Content::Row(analysis.list_columns(Type::of_row(entry.relid)).into()),
                number => analysis.read_column(Column { table: entry.relid, number }, data_type),
            };
            // A view reads each row of its tables. Other code may read only old rows.
            let is_view = analysis.site.object.class == pg_sys::RelationRelationId;
            return content.apply_condition(entry.rtekind == RTEKind::RTE_RELATION && !is_view);
        }
        let columns = level.entries.get(var.varno as usize - 1).cloned().unwrap_or_default();
        match usize::try_from(var.varattno - 1) {
            Ok(index) => columns.get(index).cloned().unwrap_or_default(),
            Err(_) if data_type.oid == pg_sys::RECORDOID => {
                Content::from_fields(columns.iter().cloned().map(Field::from_content))
            }
            Err(_) => Content::Unknown,
        }
    }
}
