//! `snowflake_adopt` and `snowflake_adopt_check`.
//!
//! Adoption checks all that it can while it blocks no client. Then, under its locks, it plans again, repeats the quick
//! checks, replaces the keys' defaults, and widens the columns that hold the keys.

use super::sql::{self, Statement};
use super::{driver, flow, locks, type_change};
use crate::postgres::transaction::value::Value;

/// A null `layout`, `datacenter` or `machine` is one that was not given.
pub struct Arguments {
    pub table: Value,
    pub column: Value,
    pub layout: Value,
    pub datacenter: Value,
    pub machine: Value,
    pub subscribers_ready: Value,
    pub extra_columns: Value,
}

/// The arguments with their column names resolved, so that every plan of one call is for the same tables.
pub(super) struct Adoption<'a> {
    pub arguments: &'a Arguments,
    /// A `regclass[]` and a parallel `name[]`, which start with the main column.
    pub tables: Value,
    columns: Value,
}

impl<'a> Adoption<'a> {
    pub fn new(arguments: &'a Arguments) -> Self {
        let Arguments { table, column, extra_columns, .. } = arguments;
        let query = "SELECT * FROM pgsnowflake.resolve_columns($1, $2, $3)";
        let [tables, columns] = sql::fetch_tuple(query, &[table, column, extra_columns]);
        Self { arguments, tables, columns }
    }

    /// Returns a `pgsnowflake.adoption_plan` for the catalog as it is now, and the plan's type change.
    pub fn make_plan(&self) -> [Value; 2] {
        let Arguments { layout, datacenter, machine, subscribers_ready, .. } = self.arguments;
        let query =
            "SELECT plan, plan.type_change FROM pgsnowflake.plan_adoption($1, $2, $3, $4, $5, $6) AS plan";
        sql::fetch_tuple(
            query,
            &[&self.tables, &self.columns, layout, datacenter, machine, subscribers_ready],
        )
    }

    /// Returns a `pgsnowflake.finding[]`.
    fn list_findings(&self) -> Value {
        driver::run_and_roll_back(&self.tables, || {
            let [plan, change] = self.make_plan();
            let query = "SELECT ARRAY(SELECT pgsnowflake.list_findings($1)) || $2";
            let findings = sql::fetch_value(query, &[&plan, &flow::list_findings(&plan)]);
            type_change::validate_on_temp_tables(&change, findings)
        })
    }

    /// Raises the errors of the check if it has any, and otherwise its warnings.
    pub fn check(&self) {
        let findings = self.list_findings();
        self.raise_errors(&findings);
        sql::fetch_rows("SELECT pgsnowflake.raise_warnings($1)", &[&findings]);
    }

    /// Raises the errors among `findings`, if there are any.
    pub fn raise_errors(&self, findings: &Value) {
        sql::fetch_rows(
            "SELECT pgsnowflake.raise_errors('adopt', $1, $2, $3)",
            &[&self.arguments.table, &self.arguments.column, findings],
        );
    }
}

/// Returns each finding's severity, object, problem and fix: errors first, then warnings.
pub fn check_adoption(arguments: &Arguments) -> Vec<[Value; 4]> {
    let Arguments { table, column, subscribers_ready, .. } = arguments;
    driver::check_call("snowflake_adopt_check", &[table, column, subscribers_ready], false);
    let query = "SELECT severity, object, problem, fix FROM unnest($1) WITH ORDINALITY \
        ORDER BY array_position('{error,warning,info}', severity), ordinality";
    sql::fetch_tuples(query, &[&Adoption::new(arguments).list_findings()]).collect()
}

/// Returns the statements that it ran, or in a dry run would run.
pub fn adopt(arguments: &Arguments, dry_run: &Value) -> Vec<Value> {
    let Arguments { table, column, subscribers_ready, .. } = arguments;
    driver::check_call("snowflake_adopt", &[table, column, subscribers_ready, dry_run], !dry_run.is_true());
    let adoption = Adoption::new(arguments);
    let [plan, _] = adoption.make_plan();
    check_table_owners(&plan);
    let query = "SELECT count(new_default) = 0 AND $1.type_change.tables = '{}' FROM unnest($1.keys)";
    if sql::fetch_value(query, &[&plan]).is_true() {
        return Vec::new();
    }
    adoption.check();

    if dry_run.is_true() {
        return driver::run_and_roll_back(&adoption.tables, || {
            let [plan, change] = adoption.make_plan();
            let statements = list_statements(&plan, &change).into_iter();
            statements.chain(type_change::list_refresh_statements(&change)).map(|it| it.text).collect()
        });
    }
    let make_plan = || {
        let [plan, change] = adoption.make_plan();
        check_table_owners(&plan);
        let locks = locks::list_locks("SELECT * FROM pgsnowflake.list_adoption_locks($1)", &[&plan]);
        ((plan, change), locks)
    };
    driver::run(table, make_plan, |(plan, change)| {
        let query = "SELECT ARRAY(SELECT pgsnowflake.list_recheck_findings($1, pgsnowflake.find_max_keys_if_cheap($1)))";
        adoption.raise_errors(&sql::fetch_value(query, &[&plan]));
        type_change::execute(&change, list_statements(&plan, &change))
    })
}

pub(super) fn check_table_owners(plan: &Value) {
    sql::fetch_rows("SELECT pgsnowflake.check_table_owner(pgsnowflake.list_key_tables($1))", &[plan]);
}

fn list_statements(plan: &Value, change: &Value) -> Vec<Statement> {
    let mut statements = Statement::list("SELECT * FROM pgsnowflake.list_default_statements($1)", &[plan]);
    statements.extend(type_change::list_statements(change));
    statements
}
