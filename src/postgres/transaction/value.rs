//! A SQL value of any type, to pass from one query to the next.

use std::ffi::{CStr, CString};

use pgrx::callconv::{Arg, ArgAbi, BoxRet, FcInfo};
use pgrx::nullable::Nullable;
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{IntoDatum, varlena};

use crate::model::error::Error;
use crate::postgres::call::datum::Text;
use crate::postgres::call::report;
use crate::postgres::encoding;

/// Raises an error where `Vec::with_capacity` would abort the process, which restarts the server.
pub(super) fn allocate_vec<T>(capacity: usize) -> Vec<T> {
    let mut vec = Vec::new();
    vec.try_reserve_exact(capacity).unwrap_or_else(|_| report::raise_in_postgres(Error::OutOfMemory));
    vec
}

/// It owns its bytes, so it outlives the query and the subtransaction that computed it.
pub struct Value {
    type_oid: Oid,
    storage: Storage,
}

enum Storage {
    Null,
    ByValue(Datum),
    /// Detoasted, and in words for their alignment.
    ByReference(Vec<u64>),
}

impl Value {
    /// # Safety
    /// `datum` must be a value of this type.
    pub(super) unsafe fn copy(datum: Option<Datum>, type_oid: Oid) -> Self {
        let Some(mut datum) = datum else { return Self { type_oid, storage: Storage::Null } };
        let (mut length, mut is_by_value) = (0, false);
        // SAFETY: guaranteed by the caller, and `words` has room for `size` bytes.
        unsafe {
            pg_sys::get_typlenbyval(type_oid, &mut length, &mut is_by_value);
            if is_by_value {
                return Self { type_oid, storage: Storage::ByValue(datum) };
            } else if length == -1 {
                datum = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).into();
            }
            let size = pg_sys::datumGetSize(datum, false, length.into());
            let mut words = allocate_vec(size.div_ceil(8));
            words.resize(size.div_ceil(8), 0);
            datum.cast_mut_ptr::<u8>().copy_to_nonoverlapping(words.as_mut_ptr().cast(), size);
            Self { type_oid, storage: Storage::ByReference(words) }
        }
    }

    pub fn new<T: IntoDatum>(value: T) -> Self {
        assert_ne!(T::type_oid(), pg_sys::ANYELEMENTOID);
        // SAFETY: pgrx converts each other type to the SQL type that it names.
        unsafe { Self::copy(value.into_datum(), T::type_oid()) }
    }

    /// `bytes` are in the database's encoding.
    pub fn from_text(bytes: &[u8]) -> Self {
        // SAFETY: `text` has the representation of `bytea`.
        unsafe { Self::copy(bytes.into_datum(), pg_sys::TEXTOID) }
    }

    /// Returns a `text`.
    pub fn from_json(value: &impl serde::Serialize) -> Self {
        Self::from_text(&encoding::encode(
            &serde_json::to_string(value).expect("no map has keys other than strings"),
        ))
    }

    pub(super) fn type_oid(&self) -> Oid {
        self.type_oid
    }

    /// A pointer is valid for as long as `self` is.
    pub(super) fn as_datum(&self) -> Option<Datum> {
        match &self.storage {
            Storage::Null => None,
            Storage::ByValue(datum) => Some(*datum),
            Storage::ByReference(words) => Some(words.as_ptr().into()),
        }
    }

    pub fn is_null(&self) -> bool {
        self.as_datum().is_none()
    }

    pub fn is_true(&self) -> bool {
        self.type_oid == pg_sys::BOOLOID && self.as_datum().is_some_and(|datum| datum.value() != 0)
    }

    pub fn as_oid(&self) -> Option<Oid> {
        assert!(self.is_null() || [pg_sys::OIDOID, pg_sys::REGCLASSOID].contains(&self.type_oid));
        self.as_datum().map(|datum| (datum.value() as u32).into())
    }

    /// A `bigint` that is not negative.
    pub fn as_count(&self) -> u64 {
        assert_eq!(self.type_oid, pg_sys::INT8OID);
        self.as_datum().map_or(0, |datum| datum.value() as u64)
    }

    /// A `text`, in the database's encoding. A null is empty.
    pub fn as_text(&self) -> &[u8] {
        assert_eq!(self.type_oid, pg_sys::TEXTOID);
        // SAFETY: it is a detoasted varlena that `self` owns.
        self.as_datum().map_or(&[], |text| unsafe { varlena::varlena_to_byte_slice(text.cast_mut_ptr()) })
    }

    /// A `text` from the catalog, whose size its owner has limited.
    pub fn decode(&self) -> String {
        encoding::decode(self.as_text()).into_owned()
    }

    /// The start of a `text`, for a message.
    pub fn decode_prefix(&self) -> String {
        Text(self.as_text()).decode_prefix().into_owned()
    }

    /// The result of the type's output function.
    pub fn to_c_string(&self) -> Option<CString> {
        let (mut output_function, mut is_varlena) = (Oid::INVALID, false);
        // SAFETY: the function is that of the value's type, and returns a C string.
        let text = unsafe {
            pg_sys::getTypeOutputInfo(self.type_oid, &mut output_function, &mut is_varlena);
            CStr::from_ptr(pg_sys::OidOutputFunctionCall(output_function, self.as_datum()?))
        };
        let mut bytes = allocate_vec(text.count_bytes() + 1);
        bytes.extend(text.to_bytes_with_nul());
        CString::from_vec_with_nul(bytes).ok()
    }
}

// The rest lets `#[pg_extern]` take and return a value, whose type `sql/` declares.

// SAFETY: the value is copied as the type that the call's expression gives it, and may be null.
unsafe impl<'call> ArgAbi<'call> for Value {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'call>) -> Self {
        let type_oid = argument.raw_oid();
        // SAFETY: as above.
        unsafe { Self::copy(argument.unbox_arg_using_from_datum(), type_oid) }
    }

    unsafe fn unbox_nullable_arg(argument: Arg<'_, 'call>) -> Nullable<Self> {
        // SAFETY: as above.
        Nullable::Valid(unsafe { Self::unbox_arg_unchecked(argument) })
    }
}

impl IntoDatum for Value {
    fn into_datum(self) -> Option<Datum> {
        match &self.storage {
            Storage::ByReference(words) => {
                // SAFETY: `palloc` returns room for all of the words, aligned for any type.
                unsafe {
                    let copy = pg_sys::palloc(size_of_val(&words[..])).cast::<u64>();
                    copy.copy_from_nonoverlapping(words.as_ptr(), words.len());
                    Some(copy.into())
                }
            }
            _ => self.as_datum(),
        }
    }

    fn type_oid() -> Oid {
        pg_sys::ANYELEMENTOID
    }
}

// SAFETY: the datum is in the current memory context, and is returned at once.
unsafe impl BoxRet for Value {
    unsafe fn box_into<'call>(self, call: &mut FcInfo<'call>) -> pgrx::datum::Datum<'call> {
        // SAFETY: guaranteed by the caller.
        unsafe { call.return_optional_datum(self.into_datum()) }
    }
}

pgrx::impl_sql_translatable!(Value, "anyelement");
