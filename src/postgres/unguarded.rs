//! Server functions that are called without pgrx's guard.

use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{self, Node, Oid};

unsafe extern "C-unwind" {
    // These read one variable and cannot fail.
    pub safe fn GetCurrentStatementStartTimestamp() -> i64;
    pub safe fn GetCurrentTransactionStartTimestamp() -> i64;
    pub safe fn GetUserId() -> Oid;
    /// Cannot fail if `used` is false.
    pub fn GetCurrentCommandId(used: bool) -> u32;

    /// Exits by `longjmp` if memory is exhausted.
    pub fn palloc(size: usize) -> *mut c_void;

    // A hook calls these if no other hook is installed. An error exits by `longjmp`.
    pub fn standard_ExecutorStart(query: *mut pg_sys::QueryDesc, flags: c_int);
    pub fn standard_ProcessUtility(
        statement: *mut pg_sys::PlannedStmt,
        text: *const c_char,
        is_read_only_tree: bool,
        context: pg_sys::ProcessUtilityContext::Type,
        parameters: pg_sys::ParamListInfo,
        environment: *mut pg_sys::QueryEnvironment,
        receiver: *mut pg_sys::DestReceiver,
        completion: *mut pg_sys::QueryCompletion,
    );

    // The steps of an error report. `errsave_finish` exits by `longjmp` unless the error is soft.
    pub fn errcode(code: c_int) -> c_int;
    pub fn errmsg_internal(format: *const c_char, ...) -> c_int;
    pub fn errdetail_internal(format: *const c_char, ...) -> c_int;
    pub fn errhint(format: *const c_char, ...) -> c_int;
    #[cfg(not(before_pg16))]
    pub fn errsave_start(context: *mut Node, domain: *const c_char) -> bool;
    #[cfg(not(before_pg16))]
    pub fn errsave_finish(context: *mut Node, file: *const c_char, line: c_int, function: *const c_char);
    #[cfg(before_pg16)]
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    #[cfg(before_pg16)]
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
}

/// PostgreSQL 15 has no soft errors.
#[cfg(before_pg16)]
pub unsafe fn errsave_start(_: *mut Node, domain: *const c_char) -> bool {
    // SAFETY: it has the same safety contract.
    unsafe { errstart(pg_sys::PGERROR as c_int, domain) }
}

#[cfg(before_pg16)]
pub unsafe fn errsave_finish(_: *mut Node, file: *const c_char, line: c_int, function: *const c_char) {
    // SAFETY: it has the same safety contract.
    unsafe { errfinish(file, line, function) }
}
