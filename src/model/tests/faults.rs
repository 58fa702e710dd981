//! The uniqueness guarantee, under crashes, failovers, restores, clock steps and repairs between any two steps of any
//! backend.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::build_generator;
use super::parse_layout;
use super::scheduler::{choose_one, random_below, simulate, yield_randomly};
use super::server::{HOUR_MS, START, SimulatedServer, State, WalRecord};
use crate::model::error::{Error, Result};
use crate::model::generator::mark_file::MarkFile;
use crate::model::generator::repair::repair_clock;
use crate::model::layout::Generator;
use crate::model::time::WallTime;

const DATABASES: usize = 3;

/// For one generator: the lowest value that a new allocation may return, and the ranges allocated so far.
#[derive(Default)]
struct History {
    server: u64,
    databases: [u64; DATABASES],
    allocated: BTreeMap<u64, u64>,
}

struct Scenario {
    server: SimulatedServer,
    generators: [Generator; 2],
    histories: Mutex<[History; 2]>,
    clocks: Clocks,
    check_count: &'static AtomicUsize,
    /// Each state that the file has been seen in, for a standby or a snapshot to have.
    files: Mutex<Vec<Option<MarkFile>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Clocks {
    /// Never stepped, and within a second of each other.
    Correct,
    Arbitrary,
    /// Jump forward and are corrected, while a backend runs repairs. IDs must then be unique, but need not increase.
    Repaired,
}

impl Scenario {
    /// Runs a few statements, until the server crashes.
    fn run_session(&self, database: usize) -> Result<()> {
        let connection = self.server.connect(database);
        let barrier = &connection.incarnation.barrier;
        connection.register_for_barriers();
        for _ in 0..4 {
            let slot = random_below(2);
            let (generator, counter) = (&self.generators[slot], &connection.incarnation.slots[slot].counter);
            let get_min_value =
                |select: fn(&History, usize) -> u64| select(&self.histories.lock().unwrap()[slot], database);
            connection.statement_start.set(connection.lock_state()?.clock);
            let mut min_value =
                get_min_value(|history, database| history.server.max(history.databases[database]));
            min_value = min_value.max(generator.layout.to_counter_value(connection.statement_start.get()));

            let cached_tick = barrier.read_tick();
            let (values, range) = connection.allocate(slot, generator, choose_one(&[1, 1, 50, 5000]))?;
            let mut next_values = Some(values);
            while let Some(values) = next_values {
                let mut state = connection.lock_state()?;
                self.record_allocation(slot, database, &values, min_value);
                let drift_ms = generator.layout.to_timestamp(values.end - 1) - state.clock;
                assert!(
                    self.clocks != Clocks::Correct || drift_ms <= 1000,
                    "an ID is {drift_ms} ms ahead of a correct clock"
                );
                if random_below(2) == 0 {
                    state.wal.push(WalRecord::Row { database, slot, value: values.end - 1 });
                    state.flushed_lsn = state.wal.len();
                }
                drop(state);
                // The range is cached, as in a backend.
                min_value = min_value.max(get_min_value(|history, _| history.server));
                connection.check_interrupts();
                let is_valid = barrier.read_tick() == cached_tick;
                yield_randomly();
                next_values = (is_valid && random_below(2) == 0)
                    .then(|| range.allocate(counter, &generator.layout, choose_one(&[1, 5000])))
                    .flatten();
            }
        }
        Ok(())
    }

    fn record_allocation(&self, slot: usize, database: usize, values: &Range<u64>, min_value: u64) {
        let history = &mut self.histories.lock().unwrap()[slot];
        assert!(values.start >= min_value, "{values:?} is below {min_value}");
        let before = history.allocated.range(..values.end).next_back();
        assert!(before.is_none_or(|(_, &end)| end <= values.start), "{values:?} repeats {before:?}");
        history.allocated.insert(values.start, values.end);
        if self.clocks != Clocks::Repaired {
            history.server = history.server.max(values.end);
            history.databases[database] = history.databases[database].max(values.end);
        }
        self.check_count.fetch_add(1, Relaxed);
    }

    /// The histories are never reset: every ID that any client saw counts, even if no record of it survives.
    fn inject_fault_with_correct_clocks(&self) {
        let (mut state, mut files) = (self.server.state(), self.files.lock().unwrap());
        files.push(state.file);
        match random_below(10) {
            0..3 => state.advance_time(choose_one(&[1, 400, 1100, 2500])),
            3 | 4 => state.crash(),
            // A standby that lags by any amount, or a snapshot of any age, takes over instantly.
            5..9 => {
                state.flushed_lsn = random_below(state.flushed_lsn + 1);
                (state.file, state.clock) =
                    (choose_one(&files), START + state.elapsed_ms - choose_one(&[0, 1000]));
                if random_below(2) == 0 { state.promote() } else { state.crash() }
            }
            _ => {
                let mark = state.clock + choose_one(&[-HOUR_MS, 2000, 5000]);
                state.wal.push(WalRecord::Mark { database: random_below(DATABASES), mark, log_cnt: 0 });
            }
        }
    }

    fn inject_fault_with_arbitrary_clocks(&self) {
        let (mut state, mut histories) = (self.server.state(), self.histories.lock().unwrap());
        match random_below(10) {
            0..3 => state.advance_time(choose_one(&[1, 400, 1100, 2500])),
            3..5 => state.clock += choose_one(&[-HOUR_MS, -5000, -5000, -20, 5000, HOUR_MS]),
            5 | 6 => state.crash(),
            // Without the file, each database still stays above all of its IDs.
            7 => {
                state.crash();
                state.file = None;
                for history in &mut *histories {
                    *history = History { databases: history.databases, ..History::default() };
                }
            }
            // A standby that has no file and has a slow clock takes over.
            8 => {
                (state.file, state.clock) = (None, state.clock - choose_one(&[5000, 20_000]));
                fail_over(&mut state, &mut histories);
            }
            // A dump arrives from a server whose clock was ahead.
            _ => {
                let min_mark = state.file_mark().max(state.clock);
                self.restore_dump(&mut state, &mut histories, min_mark);
            }
        }
    }

    /// The jumps are short, so that the clock often reaches the timestamps that were used while it was ahead.
    fn inject_fault_between_repairs(&self) {
        let (mut state, mut histories) = (self.server.state(), self.histories.lock().unwrap());
        let mut files = self.files.lock().unwrap();
        files.push(state.file);
        state.cancels_barrier = random_below(8) == 0;
        match random_below(20) {
            0..5 => state.advance_time(choose_one(&[400, 2500, 10_000, 20_000])),
            5..10 => state.clock += choose_one(&[20_000, 20_000, 40_000]),
            10..16 => state.clock = START + state.elapsed_ms - choose_one(&[0, 0, 0, 10_000]),
            16 | 17 => state.crash(),
            18 => {
                state.file = choose_one(&files);
                fail_over(&mut state, &mut histories);
            }
            _ => {
                let min_mark = state.clock;
                self.restore_dump(&mut state, &mut histories, min_mark);
            }
        }
    }

    fn restore_dump(&self, state: &mut State, histories: &mut [History; 2], min_mark: WallTime) {
        let (database, slot) = (random_below(DATABASES), random_below(2));
        let mark = state.page(database).high_water_mark.max(min_mark) + choose_one(&[1, 10_000]);
        let end = self.generators[slot].layout.to_counter_value_ceil(mark);
        state.wal.push(WalRecord::Mark { database, mark, log_cnt: 0 });
        state.accept_future_mark = random_below(2) == 0;
        state.wal.push(WalRecord::Row { database, slot, value: end - 1 });
        state.flushed_lsn = state.wal.len();
        histories[slot].databases[database] = end;
    }
}

/// A standby that lags takes over. Only its rows count.
fn fail_over(state: &mut State, histories: &mut [History; 2]) {
    state.flushed_lsn -= random_below(state.flushed_lsn.min(4) + 1);
    state.promote();
    *histories = Default::default();
    for record in &state.wal {
        if let &WalRecord::Row { database, slot, value } = record {
            histories[slot].databases[database] = histories[slot].databases[database].max(value + 1);
        }
    }
}

fn simulate_faults(clocks: Clocks) {
    let check_count: &AtomicUsize = Box::leak(Box::default());
    let repair_count: &AtomicUsize = Box::leak(Box::default());
    let (schedule_count, fault_count) = if clocks == Clocks::Repaired { (300, 20) } else { (1500, 12) };
    simulate(schedule_count, move || {
        // Four IDs a tick, so that bursts reach the rate limit and the high-water mark.
        let layouts =
            [r#"{"sequence_bits": 2}"#, r#"{"sequence_bits": 2, "tick_ms": 30, "epoch": 315532800007}"#];
        let generators = layouts.map(|text| build_generator(&parse_layout(text), 0, 0));
        let scenario = &Scenario {
            server: SimulatedServer::new(),
            generators,
            histories: Mutex::default(),
            clocks,
            check_count,
            files: Mutex::new(vec![None]),
        };
        scenario.server.state().disk_ms = choose_one(&[0, 0, 700, 3000]);
        shuttle::thread::scope(|threads| {
            for backend in 0..5 {
                threads.spawn(move || {
                    for _ in 0..4 {
                        if let Err(error) = scenario.run_session(backend % DATABASES) {
                            // The simulation reports a server crash as the first of these.
                            let expected =
                                matches!(error, Error::SharedMemoryVersion | Error::MarkTooFarAhead { .. });
                            assert!(expected, "{error}");
                        }
                    }
                });
            }
            if clocks == Clocks::Repaired {
                threads.spawn(move || {
                    for _ in 0..60 {
                        let result = repair_clock(&scenario.server.connect(random_below(DATABASES)));
                        repair_count.fetch_add(result.is_ok().into(), Relaxed);
                    }
                });
            }
            for _ in 0..fault_count {
                (0..random_below(60)).for_each(|_| yield_randomly());
                match clocks {
                    Clocks::Correct => scenario.inject_fault_with_correct_clocks(),
                    Clocks::Arbitrary => scenario.inject_fault_with_arbitrary_clocks(),
                    Clocks::Repaired => scenario.inject_fault_between_repairs(),
                }
            }
        });
    });
    assert!(
        check_count.load(Relaxed) > 25 * schedule_count,
        "too few allocations were checked: {check_count:?}"
    );
    assert!(
        clocks != Clocks::Repaired || repair_count.load(Relaxed) > 150,
        "too few repairs: {repair_count:?}"
    );
}

#[test]
fn with_correct_clocks_no_id_repeats_whatever_a_failover_loses() {
    simulate_faults(Clocks::Correct);
}

#[test]
fn with_arbitrary_clocks_ids_stay_above_those_of_the_server_and_its_rows() {
    simulate_faults(Clocks::Arbitrary);
}

#[test]
fn with_repairs_no_id_repeats_and_ids_stay_above_foreign_rows() {
    simulate_faults(Clocks::Repaired);
}
