//! The generators as defaults in `COPY`. `snowflake_in_copy` is exported by `postgres::node::copy`.

use crate::planner;
use crate::postgres::call::sql_function;
use crate::postgres::node::support::{SimplifyResult, SupportRequest};

sql_function! {
    fn snowflake_copy_support(request: SupportRequest<'call>) -> SimplifyResult<'call> {
        Ok(request.simplify(planner::copy::wrap_generator))
    }
}
