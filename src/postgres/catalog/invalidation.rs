//! Invalidation of a backend's caches.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, MemoryContextCallback, SubXactEvent, XactEvent};

use super::extension;
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::unguarded::{GetCurrentCommandId, GetCurrentStatementStartTimestamp, GetUserId};

static GENERATION: BackendLocal<u64> = BackendLocal::new(0);
static IS_RESET_CALLBACK_REGISTERED: BackendLocal<bool> = BackendLocal::new(false);
static SCHEMA_VERSION: BackendLocal<u64> = BackendLocal::new(0);

/// Changes with each change to the definition of a relation, a type or a function.
pub fn get_schema_version() -> u64 {
    SCHEMA_VERSION.get()
}

/// Changes with each client statement, each end of a transaction, each rollback to a savepoint and each
/// change to a relation's definition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Statement(u64);

impl Statement {
    #[inline(always)]
    pub fn current() -> Self {
        if !IS_RESET_CALLBACK_REGISTERED.get() {
            register_reset_callback();
        }
        Self(GENERATION.get())
    }
}

/// Reading the statement's start time would add a third to the cost of an ID. A client backend sets it at most once for
/// each protocol message, after it resets `MessageContext`, so it is read again only after a reset. Other processes
/// read it for each call.
#[cold]
#[inline(never)]
fn register_reset_callback() {
    static LAST_START_TIME: BackendLocal<i64> = BackendLocal::new(0);
    static CALLBACK: BackendLocal<MemoryContextCallback> =
        BackendLocal::new(MemoryContextCallback { func: Some(on_reset), arg: null_mut(), next: null_mut() });
    extern "C-unwind" fn on_reset(_: *mut c_void) {
        IS_RESET_CALLBACK_REGISTERED.set(false);
    }
    let start_time = GetCurrentStatementStartTimestamp();
    if LAST_START_TIME.replace(start_time) != start_time {
        advance_generation();
    }
    // SAFETY: the callback cannot fail. A reset unregisters it, and it is not registered again until then.
    unsafe {
        if pg_sys::MyBackendType == pg_sys::BackendType::B_BACKEND && !pg_sys::MessageContext.is_null() {
            pg_sys::MemoryContextRegisterResetCallback(pg_sys::MessageContext, CALLBACK.as_ptr());
            IS_RESET_CALLBACK_REGISTERED.set(true);
        }
    }
}

/// As [`Statement`], but it also distinguishes a function's statements, once they write, and the roles they run as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Command {
    statement: Statement,
    command_id: u32,
    role: pg_sys::Oid,
}

impl Command {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: with `false` it only reads a variable.
        let command_id = unsafe { GetCurrentCommandId(false) };
        Self { statement: Statement::current(), command_id, role: GetUserId() }
    }
}

fn advance_generation() {
    GENERATION.update(|generation| generation + 1);
}

/// Marks every cached plan as invalid.
pub fn reset_plan_cache() {
    // SAFETY: it has no precondition.
    unsafe { pg_sys::ResetPlanCache() }
}

/// Drops the value in `cache` at the end of each transaction.
pub fn clear_at_transaction_end<T>(cache: &'static BackendLocal<Option<T>>) {
    unsafe extern "C-unwind" fn clear<T>(_: XactEvent::Type, cache: *mut c_void) {
        // SAFETY: the argument is the reference that was registered.
        unsafe { &*cache.cast::<BackendLocal<Option<T>>>() }.take();
    }
    // SAFETY: the callback only reads through the pointer, and a library is never unloaded.
    unsafe { pg_sys::RegisterXactCallback(Some(clear::<T>), (&raw const *cache).cast_mut().cast()) }
}

pub fn register() {
    extern "C-unwind" fn on_transaction(_: XactEvent::Type, _: *mut c_void) {
        advance_generation();
    }
    extern "C-unwind" fn on_subtransaction(event: SubXactEvent::Type, _: u32, _: u32, _: *mut c_void) {
        if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
            advance_generation();
        }
    }
    extern "C-unwind" fn on_relation(_: pg_sys::Datum, relation: pg_sys::Oid) {
        extension::invalidate_oid(relation);
        advance_generation();
        SCHEMA_VERSION.update(|version| version + 1);
    }
    extern "C-unwind" fn on_type_or_function(_: pg_sys::Datum, _: c_int, _: u32) {
        SCHEMA_VERSION.update(|version| version + 1);
    }
    // SAFETY: the callbacks cannot fail, and a library is never unloaded.
    unsafe {
        pg_sys::RegisterXactCallback(Some(on_transaction), null_mut());
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), null_mut());
        pg_sys::CacheRegisterRelcacheCallback(Some(on_relation), 0.into());
        for cache in [pg_sys::SysCacheIdentifier::TYPEOID, pg_sys::SysCacheIdentifier::PROCOID] {
            pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(on_type_or_function), 0.into());
        }
    }
}
