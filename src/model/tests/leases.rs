//! The guarantee of leases, with servers that crash, are cloned and have arbitrary clocks, and a failing registry.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::registry::{RegistryState, Session};
use super::scheduler::{choose_one, random_below, simulate, yield_randomly};
use super::server::{Connection, HOUR_MS, START, SimulatedServer, run_scenario};
use super::{get_sqlstate, parse_layout};
use crate::model::error::{Error, Result};
use crate::model::generator::environment::Clock;
use crate::model::layout::{Generator, Layout};
use crate::model::lease::backend::allocate_leased_range;
use crate::model::lease::state::{LeaseEnvironment, LeaseEvent};
use crate::model::lease::worker::LeaseWorker;
use crate::model::lease_error::LeaseError;
use crate::model::time::MonotonicTime;

const SERVER_COUNT: usize = 3;

struct Scenario {
    servers: [SimulatedServer; SERVER_COUNT],
    registry: Mutex<RegistryState>,
    /// How far the registry's clock is off.
    skew_ms: Mutex<i64>,
    layout: Layout,
    /// The end of each allocated range of counter values, by its node and its start.
    allocated: Mutex<BTreeMap<(u64, u64), u64>>,
    max_ids: Mutex<[i64; SERVER_COUNT]>,
    check_count: &'static AtomicUsize,
}

impl Scenario {
    /// A server's time advances when it sleeps. This advances the other servers and the registry to match.
    fn synchronize_time(&self) {
        let latest = self.servers.iter().map(|server| server.state().elapsed_ms).max().unwrap();
        for server in &self.servers {
            let mut state = server.state();
            let behind = latest - state.elapsed_ms;
            state.advance_time(behind);
        }
        self.registry.lock().unwrap().clock = START + latest + *self.skew_ms.lock().unwrap();
    }

    fn step_worker(&self, server: usize) {
        let connection = self.servers[server].connect(0);
        if connection.is_worker_running() {
            self.synchronize_time();
            LeaseWorker::new(choose_one(&[1000, HOUR_MS]), 0)
                .run_step(&connection, || Ok(Session(&self.registry)));
        }
        yield_randomly();
    }

    fn run_session(&self, server: usize) -> Result<()> {
        let connection = self.servers[server].connect(0);
        for _ in 0..4 {
            let previous_id = self.max_ids.lock().unwrap()[server];
            let get_slot =
                |generator: &Generator| Ok(&connection.incarnation.slots[generator.node_id as usize]);
            let (first, range, generator, _) =
                allocate_leased_range(&connection, &self.layout, choose_one(&[1, 5000]), get_slot)?;
            // The range is cached, as in a backend, and may outlast the lease's renewals.
            let more = range.allocate(&get_slot(&generator)?.counter, &self.layout, choose_one(&[1, 50_000]));
            drop(connection.lock_state()?);
            assert!(generator.to_id(first.start) > previous_id, "an ID is not above {previous_id}");

            for values in [Some(first), more].into_iter().flatten() {
                let times = [values.start, values.end - 1].map(|value| self.layout.to_timestamp(value));
                let leased = self.registry.lock().unwrap().granted.iter().any(|lease| {
                    lease.node.machine as u64 == generator.node_id
                        && lease.start <= times[0]
                        && times[1] < lease.end
                });
                assert!(leased, "{times:?} is outside every lease of node {}", generator.node_id);

                let mut allocated = self.allocated.lock().unwrap();
                let before =
                    allocated.range((generator.node_id, 0)..(generator.node_id, values.end)).next_back();
                assert!(before.is_none_or(|(_, &end)| end <= values.start), "{values:?} repeats {before:?}");
                allocated.insert((generator.node_id, values.start), values.end);
                let max_id = &mut self.max_ids.lock().unwrap()[server];
                *max_id = generator.to_id(values.end - 1).max(*max_id);
                self.check_count.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }

    fn inject_fault(&self) {
        let (server, other) = (random_below(SERVER_COUNT), random_below(SERVER_COUNT));
        self.synchronize_time();
        let (file, mut registry) = (self.servers[other].state().file, self.registry.lock().unwrap());
        let mut state = self.servers[server].state();
        match random_below(12) {
            0..3 => state.advance_time(choose_one(&[400, 2500, 12_000])),
            3 => state.crash(),
            // It is replaced by a copy of any server, which may have been made before that one generated an ID.
            4 => {
                (state.file, state.flushed_lsn) = (file.filter(|_| random_below(2) == 0), 0);
                state.crash();
                self.max_ids.lock().unwrap()[server] = 0;
            }
            5 => state.clock = START + state.elapsed_ms + choose_one(&[0, 0, -HOUR_MS, -4000, 4000, 60_000]),
            6 => *self.skew_ms.lock().unwrap() = choose_one(&[0, 0, -2000, 2000]),
            7 => registry.is_down = !registry.is_down && random_below(2) == 0,
            8 => registry.is_flaky = !registry.is_flaky,
            9 => registry.replicate(),
            _ => _ = registry.fail_over(),
        }
    }
}

#[test]
fn ids_are_unique_across_holders_and_increase_on_each_server() {
    let check_count: &AtomicUsize = Box::leak(Box::default());
    simulate(400, move || {
        let scenario = &Scenario {
            servers: std::array::from_fn(|_| SimulatedServer::new()),
            registry: Mutex::new(RegistryState::new(8, choose_one(&[10_000, 100_000]))),
            skew_ms: Mutex::default(),
            layout: parse_layout(choose_one(&[
                r#"{"sequence_bits": 2}"#,
                r#"{"sequence_bits": 2, "tick_ms": 30}"#,
            ])),
            allocated: Mutex::default(),
            max_ids: Mutex::default(),
            check_count,
        };
        let (clients, is_injection_done) = (&AtomicUsize::new(2 * SERVER_COUNT), &AtomicBool::new(false));
        shuttle::thread::scope(|threads| {
            for server in 0..SERVER_COUNT {
                threads.spawn(move || {
                    while clients.load(Relaxed) > 0 {
                        scenario.step_worker(server);
                    }
                });
            }
            for client in 0..2 * SERVER_COUNT {
                threads.spawn(move || {
                    while !is_injection_done.load(Relaxed) {
                        // The simulation reports a server crash as the first of these.
                        match scenario.run_session(client % SERVER_COUNT) {
                            Ok(()) | Err(Error::SharedMemoryVersion | Error::NoLease(_)) => {}
                            Err(error) => panic!("{error}"),
                        }
                    }
                    clients.fetch_sub(1, Relaxed);
                });
            }
            for _ in 0..16 {
                (0..random_below(60)).for_each(|_| yield_randomly());
                scenario.inject_fault();
            }
            is_injection_done.store(true, Relaxed);
        });
    });
    assert!(check_count.load(Relaxed) > 20_000, "too few allocations were checked: {check_count:?}");
}

/// Runs the lease worker while the server and its registry advance by `ms`.
fn run_worker(server: &SimulatedServer, connection: &Connection, registry: &Mutex<RegistryState>, ms: i64) {
    let end = connection.read_monotonic_clock() + ms;
    while connection.read_monotonic_clock() < end {
        registry.lock().unwrap().clock = START + connection.read_monotonic_clock().0;
        let wait_ms = LeaseWorker::new(HOUR_MS, 0).run_step(connection, || Ok(Session(registry)));
        server.state().advance_time(wait_ms);
    }
}

#[test]
fn renewal_errors_and_recoveries_are_logged_once_and_a_lost_lease_is_replaced() {
    run_scenario(|server, connection| {
        let registry = Mutex::new(RegistryState::new(8, 10_000));
        connection.update_lease_state(|state, _| state.first_request_at.replace(Some(MonotonicTime(0))));
        for (is_down, ms) in [(false, 60_000), (true, 3000), (false, 3000), (true, 60_000), (false, 3000)] {
            registry.lock().unwrap().is_down = is_down;
            run_worker(server, connection, &registry, ms);
        }
        let describe = |event: &LeaseEvent| match event {
            LeaseEvent::Granted(lease) => format!("node {}", lease.node.machine),
            LeaseEvent::Failing(_) => "failing".into(),
            LeaseEvent::Recovered => "recovered".into(),
        };
        let log: Vec<_> = server.state().lease_log.iter().map(describe).collect();
        assert_eq!(log, ["node 0", "failing", "recovered", "failing", "node 1", "recovered"]);
    });
}

#[test]
fn generation_without_a_worker_times_out_within_five_seconds() {
    run_scenario(|_, connection| {
        let result =
            allocate_leased_range(connection, &Layout::DEFAULT, 1, |_| Ok(&connection.incarnation.slots[0]));
        assert!(matches!(&result, Err(Error::NoLease(error)) if **error == LeaseError::TimedOut));
        assert_eq!(
            (get_sqlstate(result), connection.read_monotonic_clock() < MonotonicTime(5000)),
            ("55000", true)
        );
    });
}
