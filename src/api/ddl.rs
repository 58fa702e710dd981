//! The DDL operations, and the functions that their catalog queries call.
//!
//! The operations only pass their arguments on to SQL, so they take them untyped, through `#[pg_extern]`.

use std::ffi::CString;

use pgrx::iter::{SetOfIterator, TableIterator};
use pgrx::pg_sys::{self, Oid};
use pgrx::{name, pg_extern};

use crate::ddl::{adopt, concurrent, driver, expire, max_value, partition, revert};
use crate::model::graph;
use crate::postgres::call::datum::Text;
use crate::postgres::call::row::Row;
use crate::postgres::call::sql_function;
use crate::postgres::catalog::relation::Relation;
use crate::postgres::process::shared_state::SharedState;
use crate::postgres::transaction::procedure::CallContext;
use crate::postgres::transaction::relation_lock::LockMode;
use crate::postgres::transaction::role::{self, Restriction};
use crate::postgres::transaction::spi;
use crate::postgres::transaction::value::Value;

#[pg_extern(sql = false)]
#[expect(clippy::too_many_arguments, reason = "they are the SQL function's")]
fn snowflake_adopt(
    table: Value,
    column: Value,
    layout: Value,
    dry_run: Value,
    datacenter: Value,
    machine: Value,
    subscribers_ready: Value,
    extra_columns: Value,
) -> SetOfIterator<'static, Value> {
    let arguments =
        adopt::Arguments { table, column, layout, datacenter, machine, subscribers_ready, extra_columns };
    SetOfIterator::new(adopt::adopt(&arguments, &dry_run))
}

#[pg_extern(sql = false)]
fn snowflake_adopt_check(
    table: Value,
    column: Value,
    layout: Value,
    datacenter: Value,
    machine: Value,
    subscribers_ready: Value,
    extra_columns: Value,
) -> TableIterator<
    'static,
    (name!(severity, Value), name!(object, Value), name!(problem, Value), name!(fix, Value)),
> {
    let arguments =
        adopt::Arguments { table, column, layout, datacenter, machine, subscribers_ready, extra_columns };
    TableIterator::new(adopt::check_adoption(&arguments).into_iter().map(Into::into))
}

#[pg_extern(sql = false)]
#[expect(clippy::too_many_arguments, reason = "they are the SQL procedure's")]
fn snowflake_adopt_concurrently(
    table: Value,
    column: Value,
    layout: Value,
    dry_run: Value,
    datacenter: Value,
    machine: Value,
    subscribers_ready: Value,
    extra_columns: Value,
    context: CallContext,
) {
    let arguments =
        adopt::Arguments { table, column, layout, datacenter, machine, subscribers_ready, extra_columns };
    context.run("snowflake_adopt_concurrently", |procedure| {
        concurrent::adopt_concurrently(procedure, &arguments, &dry_run)
    });
}

#[pg_extern(sql = false)]
fn snowflake_clean_up_adoptions(context: CallContext) {
    context.run("snowflake_clean_up_adoptions", concurrent::clean_up);
}

#[pg_extern(sql = false)]
fn snowflake_revert(table: Value, column: Value) -> SetOfIterator<'static, Value> {
    SetOfIterator::new(revert::revert(&table, &column))
}

#[pg_extern(sql = false)]
fn snowflake_partition(
    table: Value,
    from: Value,
    to: Value,
    step: Value,
    layout: Value,
    time_zone: Value,
    schema_name: Value,
) -> SetOfIterator<'static, Value> {
    let arguments = partition::Arguments { table, from, to, step, layout, time_zone, schema_name };
    SetOfIterator::new(partition::create_partitions(&arguments))
}

#[pg_extern(sql = false)]
fn snowflake_expire(
    table: Value,
    before: Value,
    keep_table: Value,
    layout: Value,
) -> SetOfIterator<'static, Value> {
    SetOfIterator::new(expire::expire(&table, &before, &keep_table, &layout))
}

#[pg_extern(sql = false)]
fn snowflake_lock_exclusively(relations: Value) {
    driver::lock_exclusively(&relations);
}

#[pg_extern(sql = false)]
fn snowflake_sort_topologically(nodes: Vec<Oid>, sources: Vec<Oid>, targets: Vec<Oid>) -> Vec<Oid> {
    let [nodes, sources, targets] =
        [nodes, sources, targets].map(|oids| oids.into_iter().map(Oid::to_u32).collect::<Vec<_>>());
    graph::sort_topologically(&nodes, sources.into_iter().zip(targets)).into_iter().map(Oid::from).collect()
}

sql_function! {
    fn snowflake_as_owner(table: Oid, statement: Text) -> Option<CString> {
        let Some(owner) = Relation::open(table, pg_sys::AccessShareLock).map(|it| it.keep_locked().owner()) else {
            return Ok(None);
        };
        let rows = role::run_as_owner(owner, Restriction::SessionState, || spi::execute(statement.0, &[]));
        Ok(rows.first().and_then(|row| row.first()?.to_c_string()))
    }

    fn snowflake_scan_highest(table: Oid, column: i32, min: i64, max: i64) -> Option<i64> {
        max_value::scan_max_value(table, column, min, max)
    }

    fn snowflake_count_copied_row() -> bool {
        concurrent::count_copied_row();
        Ok(true)
    }

    fn snowflake_read_progress(table: Oid) -> Option<Row<(String, i64, i64)>> {
        let progress = SharedState::get().adoptions.read(table.to_u32());
        Ok(progress.map(|(phase, row_count, entry_count)| Row((phase.into(), row_count as i64, entry_count as i64))))
    }

    fn snowflake_can_set_role(role: Oid) -> bool {
        Ok(role::can_set_role(role))
    }

    fn snowflake_has_lock_conflict(mode: Text, other_mode: Text) -> bool {
        Ok(LockMode::parse(mode.0).zip(LockMode::parse(other_mode.0)).is_some_and(|(a, b)| a.conflicts_with(b)))
    }
}
