//! Lets `COPY` insert its rows in batches when a default calls one of the generators.
//!
//! `COPY` inserts row by row if a default is volatile, because the function might read the table and miss the buffered
//! rows. It makes an exception only for `nextval`. The generators read no table either. So while `BeginCopyFrom` plans
//! a default, the call is wrapped in `snowflake_in_copy`, which is `STABLE`. `COPY` evaluates a default for each row,
//! whatever its volatility.
//!
//! No other command may get the wrapper: `ADD COLUMN` would evaluate it once, and give all rows one ID. The memory
//! context distinguishes them. `BeginCopyFrom` runs in one that is named `COPY`, and leaves it before any row is read,
//! so before any trigger can run. `BeginCopyTo` has one too, but plans whole queries in it.

use pgrx::pg_sys::INTERNALOID;

use super::functions;
use crate::postgres::node::support::SimplifyRequest;
use crate::postgres::node::{NodeRef, copy};

pub fn wrap_generator(SimplifyRequest { call, is_standalone, .. }: SimplifyRequest) -> Option<NodeRef> {
    (is_standalone && copy::is_in_copy_context()).then_some(())?;
    // A function that uses its argument twice must not be inlined around the wrapper, which would then generate two
    // values. The wrapper's cost of 100 operators prevents that, provided that it exceeds the cost of 10.
    let cost = copy::get_cpu_operator_cost();
    // `COPY` must still see a volatile argument.
    (100.0 * cost > 10.0 * cost && call.list_arguments().into_iter().all(NodeRef::is_repeatable))
        .then_some(())?;
    copy::wrap_call(call, functions::find_executable_function(call, c"snowflake_in_copy", &[INTERNALOID])?)
}
