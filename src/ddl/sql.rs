//! The two kinds of SQL that an operation runs: its own catalog queries, and the statements that those generate.

use pgrx::pg_sys::Oid;

use crate::postgres::transaction::role::{self, Restriction};
use crate::postgres::transaction::spi::{self, Row};
use crate::postgres::transaction::value::Value;

/// Runs a catalog query, with a `search_path` on which no user can have put anything.
///
/// `pgsnowflake.get_callers_search_path()` returns the path that this replaces.
pub fn fetch_rows(query: &str, parameters: &[&Value]) -> Vec<Row> {
    let callers_path = spi::resolve_search_path();
    let settings = [
        (c"pgsnowflake.callers_search_path", callers_path.as_c_str()),
        (c"search_path", c"pg_catalog, pg_temp"),
        // The planner overestimates these queries, and would spend seconds compiling them.
        (c"jit", c"off"),
    ];
    spi::with_settings(&settings, || spi::execute(query.as_bytes(), parameters))
}

/// The rows of a query that has `N` columns.
pub fn fetch_tuples<const N: usize>(
    query: &str,
    parameters: &[&Value],
) -> impl Iterator<Item = [Value; N]> + use<N> {
    let to_tuple = |row: Row| row.try_into().unwrap_or_else(|_| panic!("the query must have {N} columns"));
    fetch_rows(query, parameters).into_iter().map(to_tuple)
}

pub fn fetch_tuple<const N: usize>(query: &str, parameters: &[&Value]) -> [Value; N] {
    fetch_tuples(query, parameters).next().expect("the query returns a row")
}

pub fn fetch_value(query: &str, parameters: &[&Value]) -> Value {
    let [value] = fetch_tuple(query, parameters);
    value
}

/// Generated DDL. It runs with the caller's `search_path`, as plain DDL does, since event triggers and a table's
/// functions can depend on that. So every name in it is qualified, or was printed for the path that it runs with.
pub struct Statement {
    pub text: Value,
    /// The role to run it as, if it can run code that this role has attached to a relation.
    pub owner: Option<Oid>,
}

impl Statement {
    /// The statements that a query returns: each row has the text, and may have the owner after it.
    pub fn list(query: &str, parameters: &[&Value]) -> Vec<Self> {
        let to_statement =
            |mut row: Row| Self { owner: row.get(1).and_then(Value::as_oid), text: row.remove(0) };
        fetch_rows(query, parameters).into_iter().map(to_statement).collect()
    }

    /// From a query whose rows each have a statement and its inverse: all of the first, and all of the second.
    pub fn list_with_inverses(query: &str, parameters: &[&Value]) -> (Vec<Self>, Vec<Self>) {
        fetch_tuples(query, parameters).map(|row| row.map(|text| Self { text, owner: None }).into()).unzip()
    }

    /// Passes the text to `execute`, with the statement's role in effect.
    pub fn run_with<T>(&self, restriction: Restriction, execute: impl FnOnce(&[u8]) -> T) -> T {
        match self.owner {
            Some(owner) => role::run_as_owner(owner, restriction, || execute(self.text.as_text())),
            None => execute(self.text.as_text()),
        }
    }
}

/// Runs the statements in order, and returns their texts. A setting that one changes lasts until the last has run.
pub fn run_statements(statements: Vec<Statement>) -> Vec<Value> {
    let run = |statement: Statement| {
        statement.run_with(Restriction::SessionState, |text| spi::execute(text, &[]));
        statement.text
    };
    // Definitions are printed as if `array_nulls` were on.
    spi::with_settings(&[(c"array_nulls", c"on")], || statements.into_iter().map(run).collect())
}

/// Puts `statements` between others that keep `FORCE ROW LEVEL SECURITY` from hiding the rows of `tables` from their
/// owner. The tables must be locked exclusively, so that no other transaction sees them in that state.
pub fn bypass_forced_row_security(tables: &Value, statements: Vec<Statement>) -> Vec<Statement> {
    let query = "SELECT * FROM pgsnowflake.list_row_security_toggles($1)";
    let (before, after) = Statement::list_with_inverses(query, &[tables]);
    [before, statements, after].into_iter().flatten().collect()
}
