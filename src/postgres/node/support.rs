//! The argument and result types of support functions, and of the functions that the planner adds to a plan.

use pgrx::pg_sys::{self, Datum, FuncExpr, NodeTag, Oid};

use super::node_ref::{Arena, NodeRef};
use super::query::QueryLevel;
use crate::model::error::Result;
use crate::postgres::call::{Argument, Call, Return};

/// A request to simplify a call whose arguments have been simplified.
#[derive(Clone, Copy)]
pub struct SimplifyRequest<'plan> {
    pub call: NodeRef<'plan>,
    pub function: Oid,
    pub level: Option<QueryLevel<'plan>>,
    /// Whether there is not even a dummy root, as for a column's default.
    pub is_standalone: bool,
}

/// The `internal` argument of a support function.
pub struct SupportRequest<'plan>(Option<NodeRef<'plan>>);

/// The `internal` result of a support function: an expression that replaces the call, or `None` to keep it.
pub struct SimplifyResult<'plan>(Option<NodeRef<'plan>>);

impl<'plan> SupportRequest<'plan> {
    fn into_simplify_request(self) -> Option<SimplifyRequest<'plan>> {
        let (arena, request) = (self.0?.arena, self.0?.cast::<pg_sys::SupportRequestSimplify>()?);
        // The call is on the planner's stack, so it must not become part of a result.
        let original = request.fcall()?.cast::<FuncExpr>()?;
        let call = arena.make_node(|copy: &mut FuncExpr| *copy = *original);
        // SAFETY: the root is null or the planner's.
        let level = unsafe { QueryLevel::new(arena, request.root) };
        Some(SimplifyRequest {
            call,
            function: original.funcid,
            level,
            is_standalone: request.root.is_null(),
        })
    }

    /// Answers a request for the call's selectivity with 1.
    pub fn estimate_as_true(self) -> SimplifyResult<'plan> {
        let request = self.0.filter(|request| request.get_tag() == NodeTag::T_SupportRequestSelectivity);
        // SAFETY: the tag identifies the struct.
        SimplifyResult(
            request.inspect(|it| unsafe {
                (*it.as_ptr::<pg_sys::SupportRequestSelectivity>()).selectivity = 1.0
            }),
        )
    }

    pub fn simplify(self, replace: fn(SimplifyRequest) -> Option<NodeRef>) -> SimplifyResult<'plan> {
        SimplifyResult(self.into_simplify_request().and_then(|request| {
            replace(request).inspect(|result| assert_eq!(result.get_type(), request.call.get_type()))
        }))
    }

    /// Keeps the call.
    pub fn inspect(self, visit: fn(SimplifyRequest<'plan>) -> Result<()>) -> Result<SimplifyResult<'plan>> {
        self.into_simplify_request().map_or(Ok(()), visit).map(|()| SimplifyResult(None))
    }
}

impl<'call> Argument<'call> for SupportRequest<'call> {
    unsafe fn read(call: &mut Call<'call>, name: &'static str) -> Result<Self> {
        // SQL can forge an `internal` value before 15.19 and 18.6. Unlike the planner, it sets `fn_expr`.
        if get_expression(call).is_some() {
            reject_sql_call();
        }
        // SAFETY: the planner passes a node.
        unsafe { Ok(Self(Arena::new().wrap(call.read_datum(name)?.cast_mut_ptr::<pg_sys::Node>()))) }
    }
}

impl Return for SimplifyResult<'_> {
    unsafe fn into_datum(self, _: &mut Call) -> Datum {
        self.0.map_or(0.into(), |node| node.as_ptr::<pg_sys::Node>().into())
    }
}

/// The expression that is being evaluated, unless C code made the call.
#[inline(always)]
fn get_expression<'call>(call: &Call<'call>) -> Option<NodeRef<'call>> {
    // SAFETY: `fn_expr` is null or a node that outlives the call.
    unsafe { Arena::new().wrap((*call.info).flinfo.as_ref()?.fn_expr) }
}

#[cold]
pub(super) fn reject_sql_call() -> ! {
    let message = "cannot call an internal planner function of pg_snowflake from SQL";
    pgrx::ereport!(ERROR, pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, message);
}

/// Whether all of the call's arguments are constants, as during constant folding. It consumes no SQL argument.
pub struct IsFolded(pub bool);

impl Argument<'_> for IsFolded {
    #[inline(always)]
    unsafe fn read(call: &mut Call, _: &'static str) -> Result<Self> {
        let expression = get_expression(call).and_then(NodeRef::cast::<FuncExpr>);
        Ok(Self(expression.is_some_and(|call| call.args().all(|it| it.get_tag() == NodeTag::T_Const))))
    }
}

/// An `anyelement` argument that is returned unchanged.
pub struct AnyValue(Datum);

impl Argument<'_> for AnyValue {
    #[inline(always)]
    unsafe fn read(call: &mut Call, name: &'static str) -> Result<Self> {
        // SAFETY: the datum is not dereferenced.
        unsafe { call.read_datum(name).map(Self) }
    }
}

impl Return for AnyValue {
    #[inline(always)]
    unsafe fn into_datum(self, _: &mut Call) -> Datum {
        self.0
    }
}

/// An `internal` argument that is never dereferenced. It prevents calls from SQL.
pub struct PlannerOnly;

impl Argument<'_> for PlannerOnly {
    unsafe fn read(call: &mut Call, name: &'static str) -> Result<Self> {
        // SAFETY: the datum is not dereferenced. It is null, which `read_datum` reports as an error.
        let _ = unsafe { call.read_datum(name) };
        Ok(Self)
    }
}

/// Whether a restore is refreshing a materialized view. Every dump turns `check_function_bodies` off.
pub fn is_restoring() -> bool {
    // SAFETY: both read this backend's state.
    unsafe { !pg_sys::check_function_bodies && pg_sys::InSecurityRestrictedOperation() }
}

pub fn check_stack_depth() {
    // SAFETY: it only measures the stack.
    unsafe { pg_sys::check_stack_depth() }
}

#[cfg(any(test, feature = "pg_test"))]
const _: () = {
    use crate::postgres::call::signature::{Signature, Sql, SqlType, impl_sql_values};

    impl_sql_values! {
        SupportRequest<'_>, SimplifyResult<'_>, PlannerOnly => ["internal"];
        AnyValue => ["anyelement"];
    }

    impl Sql for IsFolded {
        const SQL: SqlType = SqlType::NoArgument;
    }

    /// `sql_function!` exports this for the other functions.
    #[unsafe(no_mangle)]
    fn signature_snowflake_in_copy() -> Signature {
        Signature { parameters: vec![PlannerOnly::SQL], has_optional_layout: false, result: PlannerOnly::SQL }
    }
};
