//! Calls the built-in functions that map a time to a date or to another time, in nearly the same order.

use pgrx::pg_sys::{
    self, DATEOID, Datum, INTERVALOID, InvalidOid, Oid, TEXTOID, TIMESTAMPOID, TIMESTAMPTZOID,
};

use super::call::datum::Text;
use super::call::{Argument, Call};
use super::catalog::syscache;
use crate::model::error::Result;
use crate::model::preimage::{CalendarFunction, DAY};

/// The time zone that a function depends on.
#[derive(Clone, Copy)]
enum Zone {
    /// None, or a fixed offset.
    Fixed,
    Session,
    /// The one that the argument with this index names.
    Argument(usize),
}

/// The index of the argument that is the time, and the time zone. `None` unless `function` is a calendar function.
fn describe_function(function: Oid) -> Option<(usize, Zone)> {
    use pg_sys::*;
    Some(match function.to_u32() {
        F_DATE_TIMESTAMP | F_TIMESTAMP_DATE | F_TIMESTAMPTZ_DATE => (0, Zone::Fixed),
        F_DATE_TIMESTAMPTZ | F_TIMESTAMP_TIMESTAMPTZ | F_TIMESTAMPTZ_TIMESTAMP => (0, Zone::Session),
        #[cfg(not(before_pg17))]
        F_TIMEZONE_TIMESTAMPTZ => (0, Zone::Session),
        F_TIMEZONE_TEXT_TIMESTAMPTZ | F_TIMEZONE_TEXT_TIMESTAMP => (1, Zone::Argument(0)),
        F_TIMEZONE_INTERVAL_TIMESTAMPTZ | F_TIMEZONE_INTERVAL_TIMESTAMP => (1, Zone::Fixed),
        F_DATE_TRUNC_TEXT_TIMESTAMP => (1, Zone::Fixed),
        F_DATE_TRUNC_TEXT_TIMESTAMPTZ => (1, Zone::Session),
        F_DATE_TRUNC_TEXT_TIMESTAMPTZ_TEXT => (1, Zone::Argument(2)),
        F_DATE_BIN_INTERVAL_TIMESTAMP_TIMESTAMP | F_DATE_BIN_INTERVAL_TIMESTAMPTZ_TIMESTAMPTZ => {
            (1, Zone::Fixed)
        }
        _ => return None,
    })
}

/// The index of the argument that is the time, if `function` is a calendar function.
pub fn find_input_index(function: Oid) -> Option<usize> {
    describe_function(function).map(|(index, _)| index)
}

fn to_microseconds(value: Datum, type_oid: Oid) -> i64 {
    if type_oid == DATEOID {
        i64::from(value.value() as i32).saturating_mul(DAY)
    } else {
        value.value() as i64
    }
}

/// A `VARIADIC "any"` parameter: each value with its type.
pub struct AnyValues(Vec<(Datum, Oid)>);

impl Argument<'_> for AnyValues {
    unsafe fn read(call: &mut Call, name: &'static str) -> Result<Self> {
        let mut values = Vec::new();
        while let Some(type_oid) = call.find_next_type() {
            // SAFETY: the datum is not dereferenced.
            values.push((unsafe { call.read_datum(name) }?, type_oid));
        }
        Ok(Self(values))
    }
}

/// A calendar function and its arguments, with a bound on its result in the position of the time.
pub struct CalendarCall {
    function: Oid,
    input_index: usize,
    zone: Zone,
    arguments: Vec<(Datum, Oid)>,
}

impl CalendarCall {
    pub fn new(function: Oid, AnyValues(arguments): AnyValues) -> Option<Self> {
        let (input_index, zone) = describe_function(function)?;
        matches!(arguments.get(input_index)?.1, DATEOID | TIMESTAMPOID | TIMESTAMPTZOID).then_some(Self {
            function,
            input_index,
            zone,
            arguments,
        })
    }

    pub fn get_bound(&self) -> i64 {
        let (value, type_oid) = self.arguments[self.input_index];
        to_microseconds(value, type_oid)
    }

    /// Bytes that are equal for two calls only if the calls are equivalent, under the settings of each.
    pub fn to_cache_key(&self) -> Vec<u8> {
        // SAFETY: each value is read as its type. The setting exists, and a time zone is never freed.
        unsafe {
            let abbreviations = pg_sys::GetConfigOption(c"timezone_abbreviations".as_ptr(), false, false);
            let mut key = Vec::from(std::ffi::CStr::from_ptr(abbreviations).to_bytes_with_nul());
            key.extend(
                [pg_sys::session_timezone.addr(), self.function.to_u32() as usize]
                    .map(usize::to_ne_bytes)
                    .as_flattened(),
            );
            for &(value, type_oid) in &self.arguments {
                let word = value.value().to_ne_bytes();
                let bytes = match type_oid {
                    TEXTOID => Text::from_datum(value).0,
                    INTERVALOID => &*value.cast_mut_ptr::<[u8; size_of::<pg_sys::Interval>()]>(),
                    _ => &word,
                };
                key.extend([type_oid.to_u32(), bytes.len() as u32].map(u32::to_ne_bytes).as_flattened());
                key.extend(bytes);
            }
            key
        }
    }

    /// `None` unless the arguments, which any role can choose, have the function's types.
    pub fn resolve(&self) -> Option<impl CalendarFunction> {
        let (result_type, types) = syscache::get_function_signature(self.function);
        let mut actual_types = Vec::from_iter(self.arguments.iter().map(|argument| argument.1));
        actual_types[self.input_index] = types[self.input_index];
        let resolved = ResolvedCall { call: self, input_type: types[self.input_index], result_type };
        (actual_types == types).then_some(resolved)
    }
}

struct ResolvedCall<'call> {
    call: &'call CalendarCall,
    input_type: Oid,
    result_type: Oid,
}

impl CalendarFunction for ResolvedCall<'_> {
    fn evaluate(&self, input: i64) -> i64 {
        let mut values = Vec::from_iter(self.call.arguments.iter().map(|argument| argument.0));
        values[self.call.input_index] =
            if self.input_type == DATEOID { input.div_euclid(DAY) } else { input }.into();
        // SAFETY: `resolve` checked the types.
        to_microseconds(unsafe { call_function(self.call.function, &values) }, self.result_type)
    }

    fn get_offset(&self, instant: i64) -> i64 {
        let (function, values) = match self.call.zone {
            Zone::Fixed => return 0,
            Zone::Session => (pg_sys::F_TIMESTAMP_TIMESTAMPTZ, vec![instant.into()]),
            Zone::Argument(index) => {
                (pg_sys::F_TIMEZONE_TEXT_TIMESTAMPTZ, vec![self.call.arguments[index].0, instant.into()])
            }
        };
        // SAFETY: the zone's name is `text`.
        unsafe { call_function(function.into(), &values).value() as i64 - instant }
    }

    fn is_input_local(&self) -> bool {
        self.input_type != TIMESTAMPTZOID
    }
}

/// # Safety
/// `values` must have the function's parameter types.
unsafe fn call_function(function: Oid, values: &[Datum]) -> Datum {
    // SAFETY: guaranteed by the caller.
    unsafe {
        match *values {
            [first] => pg_sys::OidFunctionCall1Coll(function, InvalidOid, first),
            [first, second] => pg_sys::OidFunctionCall2Coll(function, InvalidOid, first, second),
            [first, second, third] => {
                pg_sys::OidFunctionCall3Coll(function, InvalidOid, first, second, third)
            }
            _ => unreachable!("a calendar function has one to three parameters"),
        }
    }
}

#[cfg(any(test, feature = "pg_test"))]
const _: () = {
    use super::call::signature::{Sql, SqlType, impl_sql_values};

    impl_sql_values! { AnyValues => ["any"]; }
};
