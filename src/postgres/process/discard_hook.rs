//! Calls a function after `DISCARD ALL` and `DISCARD SEQUENCES`.

use std::ffi::c_char;

use pgrx::pg_sys::DiscardMode::{DISCARD_ALL, DISCARD_SEQUENCES};
use pgrx::pg_sys::{self, DiscardStmt};

use crate::postgres::backend_local::BackendLocal;
use crate::postgres::unguarded;

static CALLBACK: BackendLocal<fn()> = BackendLocal::new(|| ());
static PREVIOUS_HOOK: BackendLocal<pg_sys::ProcessUtility_hook_type> = BackendLocal::new(None);

/// Call this once. `callback` must not panic.
pub fn install(callback: fn()) {
    CALLBACK.set(callback);
    // SAFETY: only this thread uses the variable, and a library is never unloaded.
    PREVIOUS_HOOK.set(unsafe { (&raw mut pg_sys::ProcessUtility_hook).replace(Some(process_utility)) });
}

/// # Safety
/// Only for the server to call.
#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn process_utility(
    statement: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    is_read_only_tree: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: the arguments are passed on unchanged, and this frame holds nothing that needs dropping. The statement
    // is read first, because running it can free it.
    unsafe {
        let utility = (*statement).utilityStmt;
        let is_discard = (*utility).type_ == pg_sys::NodeTag::T_DiscardStmt
            && matches!((*utility.cast::<DiscardStmt>()).target, DISCARD_ALL | DISCARD_SEQUENCES);
        let process = PREVIOUS_HOOK.get().unwrap_or(unguarded::standard_ProcessUtility);
        process(statement, text, is_read_only_tree, context, parameters, environment, receiver, completion);
        if is_discard {
            CALLBACK.get()();
        }
    }
}
