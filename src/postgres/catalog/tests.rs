use std::cell::Cell;

use super::schema_cache::{MAX_ENTRY_COUNT, SchemaCache};

#[test]
fn schema_cache_is_cleared_when_full() {
    let (cache, miss_count) = (SchemaCache::new(), Cell::new(0));
    let look_up = |key| cache.get_or_compute(key, || miss_count.update(|count| count + 1));
    (0..MAX_ENTRY_COUNT - 1).chain([0]).for_each(look_up);
    assert_eq!(miss_count.get(), MAX_ENTRY_COUNT - 1);
    [MAX_ENTRY_COUNT, 0].into_iter().for_each(look_up);
    assert_eq!(miss_count.get(), MAX_ENTRY_COUNT + 1);
}
