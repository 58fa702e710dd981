//! Pins the layout of shared memory, which libraries of different builds may map at the same time.

use std::mem::offset_of;

use super::shared_state::{GeneratorState, NAME, SIZE, SharedState, VERSION};
use crate::model::c_option::COption;
use crate::model::generator::clock_monitor::ClockMonitor;
use crate::model::generator::environment::WatermarkState;
use crate::model::generator::history::{Gap, History, WalPosition};
use crate::model::generator::rate_limit::RateLimiter;
use crate::model::generator::slots::{self, CustomEntry, CustomSlots, Slot};
use crate::model::layout::{Generator, Layout, Node};
use crate::model::lease::state::{Lease, LeaseState, Pool};
use crate::model::lease_error::{LeaseError, Message};
use crate::model::tickets::table::{Block, SequencePage};
use crate::model::time::WallTime;

const ADVICE: &str = "shared memory has changed: increase shared_state::VERSION, then update this test";

/// Does not compile if a type at any depth, such as an `Option` or a tuple, has a layout that the compiler chooses.
#[deny(improper_ctypes_definitions)]
extern "C" fn _require_c_layout(_: SharedState) {}

/// Asserts the size of each type, and the offsets of its visible fields.
macro_rules! assert_layouts {
    ($($type:ty = $size:literal { $($field:tt: $offset:literal),* })*) => {$(
        let actual = (size_of::<$type>(), [$(offset_of!($type, $field)),*]);
        assert_eq!(actual, ($size, [$($offset),*] as [usize; _]), "{}: {ADVICE}", stringify!($type));
    )*};
}

#[test]
fn version_and_segment_size_are_pinned() {
    assert_eq!(VERSION, 2, "update the expected layout in this file together with the version");
    assert_eq!((NAME, SIZE), (c"pg_snowflake", 4_000_000), "no version may change these");
}

#[test]
#[cfg(target_pointer_width = "64")]
fn sizes_and_offsets_match_the_version() {
    assert_layouts! {
        SharedState = 3_977_088 {
            version: 0, writer_id: 8, clock_monitor: 16, is_mark_file_durable: 32, lease_worker: 40, generators: 128,
            slots: 332_288, ticket_table: 3_184_256, ticket_counters: 3_905_280, uuid_counter: 3_970_816,
            adoptions: 3_970_944
        }
        GeneratorState = 332_136 { watermarks: 0, lease: 160, custom_slots: 4456 }
        ClockMonitor = 16 { expected_time: 0 }
        WatermarkState = 160 {
            min_timestamp: 0, ready_at: 8, drifted_min_timestamp: 16, persisted_mark: 24, persisted_at: 32,
            history: 40, loaded_max_mark: 128, write_duration_ms: 136, repair_count: 144, write_errno: 148,
            is_loaded: 152, is_node_confirmed: 153, is_repairing: 154
        }
        History = 88 { max_mark: 0, origin: 8, gaps: 24 }
        WalPosition = 16 { timeline: 0, lsn: 8 }
        Gap = 16 { start: 0, end: 8 }
        LeaseState = 4296 {
            active: 0, renewable: 48, pool: 96, last_error: 3176, requested_timestamp: 4200, first_request_at: 4216,
            last_attempt_at: 4232, response_ms: 4240, responding_until: 4248, max_lease_ms: 4256,
            next_attempt_at: 4272, next_launch_at: 4280, settings_checksum: 4288, was_leased: 4292
        }
        Lease = 40 { node: 0, start: 8, end: 16, token: 24 }
        Node = 8 { datacenter: 0, machine: 4 }
        Pool = 3076 {}
        LeaseError = 1016 {}
        COption<CustomEntry> = 40 {}
        CustomEntry = 32 { 0: 0, 1: 24 }
        Generator = 24 { layout: 0, node_id: 16 }
        Slot = 32 { counter: 0, rate_limiter: 8 }
        RateLimiter = 16 { wait_count: 8 }
        Block = 88 {
            file: 0, page: 8, origin: 32, end: 40, flushed_end: 48, size: 56, refilled_at: 64, used_at: 72,
            slow_flush_ms: 80
        }
        SequencePage = 24 { last_value: 0, is_called: 8, lsn: 16 }
    }
}

#[test]
fn lease_error_tags_match_the_version() {
    use LeaseError::*;
    let (message, time) = (Message::new(), WallTime(0));
    let errors = [
        Unreachable(message),
        TimedOut,
        Rejected(message),
        PoolExhausted,
        PoolLow { free_count: 0, node_count: 0 },
        ClockSkew { server: time, registry: time },
        InvalidConnectionString,
        PasswordInSetting,
        NoPassword(message),
        HostUnusable(message),
        RegistryUnset,
    ];
    // SAFETY: a `repr(C)` enum starts with its tag, a C `int`.
    let tags = errors.map(|error| unsafe { *(&raw const error).cast::<std::ffi::c_int>() });
    assert_eq!(tags, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10], "{ADVICE}");
}

/// Two libraries that assigned different slots to one generator would generate the same IDs.
#[test]
fn slot_assignment_matches_the_version() {
    let mut checksum = crc32fast::Hasher::new();
    for (index, generator) in slots::list_preset_generators() {
        let (epoch, fields) = generator.layout.to_bits();
        checksum
            .update([index as u64, epoch, fields, generator.node_id].map(u64::to_le_bytes).as_flattened());
    }
    let layout: Layout = r#"{"tick_ms": 7}"#.parse().unwrap();
    let custom_index = CustomSlots::default().find_or_insert(&Generator { layout, node_id: 34 }, 1).unwrap();
    assert_eq!((checksum.finalize(), custom_index), (2_102_742_350, 85_780), "{ADVICE}");
}
