//! Follows the keys through the database's views, policies, defaults, triggers and functions, and reports where a new
//! ID would fail. None of that code runs.
//!
//! PostgreSQL's parser resolves each statement against the widened types, which proves whether it still compiles. Each
//! key then stands for a sample ID, which is carried through the parsed expressions, into variables and into the
//! functions that are called. Wherever it is stored, the type must have room for it.
//!
//! Branches and loops are not told apart: each statement is read once, in the order of the source. So an overflow is
//! only certain, and an error, where no condition precedes it.

mod builtin;
mod content;
mod evidence;
mod expression;
mod function;
mod input;
mod query;
mod sequences;
mod state;
mod statement;
mod steps;
mod store;

use pgrx::pg_sys;

use self::evidence::Object;
use self::input::{Code, Definition};
use self::state::{Analysis, KnownColumn, Site};
use self::statement::Scope;
use super::sql;
use crate::planner::column::Column;
use crate::postgres::parser::routine::{Routine, Sql};
use crate::postgres::transaction::spi;
use crate::postgres::transaction::value::Value;

/// Returns a `pgsnowflake.finding[]` for a `pgsnowflake.adoption_plan`.
pub fn list_findings(plan: &Value) -> Value {
    let code: Code = input::fetch_input("SELECT pgsnowflake.list_code($1)", plan);
    let mut analysis = Analysis::new(&code);
    // Definitions are printed as if `array_nulls` were on.
    spi::with_settings(&[(c"client_min_messages", c"error"), (c"array_nulls", c"on")], || {
        for definition in &code.definitions {
            spi::with_search_path(&definition.path, || analyze_definition(&mut analysis, definition));
        }
        for trigger in &code.triggers {
            analysis.analyze_entry_point(trigger.function, Some(trigger));
        }
        for &function in &code.functions {
            analysis.analyze_entry_point(function, None);
        }
    });
    let query = "SELECT ARRAY(SELECT json_populate_recordset(NULL::pgsnowflake.finding, $1::json))";
    sql::fetch_value(query, &[&Value::from_json(&analysis.evidence.list_findings())])
}

fn analyze_definition(analysis: &mut Analysis, definition: &Definition) {
    let object = Object { class: definition.class, oid: definition.oid };
    let is_view = object.class == pg_sys::RelationRelationId;
    analysis.site = Site::new(object, !is_view, false);
    let scope = Scope { routine: &Routine::default(), variables: &[], trigger: None };
    let columns = analysis.analyze_sql(
        &Sql::from_statements(definition.sql.clone(), None),
        scope,
        definition.is_recreated,
    );
    for (number, field) in (1..).zip(columns.filter(|_| is_view).unwrap_or_default()) {
        let new_type = Some(field.new_type).filter(|&new_type| new_type != field.old_type);
        let column = KnownColumn { new_type, content: field.content, gets_default: false };
        analysis.columns.insert(Column { table: object.oid, number }, column);
    }
    analysis.evidence.finish_object(object, Vec::new());
}
