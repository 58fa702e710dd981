//! Observes a statement through `object_access_hook`.

use std::ffi::c_void;

use pgrx::pg_sys::{self, ObjectAccessType, Oid};

use crate::model::error::Result;
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::call;
use crate::postgres::unguarded::GetCurrentStatementStartTimestamp;

type Handler = fn(ObjectAccessType::Type, class: Oid, object: Oid, sub_id: i32) -> Result<()>;

/// While the hook is installed: the handler, and the start time of the client's statement that it applies to.
static HANDLER: BackendLocal<Option<(Handler, i64)>> = BackendLocal::new(None);
static PREVIOUS_HOOK: BackendLocal<pg_sys::object_access_hook_type> = BackendLocal::new(None);

/// Calls `handler` for each object access until the client's statement ends. It replaces any earlier handler.
pub fn handle_during_statement(handler: Handler) {
    if HANDLER.replace(Some((handler, GetCurrentStatementStartTimestamp()))).is_none() {
        // SAFETY: only this thread uses the variable, and a library is never unloaded.
        PREVIOUS_HOOK.set(unsafe { (&raw mut pg_sys::object_access_hook).replace(Some(on_access)) });
    }
}

/// Calls `handler` for each object access until `body` returns or raises an error, instead of any earlier handler.
pub fn handle_during<T>(handler: Handler, body: impl FnOnce() -> T) -> T {
    struct Restorer((Handler, i64));
    impl Drop for Restorer {
        fn drop(&mut self) {
            HANDLER.set(Some(self.0));
        }
    }
    // No statement has started at time 0, so the hook then removes itself.
    let _restorer = Restorer(HANDLER.get().unwrap_or((handler, 0)));
    handle_during_statement(handler);
    body()
}

pub fn is_check_function_bodies_on() -> bool {
    // SAFETY: reads a setting of this backend.
    unsafe { pg_sys::check_function_bodies }
}

/// # Safety
/// Only for the server to call.
unsafe extern "C-unwind" fn on_access(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    sub_id: i32,
    argument: *mut c_void,
) {
    // SAFETY: the arguments are forwarded unchanged, and this frame holds nothing that needs dropping.
    unsafe {
        if let Some(previous_hook) = PREVIOUS_HOOK.get() {
            previous_hook(access, class, object, sub_id, argument);
        }
        let this_hook: pg_sys::object_access_hook_type = Some(on_access);
        if let Some((handler, _)) = HANDLER.get().filter(|it| it.1 == GetCurrentStatementStartTimestamp()) {
            call::run_hook(|| handler(access, class, object, sub_id));
        } else if this_hook.zip(pg_sys::object_access_hook).is_some_and(|(a, b)| std::ptr::fn_addr_eq(a, b)) {
            // Any hook disables PostgreSQL's search path cache, so this one is removed unless another chains to it.
            pg_sys::object_access_hook = PREVIOUS_HOOK.get();
            HANDLER.set(None);
        }
    }
}
