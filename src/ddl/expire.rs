//! `snowflake_expire`.

use super::sql::{self, Statement};
use super::{driver, locks, partition};
use crate::postgres::catalog::constraint;
use crate::postgres::transaction::spi;
use crate::postgres::transaction::value::Value;

/// Drops or detaches the partitions whose IDs are all from before `before`, and returns their names.
pub fn expire(table: &Value, before: &Value, keep_table: &Value, layout: &Value) -> Vec<Value> {
    driver::check_call("snowflake_expire", &[table, before, keep_table], true);
    let make_plan = || {
        let query = "SELECT * FROM pgsnowflake.plan_expiry($1, $2, $3, $4)";
        let [expired, retained, must_detach] = sql::fetch_tuple(query, &[table, before, keep_table, layout]);
        let query = "SELECT * FROM pgsnowflake.list_expiry_locks($1, $2, $3, $4)";
        let locks = locks::list_locks(query, &[table, &expired, keep_table, &must_detach]);
        ((expired, retained, must_detach), locks)
    };
    let execute = |(expired, retained, must_detach): (Value, Value, Value)| {
        let names: Vec<_> =
            sql::fetch_tuples("SELECT unnest($1)::regclass::text", &[&expired]).map(|[name]| name).collect();
        if !names.is_empty() {
            partition::add_in_use_hint(|| remove_partitions(table, &expired, &must_detach, keep_table));
        }
        sql::fetch_rows("SELECT pgsnowflake.warn_of_retained_partition($1, unnest($2))", &[table, &retained]);
        names
    };
    driver::run(table, make_plan, execute)
}

fn remove_partitions(table: &Value, partitions: &Value, must_detach: &Value, keep_table: &Value) {
    let time_zone = sql::fetch_value("SELECT pgsnowflake.find_stored_time_zone($1)", &[table]);
    sql::fetch_rows("SELECT pgsnowflake.warn_of_emptied_publications($1, $2)", &[table, partitions]);
    if must_detach.is_true() {
        check_references_are_visible(table, partitions);
        detach_partitions(table, partitions, keep_table);
    }
    if !keep_table.is_true() {
        sql::run_statements(Statement::list(
            "SELECT pgsnowflake.format_drop_table(unnest($1))",
            &[partitions],
        ));
    }
    partition::store_time_zone(table, &time_zone);
}

/// Rejects the states in which [`detach_partitions`] would miss a reference.
fn check_references_are_visible(table: &Value, partitions: &Value) {
    sql::fetch_rows("SELECT pgsnowflake.check_pending_detaches($1)", &[table]);
    sql::fetch_tuples("SELECT pgsnowflake.list_inheritors(unnest($1))", &[partitions])
        .filter_map(|[member]| member.as_oid())
        .for_each(constraint::reject_deferred_checks);
}

/// `DETACH` searches for rows that reference the partition, with a query that policies apply to. With `row_security`
/// off, it fails where it would miss rows of another role's table.
///
/// The newest partition goes first, which satisfies references to older rows that `list_self_references` does not
/// cover: those of a foreign key on an ancestor of `table`, or on one partition.
fn detach_partitions(table: &Value, partitions: &Value, keep_table: &Value) {
    let owner = sql::fetch_value("SELECT pgsnowflake.find_partition_code_owner($1)", &[table]);
    let query = "SELECT * FROM pgsnowflake.list_self_references($1, $2)";
    let mut checks = Vec::new();
    for [reference, text] in sql::fetch_tuples(query, &[table, partitions]) {
        reference.as_oid().into_iter().for_each(constraint::drop_partition_reference);
        checks.push(Statement { text, owner: owner.as_oid() });
    }
    let query = "SELECT * FROM pgsnowflake.list_row_security_toggles(ARRAY( \
        SELECT conrelid FROM pg_constraint WHERE confrelid = $1 AND conrelid <> ALL ($2)))";
    let (unforce, force) = Statement::list_with_inverses(query, &[table, partitions]);
    let partitions: Vec<_> = sql::fetch_tuples("SELECT unnest($1)", &[partitions]).collect();
    spi::with_settings(&[(c"row_security", c"off")], || {
        sql::run_statements(unforce);
        for [partition] in partitions.iter().rev() {
            let detach =
                Statement::list("SELECT pgsnowflake.format_detach($1, $2), $3", &[table, partition, &owner]);
            let tables = Value::new(vec![partition.as_oid()]);
            sql::run_statements(sql::bypass_forced_row_security(&tables, detach));
            sql::fetch_rows(
                "SELECT pgsnowflake.report_dropped_foreign_keys($1) WHERE $2",
                &[partition, keep_table],
            );
            let query = "SELECT *, $2 FROM pgsnowflake.list_detached_table_statements($1)";
            sql::run_statements(Statement::list(query, &[partition, &owner]));
        }
        sql::run_statements(checks);
        sql::run_statements(force);
    });
}
