//! For `make bench` only.

use std::sync::LazyLock;

use snowid::SnowID;

use crate::model::layout::Layout;
use crate::postgres::call::sql_function;
use crate::runtime::generator::GeneratorKey;

// The fastest competing generator, with the same calling convention as this extension's functions.
sql_function! {
    fn bench_snowid() -> i64 {
        static GENERATOR: LazyLock<SnowID> = LazyLock::new(|| SnowID::new(1).expect("node 1 is in range"));
        Ok(GENERATOR.generate() as i64)
    }
}

/// Two of our functions behind pgrx's own wrapper, to show what `sql_function!` saves.
#[pgrx::pg_extern(sql = false)]
fn bench_extern_next() -> i64 {
    GeneratorKey::for_local_node(&Layout::DEFAULT).generate_id()
}

#[pgrx::pg_extern(sql = false)]
fn bench_extern_machine(id: i64) -> i32 {
    Layout::DEFAULT.decode(id).expect("the benchmark's IDs are valid").node.machine
}
