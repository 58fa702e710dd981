//! Parses one statement with the old types and with the new ones, and evaluates it.
//!
//! A statement can fail for reasons of its own, such as a temporary table that does not exist yet. So only a failure
//! that the old types do not have is caused by the adoption.

use std::collections::HashSet;
use std::rc::Rc;

use pgrx::pg_sys::{self, Oid, Query};

use super::content::{Content, Field};
use super::evidence::Remedy;
use super::input::Trigger;
use super::query::{self, Evaluator};
use super::state::Analysis;
use crate::ddl::locks::catch_error;
use crate::ddl::sql;
use crate::planner::column::Column;
use crate::postgres::node::{Arena, NodeRef, View, function};
use crate::postgres::parser::analyze::{self, Environment, Parameter};
use crate::postgres::parser::routine::{Routine, Sql};
use crate::postgres::parser::types::Type;
use crate::postgres::transaction::subtransaction::PostgresError;
use crate::postgres::transaction::value::Value;

/// The variables and transition tables that a statement can refer to.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub routine: &'a Routine,
    /// Parallel to `routine.variables`.
    pub variables: &'a [Field],
    pub trigger: Option<&'a Trigger>,
}

struct Resolver<'a> {
    analysis: &'a Analysis,
    scope: Scope<'a>,
    sql: &'a Sql,
    is_widened: bool,
    /// The content of each parameter that has been resolved.
    contents: Vec<Content>,
}

impl Resolver<'_> {
    fn add_parameter(&mut self, field: &Field) -> Parameter {
        let data_type = if self.is_widened { field.new_type } else { field.old_type };
        let fields = match &field.content {
            Content::Row(fields) if data_type.oid == pg_sys::RECORDOID => &fields[..],
            _ => &[],
        };
        let fields = fields.iter().map(|field| (field.name.to_string(), self.add_parameter(field))).collect();
        self.contents.push(field.content.clone());
        Parameter { id: self.contents.len() as i32, data_type, fields }
    }
}

impl Environment for Resolver<'_> {
    fn find_column_type(&self, table: Oid, number: i16) -> Option<Type> {
        self.analysis.find_new_type(Column { table, number }).filter(|_| self.is_widened)
    }

    fn resolve_variable(&mut self, parts: &[String]) -> Option<Parameter> {
        let find_field = |(index, rest): (usize, &[String])| match (&self.scope.variables[index], rest) {
            (variable, []) => Some(variable.clone()),
            (row, [name]) => self
                .analysis
                .list_fields(&row.content, row.new_type)
                .iter()
                .find(|it| *it.name == **name)
                .cloned(),
            _ => None,
        };
        let field = self
            .scope
            .routine
            .list_matching_variables(self.sql.scope, parts)
            .into_iter()
            .find_map(find_field)?;
        Some(self.add_parameter(&field))
    }

    fn prefers_variables(&self) -> bool {
        self.scope.routine.prefers_variables
    }

    fn list_transition_tables(&self) -> Vec<(String, Oid)> {
        let list_tables = |trigger: &Trigger| {
            Vec::from_iter(trigger.transition_tables.iter().map(|it| (it.clone(), trigger.table)))
        };
        self.scope.trigger.map(list_tables).unwrap_or_default()
    }
}

/// Lists the catalog and OID of each function and operator in `queries` that is not built in.
fn list_bindings(queries: &[View<Query>]) -> HashSet<(Oid, Oid)> {
    let to_binding = |node: NodeRef| {
        let operator = (node.cast::<pg_sys::OpExpr>().map(|it| it.opno))
            .or_else(|| Some(node.cast::<pg_sys::ScalarArrayOpExpr>()?.opno));
        let function = || Some((pg_sys::ProcedureRelationId, node.find_called_function()?));
        operator
            .map(|oid| (pg_sys::OperatorRelationId, oid))
            .or_else(function)
            .filter(|it| !function::is_builtin(it.1))
    };
    queries.iter().flat_map(|query| query.as_node().walk_descendants(true)).filter_map(to_binding).collect()
}

/// `parses` has a query with the old types and with the new ones. If `has_old_types`, the second cannot be trusted.
fn list_output_fields(parses: [&View<Query>; 2], contents: &[Content], has_old_types: bool) -> Vec<Field> {
    let [old_outputs, new_outputs] = parses.map(query::list_outputs);
    let mut fields = Vec::new();
    for (((name, old), (_, new)), content) in old_outputs.zip(new_outputs).zip(contents) {
        let [old_type, mut new_type] = [old, new].map(Type::of_expression);
        if has_old_types && content.as_sampled_id().is_some() {
            new_type = new_type.widen();
        }
        fields.push(Field { new_type, ..Field::new(&name, None, old_type, content.clone()) });
    }
    fields
}

impl Analysis {
    /// Returns the output columns of the last statement of `sql`, or `None` if it cannot be parsed. `is_recreated`
    /// means that the adoption will parse it too.
    pub fn analyze_sql(&mut self, sql: &Sql, scope: Scope, is_recreated: bool) -> Option<Vec<Field>> {
        self.run_isolated(|this| {
            analyze::with_arena(|arena| this.compare_parses(arena, sql, scope, is_recreated))
        })
    }

    fn compare_parses(
        &mut self,
        arena: Arena,
        sql: &Sql,
        scope: Scope,
        is_recreated: bool,
    ) -> Option<Vec<Field>> {
        let [old, new] = [false, true].map(|is_widened| {
            let mut resolver = Resolver { analysis: self, scope, sql, is_widened, contents: Vec::new() };
            catch_error(|| analyze::parse(arena, sql, &mut resolver))
                .map(|queries| (queries, resolver.contents))
        });
        let (queries, parameters) = match (&new, &old) {
            (Ok(parsed), _) => parsed,
            // Any other class of error, such as an exceeded limit, is not caused by a type.
            (Err(error), Ok(parsed)) if matches!(&error.sqlstate[..2], b"42" | b"22" | b"0A") => parsed,
            (_, Err(error)) | (Err(error), _) => {
                self.report_unverified(&error.message.decode());
                return None;
            }
        };
        let mut evaluator = Evaluator::new(self, parameters.clone());
        let mut contents = Rc::default();
        for query in queries {
            contents = evaluator.evaluate_query(Some(query.as_node()));
        }
        let Evaluator { has_stale_type, has_narrow_call, .. } = evaluator;

        let old_queries = old.as_ref().map_or(queries, |old| &old.0);
        if let Err(error) = &new {
            // These errors can be caused by a new type beside an old one that the parser should not have used.
            let is_doubtful = has_stale_type && matches!(&error.sqlstate, b"42804" | b"42846");
            let is_for_other_table = self.site.is_conditional && scope.trigger.is_some_and(|it| it.is_shared);
            self.report_parse_error(error, !is_doubtful && !is_for_other_table, has_narrow_call);
        } else if is_recreated {
            self.check_bindings([old_queries, queries].map(|queries| list_bindings(queries)));
        }
        Some(list_output_fields(
            [old_queries.last()?, queries.last()?],
            &contents,
            has_stale_type || new.is_err(),
        ))
    }

    fn report_parse_error(&mut self, error: &PostgresError, is_certain: bool, has_narrow_call: bool) {
        let text = format!("does not work with a bigint: {}", error.message.decode());
        let advice = Remedy::Prerequisite("Change it, or the function that it calls, to accept a bigint.");
        self.report(text, is_certain, &error.sqlstate, if has_narrow_call { Remedy::Same } else { advice });
    }

    /// Applies the rule by which the adoption rejects a recreated object that resolves a name differently.
    fn check_bindings(&mut self, [old, new]: [HashSet<(Oid, Oid)>; 2]) {
        if old != new {
            let query = "SELECT pgsnowflake.find_binding_change(pgsnowflake.parse_bindings($1::json), \
                pgsnowflake.parse_bindings($2::json))";
            let change = sql::fetch_value(query, &[&Value::from_json(&old), &Value::from_json(&new)]);
            if !change.is_null() {
                let advice = "Drop the overload that takes a bigint, or remove its schema from search_path.";
                self.report(change.decode(), true, b"55000", Remedy::Advice(advice));
            }
        }
    }
}
