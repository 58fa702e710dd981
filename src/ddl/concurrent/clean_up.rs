//! Finishes or removes the work that calls of `snowflake_adopt_concurrently` have left.

use crate::ddl::sql::{self, Statement};
use crate::ddl::{driver, locks};
use crate::postgres::transaction::procedure::Procedure;
use crate::postgres::transaction::role::Restriction;
use crate::postgres::transaction::value::Value;
use crate::postgres::transaction::{spi, subtransaction};

pub const CANCELED: &[u8; 5] = b"57014";

/// Sends the client `format(template, subject)`.
pub fn send_notice(template: &str, subject: &Value) {
    sql::fetch_rows("SELECT pgsnowflake.raise_notice(format($1, $2))", &[&Value::new(template), subject]);
}

/// Passes `finish` the ID, table and log of each job that the caller owns and that no other call is running, and
/// commits after each.
fn for_each_job(procedure: &Procedure, finish: impl Fn([&Value; 3])) {
    let query = "SELECT job_id, rel, log FROM pgsnowflake.list_jobs() WHERE pg_has_role(owner, 'USAGE') \
        ORDER BY log, job_id";
    for [job_id, table, log] in sql::fetch_tuples(query, &[]) {
        let oid = job_id.as_oid().expect("a job has an ID");
        if procedure.try_lock(oid) {
            finish([&job_id, &table, &log]);
            procedure.commit();
            procedure.unlock(oid);
        }
    }
}

fn validate_foreign_key(constraint: &Value, table: &Value) {
    send_notice("validating a foreign key of %s", table);
    for statement in
        Statement::list("SELECT * FROM pgsnowflake.list_validation_statements($1)", &[constraint])
    {
        statement.run_with(Restriction::SessionStateWithoutPolicies, |text| spi::execute(text, &[]));
    }
}

/// `table` is null if it has been dropped.
fn drop_log(table: &Value, log: &Value) {
    send_notice("dropping the change log %s and its shadow table", log);
    let lock_query = "SELECT unnest(array_remove(ARRAY[rel, log], NULL))::oid, 'AccessExclusiveLock'::text \
        FROM pgsnowflake.list_jobs() WHERE log = $1";
    let query = "SELECT * FROM pgsnowflake.list_removal_statements($1, false)";
    driver::run(
        if table.is_null() { log } else { table },
        || ((), locks::list_locks(lock_query, &[log])),
        |()| sql::run_statements(Statement::list(query, &[log])),
    );
}

/// A job that was interrupted before its swap has a log. One that was interrupted later has foreign keys to validate.
pub fn clean_up(procedure: &Procedure) {
    for_each_job(procedure, |[job_id, table, log]| {
        if log.is_null() { validate_foreign_key(job_id, table) } else { drop_log(table, log) }
    });
}

/// Runs after another error, so it raises none of its own. A log that it cannot drop remains as abandoned.
pub fn drop_logs(procedure: &Procedure) {
    for_each_job(procedure, |[_, table, log]| {
        if !log.is_null()
            && subtransaction::run(|| drop_log(table, log), |_| true, |sqlstate| sqlstate != CANCELED)
                .is_err()
        {
            send_notice("could not drop %s, which grows until you CALL snowflake_clean_up_adoptions()", log);
        }
    });
}
