//! `snowflake_revert`.

use super::sql::{self, Statement};
use super::{driver, locks, type_change};
use crate::postgres::transaction::value::Value;

/// Makes `column` an identity, and returns the statements that it ran.
pub fn revert(table: &Value, column: &Value) -> Vec<Value> {
    driver::check_call("snowflake_revert", &[table, column], true);
    let make_plan = || {
        let change = sql::fetch_value("SELECT pgsnowflake.plan_revert($1, $2)", &[table, column]);
        let locks = locks::list_locks(
            "SELECT * FROM pgsnowflake.list_type_change_locks(ARRAY[$1::oid], $2)",
            &[table, &change],
        );
        (change, locks)
    };
    driver::run(table, make_plan, |change| {
        let key = sql::fetch_value("SELECT pgsnowflake.get_key_column($1, $2)", &[table, column]);
        if sql::fetch_value("SELECT $1.attidentity <> ''", &[&key]).is_true() {
            return Vec::new();
        }
        let identity_statements =
            Statement::list("SELECT * FROM pgsnowflake.list_identity_statements($1)", &[&key]);
        // The type changes first. Otherwise, dropping the default would give the column its domain's layout.
        let mut texts = type_change::execute(&change, type_change::list_statements(&change));
        texts.extend(sql::run_statements(identity_statements));
        let query = "SELECT * FROM pgsnowflake.list_child_default_statements($1)";
        texts.extend(sql::run_statements(Statement::list(query, &[&key])));
        texts
    })
}
