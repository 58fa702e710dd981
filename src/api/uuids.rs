//! UUIDs.
//!
//! `rand::rng()` is a cryptographic generator that seeds itself from the system on first use. Only a backend
//! ever uses it, and a backend does not fork, so no two processes share its state.

use rand::Rng;
use uuid::{Builder, Uuid};

use crate::model::encoding::uuids;
use crate::model::time::Microseconds;
use crate::postgres::call::datum::Text;
use crate::postgres::call::row::Row;
use crate::postgres::call::sql_function;
use crate::runtime;

sql_function! {
    fn snowflake_uuid4() -> Uuid {
        let mut random = rand::rng();
        let bytes = Uuid::from_u64_pair(random.next_u64(), random.next_u64()).into_bytes();
        Ok(Builder::from_random_bytes(bytes).into_uuid())
    }

    fn snowflake_uuid7() -> Uuid {
        let mut random = rand::rng();
        runtime::uuids::generate_monotonic(|| random.next_u64())
    }

    fn snowflake_uuid5(namespace: Uuid, name: Text) -> Uuid {
        Ok(Uuid::new_v5(&namespace, name.as_utf8()))
    }

    fn snowflake_uuid_time(uuid: Uuid) -> Option<Microseconds> {
        Ok(uuids::extract_time(uuid))
    }

    fn snowflake_uuid_split(uuid: Uuid) -> Row<(i64, i64)> {
        let (high, low) = uuid.as_u64_pair();
        Ok(Row((high as i64, low as i64)))
    }

    fn snowflake_uuid_join(high: i64, low: i64) -> Uuid {
        Ok(Uuid::from_u64_pair(high as u64, low as u64))
    }

    fn snowflake_to_uuid(id: i64; layout) -> Uuid {
        uuids::from_id(id, layout)
    }

    fn snowflake_from_uuid(uuid: Uuid; layout) -> i64 {
        uuids::to_id(uuid, layout)
    }
}
