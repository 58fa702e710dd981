//! An expression from the catalog, as a function's argument.

use pgrx::pg_sys;

use super::node_ref::{Arena, NodeRef};
use crate::model::error::Result;
use crate::postgres::call::{Argument, Call};

/// A `pg_node_tree`, such as `pg_attrdef.adbin`. The objects that it refers to may have been dropped.
pub struct StoredNode<'call>(pub Option<NodeRef<'call>>);

impl<'call> Argument<'call> for StoredNode<'call> {
    unsafe fn read(call: &mut Call<'call>, name: &'static str) -> Result<Self> {
        // SAFETY: the type has no input function and no cast to it, so only the server can have written the value. The
        // node is in the current memory context.
        unsafe {
            let text = pg_sys::text_to_cstring(call.read_datum(name)?.cast_mut_ptr());
            Ok(Self(Arena::new().wrap(pg_sys::stringToNode(text))))
        }
    }
}

#[cfg(any(test, feature = "pg_test"))]
const _: () = {
    use crate::postgres::call::signature::{Sql, SqlType, impl_sql_values};
    impl_sql_values!(StoredNode<'_> => ["pg_node_tree"];);
};
