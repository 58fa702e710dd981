//! Recognizes a monotonic function of an ID's time, such as `snowflake_time(id)::date` or `now() - snowflake_time(id)`.
//!
//! A legacy key's time is known only to be before some limit. For such a function, evaluating it at the limit shows
//! whether a comparison has the same result for every earlier time.

use pgrx::pg_sys::{self, DATEOID, FieldSelect, FuncExpr, OpExpr, Param, TIMESTAMPOID, TIMESTAMPTZOID};

use crate::planner::functions::Function;
use crate::planner::scope::{self, Origin, Scope};
use crate::postgres::node::{NodeRef, function};

/// The calls that are applied to the time, innermost first, each with the index of the argument that takes it.
#[derive(Clone, Default)]
pub struct MonotonicFunction<'plan> {
    calls: Vec<(NodeRef<'plan>, usize)>,
    pub is_decreasing: bool,
    /// Whether the time is decoded in this expression, and not in a subquery or under an aggregate.
    pub is_direct: bool,
}

impl<'plan> MonotonicFunction<'plan> {
    /// `expression` must depend on a decoder.
    pub fn recognize(expression: NodeRef<'plan>, scope: &Scope<'plan>) -> Option<Self> {
        Self::recognize_within(expression, scope, 64)
    }

    /// `depth_limit` ends the search in a recursive CTE.
    fn recognize_within(expression: NodeRef<'plan>, scope: &Scope<'plan>, depth_limit: u32) -> Option<Self> {
        let recognize = |input, scope: &_| Self::recognize_within(input, scope, depth_limit.checked_sub(1)?);
        let make_time = || expression.arena.make_timestamptz(0);
        if matches!(Function::from_call(expression), Some(Function::TimeDecoder | Function::RowDecoder)) {
            return Some(Self { is_direct: true, ..Self::default() });
        } else if let Some(field) = expression.cast::<FieldSelect>().filter(|field| field.fieldnum == 1) {
            return recognize(field.arg()?, scope).filter(Self::is_identity);
        } else if let Some(input) = scope::get_min_or_max_input(expression) {
            return recognize(input, scope)?.into_indirect(make_time());
        } else if let Some(origins) = scope.resolve_reference(expression) {
            let mut branches = origins.iter().map(|origin| match origin {
                Origin::Expression(node, scope) => recognize(*node, scope)?.into_indirect(make_time()),
                Origin::Column(_) => None,
            });
            let first = branches.next()??;
            let is_same = |other: Self| other.apply(make_time()) == first.apply(make_time());
            return branches.all(|branch| branch.is_some_and(is_same)).then_some(first);
        }

        let (arguments, directions) = (expression.list_arguments(), list_directions(expression)?);
        let mut decoded = (0..arguments.len()).filter(|&it| !scope.find_decoders(arguments[it]).is_empty());
        let index = decoded.next().filter(|_| decoded.next().is_none())?;
        matches!(arguments[index].get_type(), TIMESTAMPTZOID | TIMESTAMPOID | DATEOID).then_some(())?;
        let is_decreasing = (*directions.get(index)?)? == Direction::Decreasing;
        let mut function = recognize(arguments[index], scope)?;
        function.calls.push((expression, index));
        function.is_decreasing ^= is_decreasing;
        Some(function)
    }

    /// `None` if another argument is valid only in the scope where the function was found. `time` is any constant.
    fn into_indirect(self, time: NodeRef<'plan>) -> Option<Self> {
        let is_local = |node: NodeRef| {
            node.is_row_dependent()
                || node.cast::<Param>().is_some_and(|it| it.paramkind != pg_sys::ParamKind::PARAM_EXTERN)
        };
        let applied = self.apply(time);
        (applied.is_repeatable() && !applied.walk().any(is_local))
            .then_some(Self { is_direct: false, ..self })
    }

    pub fn is_identity(&self) -> bool {
        self.calls.is_empty()
    }

    /// Builds the expression for another `time`.
    pub fn apply(&self, time: NodeRef<'plan>) -> NodeRef<'plan> {
        self.calls.iter().fold(time.copy(), |input, &(call, index)| {
            let call = call.copy();
            call.list_argument_slots()[index].set(input);
            call
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Increasing,
    Decreasing,
}

/// For each argument of a call of a built-in function: how the result changes as a date or time there increases.
fn list_directions(call: NodeRef) -> Option<&'static [Option<Direction>]> {
    use Direction::{Decreasing, Increasing};

    let oid = (call.cast::<FuncExpr>().map(|call| call.funcid))
        .or(call.cast::<OpExpr>().map(|call| call.opfuncid))?;
    let read_field = || Some(call.list_arguments().first()?.read_text()?.0.to_ascii_lowercase());
    Some(match function::find_builtin_function_name(oid)?.to_bytes() {
        b"date" | b"timestamp" | b"timestamptz" | b"date_pli" | b"date_mii" => &[Some(Increasing)],
        b"timestamptz_pl_interval" | b"timestamp_pl_interval" | b"date_pl_interval" => &[Some(Increasing)],
        b"timestamptz_mi_interval" | b"timestamp_mi_interval" | b"date_mi_interval" => &[Some(Increasing)],
        b"timestamptz_mi" | b"timestamp_mi" | b"date_mi" => &[Some(Increasing), Some(Decreasing)],
        b"date_trunc" | b"date_bin" | b"timezone" => &[None, Some(Increasing)],
        b"extract" | b"date_part" if matches!(&*read_field()?, b"epoch" | b"year") => {
            &[None, Some(Increasing)]
        }
        _ => return None,
    })
}
