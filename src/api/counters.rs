//! The part of `snowflake_incr` that SQL cannot do in linear time.

use crate::postgres::call::datum::Text;
use crate::postgres::call::sql_function;
use crate::runtime::counters;

sql_function! {
    fn snowflake_incr_again(key: Text, field: Text, by: i64) -> Option<i64> {
        Ok(counters::increment_in_place([key, field], by))
    }
}
