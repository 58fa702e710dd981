//! Builds expressions. Each call is checked against its function's parameter types, which the executor trusts.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, ANYELEMENTOID, BOOLOID, BoolExprType, Datum, INT8OID, InvalidOid, List, Oid};

use super::node_ref::{Arena, NodeRef, NodeType};
use crate::postgres::catalog::syscache;

/// A B-tree strategy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Less,
    LessEqual,
    Equal,
    GreaterEqual,
    Greater,
}

impl Strategy {
    /// In the order of their strategy numbers, which start at 1.
    pub const ALL: [Self; 5] = [Self::Less, Self::LessEqual, Self::Equal, Self::GreaterEqual, Self::Greater];

    /// The OIDs are from catalog/pg_operator.dat.
    pub fn get_bigint_operator(self) -> Oid {
        Oid::from_u32([412, 414, 410, 415, 413][self as usize])
    }

    pub fn get_timestamptz_operator(self) -> Oid {
        Oid::from_u32([1322, 1323, 1320, 1325, 1324][self as usize])
    }

    pub fn get_operator_name(self) -> &'static CStr {
        [c"<", c"<=", c"=", c">=", c">"][self as usize]
    }

    /// The strategy for swapped operands.
    pub fn commute(self) -> Self {
        Self::ALL[Self::ALL.len() - 1 - self as usize]
    }
}

pub(super) fn make_list(nodes: &[NodeRef]) -> *mut List {
    // SAFETY: null is the empty list.
    nodes.iter().fold(null_mut(), |list, node| unsafe { pg_sys::lappend(list, node.as_ptr()) })
}

pub fn list_types(arguments: &[NodeRef]) -> Vec<Oid> {
    arguments.iter().map(|argument| argument.get_type()).collect()
}

impl<'plan> Arena<'plan> {
    /// Allocates a zeroed node. `initialize` must set each field for which zero is invalid, and is trusted to.
    pub(super) fn make_node<T: NodeType>(self, initialize: impl FnOnce(&mut T)) -> NodeRef<'plan> {
        // SAFETY: the tag is the struct's, and the callers in this module store only nodes in it.
        unsafe {
            let mut node = PgBox::<T>::alloc_node(T::TAGS[0]);
            initialize(&mut node);
            self.wrap_non_null(node.into_pg())
        }
    }

    /// The type must be passed by value, in `size` bytes.
    pub(super) fn make_constant(self, type_oid: Oid, size: i32, value: Option<Datum>) -> NodeRef<'plan> {
        let (datum, is_null) = (value.unwrap_or(0.into()), value.is_none());
        // SAFETY: the datum is not dereferenced.
        unsafe { self.wrap_non_null(pg_sys::makeConst(type_oid, -1, InvalidOid, size, datum, is_null, true)) }
    }

    pub fn make_bigint(self, value: i64) -> NodeRef<'plan> {
        self.make_constant(INT8OID, 8, Some(value.into()))
    }

    pub fn make_timestamptz(self, microseconds: i64) -> NodeRef<'plan> {
        self.make_constant(pg_sys::TIMESTAMPTZOID, 8, Some(microseconds.into()))
    }

    pub fn make_boolean(self, value: bool) -> NodeRef<'plan> {
        self.make_constant(BOOLOID, 1, Some(value.into()))
    }

    pub fn make_oid(self, value: Oid) -> NodeRef<'plan> {
        self.make_constant(pg_sys::OIDOID, 4, Some(value.into()))
    }

    pub fn make_null_internal(self) -> NodeRef<'plan> {
        self.make_constant(pg_sys::INTERNALOID, 8, None)
    }

    /// A `regclass` and an `integer`.
    pub fn make_column_arguments(self, table: Oid, number: i16) -> [NodeRef<'plan>; 2] {
        [(pg_sys::REGCLASSOID, table.into()), (pg_sys::INT4OID, i32::from(number).into())]
            .map(|(value_type, value)| self.make_constant(value_type, 4, Some(value)))
    }

    /// In the declaration of `function`, `anyelement` stands for the type of the first argument, and `"any"` for
    /// all remaining arguments.
    pub fn make_call(self, function: Oid, arguments: &[NodeRef<'plan>]) -> NodeRef<'plan> {
        let resolve = |declared| if declared == ANYELEMENTOID { arguments[0].get_type() } else { declared };
        let (result, declared) = syscache::get_function_signature(function);
        let (result, format) = (resolve(result), pg_sys::CoercionForm::COERCE_EXPLICIT_CALL);
        let fixed =
            Vec::from_iter(declared.iter().copied().take_while(|&it| it != pg_sys::ANYOID).map(resolve));
        let actual = list_types(arguments);
        assert!(
            actual == fixed || fixed.len() < declared.len() && actual.starts_with(&fixed),
            "the types must match"
        );
        // SAFETY: the node has the types that the function declares.
        unsafe {
            let list = make_list(arguments);
            self.wrap_non_null(pg_sys::makeFuncExpr(function, result, list, InvalidOid, InvalidOid, format))
        }
    }

    /// `AND` or `OR` of one or more conditions.
    pub fn make_connective(self, kind: BoolExprType::Type, conditions: &[NodeRef<'plan>]) -> NodeRef<'plan> {
        match conditions {
            [only] => *only,
            // SAFETY: it is a list of nodes.
            _ => unsafe { self.wrap_non_null(pg_sys::makeBoolExpr(kind, make_list(conditions), -1)) },
        }
    }
}

impl NodeRef<'_> {
    pub fn copy(self) -> Self {
        // SAFETY: it is a node.
        unsafe { self.arena.wrap_non_null(pg_sys::copyObjectImpl(self.as_ptr())) }
    }

    /// Compares a copy of this `bigint` with another. Unlike `make_comparison`, it needs no operator lookup.
    pub fn compare_bigint(self, strategy: Strategy, other: Self) -> Self {
        assert_eq!([self, other].map(Self::get_type), [INT8OID; 2]);
        let (operator, left, right) = (strategy.get_bigint_operator(), self.copy().as_ptr(), other.as_ptr());
        // SAFETY: the operands have the operator's types.
        unsafe {
            let clause = pg_sys::make_opclause(operator, BOOLOID, false, left, right, InvalidOid, InvalidOid);
            pg_sys::set_opfuncid(clause.cast());
            self.arena.wrap_non_null(clause)
        }
    }

    /// `self <operator> other`, or `self <operator> ANY (other)`, with the operator of `pg_catalog` for these types.
    pub fn make_comparison(self, strategy: Strategy, other: Self, is_any: bool) -> Self {
        // SAFETY: the name is a list of strings. The parser checks the types, and raises an error if none match.
        unsafe {
            let name = [c"pg_catalog", strategy.get_operator_name()]
                .map(|part| self.arena.wrap_non_null(pg_sys::makeString(pg_sys::pstrdup(part.as_ptr()))));
            let (state, name) = (pg_sys::make_parsestate(null_mut()), make_list(&name));
            self.arena.wrap_non_null(match is_any {
                true => pg_sys::make_scalar_array_op(state, name, true, self.as_ptr(), other.as_ptr(), -1),
                false => pg_sys::make_op(state, name, self.as_ptr(), other.as_ptr(), null_mut(), -1),
            })
        }
    }

    /// This condition followed by `IS TRUE`, `IS FALSE` or the like.
    pub fn make_boolean_test(self, kind: pg_sys::BoolTestType::Type) -> Self {
        self.arena.make_node(|test: &mut pg_sys::BooleanTest| {
            (test.arg, test.booltesttype, test.location) = (self.as_ptr(), kind, -1);
        })
    }

    /// An expression for this `bigint` column that is not `equal` to it. Indexes, partition keys and statistics still
    /// match it, since it only has another type modifier. Folding keeps it for the same reason.
    pub fn make_distinct_alias(self) -> Self {
        let (column, format) = (self.strip_casts().as_ptr(), pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
        assert_eq!(self.get_type(), INT8OID);
        // SAFETY: the column is a `bigint` or a domain over it, and that type ignores its modifier.
        unsafe { self.arena.wrap_non_null(pg_sys::makeRelabelType(column, INT8OID, 0, InvalidOid, format)) }
    }

    /// A copy of this scalar followed by `IS NOT NULL`.
    pub fn make_not_null_test(self) -> Self {
        self.arena.make_node(|test: &mut pg_sys::NullTest| {
            (test.arg, test.nulltesttype, test.location) =
                (self.copy().as_ptr(), pg_sys::NullTestType::IS_NOT_NULL, -1);
        })
    }

    /// A field of this row, for analysis only. It has no result type, so no call accepts it as an argument.
    pub fn make_field_select(self, number: i16) -> Self {
        self.arena.make_node(|it: &mut pg_sys::FieldSelect| (it.arg, it.fieldnum) = (self.as_ptr(), number))
    }
}
