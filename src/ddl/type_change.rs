//! Makes columns `bigint`, for adoption and for reverting it.
//!
//! PostgreSQL cannot change the type of a column that a view, a policy or a trigger uses, so those are dropped and
//! recreated. Each `change` is a `pgsnowflake.type_change`.

use super::locks;
use super::sql::{self, Statement};
use crate::postgres::transaction::role::Restriction;
use crate::postgres::transaction::value::Value;
use crate::postgres::transaction::{spi, subtransaction};

pub fn list_statements(change: &Value) -> Vec<Statement> {
    let list = |query| Statement::list(query, &[change]);
    // Foreign keys are validated again, by a query that policies apply to.
    let linked_tables =
        sql::fetch_value("SELECT ARRAY(SELECT pgsnowflake.list_linked_tables($1))", &[change]);
    let steps = [
        list("SELECT * FROM pgsnowflake.list_drop_statements($1)"),
        sql::bypass_forced_row_security(
            &linked_tables,
            list("SELECT * FROM pgsnowflake.list_alter_statements($1)"),
        ),
        list("SELECT * FROM pgsnowflake.list_repair_statements($1)"),
        list("SELECT * FROM pgsnowflake.list_recreate_statements($1)"),
    ];
    steps.into_iter().flatten().collect()
}

/// The statements that follow [`list_statements`]. They evaluate the recreated objects.
pub fn list_refresh_statements(change: &Value) -> Vec<Statement> {
    Statement::list("SELECT * FROM pgsnowflake.list_refresh_statements($1)", &[change])
}

/// Runs `statements`, which include those of `change`, and then refreshes. Returns the texts of all that it ran.
///
/// A wider argument can make a recreated object resolve a name to another function, which any role that can create in a
/// schema on the `search_path` may have defined. That is rejected before anything evaluates the object.
pub fn execute(change: &Value, statements: Vec<Statement>) -> Vec<Value> {
    let refresh_statements = list_refresh_statements(change);
    let old_bindings = sql::fetch_value("SELECT ARRAY(SELECT pgsnowflake.list_bindings($1))", &[change]);
    // A recreated object whose statement names no tablespace must be in the database's.
    spi::with_settings(&[(c"default_tablespace", c"")], || {
        let mut texts = sql::run_statements(statements);
        sql::fetch_rows("SELECT pgsnowflake.check_bindings($1, $2)", &[change, &old_bindings]);
        texts.extend(sql::run_statements(refresh_statements));
        texts
    })
}

/// Appends to `findings` the tables whose constraints, indexes or statistics would not accept a `bigint`.
///
/// Only PostgreSQL can tell, so the change is tried on an empty temporary copy of each, which is rolled back. An error in
/// creating a copy is not caused by the change.
pub fn validate_on_temp_tables(change: &Value, findings: Value) -> Value {
    let try_copy = |findings: Value, [table, creation, alteration, owner]: [Value; 4]| {
        let run = |text, restriction| {
            let statement = Statement { text, owner: owner.as_oid() };
            locks::catch_error(|| statement.run_with(restriction, |text| spi::execute(text, &[])))
        };
        // A restricted operation cannot create a temporary relation. Creating one evaluates only constants, and index
        // expressions, which PostgreSQL restricts itself.
        let result = subtransaction::run_and_roll_back(|| {
            run(creation, Restriction::RoleOnly).map_err(|error| (error, true))?;
            run(alteration, Restriction::SessionState).map_err(|error| (error, false))
        });
        let Err((error, is_unrelated)) = result else { return findings };
        let (sqlstate, is_unrelated) = (Value::from_text(&error.sqlstate), Value::new(is_unrelated));
        let query = "SELECT $1 || pgsnowflake.describe_copy_failure($2, $3, $4, $5)";
        sql::fetch_value(query, &[&findings, &table, &sqlstate, &error.message, &is_unrelated])
    };
    let copies = sql::fetch_tuples("SELECT * FROM pgsnowflake.list_temp_copy_statements($1)", &[change]);
    spi::with_settings(&[(c"client_min_messages", c"error"), (c"array_nulls", c"on")], || {
        copies.fold(findings, try_copy)
    })
}
