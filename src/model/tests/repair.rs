//! The repair after a forward clock jump, with one connection at a time. `faults.rs` has it under concurrency.

use super::server::{HOUR_MS, START, SimulatedServer, WalRecord, run_scenario};
use super::{build_generator, get_sqlstate};
use crate::model::generator::health::check_health;
use crate::model::generator::repair::repair_clock;
use crate::model::layout::Layout;
use crate::model::time::{DAY_MS, WallTime};

fn generate_id(server: &SimulatedServer, database: usize) -> WallTime {
    server.connect(database).generate_ids(1).unwrap()
}

fn repair(server: &SimulatedServer) -> &'static str {
    get_sqlstate(repair_clock(&server.connect(0)))
}

/// Generates IDs in databases 0 and 1 for 10 s with a clock that is `jump_ms` ahead. Returns the first timestamp.
fn generate_with_clock_ahead(server: &SimulatedServer, jump_ms: i64) -> WallTime {
    server.state().clock += jump_ms;
    let first_timestamp = generate_id(server, 0);
    for _ in 0..10 {
        server.state().advance_time(1000);
        generate_id(server, 0);
        generate_id(server, 1);
    }
    server.state().clock -= jump_ms;
    first_timestamp
}

#[track_caller]
fn assert_ids_match_clock(server: &SimulatedServer) {
    server.state().advance_time(3000);
    for database in 0..3 {
        let timestamp = generate_id(server, database);
        assert_eq!(timestamp, server.state().clock);
    }
}

#[test]
fn repair_survives_crashes_keeps_the_pages_and_skips_the_used_range() {
    run_scenario(|server, connection| {
        let first_future = generate_with_clock_ahead(server, HOUR_MS);
        let last_future = generate_id(server, 0);
        assert_eq!(repair(server), "no error");
        assert_eq!(check_health(connection, &Layout::DEFAULT, 0).id_drift_ms, 0);
        for _ in 0..3 {
            assert_ids_match_clock(server);
            assert!(server.state().page(1).high_water_mark > last_future);
            assert_eq!(repair(server), "55000");
            server.state().crash();
        }
        server.state().clock = first_future - 5000;
        let timestamps = [(); 30].map(|()| {
            server.state().advance_time(700);
            generate_id(server, 1)
        });
        assert!(timestamps.is_sorted() && timestamps[0] < first_future);
        assert!(timestamps.iter().all(|time| !(first_future..=last_future).contains(time)));
        assert_ids_match_clock(server);
    });
}

#[test]
fn repair_covers_later_jumps_idle_periods_and_a_start_with_the_clock_ahead() {
    run_scenario(|server, _| {
        for idle_days in [16, 8, 4, 2, 1] {
            generate_id(server, 0);
            server.state().advance_time(idle_days * DAY_MS);
        }
        generate_id(server, 0);
        for jump_ms in [2 * HOUR_MS, HOUR_MS, 3 * HOUR_MS] {
            server.state().clock += jump_ms;
            server.state().crash();
            for _ in 0..10 {
                generate_id(server, 0);
                server.state().advance_time(20_000);
            }
            server.state().clock -= jump_ms;
            server.state().crash();
            assert_eq!(repair(server), "no error");
            assert_ids_match_clock(server);
        }
    });
}

#[test]
fn repair_is_rejected_if_the_clock_was_set_back_into_used_time() {
    run_scenario(|server, _| {
        generate_with_clock_ahead(server, 0);
        server.state().clock = START;
        let file = server.state().file;
        assert_eq!(repair(server), "55000");
        assert_eq!(server.state().file, file);
        assert_eq!(generate_id(server, 0), START + 10_000);
    });
}

#[test]
fn repair_keeps_the_counters_that_are_not_in_the_future() {
    run_scenario(|server, connection| {
        let (values, _) = connection.allocate(1, &build_generator(&Layout::DEFAULT, 0, 1), 1).unwrap();
        generate_with_clock_ahead(server, HOUR_MS);
        assert_eq!(repair(server), "no error");
        assert_eq!(connection.incarnation.slots[1].counter.peek(), values.end);
    });
}

#[test]
fn restored_mark_shrinks_the_gap_durably() {
    run_scenario(|server, _| {
        generate_with_clock_ahead(server, HOUR_MS);
        let mark = START + HOUR_MS / 2;
        server.state().wal.push(WalRecord::Mark { database: 2, mark, log_cnt: 0 });
        generate_id(server, 2);
        server.state().crash();
        assert_eq!(repair(server), "55000");
        server.state().clock = mark;
        assert_eq!(repair(server), "no error");
    });
}

#[test]
fn promoted_standby_continues_from_the_highest_mark() {
    run_scenario(|server, _| {
        generate_with_clock_ahead(server, HOUR_MS);
        let last_future = generate_id(server, 0);
        assert_eq!(repair(server), "no error");
        server.state().promote();
        assert_eq!(repair(server), "55000");
        assert!(generate_id(server, 2) > last_future);
    });
}

#[test]
fn page_from_before_a_promotion_stays_a_lower_bound_after_a_repair() {
    run_scenario(|server, _| {
        let (mark, log_cnt) = (START + HOUR_MS + 5000, server.state().writer_id(0).0);
        server.state().wal.push(WalRecord::Mark { database: 2, mark, log_cnt });
        server.state().flushed_lsn = 1;
        server.state().promote();
        generate_with_clock_ahead(server, HOUR_MS);
        server.state().crash();
        assert_eq!(repair(server), "no error");
        assert!(generate_id(server, 2) >= mark);
    });
}

#[test]
fn cancelled_repair_changes_nothing() {
    run_scenario(|server, _| {
        generate_with_clock_ahead(server, HOUR_MS);
        let last_future = generate_id(server, 0);
        server.state().cancels_barrier = true;
        assert_ne!(repair(server), "no error");
        assert_eq!(generate_id(server, 0), last_future);
    });
}
