//! `snowflake_partition`.
//!
//! `PARTITION OF` would lock the parent against all clients, so each partition is created as a table and then attached.

use std::cell::OnceCell;
use std::ffi::CStr;

use super::sql::{self, Statement};
use super::{driver, locks};
use crate::postgres::transaction::relation_lock::RelationLock;
use crate::postgres::transaction::role::Restriction;
use crate::postgres::transaction::spi::RowStore;
use crate::postgres::transaction::subtransaction;
use crate::postgres::transaction::value::Value;

/// The table that the statement of `format_move_insert` reads.
const MOVED_ROWS: &CStr = c"pg_snowflake_moved_rows";

pub struct Arguments {
    pub table: Value,
    pub from: Value,
    pub to: Value,
    pub step: Value,
    pub layout: Value,
    pub time_zone: Value,
    pub schema_name: Value,
}

/// The result of `plan_partitions`, and the time zone that it was computed in.
struct Plan {
    ranges: Value,
    suffixes: Value,
    ids: Value,
    sibling: Value,
    schema: Value,
    has_rows_to_move: Value,
    time_zone: Value,
    /// `time_zone`, or null if the table has it stored already.
    new_time_zone: Value,
}

/// Creates the missing partitions from `from` to `to`, and returns them.
pub fn create_partitions(arguments: &Arguments) -> Vec<Value> {
    let Arguments { table, from, to, step, .. } = arguments;
    driver::check_call("snowflake_partition", &[table, from, to, step], true);
    let inferred_time_zone = OnceCell::new();
    let execute = |plan: Option<Plan>| {
        let Some(plan) = plan else { return Vec::new() };
        let attach_all = || attach_partitions(table, &plan);
        let partitions = add_in_use_hint(|| match plan.has_rows_to_move.is_true() {
            true => move_default_rows(table, &plan.ids, attach_all),
            false => attach_all(),
        });
        store_time_zone(table, &plan.new_time_zone);
        partitions
    };
    let partitions = driver::run(table, || plan_partitions(arguments, &inferred_time_zone), execute);
    if !partitions.is_empty() {
        let query = "SELECT pgsnowflake.report_publications($1, $2)";
        sql::fetch_rows(query, &[table, &to_oid_array(&partitions)]);
        if let Some(time_zone) = inferred_time_zone.get() {
            let query = "SELECT pgsnowflake.report_inferred_time_zone($1, $2) \
                WHERE $2 = pgsnowflake.find_stored_time_zone($1)";
            sql::fetch_rows(query, &[table, time_zone]);
        }
    }
    partitions
}

/// Returns no plan and no locks if there is nothing to do. Inferring a time zone tries them all, so it is done once, before
/// any lock is held.
fn plan_partitions(
    arguments: &Arguments,
    inferred_time_zone: &OnceCell<Value>,
) -> (Option<Plan>, Vec<RelationLock>) {
    let Arguments { table, from, to, step, schema_name, .. } = arguments;
    let layout =
        sql::fetch_value("SELECT pgsnowflake.get_partition_layout($1, $2)", &[table, &arguments.layout]);
    let query = "SELECT pgsnowflake.normalize_time_zone($2), pgsnowflake.find_stored_time_zone($1)";
    let [requested, stored] = sql::fetch_tuple(query, &[table, &arguments.time_zone]);
    let infer = || sql::fetch_value("SELECT pgsnowflake.infer_time_zone($1, $2)", &[table, &layout]);
    let known = [&requested, &stored].into_iter().find(|time_zone| !time_zone.is_null());
    let time_zone =
        Value::from_text(known.unwrap_or_else(|| inferred_time_zone.get_or_init(infer)).as_text());
    let new_time_zone = sql::fetch_value("SELECT nullif($1, $2)", &[&time_zone, &stored]);
    let query = "SELECT * FROM pgsnowflake.plan_partitions($1, $2, $3, $4, $5, $6, $7)";
    let [ranges, suffixes, ids, sibling, schema, has_rows_to_move, blocks_clients] =
        sql::fetch_tuple(query, &[table, from, to, step, &layout, &time_zone, schema_name]);
    if ids.is_null() && (requested.is_null() || new_time_zone.is_null()) {
        return (None, Vec::new());
    }
    let query = "SELECT * FROM pgsnowflake.list_partition_locks($1, $2, $3, $4)";
    let locks = locks::list_locks(query, &[table, &ids, &blocks_clients, &new_time_zone]);
    (Some(Plan { ranges, suffixes, ids, sibling, schema, has_rows_to_move, time_zone, new_time_zone }), locks)
}

/// Makes `time_zone` that of `table`, unless it is already, or is null.
pub fn store_time_zone(table: &Value, time_zone: &Value) {
    let query =
        "SELECT * FROM pgsnowflake.list_time_zone_statements(pgsnowflake.find_time_zone_holder($1, $2), $2)";
    sql::run_statements(Statement::list(query, &[table, time_zone]));
}

/// PostgreSQL raises 55006 for DDL on a table that the calling statement reads, and does not say which statement.
pub fn add_in_use_hint<T>(body: impl FnOnce() -> T) -> T {
    subtransaction::run(body, |_| true, |sqlstate| sqlstate == b"55006").unwrap_or_else(|error| {
        sql::fetch_rows("SELECT pgsnowflake.reject_table_in_use($1)", &[&error.message]);
        unreachable!("reject_table_in_use raises an error")
    })
}

fn to_oid_array(relations: &[Value]) -> Value {
    Value::new(relations.iter().map(Value::as_oid).collect::<Vec<_>>())
}

fn attach_partitions(table: &Value, plan: &Plan) -> Vec<Value> {
    let Plan { ranges, suffixes, ids, sibling, schema, time_zone, .. } = plan;
    let query = "SELECT * FROM pgsnowflake.list_default_constraint_toggles($1, $2) WHERE cardinality($3) > 1";
    let (add_constraint, drop_constraint) = Statement::list_with_inverses(query, &[table, ids, ranges]);
    let owner = sql::fetch_value("SELECT pgsnowflake.find_partition_code_owner($1)", &[table]);
    let attach = |[range, suffix]: [Value; 2]| {
        let query = "SELECT pgsnowflake.choose_partition_name($1, $2, $3)";
        let name = sql::fetch_value(query, &[table, schema, &suffix]);
        let query = "SELECT * FROM pgsnowflake.list_attach_statements($1, $2, $3, $4)";
        sql::run_statements(Statement::list(query, &[table, &name, &range, &owner]));
        let partition = sql::fetch_value("SELECT $1::regclass", &[&name]);
        let query = "SELECT * FROM pgsnowflake.list_row_security_statements($3) \
            UNION ALL SELECT * FROM pgsnowflake.list_time_zone_statements($3, $4) \
            UNION ALL SELECT * FROM pgsnowflake.list_replica_identity_statements($1, $2, $3) \
            UNION ALL SELECT * FROM pgsnowflake.list_publish_statements($1, $2, $3) WHERE EXISTS (TABLE pg_publication)";
        sql::run_statements(Statement::list(query, &[table, sibling, &partition, time_zone]));
        partition
    };
    sql::run_statements(add_constraint);
    let partitions =
        sql::fetch_tuples("SELECT * FROM unnest($1, $2)", &[ranges, suffixes]).map(attach).collect();
    sql::run_statements(drop_constraint);
    partitions
}

/// A partition cannot be attached while the default partition has rows in its range. So those rows are deleted before
/// `attach_all`, and inserted again after it. One statement inserts them all, since they can reference each other.
fn move_default_rows(table: &Value, ids: &Value, attach_all: impl FnOnce() -> Vec<Value>) -> Vec<Value> {
    let query = "SELECT ARRAY(SELECT pgsnowflake.list_inheritors(pgsnowflake.find_default_partition($1)))";
    let sources = sql::fetch_value(query, &[table]);
    sql::fetch_rows(
        "SELECT pgsnowflake.reject_move($1, pgsnowflake.find_move_blocker($1, $2))",
        &[table, &sources],
    );
    let delete =
        Statement::list("SELECT * FROM pgsnowflake.format_move_delete($1, $2)", &[table, ids]).remove(0);
    let insert = Statement::list("SELECT * FROM pgsnowflake.format_move_insert($1)", &[table]).remove(0);
    let move_rows = || {
        let rows = execute_without_triggers(table, &sources, &delete, |text| {
            RowStore::from_statement(MOVED_ROWS, text)
        });
        let partitions = attach_all();
        execute_without_triggers(table, &to_oid_array(&partitions), &insert, |text| rows.drain_into(text));
        partitions
    };
    // 23503 is a foreign key that references a moved row, and the others are `NOT VALID` constraints.
    subtransaction::run(move_rows, |_| true, |sqlstate| matches!(sqlstate, b"23502" | b"23503" | b"23514"))
        .unwrap_or_else(|error| {
            sql::fetch_rows("SELECT pgsnowflake.reject_move($1, $2)", &[table, &error.message]);
            unreachable!("reject_move raises an error")
        })
}

/// Runs half of a move. The rows are not new to the application, so the triggers and policies of `table` and of its
/// `partitions` are disabled meanwhile.
fn execute_without_triggers<T>(
    table: &Value,
    partitions: &Value,
    statement: &Statement,
    execute: impl FnOnce(&[u8]) -> T,
) -> T {
    let tables = sql::fetch_value("SELECT $1::oid || $2", &[table, partitions]);
    // A pending deferred check would keep the tables from being altered again.
    let query = "SELECT 'SET CONSTRAINTS ALL IMMEDIATE'::text FROM pg_trigger WHERE tgrelid = ANY ($1) AND tgdeferrable LIMIT 1";
    sql::run_statements(Statement::list(query, &[&tables]));
    let query = "SELECT * FROM pgsnowflake.list_row_security_toggles($1) \
        UNION ALL SELECT * FROM pgsnowflake.list_trigger_toggles($1)";
    let (disable, enable) = Statement::list_with_inverses(query, &[&tables]);
    sql::run_statements(disable);
    let result = statement.run_with(Restriction::SessionState, execute);
    sql::run_statements(enable);
    result
}
