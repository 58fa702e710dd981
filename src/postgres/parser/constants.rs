//! Computes with numbers and strings, which are passed as text. Only built-in functions without side effects run.

use std::ffi::c_char;

use pgrx::pg_sys::{self, Const, Datum, FuncExpr, InvalidOid, Oid, OpExpr};

use super::types::Type;
use crate::postgres::catalog::syscache;
use crate::postgres::encoding;
use crate::postgres::node::{NodeRef, View, function};

/// These are not immutable, but only because they call an output function or look up a name.
const STABLE_FUNCTIONS: [u32; 9] = [
    pg_sys::F_ANYTEXTCAT,
    pg_sys::F_CONCAT,
    pg_sys::F_CONCAT_WS,
    pg_sys::F_FORMAT_TEXT_ANY,
    pg_sys::F_PG_GET_SERIAL_SEQUENCE,
    pg_sys::F_QUOTE_LITERAL_ANYELEMENT,
    pg_sys::F_TEXTANYCAT,
    pg_sys::F_TO_CHAR_INT4_TEXT,
    pg_sys::F_TO_CHAR_INT8_TEXT,
];

/// Returns a C string in the database's encoding and the current memory context.
pub(super) fn allocate_string(text: &str) -> *mut c_char {
    let bytes = encoding::encode(text);
    // SAFETY: at most that many bytes are read.
    unsafe { pg_sys::pnstrdup(bytes.as_ptr().cast(), bytes.len()) }
}

fn parse_datum(text: &str, data_type: Type) -> Datum {
    assert!(data_type.is_number_or_string());
    let (mut function, mut parameter) = (InvalidOid, InvalidOid);
    // SAFETY: the function is the type's input function.
    unsafe {
        pg_sys::getTypeInputInfo(data_type.oid, &mut function, &mut parameter);
        pg_sys::OidInputFunctionCall(function, allocate_string(text), parameter, data_type.modifier)
    }
}

/// Raises the error of the type's input function, if `text` is not one of its values.
pub fn check_input(text: &str, data_type: Type) {
    parse_datum(text, data_type);
}

/// Looks a name up on the `search_path`, and raises an error if there is no such relation.
pub fn get_relation(name: &str) -> Oid {
    (parse_datum(name, pg_sys::REGCLASSOID.into()).value() as u32).into()
}

impl View<'_, Const> {
    /// Returns `None` unless it is a number or a string.
    pub fn format(&self) -> Option<String> {
        let is_supported =
            self.consttype == pg_sys::UNKNOWNOID || Type::from(self.consttype).is_number_or_string();
        (is_supported && !self.constisnull).then_some(())?;
        let (mut function, mut is_varlena) = (InvalidOid, false);
        // SAFETY: the function is the type's output function, which returns a C string.
        unsafe {
            pg_sys::getTypeOutputInfo(self.consttype, &mut function, &mut is_varlena);
            Some(encoding::decode_name(pg_sys::OidOutputFunctionCall(function, self.constvalue)))
        }
    }
}

impl NodeRef<'_> {
    /// Returns the function of a call, an operator, an aggregate or a window function.
    pub fn find_called_function(self) -> Option<Oid> {
        (self.cast::<FuncExpr>().map(|call| call.funcid))
            .or_else(|| Some(self.cast::<OpExpr>()?.opfuncid))
            .or_else(|| Some(self.cast::<pg_sys::ScalarArrayOpExpr>()?.opfuncid))
            .or_else(|| Some(self.cast::<pg_sys::Aggref>()?.aggfnoid))
            .or_else(|| Some(self.cast::<pg_sys::WindowFunc>()?.winfnoid))
    }

    /// Whether [`Self::evaluate_call`] accepts this node.
    pub fn can_evaluate_call(self) -> bool {
        let is_call = matches!(self.get_tag(), pg_sys::NodeTag::T_FuncExpr | pg_sys::NodeTag::T_OpExpr);
        let Some(oid) = self.find_called_function().filter(|&oid| is_call && function::is_builtin(oid))
        else {
            return false;
        };
        // SAFETY: the function exists.
        let (volatility, returns_set) = unsafe { (pg_sys::func_volatile(oid), pg_sys::get_func_retset(oid)) };
        // Only the planner adds the defaults of omitted arguments, and the function would read them regardless.
        self.list_arguments().len() >= syscache::get_function_signature(oid).1.len()
            && (volatility as u8 == pg_sys::PROVOLATILE_IMMUTABLE && !returns_set
                || STABLE_FUNCTIONS.contains(&oid.to_u32()))
            && self.list_arguments().into_iter().chain([self]).all(|it| {
                it.get_type() == pg_sys::UNKNOWNOID || Type::from(it.get_type()).is_number_or_string()
            })
    }

    /// Returns the result of this call with `arguments` in place of its own, or `None` for a null.
    pub fn evaluate_call(self, arguments: &[&str]) -> Option<String> {
        let call = self.copy();
        let slots = call.list_argument_slots();
        assert!(self.can_evaluate_call() && slots.len() == arguments.len());
        // SAFETY: each constant has the type of the argument that it replaces, so the call has no other input.
        unsafe {
            // An argument of type `unknown` is a constant already.
            for (slot, text) in
                slots.iter().zip(arguments).filter(|it| it.0.get().get_type() != pg_sys::UNKNOWNOID)
            {
                let (oid, mut size, mut is_by_value) = (slot.get().get_type(), 0, false);
                pg_sys::get_typlenbyval(oid, &mut size, &mut is_by_value);
                let datum = parse_datum(text, oid.into());
                let constant = pg_sys::makeConst(oid, -1, InvalidOid, size.into(), datum, false, is_by_value);
                slot.set(self.arena.wrap_non_null(constant));
            }
            let result = pg_sys::evaluate_expr(call.as_ptr(), call.get_type(), -1, InvalidOid);
            self.arena.wrap_non_null(result).cast::<Const>()?.format()
        }
    }
}
