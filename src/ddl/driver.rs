//! Runs an operation under its locks, on a database that is in use.
//!
//! A request for a strong lock makes all later clients queue behind it, and one that is made while another lock is held
//! can deadlock. So the driver waits outside the lock queues, holding nothing, until every transaction that blocks it
//! is a short one. Only then does it request its locks, for `attempt_timeout` at most. Each attempt is a
//! subtransaction, whose rollback releases them all.
//!
//! A client checks for a deadlock once it has waited for `deadlock_timeout`. A client that blocks an attempt took its
//! lock at most two `attempt_timeout`s before, and the attempt lasts for one more. So the attempt ends before the
//! check.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use pgrx::pg_sys::Oid;

use super::locks::{self, Blocker};
use super::sql;
use crate::model::ddl_error::DdlError;
use crate::postgres::call::report;
use crate::postgres::sequence;
use crate::postgres::transaction::relation_lock::{self, LockMode, RelationLock};
use crate::postgres::transaction::subtransaction::{self, PostgresError};
use crate::postgres::transaction::value::Value;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ATTEMPT_TIMEOUT: Duration = Duration::from_millis(100);
/// An execution that clients have waited for this much longer than for its locks is not repeated.
const MAX_REPEATED_EXECUTION_TIME: Duration = Duration::from_millis(200);

fn raise_timeout(error: DdlError) -> ! {
    report::raise_in_postgres(Box::new(error).into())
}

/// Rejects a null among `arguments`, and if the call `takes_locks`, an isolation level above `READ COMMITTED`.
pub fn check_call(function: &str, arguments: &[&Value], takes_locks: bool) {
    let null_count = Value::new(arguments.iter().filter(|argument| argument.is_null()).count() as i32);
    let query = "SELECT pgsnowflake.check_call($1, $2, $3)";
    sql::fetch_rows(query, &[&Value::new(function), &null_count, &Value::new(takes_locks)]);
}

/// Computes a plan for `table`, acquires the plan's locks, and executes it. The locks are held until the transaction
/// ends.
///
/// `make_plan` runs before each attempt and again under the locks, since the catalog can change meanwhile. It must
/// check the caller's privileges, because acquiring a lock checks none. `execute` is part of the attempt, so it waits
/// for a lock that the plan does not list no longer than for the others. Only a lock conflict is retried.
pub fn run<Plan, T>(
    table: &Value,
    make_plan: impl Fn() -> (Plan, Vec<RelationLock>),
    execute: impl Fn(Plan) -> T,
) -> T {
    Driver::new(table, DEFAULT_TIMEOUT).run(make_plan, execute)
}

/// As [`run`], for `body` that reads the tables of a `regclass[]` and blocks no client. Whatever it changes or locks is
/// rolled back.
pub fn run_and_roll_back<T>(tables: &Value, body: impl Fn() -> T) -> T {
    let query = "SELECT DISTINCT pgsnowflake.list_inheritors(unnest($1)), 'AccessShareLock'::text ORDER BY 1";
    let first = sql::fetch_value("SELECT $1[1]", &[tables]);
    Driver { should_commit: false, ..Driver::new(&first, DEFAULT_TIMEOUT) }
        .run(|| ((), locks::list_locks(query, &[tables])), |()| body())
}

/// Locks the relations of a `regclass[]` exclusively, for an update script.
pub fn lock_exclusively(relations: &Value) {
    let query = "SELECT relation, 'AccessExclusiveLock'::text \
        FROM unnest($1) AS relation, pgsnowflake.check_table_owner(relation)";
    let first = sql::fetch_value("SELECT $1[1]", &[relations]);
    check_call("lock_exclusively", &[&first], false);
    run(&first, || ((), locks::list_locks(query, &[relations])), |()| ());
}

fn blocks_clients(locks: &[RelationLock]) -> bool {
    locks.iter().any(|lock| lock.mode != LockMode::ACCESS_SHARE)
}

/// The result of listing the locks for the next attempt.
#[derive(PartialEq)]
enum Listing {
    Pending,
    Succeeded,
    Failed,
}

/// The state of [`run`], for a procedure that commits other work between the calls of [`Driver::poll`].
pub struct Driver {
    table: Oid,
    should_commit: bool,
    /// The locks of the latest plan.
    locks: Vec<RelationLock>,
    listing: Listing,
    deadline: Instant,
    attempt_timeout: Duration,
    attempt_count: u32,
    /// The relations whose locks earlier attempts did not get, the latest first.
    contended_relations: Vec<u32>,
    /// The transactions that were blocking one `attempt_timeout` ago, if that is known.
    previous_blockers: Option<BTreeSet<String>>,
}

impl Driver {
    /// `default_timeout` applies unless `lock_timeout` is set.
    pub fn new(table: &Value, default_timeout: Duration) -> Self {
        let timeout = relation_lock::get_lock_timeout().unwrap_or(default_timeout);
        let table = table.as_oid().expect("the table is not null");
        Self {
            table,
            should_commit: true,
            locks: vec![RelationLock { relation: table.to_u32(), mode: LockMode::ACCESS_SHARE }],
            listing: Listing::Pending,
            deadline: Instant::now() + timeout,
            attempt_timeout: MAX_ATTEMPT_TIMEOUT
                .min(relation_lock::get_deadlock_timeout() / 4)
                .min(timeout / 4),
            attempt_count: 0,
            contended_relations: Vec::new(),
            previous_blockers: None,
        }
    }

    fn run<Plan, T>(
        mut self,
        make_plan: impl Fn() -> (Plan, Vec<RelationLock>),
        execute: impl Fn(Plan) -> T,
    ) -> T {
        loop {
            self.list_locks(&make_plan);
            match self.poll(&make_plan, &execute) {
                Some(result) => return result,
                None => self.sleep(),
            }
        }
    }

    /// Lists the locks for the next attempt, unless that is done. It must precede each [`Self::poll`].
    pub fn list_locks<Plan>(&mut self, make_plan: impl Fn() -> (Plan, Vec<RelationLock>)) {
        if self.listing != Listing::Pending {
            return;
        }
        let list = || locks::with_lock_timeout(self.attempt_timeout, || make_plan().1);
        match subtransaction::run(list, |_| false, locks::is_lock_conflict) {
            Ok(locks) => (self.locks, self.listing) = (locks, Listing::Succeeded),
            Err(_) => self.listing = Listing::Failed,
        }
        if blocks_clients(&self.locks) {
            sequence::check_writable("alter a table")
                .unwrap_or_else(|error| report::raise_in_postgres(error));
        }
    }

    /// Makes an attempt, unless a long transaction blocks it. After `None`, call [`Self::sleep`].
    pub fn poll<Plan, T>(
        &mut self,
        make_plan: impl Fn() -> (Plan, Vec<RelationLock>),
        execute: impl Fn(Plan) -> T,
    ) -> Option<T> {
        let locks = self.locks.clone();
        let should_attempt = self.check_blockers(&locks)
            && std::mem::replace(&mut self.listing, Listing::Pending) == Listing::Succeeded;
        should_attempt.then_some(())?;
        self.make_attempt(&locks, make_plan, execute)
    }

    /// Names a relation and a transaction that holds it, or else the table.
    pub fn describe_blocker(&self) -> String {
        let blocker = locks::list_blockers(&self.locks).into_iter().next();
        blocker.map_or_else(|| self.format_table_name(), |blocker| blocker.description)
    }

    pub fn sleep(&self) {
        locks::sleep_for(self.attempt_timeout);
    }

    /// Returns whether every transaction that blocks `locks` is known to be short. Raises an error if the deadline has
    /// passed, or if one of them can never end.
    fn check_blockers(&mut self, locks: &[RelationLock]) -> bool {
        let blockers = locks::list_blockers(locks);
        let previous = self
            .previous_blockers
            .replace(blockers.iter().map(|blocker| blocker.transaction.clone()).collect());
        let Some(previous) = previous else { return blockers.is_empty() };
        let (long_blockers, short_blockers): (Vec<_>, Vec<_>) =
            blockers.iter().partition(|blocker| previous.contains(&blocker.transaction));

        let is_waiting = |blocker: &&&Blocker| {
            sql::fetch_value("SELECT pgsnowflake.is_waiting_for_caller($1)", &[&blocker.pid]).is_true()
        };
        if let Some(blocker) = long_blockers.iter().find(is_waiting) {
            raise_timeout(DdlError::BlockerWaitsForCaller { blocker: blocker.description.clone() });
        } else if Instant::now() >= self.deadline {
            raise_timeout(match long_blockers.first() {
                Some(blocker) => DdlError::LongBlocker { blocker: blocker.description.clone() },
                None => {
                    let blocker = short_blockers.first().map(|blocker| blocker.description.clone());
                    DdlError::ShortBlockers { table: self.format_table_name(), blocker }
                }
            });
        } else if let Some(blocker) =
            long_blockers.first().filter(|_| long_blockers.iter().all(|blocker| blocker.is_autovacuum))
        {
            self.cancel_autovacuum(blocker.relation);
        }
        long_blockers.is_empty()
    }

    /// Autovacuum is cancelled by a request that has waited for `deadlock_timeout`. This mode blocks no client.
    fn cancel_autovacuum(&mut self, relation: Oid) {
        let lock = RelationLock { relation: relation.to_u32(), mode: LockMode::SHARE_UPDATE_EXCLUSIVE };
        let deadline = self.deadline.min(Instant::now() + relation_lock::get_deadlock_timeout() * 2);
        subtransaction::run_and_roll_back(|| locks::acquire_by(lock, deadline));
        self.previous_blockers = None;
    }

    /// Returns `None` after a lock conflict, with nothing changed and no lock held.
    fn make_attempt<Plan, T>(
        &mut self,
        locks: &[RelationLock],
        make_plan: impl Fn() -> (Plan, Vec<RelationLock>),
        execute: impl Fn(Plan) -> T,
    ) -> Option<T> {
        let (attempt_timeout, should_commit) = (self.attempt_timeout, self.should_commit);
        let mut execution_start = None;
        let attempt = || {
            self.acquire_locks(locks).then_some(())?;
            locks::with_lock_timeout(attempt_timeout, || {
                if blocks_clients(locks) {
                    locks::lock_catalog_rows(locks);
                }
                let ((plan, required), held) = (make_plan(), BTreeSet::from_iter(locks));
                required.iter().all(|lock| held.contains(lock)).then_some(())?;
                execution_start = Some(Instant::now());
                Some(execute(plan))
            })
        };
        let result =
            subtransaction::run(attempt, |result| should_commit && result.is_some(), locks::is_lock_conflict);
        result.unwrap_or_else(|PostgresError { context, .. }| {
            let max_time = attempt_timeout + MAX_REPEATED_EXECUTION_TIME;
            if blocks_clients(locks) && execution_start.is_some_and(|start| start.elapsed() > max_time) {
                let context = context.decode_prefix().lines().next().unwrap_or_default().into();
                raise_timeout(DdlError::AdditionalLock {
                    table: self.format_table_name(),
                    attempt_timeout,
                    context,
                });
            }
            None
        })
    }

    /// Every second attempt locks the table against writers first. The others start with the relations that were
    /// contended, and so converge on the order in which clients lock them.
    fn acquire_locks(&mut self, locks: &[RelationLock]) -> bool {
        self.attempt_count += 1;
        let deadline = Instant::now() + self.attempt_timeout;
        let table_lock = RelationLock { relation: self.table.to_u32(), mode: LockMode::ACCESS_EXCLUSIVE };
        if self.attempt_count.is_multiple_of(2) && locks.contains(&table_lock) {
            return locks::acquire_all(locks, Some(table_lock.relation), deadline).is_ok();
        }
        let (mut ordered, contended) = (locks.to_vec(), &mut self.contended_relations);
        ordered.sort_by_key(|lock| {
            contended.iter().position(|&relation| relation == lock.relation).unwrap_or(usize::MAX)
        });
        let Err(missed) = locks::acquire_all(&ordered, None, deadline) else { return true };
        contended.retain(|&relation| relation != missed.relation);
        contended.insert(0, missed.relation);
        false
    }

    fn format_table_name(&self) -> String {
        sql::fetch_value("SELECT $1::regclass::text", &[&Value::new(self.table)]).decode_prefix()
    }
}
