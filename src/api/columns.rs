//! What the queries of `sql/adopt/columns.sql` and `sql/adopt/references.sql` cannot do in SQL.

use std::ffi::CString;

use pgrx::pg_sys::Oid;

use crate::model::layout::Layout;
use crate::planner::column::generators;
use crate::postgres::call::datum::Text;
use crate::postgres::call::row::{Row, Rows};
use crate::postgres::call::sql_function;
use crate::postgres::node::stored::StoredNode;
use crate::postgres::sequence;
use crate::postgres::transaction::{spi, subtransaction};

/// The SQLSTATEs for a lock timeout, a missing privilege, and a table, column or schema that does not exist.
const UNAVAILABLE_SQLSTATES: [&[u8; 5]; 5] = [b"55P03", b"42501", b"42P01", b"42703", b"3F000"];

sql_function! {
    fn snowflake_list_default_generators(default: StoredNode) -> Rows<(String, Option<Oid>, Option<Layout>)> {
        let rows = default.0.into_iter().flat_map(generators::list_generators).map(|generator| {
            let name = if generator.is_whole_default { generator.function_name } else { "expression" };
            (name.to_owned(), generator.sequence, generator.layout)
        });
        Ok(Rows(rows.collect()))
    }

    fn snowflake_read_sequence(seq: Oid) -> Row<(Option<i64>, Option<bool>)> {
        Ok(Row(sequence::read_if_available(seq)?.map(|data| (data.last_value, data.is_called)).unzip()))
    }

    fn snowflake_try_query(query: Text) -> Option<CString> {
        let run_query = || {
            let rows = spi::with_settings(&[(c"lock_timeout", c"1ms")], || spi::execute(query.0, &[]));
            rows.first()?.first()?.to_c_string()
        };
        let result = subtransaction::run(run_query, |_| false, |sqlstate| UNAVAILABLE_SQLSTATES.contains(&sqlstate));
        Ok(result.ok().flatten())
    }
}
