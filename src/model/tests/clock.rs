//! Clock handling and renewal of the high-water mark, with one connection at a time.

use super::build_generator;
use super::server::{HOUR_MS, START, run_scenario};
use super::{get_sqlstate, parse_layout};
use crate::model::generator::clock_monitor::ClockEvent;
use crate::model::generator::high_water_mark;
use crate::model::layout::Layout;
use crate::model::time::{DAY_MS, WallTime};

#[test]
fn long_burst_runs_at_full_rate_with_maximum_drift_and_renews_mark_every_second() {
    run_scenario(|server, connection| {
        let max_timestamp = connection.generate_ids(4096 * 11_000).unwrap();
        let state = server.state();
        assert_eq!((state.clock - START, max_timestamp - state.clock), (10_000, 999));
        assert!((10..=12).contains(&state.file_write_count), "{}", state.file_write_count);
        assert_eq!(state.log, []);
    });
}

#[test]
fn clock_set_back_keeps_the_rate_and_is_logged_once() {
    run_scenario(|server, connection| {
        connection.generate_ids(4096 * 1000).unwrap();
        server.state().clock -= HOUR_MS;
        assert_eq!(connection.generate_ids(4096 * 3000).unwrap(), START + 3999);
        assert_eq!(server.state().elapsed_ms, 3000);

        // A generator that is not ahead does not log that the clock has caught up.
        connection.allocate(1, &build_generator(&Layout::DEFAULT, 0, 1), 1).unwrap();
        assert!(matches!(server.state().log[..], [ClockEvent::FellBehind { .. }]));

        // Once the clock has caught up, the maximum drift is 1 s again.
        server.state().advance_time(2 * HOUR_MS);
        assert_eq!(connection.generate_ids(4096 * 2000).unwrap() - server.state().clock, 999);
        assert!(matches!(server.state().log[..], [ClockEvent::FellBehind { .. }, ClockEvent::CaughtUp]));
    });
}

#[test]
fn id_is_not_older_than_its_statement() {
    run_scenario(|_, connection| {
        connection.statement_start.set(START + 3);
        assert_eq!(connection.generate_ids(1).unwrap(), START + 3);
    });
}

#[test]
fn crash_loop_with_clock_behind_has_bounded_drift() {
    run_scenario(|server, _| {
        server.connect(0).generate_ids(1).unwrap();
        server.state().clock -= HOUR_MS;
        for _ in 0..50 {
            let drift_ms = server.connect(0).generate_ids(10).unwrap() - server.state().clock;
            assert!(drift_ms <= HOUR_MS + 2000, "{drift_ms}");
            server.state().crash();
            server.state().advance_time(200);
        }
    });
}

#[test]
fn statement_writes_the_file_once_on_a_slow_disk_and_the_next_has_no_grace_period() {
    run_scenario(|server, connection| {
        for disk_ms in [700, 1100, 3000, 60_000] {
            server.state().advance_time(3000);
            let statement_start = server.state().clock;
            connection.statement_start.set(statement_start);
            (server.state().disk_ms, server.state().file_write_count) = (disk_ms, 0);
            for _ in 0..1000 {
                assert_eq!(connection.generate_ids(1).unwrap(), statement_start);
                server.state().advance_time(1);
            }
            assert_eq!(server.state().file_write_count, 1);
        }
    });
}

#[test]
fn long_statement_waits_for_a_slow_disk_for_a_fifth_of_its_time_and_its_ids_follow_the_clock() {
    run_scenario(|server, connection| {
        server.state().disk_ms = 1000;
        for _ in 0..800 {
            let timestamp = connection.generate_ids(1).unwrap();
            assert!(server.state().clock - timestamp <= 10_000);
            server.state().advance_time(100);
        }
        assert_eq!(server.state().elapsed_ms, 100_000);
    });
}

#[test]
fn busy_databases_share_file_writes() {
    run_scenario(|server, _| {
        let connections = [0, 1, 2].map(|database| server.connect(database));
        for step in 0..300 {
            connections[step % 3].generate_ids(1).unwrap();
            server.state().advance_time(33);
        }
        assert_eq!(server.state().file_write_count, 10);
    });
}

#[test]
fn clock_outside_the_layout_fails_without_side_effects() {
    run_scenario(|server, connection| {
        server.state().accept_future_mark = true;
        for clock in [Layout::DEFAULT.epoch - 1, Layout::DEFAULT.end()] {
            server.state().clock = clock;
            assert_eq!(get_sqlstate(connection.generate_ids(1)), "2200H");
            assert!(server.state().wal.is_empty());
            assert_eq!(server.state().file_write_count, 0);
        }
        server.state().clock = START;
        assert_eq!(connection.generate_ids(1).unwrap(), START);
        // With an earlier ID to continue from, a clock before the epoch is no error.
        server.state().clock = WallTime(0);
        assert_eq!(connection.generate_ids(1).unwrap(), START);
    });
}

#[test]
fn layout_is_used_to_its_last_id_without_wrapping() {
    run_scenario(|_, connection| {
        let layout = parse_layout(&format!(r#"{{"epoch": "{START}", "time_bits": 3, "sequence_bits": 1}}"#));
        let generator = build_generator(&layout, 31, 31);
        let (values, _) = connection.allocate(0, &generator, 100).unwrap();
        assert_eq!(generator.to_id(values.end - 1), layout.last_id());
        assert_eq!(get_sqlstate(connection.allocate(0, &generator, 1)), "2200H");
    });
}

#[test]
fn clock_jump_is_rejected_without_side_effects() {
    run_scenario(|server, connection| {
        // Both before the incarnation's first ID and after it.
        for _ in 0..2 {
            let read_marks = || {
                let state = server.state();
                (state.file, state.page(0))
            };
            let before = read_marks();
            server.state().clock += 31 * DAY_MS;
            assert_eq!(get_sqlstate(connection.generate_ids(1)), "55000");
            assert_eq!(get_sqlstate(connection.generate_ids(1)), "55000");
            assert_eq!(read_marks(), before);
            server.state().clock = START;
            assert_eq!(connection.generate_ids(1).unwrap(), START);
        }
    });
}

#[test]
fn idle_time_clock_correction_acceptance_and_restart_are_not_jumps() {
    run_scenario(|server, connection| {
        let assert_id_matches_clock = || {
            let time = server.connect(0).generate_ids(1).unwrap();
            assert_eq!(time, server.state().clock);
        };
        server.state().advance_time(90 * DAY_MS);
        assert_id_matches_clock();
        server.state().clock += 29 * DAY_MS;
        assert_id_matches_clock();

        // After the restart, only the file records the expected time.
        server.state().clock -= 400 * DAY_MS;
        connection.generate_ids(1).unwrap();
        server.state().crash();
        server.connect(0).generate_ids(1).unwrap();
        server.state().clock += 401 * DAY_MS;
        assert_id_matches_clock();

        server.state().clock += 400 * DAY_MS;
        server.state().accept_future_mark = true;
        assert_id_matches_clock();
        server.state().accept_future_mark = false;
        assert_id_matches_clock();

        server.state().clock += 400 * DAY_MS;
        server.state().crash();
        server.state().advance_time(5000);
        assert_id_matches_clock();
    });
}

#[test]
fn new_page_covers_earlier_ids_without_raising_the_lower_bound() {
    run_scenario(|server, connection| {
        let max_timestamp = connection.generate_ids(1).unwrap();
        high_water_mark::initialize_page(&server.connect(1)).unwrap();
        assert!(server.state().page(1).high_water_mark > max_timestamp);
        assert_eq!(server.connect(1).generate_ids(1).unwrap(), max_timestamp);
    });
}
