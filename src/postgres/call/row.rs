//! Returns a composite value, or a set of them.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, HeapTuple, TupleDesc};

use super::{Call, Return, report};
use crate::model::error::Error;

/// A function's `OUT` parameters.
pub struct Row<T>(pub T);

/// The result of a function that is declared to return a `TABLE`.
pub struct Rows<T>(pub Vec<T>);

pub trait Columns {
    const COUNT: usize;

    /// # Safety
    /// The function's `OUT` parameters must be these columns.
    unsafe fn into_tuple(self, call: &mut Call) -> HeapTuple;
}

macro_rules! impl_columns {
    ($($column:ident $index:tt),*) => {
        impl<$($column: Return),*> Columns for ($($column,)*) {
            const COUNT: usize = [$($index),*].len();

            #[inline(always)]
            unsafe fn into_tuple(self, call: &mut Call) -> HeapTuple {
                // SAFETY: guaranteed by the caller. `heap_form_tuple` only reads the arrays.
                unsafe {
                    // An `Option` reports null through the call's `isnull`.
                    let columns = [$((self.$index.into_datum(call), std::mem::take(&mut (*call.info).isnull))),*];
                    let (mut values, mut nulls) = (columns.map(|column| column.0), columns.map(|column| column.1));
                    pg_sys::heap_form_tuple(get_descriptor::<Self>(call), values.as_mut_ptr(), nulls.as_mut_ptr())
                }
            }
        }
    };
}
impl_columns!(A 0, B 1);
impl_columns!(A 0, B 1, C 2);
impl_columns!(A 0, B 1, C 2, D 3);
impl_columns!(A 0, B 1, C 2, D 3, E 4, F 5);
impl_columns!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10, L 11);

/// # Safety
/// The function's arguments must have been read.
#[inline(always)]
unsafe fn get_descriptor<T: Columns>(call: &mut Call) -> TupleDesc {
    // SAFETY: only the descriptor is accessed, and it is allocated in the same context as `fn_extra`.
    unsafe {
        let cached = &raw mut (*call.get_fn_extra::<()>()).descriptor;
        if (*cached).is_null() {
            std::hint::cold_path();
            let old_context = pg_sys::MemoryContextSwitchTo((*(*call.info).flinfo).fn_mcxt);
            let mut descriptor = null_mut();
            pg_sys::get_call_result_type(call.info, null_mut(), &mut descriptor);
            if descriptor.is_null() || (*descriptor).natts as usize != T::COUNT {
                report::raise(Error::DeclarationMismatch(format!("result column count {}", T::COUNT)));
            }
            *cached = pg_sys::BlessTupleDesc(descriptor);
            pg_sys::MemoryContextSwitchTo(old_context);
        }
        *cached
    }
}

impl<T: Columns> Return for Row<T> {
    #[inline(always)]
    unsafe fn into_datum(self, call: &mut Call) -> Datum {
        // SAFETY: guaranteed by the caller. A new tuple is a valid row datum, since no column is toasted.
        unsafe { (*self.0.into_tuple(call)).t_data.into() }
    }
}

impl<T: Columns> Return for Rows<T> {
    unsafe fn into_datum(self, call: &mut Call) -> Datum {
        // SAFETY: guaranteed by the caller. The first call checks `resultinfo`, and creates the tuplestore in it.
        unsafe {
            // PostgreSQL 15.0 has the function only under this name.
            #[cfg(before_pg16)]
            pg_sys::SetSingleFuncCall(call.info, 0);
            #[cfg(not(before_pg16))]
            pg_sys::InitMaterializedSRF(call.info, 0);
            let store = (*(*call.info).resultinfo.cast::<pg_sys::ReturnSetInfo>()).setResult;
            for row in self.0 {
                pg_sys::tuplestore_puttuple(store, row.into_tuple(call));
            }
        }
        0.into()
    }
}
