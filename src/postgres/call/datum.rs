//! Converts scalar arguments and results between datums and Rust types.

use std::borrow::Cow;
use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, Datum, Interval};
use pgrx::varlena;
use uuid::Uuid;

use super::{Argument, Call, Return};
use crate::model::error::Result;
use crate::model::layout::Layout;
use crate::model::time::{IntervalMs, Microseconds, WallTime};
use crate::postgres::encoding;
use crate::postgres::process::clock;

/// `Type => |value| write`, or for a pass-by-reference type `Type [size] => |value, call| write`.
macro_rules! impl_return {
    ($type:ty;) => {};
    ($($type:ty $([$size:expr])? => |$value:pat_param $(, $call:ident)?| $write:expr;)*) => {$(
        impl Return for $type {
            $(const BUFFER_SIZE: usize = $size;)?

            #[inline(always)]
            unsafe fn into_datum(self, call: &mut Call) -> Datum {
                let ($value, $($call,)? ..) = (self, call);
                $write
            }
        }
    )*};
}

/// `Type => |datum| read, |value| write`, where the last part is optional.
macro_rules! impl_argument {
    ($($type:ty => |$datum:ident| $read:expr $(, |$value:ident| $write:expr)?;)*) => {$(
        impl<'call> Argument<'call> for $type {
            #[inline(always)]
            unsafe fn read(call: &mut Call<'call>, name: &'static str) -> Result<Self> {
                // SAFETY: the caller guarantees the argument's type, so a pointer is valid until the call returns.
                unsafe {
                    let $datum = call.read_datum(name)?;
                    Ok($read)
                }
            }
        }

        impl_return!($type $(=> |$value| $write)?;);
    )*};
}

impl_return! {
    () => |()| 0.into();
    // SAFETY: the argument is a C string.
    CString => |text| unsafe { pg_sys::pstrdup(text.as_ptr()).into() };
    // For `text` and `json`, or for `bytea` if it is ASCII.
    String => |text| varlena::rust_byte_slice_to_bytea(&encoding::encode(&text)).into_pg().into();
    // For `bytea`, or for `text` in the database's encoding.
    Vec<u8> => |bytes| varlena::rust_byte_slice_to_bytea(&bytes).into_pg().into();
    IntervalMs [16] => |span, call| copy_to_datum(call, Interval { time: span.0.saturating_mul(1000), day: 0, month: 0 });
    Uuid [16] => |uuid, call| copy_to_datum(call, uuid.into_bytes());
    Layout [16] => |layout, call| copy_to_datum(call, layout);
    Microseconds => |time| (clock::to_timestamptz(WallTime(0)) + time.0).into();
}

impl_argument! {
    bool => |datum| datum.value() != 0, |value| value.into();
    Name<'call> => |datum| Name(CStr::from_ptr(datum.cast_mut_ptr()));
    i32 => |datum| datum.value() as i32, |value| value.into();
    i64 => |datum| datum.value() as i64, |value| value.into();
    pg_sys::Oid => |datum| (datum.value() as u32).into(), |oid| oid.into();
    Uuid => |datum| Uuid::from_bytes(datum.cast_mut_ptr::<[u8; 16]>().read());
    WallTime => |datum| clock::from_timestamptz(datum.value() as i64), |time| clock::to_timestamptz(time).into();
    Instant => |datum| Instant(datum.value() as i64), |instant| instant.0.into();
    Timestamp => |datum| Timestamp(datum.value() as i64), |timestamp| timestamp.0.into();
    Date => |datum| Date(datum.value() as i32), |date| date.0.into();
    Layout => |datum| datum.cast_mut_ptr::<Layout>().read();
    Text<'call> => |datum| Text::from_datum(datum);
    Bytea<'call> => |datum| Bytea(Text::from_datum(datum).0);
    CText<'call> => |datum| CText(Text(CStr::from_ptr(datum.cast_mut_ptr()).to_bytes()));
    ReceiveBuffer<'call> => |datum| {
        let message = datum.cast_mut_ptr::<pg_sys::StringInfoData>();
        let length = (*message).len - (*message).cursor;
        ReceiveBuffer(Text(std::slice::from_raw_parts(pg_sys::pq_getmsgbytes(message, length).cast(), length as usize)))
    };
}

// 64-bit values are passed by value, and `sql/` gives the layout this length.
const _: () = assert!(size_of::<Datum>() == 8 && size_of::<Layout>() == 16);

/// Copies a pass-by-reference value into the call's buffer. A column of a row, or an `Option`, has no buffer.
#[inline(always)]
fn copy_to_datum<T: Copy>(call: &mut Call, value: T) -> Datum {
    // SAFETY: the buffer's size is the `BUFFER_SIZE` of the type that calls this. `palloc` aligns enough for any `T`.
    unsafe {
        let copy = if call.buffer.is_null() { pg_sys::palloc(size_of::<T>()) } else { call.buffer };
        copy.cast::<T>().write(value);
        copy.into()
    }
}

/// A `timestamptz`, to the microsecond.
#[derive(Clone, Copy)]
pub struct Instant(pub i64);

impl Instant {
    /// The millisecond that contains this instant, or the preceding microsecond unless `inclusive`.
    #[inline(always)]
    pub fn to_wall_time(self, inclusive: bool) -> WallTime {
        clock::from_timestamptz(self.0.saturating_sub((!inclusive).into()))
    }

    /// Interprets a `timestamp` in the session's time zone, as PostgreSQL's comparison operators do.
    pub fn from_timestamp(Timestamp(timestamp): Timestamp) -> Self {
        // SAFETY: it accepts any value. On overflow it returns an infinity, which compares the same way.
        Self(unsafe {
            cfg_select! {
                before_pg19 => pg_sys::timestamp2timestamptz_opt_overflow(timestamp, &mut 0),
                _ => suppress_error(|context| pg_sys::timestamp2timestamptz_safe(timestamp, context)),
            }
        })
    }

    pub fn from_date(Date(date): Date) -> Self {
        // SAFETY: as above.
        Self(unsafe {
            cfg_select! {
                before_pg19 => pg_sys::date2timestamptz_opt_overflow(date, &mut 0),
                _ => suppress_error(|context| pg_sys::date2timestamptz_safe(date, context)),
            }
        })
    }
}

/// Calls `convert` with a context that makes its error soft, and ignores that error.
#[cfg(not(before_pg19))]
fn suppress_error(convert: impl FnOnce(*mut pg_sys::Node) -> i64) -> i64 {
    let mut context =
        pg_sys::ErrorSaveContext { type_: pg_sys::NodeTag::T_ErrorSaveContext, ..Default::default() };
    convert((&raw mut context).cast())
}

pub struct Timestamp(i64);
pub struct Date(i32);

impl<T: Return> Return for Option<T> {
    #[inline(always)]
    unsafe fn into_datum(self, call: &mut Call) -> Datum {
        // SAFETY: `T` has the same safety contract, and `info` is the call in progress.
        unsafe {
            (*call.info).isnull = self.is_none();
            self.map_or(0.into(), |value| value.into_datum(call))
        }
    }
}

/// ASCII `text`, or `bytea`, of a fixed length.
impl<const N: usize> Return for [u8; N] {
    const BUFFER_SIZE: usize = pg_sys::VARHDRSZ as usize + N;

    #[inline(always)]
    unsafe fn into_datum(self, call: &mut Call) -> Datum {
        #[repr(C, packed)]
        #[derive(Clone, Copy)]
        struct Varlena<const N: usize>(u32, [u8; N]);
        let datum = copy_to_datum(call, Varlena(0, self));
        // SAFETY: the copy is aligned, and starts with the length word.
        unsafe {
            pg_sys::SET_VARSIZE_4B!(datum.cast_mut_ptr::<pg_sys::varlena>(), Self::BUFFER_SIZE as i32).get()
        };
        datum
    }
}

/// A `text` argument, in the database's encoding.
#[derive(Clone, Copy)]
pub struct Text<'a>(pub &'a [u8]);

impl Text<'_> {
    /// # Safety
    /// `datum` must be a varlena. It must outlive the result, as must the current memory context.
    #[inline(always)]
    pub unsafe fn from_datum(datum: Datum) -> Self {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let mut text = datum.cast_mut_ptr::<pg_sys::varlena>();
            if pg_sys::VARATT_IS_1B_E!(text) || pg_sys::VARATT_IS_4B_C!(text) {
                text = pg_sys::pg_detoast_datum_packed(text);
            }
            Self(varlena::varlena_to_byte_slice(text))
        }
    }

    /// A prefix of the text, for messages and parsers. It is longer than any input that a parser accepts, so truncated
    /// text is still rejected, and the cost is bounded.
    #[inline(always)]
    pub fn decode_prefix(&self) -> Cow<'_, str> {
        encoding::decode(&self.0[..self.0.len().min(4096)])
    }

    /// The text in UTF-8, whatever the database's encoding. A converted copy is in the current memory context.
    pub fn as_utf8(&self) -> &[u8] {
        let (text, length) = (self.0.as_ptr().cast(), self.0.len() as i32);
        // SAFETY: the result is either the input or a C string, which lives until the call returns.
        unsafe {
            let utf8 = pg_sys::pg_server_to_any(text, length, pg_sys::pg_enc::PG_UTF8 as i32).cast_const();
            if utf8 == text { self.0 } else { CStr::from_ptr(utf8).to_bytes() }
        }
    }
}

/// A `bytea` argument.
pub struct Bytea<'a>(pub &'a [u8]);

/// A `name`, in the database's encoding.
pub struct Name<'a>(pub &'a CStr);

/// The `cstring` argument of a type's input function.
pub struct CText<'a>(pub Text<'a>);

/// The `internal` argument of a type's receive function: the unread part of the message.
pub struct ReceiveBuffer<'a>(pub Text<'a>);
