//! Converts errors and panics into PostgreSQL's error reports.
//!
//! pgrx's own reports are always in UTF-8, and cannot be soft, so errors go to `errstart` from here.

use std::any::Any;
use std::ffi::{c_char, c_int};
use std::panic::resume_unwind;
use std::ptr;

use pgrx::pg_sys::{self, panic::pgrx_extern_c_guard};

use crate::model::error::Error;
use crate::postgres::{encoding, unguarded};

/// `texts` are the message, detail and hint, in the database's encoding and the current memory context, or null.
struct Report {
    code: c_int,
    texts: [*mut c_char; 3],
}

// SAFETY: a backend has one thread.
unsafe impl Send for Report {}

impl From<Error> for Report {
    fn from(error: Error) -> Self {
        // MAKE_SQLSTATE: six bits for each character, with the first in the lowest bits.
        let code =
            error.sqlstate().iter().rfold(0, |code, character| code << 6 | i32::from(character - b'0'));
        let copy = |text: String| {
            let bytes = encoding::encode(&text);
            // SAFETY: at most that many bytes are read.
            unsafe { pg_sys::pnstrdup(bytes.as_ptr().cast(), bytes.len()) }
        };
        let texts = [Some(error.to_string()), error.detail(), error.hint()];
        Self { code, texts: texts.map(|text| text.map_or(ptr::null_mut(), copy)) }
    }
}

/// Unwinds to the entry point of a `sql_function!`, which calls `rethrow`.
#[cold]
#[inline(never)]
pub fn raise(error: Error) -> ! {
    resume_unwind(Box::new(Report::from(error)))
}

/// As [`raise`], but the report has no `CONTEXT`.
#[cold]
pub fn raise_without_context(error: Error) -> ! {
    // SAFETY: whatever catches the error restores this variable, as `PG_CATCH` does.
    unsafe { pg_sys::error_context_stack = ptr::null_mut() };
    raise(error)
}

/// Raises the error in PostgreSQL, so that it unwinds as one from a query does, to any entry point or subtransaction.
#[cold]
pub fn raise_in_postgres(error: Error) -> ! {
    let Report { code: sqlerrcode, texts: [message, detail, hint] } = error.into();
    let elevel = pg_sys::PGERROR as c_int;
    // SAFETY: each pointer is null or a C string, which is copied.
    unsafe {
        pg_sys::ThrowErrorData(&mut pg_sys::ErrorData {
            elevel,
            sqlerrcode,
            message,
            detail,
            hint,
            ..Default::default()
        })
    };
    unreachable!("an ERROR does not return")
}

/// Raises a caught panic as a PostgreSQL error. It returns only if `context` asks for soft errors, as
/// `pg_input_is_valid` does of an input function. For an error from a `pg_sys` call, pgrx rethrows the server's
/// original `ErrorData`, so its SQLSTATE, fields and encoding are unchanged.
///
/// # Safety
/// This exits by `longjmp`, so no Rust frame between here and the server may need dropping. `context` must be
/// null or a node.
#[cold]
#[inline(never)]
pub unsafe fn rethrow(panic: Box<dyn Any + Send>, context: *mut pg_sys::Node) {
    let Report { code, texts: [message, detail, hint] } = match panic.downcast() {
        Ok(report) => *report,
        // SAFETY: the guard has the same safety contract as this function.
        Err(panic) => unsafe { pgrx_extern_c_guard(|| resume_unwind(panic)) },
    };
    // SAFETY: this is the `errsave` macro. The box has been freed, and the texts are C strings.
    unsafe {
        if unguarded::errsave_start(context, ptr::null()) {
            unguarded::errcode(code);
            unguarded::errmsg_internal(c"%s".as_ptr(), message);
            if !detail.is_null() {
                unguarded::errdetail_internal(c"%s".as_ptr(), detail);
            }
            if !hint.is_null() {
                unguarded::errhint(c"%s".as_ptr(), hint);
            }
            let (file, function) = (c"report.rs".as_ptr(), c"pg_snowflake".as_ptr());
            unguarded::errsave_finish(context, file, line!() as c_int, function);
        }
    }
}
