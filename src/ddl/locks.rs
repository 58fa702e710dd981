//! One attempt to acquire an operation's locks, and the transactions that block it.

use std::ffi::CString;
use std::time::{Duration, Instant};

use pgrx::pg_sys::Oid;

use super::sql;
use crate::postgres::transaction::relation_lock::{LockMode, RelationLock};
use crate::postgres::transaction::value::Value;
use crate::postgres::transaction::{role, spi, subtransaction};

const POLL_INTERVAL: Duration = Duration::from_millis(1);
const CONDITIONAL_UPGRADE_PERIOD: Duration = Duration::from_millis(10);

/// 55P03 is a lock timeout or a failed `NOWAIT`, and 40P01 a deadlock.
pub fn is_lock_conflict(sqlstate: &[u8; 5]) -> bool {
    matches!(sqlstate, b"55P03" | b"40P01")
}

/// Returns the error that `body` raises, unless it is a conflict with another transaction, or a cancel.
pub fn catch_error<T>(body: impl FnOnce() -> T) -> Result<T, subtransaction::PostgresError> {
    let should_catch =
        |sqlstate: &[u8; 5]| !is_lock_conflict(sqlstate) && !matches!(&sqlstate[..2], b"40" | b"57");
    subtransaction::run(body, |_| true, should_catch)
}

pub fn with_lock_timeout<T>(timeout: Duration, body: impl FnOnce() -> T) -> T {
    // 0 would disable the timeout.
    let milliseconds =
        CString::new(timeout.as_millis().max(1).to_string()).expect("digits are not zero bytes");
    spi::with_settings(&[(c"lock_timeout", &milliseconds)], body)
}

/// The sleep can be cancelled.
pub fn sleep_for(duration: Duration) {
    sql::fetch_rows("SELECT pg_sleep($1)", &[&Value::new(duration.as_secs_f64())]);
}

/// The locks that a query lists, as rows of `pgsnowflake.relation_lock`.
pub fn list_locks(query: &str, parameters: &[&Value]) -> Vec<RelationLock> {
    let to_lock = |[relation, mode]: [Value; 2]| RelationLock {
        relation: relation.as_oid().expect("a lock has a relation").to_u32(),
        mode: LockMode::parse(mode.as_text()).expect("a lock's mode is spelled as in pg_locks"),
    };
    sql::fetch_tuples(query, parameters).map(to_lock).collect()
}

pub fn to_relation_array<'a>(locks: impl IntoIterator<Item = &'a RelationLock>) -> Value {
    Value::new(locks.into_iter().map(|lock| Oid::from(lock.relation)).collect::<Vec<_>>())
}

/// Another transaction that holds a conflicting lock.
pub struct Blocker {
    /// The virtual transaction ID.
    pub transaction: String,
    /// Null for a prepared transaction.
    pub pid: Value,
    pub relation: Oid,
    /// What it holds, and who it is, for messages.
    pub description: String,
    pub is_autovacuum: bool,
}

pub fn list_blockers(locks: &[RelationLock]) -> Vec<Blocker> {
    let modes = Value::new(locks.iter().map(|lock| lock.mode.name()).collect::<Vec<_>>());
    let to_blocker = |[transaction, pid, relation, description, is_autovacuum]: [Value; 5]| Blocker {
        transaction: transaction.decode_prefix(),
        pid,
        relation: relation.as_oid().expect("a lock has a relation"),
        description: description.decode_prefix(),
        is_autovacuum: is_autovacuum.is_true(),
    };
    let query = "SELECT * FROM pgsnowflake.list_lock_blockers($1, $2)";
    sql::fetch_tuples(query, &[&to_relation_array(locks), &modes]).map(to_blocker).collect()
}

/// Waits in the lock's queue until `deadline`, and returns whether the lock was granted.
pub fn acquire_by(lock: RelationLock, deadline: Instant) -> bool {
    let wait = || with_lock_timeout(deadline - Instant::now(), || lock.acquire());
    lock.try_acquire() || subtransaction::run(wait, |_| true, is_lock_conflict).is_ok()
}

/// Acquires the locks in order by `deadline`, or returns the first that was not granted.
///
/// No order works while some clients write to a table and then to one that references it, and others write only to the
/// second, whose foreign key then reads the first. Both kinds can finish if the first table is locked against writers
/// alone until its turn comes. That is done for `write_locked_relation`.
pub fn acquire_all(
    locks: &[RelationLock],
    write_locked_relation: Option<u32>,
    deadline: Instant,
) -> Result<(), RelationLock> {
    let with_mode = |mode| write_locked_relation.map(|relation| RelationLock { relation, mode });
    for lock in with_mode(LockMode::SHARE_ROW_EXCLUSIVE).into_iter().chain(locks.iter().copied()) {
        let acquire =
            if Some(lock) == with_mode(LockMode::ACCESS_EXCLUSIVE) { upgrade_lock } else { acquire_by };
        acquire(lock, deadline).then_some(()).ok_or(lock)?;
    }
    Ok(())
}

/// Acquires the exclusive lock on a relation that this transaction has locked against writers.
///
/// The request must not queue behind a reader: if the reader went on to write, `ProcSleep` would report a deadlock to
/// it at once. A conditional request never queues, but before PostgreSQL 17 it also fails whenever a writer is waiting
/// for this transaction. A plain request passes such writers, and the lock manager has no call that passes them without
/// queueing. So on those versions a plain request is made, for one millisecond, when the relation has no reader. It is
/// not made at first: where clients do read and then write, one of them is soon waiting, and still counts as a reader.
fn upgrade_lock(lock: RelationLock, deadline: Instant) -> bool {
    let start = Instant::now();
    while Instant::now() < deadline {
        let may_queue = cfg!(before_pg17)
            && start.elapsed() > CONDITIONAL_UPGRADE_PERIOD
            && list_blockers(&[lock]).is_empty();
        if if may_queue { acquire_by(lock, Instant::now() + POLL_INTERVAL) } else { lock.try_acquire() } {
            return true;
        }
        sleep_for(POLL_INTERVAL);
    }
    false
}

/// Before PostgreSQL 18, `GRANT` and `REVOKE` lock only a relation's catalog rows. Locking those makes them wait, so
/// the privileges that an operation reads still hold when it recreates a view.
pub fn lock_catalog_rows(locks: &[RelationLock]) {
    let relations = to_relation_array(locks.iter().filter(|lock| lock.mode == LockMode::ACCESS_EXCLUSIVE));
    let query = "SELECT (SELECT count(*) FROM (SELECT FROM pg_class WHERE oid = ANY ($1) FOR NO KEY UPDATE) AS locked), \
        (SELECT count(*) FROM (SELECT FROM pg_attribute WHERE attrelid = ANY ($1) FOR NO KEY UPDATE) AS locked)";
    // Locking a row needs the UPDATE privilege.
    role::run_as_superuser(|| sql::fetch_rows(query, &[&relations]));
}
