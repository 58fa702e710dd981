//! Tickets on a simulated server, with concurrent `nextval`, evictions and power failures.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use shuttle::sync::atomic::AtomicU64;

use super::get_sqlstate;
use super::scheduler::{choose_one, random_below, simulate, yield_randomly};
use crate::model::counter::Counter;
use crate::model::error::{Error, Result};
use crate::model::tickets::table::{Block, FileId, SequencePage, Table};
use crate::model::tickets::{
    SequenceDefinition, TicketEnvironment, TicketRequest, WritePage, allocate_tickets,
};
use crate::model::time::MonotonicTime;

const SLOT_COUNT: usize = 16;

struct Incarnation {
    table: Mutex<Vec<Block>>,
    counters: Vec<Counter<AtomicU64>>,
    page_locks: [shuttle::sync::Mutex<()>; 7],
}

impl Incarnation {
    fn new() -> Arc<Self> {
        let counters = (0..SLOT_COUNT).map(|_| Counter::default()).collect();
        Arc::new(Self {
            table: vec![Block::default(); SLOT_COUNT].into(),
            counters,
            page_locks: Default::default(),
        })
    }
}

struct State {
    incarnation: Arc<Incarnation>,
    wal: Vec<(FileId, i64)>,
    flushed_lsn: usize,
    elapsed_ms: i64,
    /// How long a flush of WAL takes.
    disk_ms: i64,
    flush_count: usize,
}

struct Connection<'a> {
    server: &'a Mutex<State>,
    incarnation: Arc<Incarnation>,
    sequence: SequenceDefinition,
}

fn start_server() -> Mutex<State> {
    Mutex::new(State {
        incarnation: Incarnation::new(),
        wal: Vec::new(),
        flushed_lsn: 0,
        elapsed_ms: 1,
        disk_ms: 0,
        flush_count: 0,
    })
}

fn connect(server: &Mutex<State>, file: FileId, step: i64, bound: i64) -> Connection<'_> {
    Connection {
        server,
        incarnation: server.lock().unwrap().incarnation.clone(),
        sequence: SequenceDefinition { file, step, bound },
    }
}

impl Connection<'_> {
    fn check_alive(&self) -> Result<()> {
        yield_randomly();
        Arc::ptr_eq(&self.server.lock().unwrap().incarnation, &self.incarnation)
            .then_some(())
            .ok_or(Error::SharedMemoryVersion)
    }

    /// A new sequence starts at its step.
    fn page(&self) -> SequencePage {
        let wal = &self.server.lock().unwrap().wal;
        match wal.iter().rposition(|&(file, _)| file == self.sequence.file) {
            Some(index) => SequencePage { last_value: wal[index].1, is_called: true, lsn: index as u64 + 1 },
            None => SequencePage { last_value: self.sequence.step, is_called: false, lsn: 0 },
        }
    }

    fn allocate(&self, amount: TicketRequest) -> Result<i64> {
        allocate_tickets(self, amount).map(|(first, _)| first)
    }

    fn nextval(&self) -> Result<i64> {
        let next = |page: SequencePage| page.last_value + if page.is_called { self.sequence.step } else { 0 };
        let page = self.with_page(|page, write| write(next(page)))?;
        self.flush_wal(page.lsn).map(|()| page.last_value)
    }
}

impl TicketEnvironment for Connection<'_> {
    type Atomic = AtomicU64;

    fn definition(&self) -> &SequenceDefinition {
        &self.sequence
    }

    fn name(&self) -> String {
        "s".into()
    }

    fn read_monotonic_clock(&self) -> MonotonicTime {
        let mut state = self.server.lock().unwrap();
        state.elapsed_ms += 1;
        MonotonicTime(state.elapsed_ms)
    }

    fn with_page<R>(&self, action: impl FnOnce(SequencePage, WritePage) -> R) -> Result<R> {
        let _guard = self.incarnation.page_locks[self.sequence.file[1] as usize % 7].lock().unwrap();
        self.check_alive()?;
        Ok(action(self.page(), &mut |last_value| {
            if self.check_alive().is_ok() {
                self.server.lock().unwrap().wal.push((self.sequence.file, last_value));
            }
            self.page()
        }))
    }

    fn with_table<R>(&self, action: impl FnOnce(&mut Table) -> R) -> R {
        // The counters yield too, so waiting for the lock must let its holder run.
        loop {
            yield_randomly();
            if let Ok(mut table) = self.incarnation.table.try_lock() {
                return action(&mut table);
            }
        }
    }

    fn counter(&self, slot: usize) -> &Counter<AtomicU64> {
        &self.incarnation.counters[slot]
    }

    fn flush_wal(&self, lsn: u64) -> Result<()> {
        self.check_alive()?;
        let mut state = self.server.lock().unwrap();
        if state.flushed_lsn < lsn as usize {
            state.flushed_lsn = lsn as usize;
            state.flush_count += 1;
            state.elapsed_ms += state.disk_ms;
        }
        Ok(())
    }
}

/// For each sequence: the numbers allocated, and the maximum ticket.
type History = Mutex<HashMap<FileId, (BTreeSet<i64>, i64)>>;

static CHECK_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The only error that a connection may get is a server crash.
fn assert_ok_or_crash<T>(result: Result<T>) {
    if let Err(error) = result {
        assert!(matches!(error, Error::SharedMemoryVersion), "{error}");
    }
}

fn run_session(connection: &Connection, history: &History) -> Result<()> {
    let file = connection.sequence.file;
    let get_max_ticket = || history.lock().unwrap().entry(file).or_default().1;
    let record = |number: i64, previous_max: Option<i64>| {
        connection.check_alive().map(|()| {
            let mut history = history.lock().unwrap();
            let (allocated, max_ticket) = history.entry(file).or_default();
            assert!(number % 3 == 0 && allocated.insert(number), "{number} is repeated or off the step");
            if let Some(previous_max) = previous_max {
                assert!(number > previous_max, "ticket {number} came after {previous_max}");
                *max_ticket = number.max(*max_ticket);
                CHECK_COUNT.fetch_add(1, Relaxed);
            }
        })
    };
    for _ in 0..random_below(12) {
        let previous_max = get_max_ticket();
        match random_below(12) {
            0 => record(connection.nextval()?, None)?,
            1 => {
                let first = connection.allocate(TicketRequest::Range(4))?;
                (0..4).try_for_each(|index| record(first + 3 * index, Some(previous_max)))?;
            }
            _ => {
                let (number, range) = allocate_tickets(connection, TicketRequest::One)?;
                record(number, Some(previous_max))?;
                for _ in 0..random_below(6) {
                    let previous_max = get_max_ticket();
                    let Some(number) = range.allocate(connection.counter(range.slot), 1) else { break };
                    record(number, Some(previous_max))?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn tickets_are_unique_and_increasing_under_faults() {
    // More sequences than there are shared slots.
    let files: Vec<FileId> = (1..=SLOT_COUNT as u32 + 4).map(|number| [1, number]).collect();
    simulate(150, move || {
        let (server, history) = (&start_server(), &History::default());
        server.lock().unwrap().disk_ms = choose_one(&[0, 0, 100]);
        shuttle::thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| {
                    (0..6).for_each(|_| {
                        assert_ok_or_crash(run_session(
                            &connect(server, choose_one(&files[..2]), 3, i64::MAX),
                            history,
                        ))
                    })
                });
            }
            threads.spawn(|| {
                for &file in files[2..].iter().cycle().take(60) {
                    assert_ok_or_crash(connect(server, file, 3, i64::MAX).allocate(TicketRequest::One));
                }
            });
            for _ in 0..2 {
                (0..random_below(600)).for_each(|_| yield_randomly());
                let incarnation = Incarnation::new();
                let state = &mut *server.lock().unwrap();
                state.wal.truncate(state.flushed_lsn);
                state.incarnation = incarnation;
            }
        });
    });
    assert!(CHECK_COUNT.load(Relaxed) > 10_000, "too few tickets were checked: {CHECK_COUNT:?}");
}

#[test]
fn sequence_is_allocated_to_its_bound_in_either_direction() {
    simulate(1, || {
        for (step, bound, count) in
            [(7, 20_000, 2857), (-1, -3000, 3000), (i64::MAX / 2, i64::MAX, 2), (i64::MIN, i64::MIN, 1)]
        {
            let server = start_server();
            let connection = connect(&server, [1, 1], step, bound);
            assert_eq!(get_sqlstate(connection.allocate(TicketRequest::Range(count as u64 + 1))), "2200H");
            for index in 1..=count {
                assert_eq!(connection.allocate(TicketRequest::One).unwrap(), index * step);
            }
            assert_eq!(get_sqlstate(connection.allocate(TicketRequest::One)), "2200H");
        }
    });
}

#[test]
fn blocks_grow_with_use_refill_early_and_shrink_when_idle() {
    simulate(1, || {
        let server = start_server();
        let connection = connect(&server, [1, 1], 1, i64::MAX);
        for _ in 0..1000 {
            let number = connection.allocate(TicketRequest::One).unwrap();
            assert!(number < 4 || connection.page().last_value > number, "the block ran out at {number}");
        }
        assert!(server.lock().unwrap().wal.len() < 15);

        for _ in 0..4000 {
            server.lock().unwrap().elapsed_ms += 5000;
            connection.allocate(TicketRequest::One).unwrap();
        }
        assert!(connection.page().last_value <= 5003);

        // Each transaction's commit flushes the WAL, and the next ticket needs nothing more.
        for _ in 0..10 {
            let written = server.lock().unwrap().wal.len();
            connection.flush_wal(written as u64).unwrap();
            server.lock().unwrap().elapsed_ms += 5000;
            connection.allocate(TicketRequest::One).unwrap();
            assert_eq!(server.lock().unwrap().flushed_lsn, written);
        }
    });
}

#[test]
fn statement_needs_few_flushes_on_a_slow_disk() {
    simulate(1, || {
        for disk_ms in [700, 3000, 60_000] {
            for amount in [TicketRequest::One, TicketRequest::Range(10)] {
                let server = start_server();
                server.lock().unwrap().disk_ms = disk_ms;
                let connection = connect(&server, [1, 1], 1, i64::MAX);
                let tickets: Vec<_> = (0..1000).map(|_| connection.allocate(amount).unwrap()).collect();
                assert!(tickets.array_windows().all(|[first, second]| second - first == tickets[1] - 1));
                let flush_count = server.lock().unwrap().flush_count;
                assert!(flush_count <= 7, "{flush_count} flushes of {disk_ms} ms");
            }
        }
    });
}

#[test]
fn commits_on_a_slow_disk_flush_most_refills() {
    simulate(1, || {
        let server = start_server();
        server.lock().unwrap().disk_ms = 5000;
        let connection = connect(&server, [1, 1], 1, i64::MAX);
        for _ in 0..100 {
            (0..50).for_each(|_| assert_ok_or_crash(connection.allocate(TicketRequest::One)));
            let state = &mut *server.lock().unwrap();
            (state.flushed_lsn, state.elapsed_ms) = (state.wal.len(), state.elapsed_ms + state.disk_ms);
        }
        let flush_count = server.lock().unwrap().flush_count;
        assert!(flush_count <= 10, "{flush_count} flushes beside 100 commits");
    });
}

#[test]
fn alternating_with_nextval_skips_few_values() {
    simulate(1, || {
        let server = start_server();
        let connection = connect(&server, [1, 1], 1, i64::MAX);
        for _ in 0..300 {
            connection.allocate(TicketRequest::One).unwrap();
            connection.nextval().unwrap();
        }
        assert!(connection.page().last_value < 1200, "{:?}", connection.page());
    });
}
