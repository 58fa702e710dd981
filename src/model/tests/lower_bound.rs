//! The lower bound: after a restart or a promotion, with high-water marks that users set, and on a copy.

use super::build_generator;
use super::server::{HOUR_MS, START, SimulatedServer, WalRecord, run_scenario};
use super::{get_sqlstate, parse_layout};
use crate::model::generator::writer_id::{Writer, WriterId};
use crate::model::generator::{health, high_water_mark};
use crate::model::layout::Layout;
use crate::model::time::{DAY_MS, WallTime};

fn setval(server: &SimulatedServer, database: usize, mark: WallTime) {
    server.state().wal.push(WalRecord::Mark { database, mark, log_cnt: 0 });
}

fn replicate_mark(server: &SimulatedServer, database: usize, mark: WallTime) {
    let mut state = server.state();
    let log_cnt = state.writer_id(0).0;
    state.wal.push(WalRecord::Mark { database, mark, log_cnt });
}

/// Generates one ID, and returns how long that took and how far the ID is ahead of the clock.
fn measure_wait_and_drift(server: &SimulatedServer, database: usize) -> (i64, i64) {
    let start_ms = server.state().elapsed_ms;
    let time = server.connect(database).generate_ids(1).unwrap();
    let state = server.state();
    (state.elapsed_ms - start_ms, time - state.clock)
}

#[test]
fn only_the_first_id_after_a_start_waits() {
    run_scenario(|server, _| {
        assert_eq!(measure_wait_and_drift(server, 0), (0, 0));
        server.connect(0).generate_ids(4096 * 3000).unwrap();
        server.state().crash();
        let (wait_ms, drift_ms) = measure_wait_and_drift(server, 1);
        assert!((1000..=2001).contains(&wait_ms) && drift_ms < 1000, "{wait_ms} {drift_ms}");

        server.state().crash();
        server.state().advance_time(3000);
        assert_eq!(measure_wait_and_drift(server, 0), (0, 0));
    });
}

#[test]
fn clean_start_without_the_file_is_not_a_new_cluster() {
    run_scenario(|server, _| {
        server.state().file = None;
        assert_eq!(measure_wait_and_drift(server, 0), (1001, 999));
    });
}

#[test]
fn lower_bound_far_ahead_of_the_clock_is_used_without_waiting() {
    run_scenario(|server, connection| {
        connection.generate_ids(1).unwrap();
        server.state().clock -= HOUR_MS;
        server.state().crash();
        assert_eq!(server.connect(0).generate_ids(4096 * 1000).unwrap(), START + 2999);
        assert_eq!(server.state().elapsed_ms, 0);
    });
}

#[test]
fn startup_time_in_the_future_is_ignored() {
    run_scenario(|server, _| {
        server.state().clock += 400 * DAY_MS;
        server.state().crash();
        server.state().clock = START;
        assert_eq!(measure_wait_and_drift(server, 0), (1001, 999));
    });
}

#[test]
fn near_user_mark_delays_only_its_database() {
    run_scenario(|server, connection| {
        connection.generate_ids(1).unwrap();
        for ahead in [0, 5000].repeat(20) {
            let mark = server.state().file_mark() + ahead;
            setval(server, 1, mark);
            assert_eq!(measure_wait_and_drift(server, 0), (0, 0));
            assert_eq!(server.connect(1).generate_ids(1).unwrap(), mark + 1000);
            assert_eq!(measure_wait_and_drift(server, 0), (0, 0));
        }
    });
}

#[test]
fn user_mark_with_clock_behind_has_bounded_wait_and_drift() {
    run_scenario(|server, connection| {
        connection.generate_ids(1).unwrap();
        server.state().clock -= HOUR_MS;
        for _ in 0..20 {
            let mark = server.state().file_mark() + 5000;
            setval(server, 1, mark);
            let (wait_ms, drift_ms) = measure_wait_and_drift(server, 1);
            assert!(wait_ms <= 11_000 && drift_ms <= HOUR_MS, "{wait_ms} {drift_ms}");
        }
    });
}

#[test]
fn far_user_mark_stops_only_its_database_until_reached_or_accepted() {
    run_scenario(|server, connection| {
        setval(server, 1, START + 5001);
        assert_eq!(get_sqlstate(server.connect(1).generate_ids(1)), "55000");
        server.state().advance_time(1);
        assert_eq!(measure_wait_and_drift(server, 1), (6000, 0));

        setval(server, 1, START + 400 * DAY_MS);
        assert_eq!(get_sqlstate(server.connect(1).generate_ids(1)), "55000");
        assert_eq!(connection.generate_ids(1).unwrap(), START + 6001);
        server.state().accept_future_mark = true;
        assert_eq!(server.connect(1).generate_ids(1).unwrap(), START + 400 * DAY_MS);

        server.state().accept_future_mark = false;
        setval(server, 2, START + 400 * DAY_MS);
        assert_eq!(server.connect(2).generate_ids(1).unwrap(), START + 400 * DAY_MS);
    });
}

#[test]
fn long_ticks_do_not_increase_the_mark_drift() {
    run_scenario(|server, connection| {
        let generator =
            build_generator(&parse_layout(r#"{"tick_ms": 50, "sequence_bits": 0, "time_bits": 39}"#), 0, 0);
        for _ in 0..200 {
            connection.allocate(1, &generator, 1).unwrap();
            let state = server.state();
            assert!(state.file_mark() < state.clock + 3000);
        }
    });
}

#[test]
fn mark_of_another_incarnation_is_accepted_up_to_a_day_ahead() {
    run_scenario(|server, _| {
        replicate_mark(server, 0, START + 4000);
        assert_eq!(measure_wait_and_drift(server, 0), (3001, 999));
        replicate_mark(server, 0, START + DAY_MS);
        assert_eq!(server.connect(0).generate_ids(1).unwrap(), START + DAY_MS);
        replicate_mark(server, 0, START + 2 * DAY_MS);
        assert_eq!(get_sqlstate(server.connect(0).generate_ids(1)), "55000");
    });
}

#[test]
fn each_copy_is_rejected_until_confirmed() {
    run_scenario(|server, _| {
        // The second copy has no file, so only its pages show where it came from.
        for keeps_file in [true, false, true] {
            let max_timestamp = [0, 1].map(|database| server.connect(database).generate_ids(1).unwrap())[1];
            let mut state = server.state();
            state.crash();
            (state.system, state.file) = (state.system + 1, state.file.filter(|_| keeps_file));
            drop(state);
            assert_eq!(server.connect(2).generate_ids(1).is_err(), keeps_file);
            assert_eq!(get_sqlstate(server.connect(0).generate_ids(1)), "55000");

            high_water_mark::confirm_node(&server.connect(0)).unwrap();
            assert!(server.connect(0).generate_ids(1).unwrap() > max_timestamp);
            // Database 1 still has the source's writer ID.
            server.state().crash();
        }
    });
}

#[test]
fn writer_id_distinguishes_incarnations_and_systems_within_a_major_version() {
    let ours = WriterId::new(18, 7, 1);
    let writers = [(18, 7, 1), (18, 7, 2), (18, 8, 1), (17, 8, 1)].map(|(version, system, incarnation)| {
        ours.identify_writer(WriterId::new(version, system, incarnation).0)
    });
    assert_eq!(
        writers,
        [Writer::ThisIncarnation, Writer::OtherIncarnation, Writer::OtherSystem, Writer::OtherIncarnation]
    );
    assert_eq!([0, 32].map(|log_cnt| ours.identify_writer(log_cnt)), [Writer::User; 2]);
}

#[test]
fn health_predicts_generation_without_side_effects() {
    run_scenario(|server, connection| {
        connection.generate_ids(1).unwrap();
        server.state().clock -= HOUR_MS;
        server.state().crash();
        setval(server, 1, START + HOUR_MS);
        let check_health = |database| {
            let health = health::check_health(&server.connect(database), &Layout::DEFAULT, 0);
            (health.id_drift_ms, health.mark_drift_ms, get_sqlstate(health.error.map_or(Ok(()), Err)))
        };
        assert_eq!(check_health(0), (HOUR_MS + 2000, HOUR_MS + 2000, "no error"));
        assert_eq!(check_health(1), (HOUR_MS + 2000, 2 * HOUR_MS, "55000"));
        assert_eq!(server.state().file_write_count, 1);
        assert_eq!(measure_wait_and_drift(server, 0), (0, HOUR_MS + 2000));
    });
}
