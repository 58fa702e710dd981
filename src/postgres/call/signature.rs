//! The SQL signature of each exported function, for the test that compares it with its declaration.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};
use uuid::Uuid;

use super::array::IdArray;
use super::datum::{Bytea, CText, Date, Instant, Name, ReceiveBuffer, Text, Timestamp};
use super::drop_command::DropTargets;
use super::refresh::RefreshStatement;
use super::row::{Row, Rows};
use super::window::WindowState;
use super::{CallSiteCache, MemoryToken};
use crate::model::layout::Layout;
use crate::model::time::{IntervalMs, Microseconds, WallTime};

/// The SQL counterpart of a Rust type.
#[derive(Clone, Copy)]
pub enum SqlType {
    /// A value of any of these types of pg_type.
    Value(&'static [&'static str]),
    Row(&'static [SqlType]),
    Rows(&'static [SqlType]),
    Window,
    /// A parameter that consumes no SQL argument.
    NoArgument,
}

pub trait Sql {
    const SQL: SqlType;
}

macro_rules! impl_sql_values {
    ($($($type:ty),* => $names:expr;)*) => {$($(
        impl Sql for $type {
            const SQL: SqlType = SqlType::Value(&$names);
        }
    )*)*};
}
pub(crate) use impl_sql_values;

impl_sql_values! {
    () => ["void", "event_trigger"];
    bool => ["bool"];
    i32 => ["int4"];
    i64 => ["int8"];
    IdArray<'_> => ["_int8"];
    Oid => ["oid", "regclass"];
    Uuid => ["uuid"];
    WallTime, Instant, Microseconds => ["timestamptz"];
    Timestamp => ["timestamp"];
    Date => ["date"];
    IntervalMs => ["interval"];
    Layout => ["snowflake_layout"];
    Text<'_> => ["text"];
    Name<'_> => ["name"];
    Bytea<'_> => ["bytea"];
    Vec<u8> => ["text", "bytea"];
    String => ["text", "json", "bytea"];
    CString, CText<'_> => ["cstring"];
    ReceiveBuffer<'_> => ["internal"];
}

/// `[generic parameters] Type => shape`
macro_rules! impl_sql {
    ($([$($generic:tt)*] $type:ty => $shape:expr;)*) => {$(
        impl<$($generic)*> Sql for $type {
            const SQL: SqlType = $shape;
        }
    )*};
    ($(($($column:ident)*))*) => {$(
        impl_sql!([$($column: Sql),*] Row<($($column,)*)> => SqlType::Row(&[$($column::SQL),*]););
        impl_sql!([$($column: Sql),*] Rows<($($column,)*)> => SqlType::Rows(&[$($column::SQL),*]););
    )*};
}

impl_sql!((A B) (A B C) (A B C D) (A B C D E F) (A B C D E F G H I J K L));
impl_sql! {
    [const N: usize] [u8; N] => SqlType::Value(&["text", "bytea"]);
    [T: Sql] Option<T> => T::SQL;
    [] MemoryToken<'_> => SqlType::NoArgument;
    [] RefreshStatement<'_> => SqlType::NoArgument;
    [] DropTargets => SqlType::NoArgument;
    [T] CallSiteCache<'_, T> => SqlType::NoArgument;
    [T] WindowState<'_, T> => SqlType::Window;
}

pub struct Signature {
    pub parameters: Vec<SqlType>,
    pub has_optional_layout: bool,
    pub result: SqlType,
}

impl Signature {
    /// Returns the signature of the function that the library exports as `symbol`.
    pub fn load(symbol: &str) -> Self {
        let name = CString::new(format!("signature_{symbol}")).expect("a name has no zero byte");
        // SAFETY: `sql_function!` exports such a function under that name. One that is missing raises an error.
        unsafe {
            let function =
                pg_sys::load_external_function(c"pg_snowflake".as_ptr(), name.as_ptr(), true, null_mut());
            std::mem::transmute::<*mut c_void, fn() -> Self>(function)()
        }
    }
}
