//! The calling convention: [`sql_function!`] exports a typed Rust function for `sql/` to declare.
//!
//! Only the DDL operations use `#[pg_extern]`, whose wrapper costs more than most of these functions do
//! (docs/performance.md). Two things replace its checks. Whatever a function borrows from the server has the lifetime
//! `'call`, so it cannot outlive the call. And a test compares each declaration in `sql/` with its Rust types, though
//! it cannot distinguish the kinds of `internal`.
//!
//! A function's body runs inside `catch_unwind`, which no `longjmp` may cross (RFC 2945). So it calls only server
//! functions that pgrx guards or that cannot fail, and errors are thrown after `catch_unwind` has returned.

pub mod array;
pub mod datum;
pub mod drop_command;
pub mod refresh;
pub mod report;
pub mod row;
#[cfg(any(test, feature = "pg_test"))]
pub mod signature;
pub mod window;

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum};

use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::postgres::unguarded;

/// Defines `fn name(argument: Type, ...) -> Type { body }`, where the body returns a `Result` of the type.
///
/// A trailing `; layout` binds the optional last argument, so one function serves both SQL overloads. The
/// body is compiled once more for the default layout, whose fields are then constants.
///
/// A null argument is an error, unless the declaration is `STRICT`.
macro_rules! sql_function {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(; $layout:ident)?) -> $result:ty $body:block)*) => {$(
        #[allow(unsafe_code, clippy::extra_unused_lifetimes, clippy::needless_lifetimes)]
        const _: () = {
            use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};
            use $crate::model::error::Result;
            use $crate::postgres::call::{Return, run_entry_point, sql_function};

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($name)))]
            extern "C" fn get_info_record() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[cfg(any(test, feature = "pg_test"))]
            #[unsafe(export_name = concat!("signature_", stringify!($name)))]
            fn get_signature<'call>() -> $crate::postgres::call::signature::Signature {
                use $crate::postgres::call::signature::{Signature, Sql};
                Signature {
                    parameters: vec![$(<$type>::SQL),*],
                    has_optional_layout: !stringify!($($layout)?).is_empty(),
                    result: <$result>::SQL,
                }
            }

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C-unwind" fn entry<'call>(fcinfo: FunctionCallInfo) -> Datum {
                #[inline(always)]
                #[deny(unsafe_code)]
                fn body<'call>($($argument: $type,)* $($layout: &$crate::model::layout::Layout)?) -> Result<$result> $body

                // SAFETY: the server calls this as `sql/` declares it, with the types that `body` takes.
                unsafe {
                    $(<$type as $crate::postgres::call::Argument>::prepare(fcinfo);)*
                    run_entry_point::<$result>(fcinfo, #[inline(always)] |call| {
                        $(let $argument = call.read_argument(stringify!($argument))?;)*
                        let result = sql_function!(@call call, body($($argument),*) $(, $layout)?)?;
                        Ok(result.into_datum(call))
                    })
                }
            }
        };
    )*};
    (@call $call:ident, $body:ident($($argument:ident),*)) => {
        $body($($argument),*)
    };
    (@call $call:ident, $body:ident($($argument:ident),*), $layout:ident) => {
        match $call.read_optional_layout()? {
            None => $body($($argument,)* &$crate::model::layout::Layout::DEFAULT),
            Some(layout) => $body($($argument,)* &layout),
        }
    };
}
pub(crate) use sql_function;

#[cold]
#[inline(never)]
fn reject_missing_argument(name: &str) -> ! {
    report::raise(Error::DeclarationMismatch(format!("argument {name}")))
}

/// A function call in progress.
pub struct Call<'call> {
    pub info: pg_sys::FunctionCallInfo,
    /// The index of the next argument to read.
    next_index: usize,
    /// Whether a mutable argument, such as a `CallSiteCache`, has been read. A second one would alias it.
    is_state_taken: bool,
    /// [`Return::BUFFER_SIZE`] bytes for the result, or null if that is 0.
    buffer: *mut std::ffi::c_void,
    lifetime: PhantomData<&'call ()>,
}

/// A token for the current memory context, which outlives the call. It consumes no SQL argument.
#[derive(Clone, Copy)]
pub struct MemoryToken<'call>(PhantomData<&'call ()>);

pub trait Argument<'call>: Sized {
    /// Runs before `catch_unwind`, so it may exit by `longjmp` but must not panic.
    ///
    /// # Safety
    /// `info` must be the call in progress, of a function whose declaration matches `Self`.
    unsafe fn prepare(_info: pg_sys::FunctionCallInfo) {}

    /// # Safety
    /// `prepare` must have run. The call's next argument, if any, must have the SQL type that `Self` represents.
    unsafe fn read(call: &mut Call<'call>, name: &'static str) -> Result<Self>;
}

impl<'call> Argument<'call> for MemoryToken<'call> {
    unsafe fn read(call: &mut Call<'call>, _: &'static str) -> Result<Self> {
        Ok(Self(call.lifetime))
    }
}

/// A value that is cached in `fn_extra` across the calls from one expression. It consumes no SQL argument.
pub struct CallSiteCache<'call, T>(pub &'call mut Option<T>);

impl<'call, T: 'static> Argument<'call> for CallSiteCache<'call, T> {
    #[inline(always)]
    unsafe fn read(call: &mut Call<'call>, _: &'static str) -> Result<Self> {
        call.take_state();
        // SAFETY: this is the function's only `CallSiteCache`, and it is read before any result is formed.
        Ok(Self(unsafe { &mut (*call.get_fn_extra::<T>()).cache }))
    }
}

/// The target of `fn_extra`. Its fields are independent, so a function can use both a `CallSiteCache` and a `Row`.
#[repr(C)]
struct FnExtra<T> {
    /// The result's descriptor, or null. As the first field, it has the same offset for every `T`.
    descriptor: pg_sys::TupleDesc,
    cache: Option<T>,
}

pub trait Return {
    /// The size of a pass-by-reference result. It is allocated before `catch_unwind`, which saves a `sigsetjmp`.
    const BUFFER_SIZE: usize = 0;

    /// # Safety
    /// The function must be declared to return the SQL type that `Self` represents.
    unsafe fn into_datum(self, call: &mut Call) -> Datum;
}

/// # Safety
/// Only for the entry point that the server called with `info`: an error exits by `longjmp`.
#[inline(always)]
pub unsafe fn run_entry_point<R: Return>(
    info: pg_sys::FunctionCallInfo,
    body: impl for<'call> FnOnce(&mut Call<'call>) -> Result<Datum>,
) -> Datum {
    // SAFETY: guaranteed by the caller.
    unsafe {
        let buffer = if R::BUFFER_SIZE > 0 { unguarded::palloc(R::BUFFER_SIZE) } else { null_mut() };
        run_guarded(
            (*info).context,
            #[inline(always)]
            || body(&mut Call { info, next_index: 0, is_state_taken: false, buffer, lifetime: PhantomData }),
        )
    }
}

/// Runs `body`, and reports its error or panic to the server.
///
/// # Safety
/// As for [`report::rethrow`].
#[inline(always)]
pub unsafe fn run_guarded(context: *mut pg_sys::Node, body: impl FnOnce() -> Result<Datum>) -> Datum {
    let run = AssertUnwindSafe(
        #[inline(always)]
        || body().unwrap_or_else(|error| report::raise(error)),
    );
    catch_unwind(run).unwrap_or_else(|panic| {
        // SAFETY: unwinding has dropped everything below this frame, which itself holds nothing.
        unsafe { report::rethrow(panic, context) };
        0.into()
    })
}

/// As [`run_guarded`], for the body of a hook.
///
/// # Safety
/// As for [`report::rethrow`].
pub unsafe fn run_hook(body: impl FnOnce() -> Result<()>) {
    // SAFETY: guaranteed by the caller.
    unsafe { run_guarded(null_mut(), || body().map(|()| 0.into())) };
}

impl<'call> Call<'call> {
    /// # Safety
    /// As for [`Argument::read`].
    #[inline(always)]
    pub unsafe fn read_argument<T: Argument<'call>>(&mut self, name: &'static str) -> Result<T> {
        // SAFETY: guaranteed by the caller.
        unsafe { T::read(self, name) }
    }

    /// # Safety
    /// If the call has another argument, it must be a `snowflake_layout`.
    #[inline(always)]
    pub unsafe fn read_optional_layout(&mut self) -> Result<Option<Layout>> {
        if !self.has_next_argument() {
            return Ok(None);
        }
        // This only orders the code: each taken branch adds about a nanosecond to an ID of the default layout.
        std::hint::cold_path();
        // SAFETY: guaranteed by the caller.
        unsafe { self.read_argument("layout").map(Some) }
    }

    /// Reads the next argument. It checks `nargs`, because the library also serves the declarations of other releases.
    ///
    /// # Safety
    /// The arguments must have been evaluated, which for a window function is done by [`Argument::prepare`].
    #[inline(always)]
    pub unsafe fn read_datum(&mut self, name: &'static str) -> Result<Datum> {
        if !self.has_next_argument() {
            reject_missing_argument(name);
        }
        // SAFETY: `args` has `nargs` elements.
        let argument = unsafe { *(*self.info).args.as_ptr().add(self.next_index) };
        self.next_index += 1;
        if argument.isnull { Err(Error::Null(name)) } else { Ok(argument.value) }
    }

    /// The type of the next argument, if there is one. It is `InvalidOid` if C code made the call.
    pub fn find_next_type(&self) -> Option<pg_sys::Oid> {
        // SAFETY: `info` is the call in progress.
        let get_type = || unsafe { pg_sys::get_fn_expr_argtype((*self.info).flinfo, self.next_index as i32) };
        self.has_next_argument().then(get_type)
    }

    #[inline(always)]
    fn has_next_argument(&self) -> bool {
        // SAFETY: `info` is the call in progress.
        self.next_index < unsafe { (*self.info).nargs } as usize
    }

    #[inline(always)]
    fn take_state(&mut self) {
        assert!(!std::mem::replace(&mut self.is_state_taken, true), "a function has at most one state");
    }

    /// # Safety
    /// The first use in each call of a function must have the same `T`. Later uses may access only the descriptor.
    #[inline(always)]
    unsafe fn get_fn_extra<T>(&mut self) -> *mut FnExtra<T> {
        const { assert!(!std::mem::needs_drop::<T>() && align_of::<FnExtra<T>>() <= 8) };
        // SAFETY: `fn_extra` belongs to this function, starts as null, and lives as long as `fn_mcxt`.
        unsafe {
            let function = (*self.info).flinfo;
            if (*function).fn_extra.is_null() {
                std::hint::cold_path();
                let extra = pg_sys::MemoryContextAlloc((*function).fn_mcxt, size_of::<FnExtra<T>>());
                extra.cast::<FnExtra<T>>().write(FnExtra { descriptor: null_mut(), cache: None });
                (*function).fn_extra = extra;
            }
            (*function).fn_extra.cast()
        }
    }
}
