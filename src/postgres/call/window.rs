//! Window functions, whose API pgrx does not bind.

use std::ffi::{c_int, c_void};

use pgrx::pg_sys::{self, Datum};

use super::{Argument, Call};
use crate::model::error::Result;

// From windowapi.h. They are called without pgrx's guard, so an error exits by `longjmp`.
unsafe extern "C-unwind" {
    fn WinGetPartitionLocalMemory(window: *mut pg_sys::Node, size: usize) -> *mut c_void;
    fn WinGetFuncArgCurrent(window: *mut pg_sys::Node, index: c_int, is_null: *mut bool) -> Datum;
    #[cfg(not(before_pg19))]
    fn WinCheckAndInitializeNullTreatment(
        window: *mut pg_sys::Node,
        is_allowed: bool,
        info: pg_sys::FunctionCallInfo,
    );
}

/// A window function's state for the current partition. It consumes no SQL argument, but evaluates all of them.
pub struct WindowState<'call, T>(pub &'call mut Option<T>);

/// The server zeroes it at the start of each partition, so the flag says whether the value is initialized.
type State<T> = (bool, Option<T>);

impl<'call, T: Copy + 'static> Argument<'call> for WindowState<'call, T> {
    unsafe fn prepare(info: pg_sys::FunctionCallInfo) {
        // SAFETY: a function declared WINDOW receives its window as the context, and `nargs` unused arguments.
        unsafe {
            // `IGNORE NULLS` would otherwise be accepted, and have no effect.
            #[cfg(not(before_pg19))]
            WinCheckAndInitializeNullTreatment((*info).context, false, info);
            for (index, argument) in (0..).zip((*info).args.as_mut_slice((*info).nargs as usize)) {
                argument.value = WinGetFuncArgCurrent((*info).context, index, &mut argument.isnull);
            }
            WinGetPartitionLocalMemory((*info).context, size_of::<State<T>>());
        }
    }

    unsafe fn read(call: &mut Call<'call>, _: &'static str) -> Result<Self> {
        const { assert!(align_of::<T>() <= 8) };
        call.take_state();
        // SAFETY: `prepare` has allocated the state, so this call only returns it and cannot fail.
        unsafe {
            let state: *mut State<T> =
                WinGetPartitionLocalMemory((*call.info).context, size_of::<State<T>>()).cast();
            if !(*state).0 {
                state.write((true, None));
            }
            Ok(Self(&mut (*state).1))
        }
    }
}
