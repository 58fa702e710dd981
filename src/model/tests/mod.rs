//! Tests of the model. Every random choice comes from a fixed seed.

#![allow(clippy::result_large_err, reason = "as in `model::lease`")]

mod barrier;
mod clock;
mod counter;
mod encoding;
mod faults;
mod layout;
mod leases;
mod lower_bound;
mod recovery;
mod registry;
mod repair;
mod scheduler;
mod server;
mod tickets;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::error::Result;
use super::layout::{Generator, Layout, Node};
use super::time::WallTime;

fn build_config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    }
}

fn parse_layout(text: &str) -> Layout {
    text.parse().unwrap()
}

fn get_sqlstate<T>(result: Result<T>) -> &'static str {
    result.err().map_or("no error", |error| str::from_utf8(error.sqlstate()).unwrap())
}

fn build_generator(layout: &Layout, datacenter: i32, machine: i32) -> Generator {
    Generator::new(layout, Node { datacenter, machine }).unwrap()
}

impl std::ops::AddAssign<i64> for WallTime {
    fn add_assign(&mut self, ms: i64) {
        self.0 += ms;
    }
}

impl std::ops::SubAssign<i64> for WallTime {
    fn sub_assign(&mut self, ms: i64) {
        self.0 -= ms;
    }
}

fn any_layout() -> impl Strategy<Value = Layout> {
    let fields = (-1i64 << 41..1 << 42, 1..=1000, 1..=50, 0..=12, 0..=16, 0..=20, any::<bool>());
    fields.prop_filter_map(
        "the fields must fit",
        |(epoch, tick, time, datacenter, machine, sequence, first)| {
            let json = serde_json::json!({
                "epoch": WallTime(epoch).to_string(), "tick_ms": tick, "time_bits": time, "datacenter_bits": datacenter,
                "machine_bits": machine, "sequence_bits": sequence, "sequence_first": first,
            });
            json.to_string().parse().ok()
        },
    )
}
