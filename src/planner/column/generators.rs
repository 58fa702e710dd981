//! Finds the calls that generate values in a column's default. No user function runs.

use pgrx::pg_sys::{self, CoerceViaIO, CoercionForm, FuncExpr, Oid};

use crate::model::layout::Layout;
use crate::planner::functions;
use crate::postgres::node::{NodeRef, function};

pub struct Generator {
    pub function_name: &'static str,
    /// Whether the default has nothing but this call and casts.
    pub is_whole_default: bool,
    /// `None` unless it is a constant argument, as is `layout`.
    pub sequence: Option<Oid>,
    pub layout: Option<Layout>,
}

impl Generator {
    fn parse_call(expression: NodeRef, is_whole_default: bool) -> Option<Self> {
        let oid = expression.cast::<FuncExpr>()?.funcid;
        let arguments = expression.list_arguments();
        let read_sequence = || Some(Oid::from(arguments.first()?.strip_casts().read_integer()? as u32));
        // The parameters of `snowflake_next` are `([datacenter, machine] [, layout])`.
        let read_layout = || functions::read_constant_layout(arguments.get(arguments.len() / 2 * 2).copied());
        let (function_name, sequence, layout) = match oid.to_u32() {
            pg_sys::F_NEXTVAL => ("nextval", read_sequence(), None),
            _ => match function::find_symbol(oid)?.as_slice() {
                b"snowflake_next" | b"snowflake_next_for_node" => ("snowflake_next", None, read_layout()),
                b"snowflake_ticket" => ("snowflake_ticket", read_sequence(), None),
                b"snowflake_uuid4" => ("snowflake_uuid4", None, None),
                b"snowflake_uuid7" => ("snowflake_uuid7", None, None),
                _ => return None,
            },
        };
        Some(Self { function_name, is_whole_default, sequence, layout })
    }
}

/// Unlike [`NodeRef::strip_casts`], it also removes the casts that convert a value.
fn strip_all_casts(expression: NodeRef) -> NodeRef {
    let expression = expression.strip_casts();
    let cast_forms = [CoercionForm::COERCE_EXPLICIT_CAST, CoercionForm::COERCE_IMPLICIT_CAST];
    let input = match expression.cast::<FuncExpr>() {
        Some(call) if cast_forms.contains(&call.funcformat) => call.args().next(),
        _ => expression.cast::<CoerceViaIO>().and_then(|cast| cast.arg()),
    };
    input.map_or(expression, strip_all_casts)
}

pub fn list_generators(default: NodeRef) -> Vec<Generator> {
    match Generator::parse_call(strip_all_casts(default), true) {
        Some(generator) => vec![generator],
        None => default.walk().filter_map(|node| Generator::parse_call(node, false)).collect(),
    }
}
