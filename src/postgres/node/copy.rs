//! `snowflake_in_copy`, a `STABLE` wrapper that evaluates a volatile call in a default of `COPY`.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};

use super::node_ref::NodeRef;
use super::{function, support};
use crate::postgres::backend_local::BackendLocal;

/// It is allocated in the memory context of a `COPY`, and is registered until that context is reset.
struct PreparedCall {
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    on_reset: pg_sys::MemoryContextCallback,
    next: *mut Self,
}

/// The head of the list of registered calls. SQL can forge an `internal` value before 15.19 and 18.6, so the wrapper
/// accepts only their addresses.
static PREPARED_CALLS: BackendLocal<*mut PreparedCall> = BackendLocal::new(null_mut());

/// The pointer in the list that equals `address`, if there is one. `address` is only compared.
fn find_link(address: *mut PreparedCall) -> Option<*mut *mut PreparedCall> {
    // SAFETY: each link is the head or a field of a registered call, and holds null or a registered call.
    unsafe {
        let mut link = PREPARED_CALLS.as_ptr();
        while !(*link).is_null() && *link != address {
            link = &raw mut (**link).next;
        }
        (!(*link).is_null()).then_some(link)
    }
}

/// Whether the current memory context is that of `BeginCopyFrom` or `BeginCopyTo`.
pub fn is_in_copy_context() -> bool {
    // SAFETY: there is always a current context, and its name is a C string.
    unsafe { CStr::from_ptr((*pg_sys::CurrentMemoryContext).name) == c"COPY" }
}

pub fn get_cpu_operator_cost() -> f64 {
    // SAFETY: it reads a setting of this backend.
    unsafe { pg_sys::cpu_operator_cost }
}

/// Builds a call of `wrapper` that evaluates `call`. It is `None` unless `wrapper` is `snowflake_in_copy`.
pub fn wrap_call(call: NodeRef, wrapper: Oid) -> Option<NodeRef> {
    unsafe extern "C-unwind" fn unregister_call(prepared: *mut c_void) {
        // SAFETY: the link points to a registered call.
        find_link(prepared.cast()).inspect(|&link| unsafe { *link = (**link).next });
    }
    function::find_symbol(wrapper).filter(|symbol| symbol == b"snowflake_in_copy")?;
    let call = call.copy();
    // SAFETY: a default has no columns or parameters, so it needs no plan state. The callback runs before any of these
    // allocations is freed. The wrapper returns what the call does.
    unsafe {
        pg_sys::fix_opfuncids(call.as_ptr());
        // This checks the `EXECUTE` privilege on the called function.
        let state = pg_sys::ExecInitExpr(call.as_ptr(), null_mut());
        let prepared = pg_sys::palloc0(size_of::<PreparedCall>()).cast::<PreparedCall>();
        ((*prepared).state, (*prepared).context) = (state, pg_sys::CreateStandaloneExprContext());
        let on_reset = &raw mut (*prepared).on_reset;
        (*on_reset).func = Some(unregister_call);
        (*on_reset).arg = prepared.cast();
        pg_sys::MemoryContextRegisterResetCallback(pg_sys::CurrentMemoryContext, on_reset);
        (*prepared).next = PREPARED_CALLS.replace(prepared);

        let address = call.arena.make_constant(pg_sys::INTERNALOID, 8, Some(prepared.into()));
        let wrapped = call.arena.make_call(wrapper, &[address]);
        (*wrapped.as_ptr::<pg_sys::FuncExpr>()).funcresulttype = call.get_type();
        Some(wrapped)
    }
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_snowflake_in_copy() -> &'static pg_sys::Pg_finfo_record {
    &pg_sys::Pg_finfo_record { api_version: 1 }
}

/// An error in the evaluation leaves by `longjmp`, which must not cross the `catch_unwind` of `sql_function!`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn snowflake_in_copy(info: pg_sys::FunctionCallInfo) -> Datum {
    // SAFETY: `args` has `nargs` elements, and a registered call is valid. The rest is `ExecEvalExpr`, and this frame
    // holds nothing that needs dropping.
    unsafe {
        let argument = (&raw const (*info).args).cast::<pg_sys::NullableDatum>();
        let prepared = if (*info).nargs == 1 { (*argument).value.cast_mut_ptr() } else { null_mut() };
        if find_link(prepared).is_some()
            && let Some(evaluate) = (*(*prepared).state).evalfunc
        {
            return evaluate((*prepared).state, (*prepared).context, &raw mut (*info).isnull);
        }
        pg_sys::panic::pgrx_extern_c_guard(|| support::reject_sql_call())
    }
}
