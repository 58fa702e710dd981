//! Subtransactions: what an `EXCEPTION` block is to PL/pgSQL.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys::{self, panic::CaughtError};

use super::value::Value;

pub struct PostgresError {
    pub sqlstate: [u8; 5],
    pub message: Value,
    pub context: Value,
}

/// Runs `body` in a subtransaction. A rollback releases the locks that it took.
///
/// It commits if `should_commit` accepts the result. If `body` raises an error, it rolls back, and returns the error if
/// `should_catch` accepts its SQLSTATE. Any other error is raised again, unchanged.
pub fn run<T>(
    body: impl FnOnce() -> T,
    should_commit: impl FnOnce(&T) -> bool,
    should_catch: impl FnOnce(&[u8; 5]) -> bool,
) -> Result<T, PostgresError> {
    // SAFETY: these are the steps of PL/pgSQL's `exec_stmt_block`. pgrx leaves an error on PostgreSQL's error stack
    // while it unwinds.
    unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::MemoryContextSwitchTo(context);
        let result = catch_unwind(AssertUnwindSafe(body)).map_err(|panic| {
            pg_sys::MemoryContextSwitchTo(context);
            let is_from_postgres = matches!(panic.downcast_ref(), Some(CaughtError::PostgresError(_)));
            let error = if is_from_postgres { Ok(pg_sys::CopyErrorData()) } else { Err(panic) };
            pg_sys::FlushErrorState();
            error
        });
        if result.as_ref().is_ok_and(should_commit) {
            pg_sys::ReleaseCurrentSubTransaction();
        } else {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        pg_sys::MemoryContextSwitchTo(context);
        pg_sys::CurrentResourceOwner = owner;

        result.map_err(|error| {
            let data = error.unwrap_or_else(|panic| resume_unwind(panic));
            // Six bits for each character, the first lowest.
            let sqlstate = std::array::from_fn(|index| b'0' + ((*data).sqlerrcode >> (6 * index) & 63) as u8);
            if !should_catch(&sqlstate) {
                pg_sys::ReThrowError(data);
            }
            let to_text = |text: *mut c_char| {
                Value::from_text(text.as_ref().map_or(&[], |text| CStr::from_ptr(text).to_bytes()))
            };
            let error = PostgresError {
                sqlstate,
                message: to_text((*data).message),
                context: to_text((*data).context),
            };
            pg_sys::FreeErrorData(data);
            error
        })
    }
}

/// Runs `body`, and rolls back whatever it changed or locked.
pub fn run_and_roll_back<T>(body: impl FnOnce() -> T) -> T {
    run(body, |_| false, |_| false).unwrap_or_else(|_| unreachable!("no error is caught"))
}

/// Runs `body` in a subtransaction. If it raises an error, this calls `handle_error` with the SQLSTATE after the
/// rollback, and then raises the error again. The handler may commit only if the current memory context survives that.
pub fn run_with_error_handler<T>(body: impl FnOnce() -> T, handle_error: impl FnOnce(&[u8; 5])) -> T {
    let should_catch = |sqlstate: &[u8; 5]| {
        handle_error(sqlstate);
        false
    };
    run(body, |_| true, should_catch).unwrap_or_else(|_| unreachable!("no error is caught"))
}
