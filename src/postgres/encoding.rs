//! Converts names and messages between the database's encoding and UTF-8. Callers bound the length of the text.
//!
//! Conversion never fails, since that would hide the error being reported. Unconvertible bytes are escaped.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::str::Utf8Chunk;

use pgrx::pg_sys::{self, pg_enc};

const UTF8: c_int = pg_enc::PG_UTF8 as c_int;

/// The database's encoding. SQL_ASCII counts as UTF-8, which passes valid UTF-8 through unchanged.
fn get_encoding() -> c_int {
    // SAFETY: reads a variable of this backend.
    let encoding = unsafe { pg_sys::GetDatabaseEncoding() };
    if encoding == pg_enc::PG_SQL_ASCII as c_int { UTF8 } else { encoding }
}

fn convert(text: &[u8], from: c_int, to: c_int) -> Cow<'_, [u8]> {
    if from == to {
        return text.into();
    }
    let mut converted = vec![0; (text.len() + 1) * pg_sys::MAX_CONVERSION_GROWTH as usize + 1];
    let (length, size) = (text.len() as c_int, converted.len() as c_int);
    // SAFETY: the conversion only reads `text`, and the buffer holds the worst case and a zero byte. With `noError`,
    // it stops at the first character that it cannot convert.
    let converted_length = unsafe {
        let (input, output) = (text.as_ptr().cast_mut(), converted.as_mut_ptr());
        match pg_sys::FindDefaultConversionProc(from, to) {
            pg_sys::InvalidOid => 0,
            oid => pg_sys::pg_do_encoding_conversion_buf(oid, from, to, input, length, output, size, true),
        }
    };
    converted.truncate(converted.iter().position(|&byte| byte == 0).unwrap_or(0));
    let escape = |&byte: &u8| if byte.is_ascii() { vec![byte] } else { byte.escape_ascii().collect() };
    converted.extend(text[converted_length as usize..].iter().flat_map(escape));
    converted.into()
}

/// Converts `text` from the database's encoding.
#[inline(always)]
pub fn decode(text: &[u8]) -> Cow<'_, str> {
    if text.is_ascii() {
        // SAFETY: ASCII is valid UTF-8.
        return unsafe { str::from_utf8_unchecked(text) }.into();
    }
    std::hint::cold_path();
    let escape = |chunk: Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    Cow::Owned(convert(text, get_encoding(), UTF8).utf8_chunks().map(escape).collect())
}

/// # Safety
/// `name` must be a C string.
pub unsafe fn decode_name(name: *const c_char) -> String {
    // SAFETY: guaranteed by the caller.
    decode(unsafe { CStr::from_ptr(name) }.to_bytes()).into_owned()
}

pub fn encode(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() { text.as_bytes().into() } else { convert(text.as_bytes(), UTF8, get_encoding()) }
}
