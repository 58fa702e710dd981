//! Generating Snowflake IDs.

use crate::model::error::{Error, Result};
use crate::postgres::call::array::IdArray;
use crate::postgres::call::row::Rows;
use crate::postgres::call::{MemoryToken, sql_function};
use crate::runtime::generator::status::{self, StatusColumns};
use crate::runtime::generator::{self, GeneratorKey};

fn check_batch_size(count: i32) -> Result<u32> {
    Error::check_range("count", count.into(), 0, 10_000_000).map(|count| count as u32)
}

sql_function! {
    fn snowflake_next(; layout) -> i64 {
        Ok(GeneratorKey::for_local_node(layout).generate_id())
    }

    fn snowflake_next_for_node(datacenter: i32, machine: i32; layout) -> i64 {
        Ok(GeneratorKey::for_node(layout, datacenter, machine).generate_id())
    }

    fn snowflake_batch(count: i32, memory: MemoryToken<'call>; layout) -> IdArray<'call> {
        GeneratorKey::for_local_node(layout).generate_batch(check_batch_size(count)?, memory)
    }

    fn snowflake_batch_for_node(count: i32, datacenter: i32, machine: i32, memory: MemoryToken<'call>; layout) -> IdArray<'call> {
        GeneratorKey::for_node(layout, datacenter, machine).generate_batch(check_batch_size(count)?, memory)
    }

    fn snowflake_last() -> i64 {
        generator::get_last_id()
    }

    fn snowflake_seed_mark() -> () {
        generator::initialize_mark_page()
    }

    fn snowflake_list_generators() -> Rows<StatusColumns> {
        Ok(Rows(status::list_status_rows().into_iter().map(Into::into).collect()))
    }
}
