//! `snowflake_adopt_concurrently`: adoption without a long lock.
//!
//! It has the plan and the checks of [`adopt`]. But each table that would be rewritten is instead copied to a *shadow*
//! with the wider columns, while a trigger logs its changes. The log is replayed until little of it is pending. Then
//! one short transaction replays the rest, and swaps the tables. Until that commits, clients use only the originals, so
//! a call that ends in any other way loses nothing but its own work.

mod clean_up;
mod shadow;

use std::cell::RefCell;
use std::time::{Duration, Instant};

pub use self::clean_up::clean_up;
use self::clean_up::{CANCELED, send_notice};
use self::shadow::Shadow;
pub use self::shadow::count_copied_row;
use super::adopt::{self, Adoption, Arguments};
use super::driver::{self, Driver};
use super::locks;
use super::sql::{self, Statement};
use crate::model::progress::Phase;
use crate::postgres::transaction::procedure::Procedure;
use crate::postgres::transaction::value::Value;
use crate::postgres::transaction::{spi, subtransaction};

/// Clients may wait for a replay that takes about this long.
const SHORT_ROUND: Duration = Duration::from_millis(40);
/// So few units of work are replayed under the locks however slow the server is.
const MIN_UNIT_BUDGET: u64 = 200;
/// The writers are too fast if this many rounds bring no new minimum, or if the backlog grows by this factor.
const MAX_STAGNANT_ROUNDS: u32 = 20;
const MAX_BACKLOG_GROWTH: u64 = 4;
/// Giving up would waste the copy, so the swap waits much longer than other operations.
const SWAP_TIMEOUT: Duration = Duration::from_hours(1);
const NOTICE_INTERVAL: Duration = Duration::from_mins(1);

/// List the statements of a swap, from a plan and its replacement. Each runs after the statements of the one before.
/// So the originals get their new defaults, and the shadows then get the defaults of the originals.
const SWAP_QUERIES: [&str; 3] = [
    "SELECT pgsnowflake.list_removal_statements(pgsnowflake.format_work_name(rel, 'log')::regclass, true) \
        FROM (SELECT DISTINCT unnest($2.tables)) AS listed (rel)",
    "SELECT * FROM pgsnowflake.list_default_statements($1)",
    "SELECT * FROM pgsnowflake.list_swap_statements($2)",
];

struct Job<'a> {
    procedure: &'a Procedure,
    adoption: Adoption<'a>,
    /// The `pgsnowflake.type_change` that the shadows were built for.
    change: Value,
    shadows: RefCell<Vec<Shadow>>,
}

pub fn adopt_concurrently(procedure: &Procedure, arguments: &Arguments, dry_run: &Value) {
    let Arguments { table, column, subscribers_ready, .. } = arguments;
    driver::check_call("snowflake_adopt_concurrently", &[table, column, subscribers_ready, dry_run], false);
    if !dry_run.is_true() {
        clean_up(procedure);
    }
    let adoption = Adoption::new(arguments);
    let [plan, change] = adoption.make_plan();
    let query = "SELECT rel::regclass FROM unnest($1.tables) WITH ORDINALITY AS listed (rel) \
        GROUP BY rel ORDER BY min(ordinality)";
    let tables = Vec::from_iter(sql::fetch_tuples(query, &[&change]).map(|[table]| table));
    if tables.is_empty() {
        adopt::adopt(arguments, dry_run);
        return;
    }
    adopt::check_table_owners(&plan);
    for table in tables.iter().filter(|table| !table.as_oid().is_some_and(|oid| procedure.try_lock(oid))) {
        sql::fetch_rows("SELECT pgsnowflake.reject_running_job($1)", &[table]);
    }
    let job = Job { procedure, adoption, change, shadows: RefCell::default() };
    job.check_blockers();
    job.adoption.check();
    if dry_run.is_true() {
        tables.iter().for_each(|table| send_notice("would copy %s", table));
        return;
    }
    job.run(tables);
}

impl Job<'_> {
    fn get_table(&self) -> &Value {
        &self.adoption.arguments.table
    }

    /// Returns a plan, and the `pgsnowflake.type_change` with all that the replacement of its tables recreates.
    /// Raises an error if the columns to widen have changed.
    fn make_plan(&self) -> [Value; 2] {
        let [plan, change] = self.adoption.make_plan();
        let query = "SELECT pgsnowflake.reject_changed_table($1) \
            WHERE ($2.tables, $2.columns) <> ($3.tables, $3.columns)";
        sql::fetch_rows(query, &[self.get_table(), &change, &self.change]);
        let replacement = sql::fetch_value("SELECT pgsnowflake.plan_replacement($1)", &[&change]);
        [plan, replacement]
    }

    fn raise_blockers(&self, plan: &Value, replacement: &Value) {
        let query = "SELECT ARRAY(SELECT pgsnowflake.list_concurrent_blockers($1, $2)) \
            || ARRAY(SELECT pgsnowflake.list_type_change_blockers($2)) \
            || ARRAY(SELECT pgsnowflake.list_replication_findings($1))";
        self.adoption.raise_errors(&sql::fetch_value(query, &[plan, replacement]));
    }

    fn check_blockers(&self) {
        driver::run_and_roll_back(&self.adoption.tables, || {
            let [plan, replacement] = self.make_plan();
            self.raise_blockers(&plan, &replacement);
        });
    }

    fn check_originals(&self) {
        self.shadows.borrow().iter().for_each(|shadow| shadow.check_original(&self.change));
    }

    /// Runs `body` and commits. An error that DDL on a table has caused is reported as such. After an error, the logs
    /// would grow with nothing to replay them, so they are dropped. A cancel stops the call at once instead.
    fn run_step<T>(&self, body: impl FnOnce() -> T) -> T {
        let checked_body = || run_with_failure_handler(body, || self.check_originals());
        let result = run_with_failure_handler(checked_body, || clean_up::drop_logs(self.procedure));
        self.procedure.commit();
        result
    }

    fn run(&self, tables: Vec<Value>) {
        self.procedure.commit();
        for table in tables {
            send_notice("logging the changes to %s", &table);
            let shadow = self.run_step(|| Shadow::create(table, &self.change));
            self.shadows.borrow_mut().push(shadow);
        }
        // A constraint that names its own table's OID shows in `pg_depend` only once it has been copied.
        self.run_step(|| self.check_blockers());
        let shadow_count = self.shadows.borrow().len();
        for index in 0..shadow_count {
            self.run_shadow_step(index, "copying %s", Shadow::copy_rows);
            self.run_shadow_step(index, "indexing the copy of %s", Shadow::build_indexes);
        }
        send_notice("replaying the changes for %s", self.get_table());
        self.catch_up();

        send_notice("swapping the tables for %s", self.get_table());
        let new_tables = self.wait_and_swap();
        clean_up(self.procedure);
        let query = "SELECT DISTINCT format('ANALYZE %s;', stxrelid::regclass) FROM pg_statistic_ext \
            WHERE stxrelid = ANY ($1)";
        sql::run_statements(Statement::list(query, &[&new_tables]));
    }

    fn run_shadow_step(&self, index: usize, notice: &str, step: fn(&mut Shadow)) {
        send_notice(notice, &self.shadows.borrow()[index].table);
        self.run_step(|| {
            self.check_originals();
            step(&mut self.shadows.borrow_mut()[index]);
        });
    }

    /// Replays each log once. Returns the entries and the units of work.
    fn replay_logs(&self) -> (u64, u64) {
        let (mut entry_count, mut unit_count) = (0, 0);
        for shadow in self.shadows.borrow_mut().iter_mut() {
            shadow.record_phase(Phase::Replaying);
            let replay = shadow.replay(i64::MAX as u64).expect("no log is that long");
            entry_count += replay.entry_count;
            unit_count += replay.unit_count;
            shadow.advance(replay);
        }
        (entry_count, unit_count)
    }

    /// Replays the logs until a round is short. Returns the units of work that fit in [`SHORT_ROUND`] at its speed.
    ///
    /// Each round commits, so that a snapshot from just before the swap sees nearly all rows of the new tables.
    fn catch_up(&self) -> u64 {
        let (mut min_unit_count, mut stagnant_round_count) = (u64::MAX, 0);
        loop {
            let start = Instant::now();
            let ((entry_count, unit_count), elapsed) =
                self.run_step(|| (self.replay_logs(), start.elapsed()));
            let unit_budget =
                MIN_UNIT_BUDGET.max((unit_count as f64 * SHORT_ROUND.div_duration_f64(elapsed)) as u64);
            if unit_count <= unit_budget {
                return unit_budget;
            }
            stagnant_round_count = if unit_count < min_unit_count { 0 } else { stagnant_round_count + 1 };
            min_unit_count = min_unit_count.min(unit_count);
            let is_growing = stagnant_round_count >= 3
                && unit_count > min_unit_count * MAX_BACKLOG_GROWTH
                && elapsed.as_secs() >= 1;
            if is_growing || stagnant_round_count >= MAX_STAGNANT_ROUNDS {
                let query = "SELECT pgsnowflake.reject_fast_writers($1, $2)";
                self.run_step(|| {
                    sql::fetch_rows(query, &[self.get_table(), &Value::new(entry_count as i64)])
                });
            }
        }
    }

    /// Repeats the checks that are too slow for the swap. Also runs its queries, so that it finds their plans cached.
    fn prepare_swap(&self) {
        self.check_originals();
        let [plan, replacement] = self.make_plan();
        let query = "SELECT ARRAY(SELECT pgsnowflake.list_recheck_findings($1, NULL))";
        self.adoption.raise_errors(&sql::fetch_value(query, &[&plan]));
        self.raise_blockers(&plan, &replacement);
        for query in SWAP_QUERIES {
            sql::fetch_rows(query, &[&plan, &replacement]);
        }
        sql::fetch_rows("SELECT pgsnowflake.list_bindings($1)", &[&replacement]);
    }

    /// Keeps replaying until the driver gets the locks. Returns the OIDs of the tables that were the shadows.
    fn wait_and_swap(&self) -> Value {
        let make_plan = || {
            let [plan, replacement] = self.make_plan();
            adopt::check_table_owners(&plan);
            let query = "SELECT * FROM pgsnowflake.list_swap_locks($1, $2)";
            let locks = locks::list_locks(query, &[&plan, &replacement]);
            ((plan, replacement), locks)
        };
        self.run_step(|| with_cached_plans(|| self.prepare_swap()));
        let mut driver = Driver::new(self.get_table(), SWAP_TIMEOUT);
        let mut next_notice_time = Instant::now() + NOTICE_INTERVAL;
        loop {
            self.run_step(|| {
                self.check_originals();
                with_cached_plans(|| driver.list_locks(make_plan));
            });
            let unit_budget = 2 * self.catch_up();
            let swap = |(plan, replacement)| self.swap(&plan, &replacement, unit_budget);
            if let Some(new_tables) = self.run_step(|| with_cached_plans(|| driver.poll(make_plan, swap))) {
                return new_tables;
            }
            if Instant::now() >= next_notice_time {
                next_notice_time = Instant::now() + NOTICE_INTERVAL;
                send_notice("still waiting to lock %s", &Value::new(driver.describe_blocker()));
            }
            driver.sleep();
        }
    }

    /// Runs under the locks, in a subtransaction that the driver may roll back.
    fn swap(&self, plan: &Value, replacement: &Value, mut unit_budget: u64) -> Value {
        for shadow in self.shadows.borrow().iter() {
            shadow.record_phase(Phase::Swapping);
            match shadow.replay(unit_budget) {
                Some(replay) => unit_budget -= replay.unit_count,
                None => _ = sql::fetch_rows("SELECT pgsnowflake.reject_long_replay()", &[]),
            }
        }
        // This follows the replay, since the locks do not prevent a change to a column's type.
        self.check_originals();
        self.raise_blockers(plan, replacement);
        replace_tables(plan, replacement)
    }
}

/// As [`subtransaction::run_with_error_handler`], but a cancel is not handled.
fn run_with_failure_handler<T>(body: impl FnOnce() -> T, handle_failure: impl FnOnce()) -> T {
    subtransaction::run_with_error_handler(body, |sqlstate| {
        if sqlstate != CANCELED {
            handle_failure();
        }
    })
}

/// Most of a swap's time would otherwise go to planning the catalog queries again for each object.
fn with_cached_plans<T>(body: impl FnOnce() -> T) -> T {
    spi::with_settings(&[(c"plan_cache_mode", c"force_generic_plan")], body)
}

/// Gives the shadows the names and the dependents of the originals, and returns their OIDs.
fn replace_tables(plan: &Value, replacement: &Value) -> Value {
    let query = "SELECT ARRAY(SELECT pgsnowflake.list_bindings($1)), \
        ARRAY(SELECT DISTINCT pgsnowflake.format_work_name(unnest($1.tables), 'shadow')::regclass::oid)";
    let [old_bindings, new_tables] = sql::fetch_tuple(query, &[replacement]);
    spi::with_settings(&[(c"default_tablespace", c"")], || {
        for query in SWAP_QUERIES {
            sql::run_statements(Statement::list(query, &[plan, replacement]));
        }
    });
    let query = "SELECT pgsnowflake.check_bindings(pgsnowflake.list_all_columns($1), $2)";
    sql::fetch_rows(query, &[&new_tables, &old_bindings]);
    new_tables
}
