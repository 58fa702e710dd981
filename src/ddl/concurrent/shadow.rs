//! One table's shadow: its creation, the copy of the rows, and the replay of the change log.

use pgrx::pg_sys::Oid;

use crate::ddl::sql::{self, Statement};
use crate::ddl::{driver, locks};
use crate::model::progress::Phase;
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::process::shared_state::SharedState;
use crate::postgres::transaction::role::Restriction;
use crate::postgres::transaction::spi::{self, Row};
use crate::postgres::transaction::value::Value;

/// The table that this backend is copying, and its rows so far.
static COPY_PROGRESS: BackendLocal<(u32, u64)> = BackendLocal::new((0, 0));

pub struct Shadow {
    oid: Oid,
    pub table: Value,
    /// From `describe_original`, when the log was created.
    description: Value,
    index_statements: Vec<Statement>,
    replay_statement: Statement,
    /// The shadow has the rows that this `pg_snapshot` sees in the table.
    snapshot: Option<Value>,
    copied_row_count: u64,
    applied_entry_count: u64,
}

/// The result of one replay. A unit of work is an entry or a kilobyte.
pub struct Replay {
    pub entry_count: u64,
    pub unit_count: u64,
    snapshot: Value,
}

pub fn count_copied_row() {
    let (table, count) = COPY_PROGRESS.get();
    COPY_PROGRESS.set((table, count + 1));
    if count.is_multiple_of(1024) {
        SharedState::get().adoptions.record(table, Phase::Copying, count, 0);
    }
}

/// Runs a statement that reads or writes rows, which no policy hides from it.
fn run_on_rows(statement: &Statement, parameters: &[&Value]) -> Row {
    statement
        .run_with(Restriction::SessionStateWithoutPolicies, |text| spi::execute(text, parameters))
        .remove(0)
}

impl Shadow {
    /// Creates the empty shadow, and starts logging. Its lock waits for the transactions that have already written to
    /// the table, so each change that a later snapshot does not see is in the log.
    pub fn create(table: Value, change: &Value) -> Self {
        let make_plan = || {
            let query =
                "SELECT $1::oid, 'ShareRowExclusiveLock'::text FROM pgsnowflake.check_table_owner($1)";
            ((), locks::list_locks(query, &[&table]))
        };
        let list = |query| Statement::list(query, &[&table, change]);
        let description = driver::run(&table, make_plan, |()| {
            let query = "SELECT * FROM pgsnowflake.list_shadow_statements($1, $2) \
                UNION ALL SELECT * FROM pgsnowflake.list_log_statements($1)";
            spi::with_settings(&[(c"default_tablespace", c"")], || sql::run_statements(list(query)));
            sql::fetch_rows("SELECT pgsnowflake.check_work_tables($1)", &[&table]);
            sql::fetch_value("SELECT pgsnowflake.describe_original($1, $2)", &[&table, change])
        });
        let index_statements = list("SELECT * FROM pgsnowflake.list_shadow_index_statements($1)");
        let replay_statement = list("SELECT * FROM pgsnowflake.format_replay($1)").remove(0);
        let oid = table.as_oid().expect("the table is not null");
        let shadow = Self {
            oid,
            table,
            description,
            index_statements,
            replay_statement,
            snapshot: None,
            copied_row_count: 0,
            applied_entry_count: 0,
        };
        shadow.record_phase(Phase::Waiting);
        shadow
    }

    pub fn record_phase(&self, phase: Phase) {
        SharedState::get().adoptions.record(
            self.oid.to_u32(),
            phase,
            self.copied_row_count,
            self.applied_entry_count,
        );
    }

    fn raise_changed_error(&self) {
        sql::fetch_rows("SELECT pgsnowflake.reject_changed_table($1)", &[&self.table]);
    }

    /// Raises an error if the shadow or the log may no longer match the table.
    pub fn check_original(&self, change: &Value) {
        let query = "SELECT pgsnowflake.describe_original($1, $2) = $3";
        if !sql::fetch_value(query, &[&self.table, change, &self.description]).is_true() {
            self.raise_changed_error();
        }
        sql::fetch_rows("SELECT pgsnowflake.check_work_tables($1)", &[&self.table]);
    }

    pub fn copy_rows(&mut self) {
        COPY_PROGRESS.set((self.oid.to_u32(), 0));
        self.record_phase(Phase::Copying);
        let mut row = run_on_rows(
            &Statement::list("SELECT * FROM pgsnowflake.format_copy($1)", &[&self.table])[0],
            &[],
        );
        (self.copied_row_count, self.applied_entry_count) =
            (COPY_PROGRESS.replace((0, 0)).1, row[1].as_count());
        self.snapshot = Some(row.remove(0));
    }

    pub fn build_indexes(&mut self) {
        self.record_phase(Phase::Indexing);
        sql::run_statements(std::mem::take(&mut self.index_statements));
        self.record_phase(Phase::Waiting);
    }

    /// Applies the pending entries. Returns `None`, and changes nothing, if they have `max_unit_count` units or more.
    pub fn replay(&self, max_unit_count: u64) -> Option<Replay> {
        // The log has no statistics, so the plan is fixed: an index probe for each entry. The last four settings are
        // needed to parse and compare a row's text.
        let settings = [
            (c"enable_seqscan", c"off"),
            (c"enable_bitmapscan", c"off"),
            (c"enable_hashjoin", c"off"),
            (c"enable_mergejoin", c"off"),
            (c"enable_material", c"off"),
            (c"jit", c"off"),
            (c"array_nulls", c"on"),
            (c"extra_float_digits", c"3"),
            (c"lc_monetary", c"C"),
            (c"DateStyle", c"ISO"),
        ];
        let (snapshot, limit) =
            (self.snapshot.as_ref().expect("the rows have been copied"), Value::new(max_unit_count as i64));
        let mut row = spi::with_settings(&settings, || {
            // A deferred exclusion constraint would leave trigger events, and those prevent the swap.
            spi::execute(b"SET CONSTRAINTS ALL IMMEDIATE", &[]);
            run_on_rows(&self.replay_statement, &[snapshot, &limit])
        });
        let [entry_count, unit_count, missing_row_count] = [1, 2, 3].map(|index| row[index].as_count());
        if missing_row_count > 0 {
            self.raise_changed_error();
        }
        (unit_count < max_unit_count).then(|| Replay { entry_count, unit_count, snapshot: row.remove(0) })
    }

    /// Records a replay that will not be rolled back.
    pub fn advance(&mut self, replay: Replay) {
        self.snapshot = Some(replay.snapshot);
        self.applied_entry_count += replay.entry_count;
        self.record_phase(Phase::Replaying);
    }
}
