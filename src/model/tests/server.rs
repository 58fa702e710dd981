//! A simulated server that runs the production algorithm. Any other thread may run before each step.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use shuttle::sync::atomic::AtomicU64;

use super::barrier::Barrier;
use super::build_generator;
use super::scheduler::{simulate, yield_randomly};
use crate::model::error::{Error, Result};
use crate::model::generator::allocate::{AllocationRange, allocate_range};
use crate::model::generator::clock_monitor::{ClockEvent, ClockMonitor};
use crate::model::generator::environment::*;
use crate::model::generator::history::WalPosition;
use crate::model::generator::mark_file::MarkFile;
use crate::model::generator::repair::RepairEnvironment;
use crate::model::generator::slots::Slot;
use crate::model::generator::writer_id::WriterId;
use crate::model::layout::{Generator, Layout};
use crate::model::lease::state::{LeaseEnvironment, LeaseEvent, LeaseState};
use crate::model::time::{MonotonicTime, WallTime};

pub const START: WallTime = WallTime(1_800_000_000_000);
pub const HOUR_MS: i64 = 3_600_000;

pub enum WalRecord {
    /// `log_cnt` is 0 for a `setval`.
    Mark {
        database: usize,
        mark: WallTime,
        log_cnt: i64,
    },
    Row {
        database: usize,
        slot: usize,
        value: u64,
    },
}

/// Shared memory.
#[derive(Default)]
pub struct Incarnation {
    number: u32,
    startup: Startup,
    clock_monitor: ClockMonitor,
    watermarks: Mutex<WatermarkState>,
    lease: Mutex<LeaseState>,
    has_worker: AtomicBool,
    renewal_lock: shuttle::sync::Mutex<()>,
    pub barrier: Barrier,
    pub slots: [Slot<AtomicU64>; 8],
    /// The layout that `Connection::allocate` last used for each slot.
    layouts: Mutex<[Option<Layout>; 8]>,
}

#[derive(Default)]
pub struct State {
    pub clock: WallTime,
    /// The monotonic clock.
    pub elapsed_ms: i64,
    pub system: u64,
    timeline: u32,
    pub cancels_barrier: bool,
    pub file: Option<MarkFile>,
    pub file_write_count: usize,
    /// How long a write of the file or a flush of WAL takes.
    pub disk_ms: i64,
    pub wal: Vec<WalRecord>,
    pub flushed_lsn: usize,
    pub accept_future_mark: bool,
    pub log: Vec<ClockEvent>,
    pub lease_log: Vec<LeaseEvent>,
    incarnation: Arc<Incarnation>,
}

impl State {
    pub fn advance_time(&mut self, ms: i64) {
        self.clock += ms;
        self.elapsed_ms += ms;
    }

    /// A power failure: shared memory and unflushed WAL are lost.
    pub fn crash(&mut self) {
        self.wal.truncate(self.flushed_lsn);
        self.start_incarnation(false);
    }

    /// A standby that has the flushed WAL takes over.
    pub fn promote(&mut self) {
        self.timeline += 1;
        self.crash();
    }

    fn start_incarnation(&mut self, is_clean: bool) {
        let startup = Startup { writable_since: Some(self.clock), is_clean };
        self.incarnation =
            Arc::new(Incarnation { number: self.incarnation.number + 1, startup, ..Incarnation::default() });
        self.incarnation.clock_monitor.expected_time.advance_to(self.clock, MonotonicTime(self.elapsed_ms));
    }

    /// The writer ID of this system's incarnation `number`. No incarnation has number 0.
    pub fn writer_id(&self, number: u32) -> WriterId {
        WriterId::new(18, self.system, number)
    }

    pub fn file_mark(&self) -> WallTime {
        self.file.unwrap_or_default().history.max_mark
    }

    pub fn page(&self, target: usize) -> MarkPage {
        let page = |(index, record): (usize, &WalRecord)| match *record {
            WalRecord::Mark { database, mark, log_cnt } if database == target => {
                Some((mark, log_cnt, index as u64 + 1))
            }
            _ => None,
        };
        let (mark, log_cnt, lsn) = self.wal.iter().enumerate().rev().find_map(page).unwrap_or_default();
        let writer = self.writer_id(self.incarnation.number).identify_writer(log_cnt);
        MarkPage { high_water_mark: mark, writer, lsn }
    }
}

/// Runs `test` once, on a new cluster and with a connection to its database 0.
pub fn run_scenario(test: fn(&SimulatedServer, &Connection)) {
    simulate(1, move || {
        let server = SimulatedServer::new();
        test(&server, &server.connect(0));
    });
}

#[derive(Clone)]
pub struct SimulatedServer(Arc<Mutex<State>>);

impl SimulatedServer {
    pub fn new() -> Self {
        // As after CREATE EXTENSION.
        let file = Some(MarkFile { system_identifier: Some(0), ..MarkFile::default() });
        let mut state = State { clock: START, file, timeline: 1, ..State::default() };
        state.start_incarnation(true);
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn connect(&self, database: usize) -> Connection {
        let incarnation = self.state().incarnation.clone();
        Connection {
            server: self.clone(),
            incarnation,
            database,
            statement_start: Cell::default(),
            flushed_mark: Cell::default(),
            grace_period: Cell::default(),
            interrupt_tick: OnceCell::new(),
        }
    }
}

pub struct Connection {
    server: SimulatedServer,
    pub incarnation: Arc<Incarnation>,
    database: usize,
    pub statement_start: Cell<WallTime>,
    flushed_mark: Cell<WallTime>,
    grace_period: Cell<Option<GracePeriod>>,
    /// Unset for a connection that barriers do not wait for, because no other thread runs beside it.
    interrupt_tick: OnceCell<Arc<std::sync::atomic::AtomicU64>>,
}

impl Connection {
    /// Yields and returns the server's state, or an error if the server has crashed since this connection was opened.
    pub fn lock_state(&self) -> Result<MutexGuard<'_, State>> {
        yield_randomly();
        Some(self.server.state())
            .filter(|state| Arc::ptr_eq(&state.incarnation, &self.incarnation))
            .ok_or(Error::SharedMemoryVersion)
    }

    pub fn register_for_barriers(&self) {
        self.interrupt_tick.get_or_init(|| self.incarnation.barrier.register_backend());
    }

    pub fn check_interrupts(&self) {
        self.set_interrupt_tick(self.incarnation.barrier.read_tick());
    }

    fn set_interrupt_tick(&self, tick: u64) {
        self.interrupt_tick.get().inspect(|interrupt_tick| interrupt_tick.store(tick, Relaxed));
    }

    pub fn allocate(
        &self,
        slot: usize,
        generator: &Generator,
        max_count: u64,
    ) -> Result<(Range<u64>, AllocationRange)> {
        self.incarnation.layouts.lock().unwrap()[slot] = Some(generator.layout);
        allocate_range(self, &self.incarnation.slots[slot], &generator.layout, max_count)
    }

    /// Generates `count` IDs and returns the timestamp of the last.
    pub fn generate_ids(&self, mut count: u64) -> Result<WallTime> {
        let generator = build_generator(&Layout::DEFAULT, 0, 0);
        loop {
            let (values, _) = self.allocate(0, &generator, count)?;
            count -= values.end - values.start;
            if count == 0 {
                return Ok(generator.layout.to_timestamp(values.end - 1));
            }
        }
    }
}

impl Clock for Connection {
    fn read_wall_clock(&self) -> WallTime {
        yield_randomly();
        // Stands for the log message that can follow a reading, which checks for interrupts.
        self.check_interrupts();
        self.server.state().clock
    }

    fn read_monotonic_clock(&self) -> MonotonicTime {
        yield_randomly();
        MonotonicTime(self.server.state().elapsed_ms)
    }

    fn get_statement_start(&self) -> WallTime {
        self.statement_start.get()
    }

    fn sleep(&self, event: WaitEvent, duration_ms: i64) -> Result<()> {
        let mut state = self.lock_state()?;
        let max_ms = if event == WaitEvent::MarkAhead { 11_000 } else { 50 };
        assert!((1..=max_ms).contains(&duration_ms), "a caller is stalled for {duration_ms} ms");
        // Scaled, so that a wait for the lease worker times out within few steps.
        state.advance_time(if event == WaitEvent::Lease { 25 * duration_ms } else { duration_ms });
        Ok(())
    }
}

impl MarkStorage for Connection {
    fn read_page(&self) -> Result<MarkPage> {
        self.check_interrupts();
        Ok(self.lock_state()?.page(self.database))
    }

    fn replace_page(&self, expected: MarkPage, mark: WallTime) -> Result<()> {
        let mut state = self.lock_state()?;
        if state.page(self.database) == expected {
            let log_cnt = state.writer_id(self.incarnation.number).0;
            state.wal.push(WalRecord::Mark { database: self.database, mark, log_cnt });
        }
        Ok(())
    }

    fn flush_wal(&self, lsn: u64) -> Result<()> {
        let mut state = self.lock_state()?;
        if state.flushed_lsn < lsn as usize {
            let disk_ms = state.disk_ms;
            state.flushed_lsn = lsn as usize;
            state.advance_time(disk_ms);
        }
        Ok(())
    }

    fn flushed_mark(&self) -> &Cell<WallTime> {
        &self.flushed_mark
    }

    fn grace_period(&self) -> &Cell<Option<GracePeriod>> {
        &self.grace_period
    }

    fn read_file(&self) -> Result<Option<MarkFile>> {
        Ok(self.lock_state()?.file)
    }

    fn write_file(&self, file: MarkFile) -> Result<()> {
        let mut state = self.lock_state()?;
        assert!(file.history.max_mark >= state.file_mark(), "a lower mark overwrote the file");
        (state.file, state.file_write_count) = (Some(file), state.file_write_count + 1);
        let disk_ms = state.disk_ms;
        state.advance_time(disk_ms);
        Ok(())
    }

    fn with_renewal_lock<R>(&self, should_wait: bool, action: impl FnOnce() -> R) -> Option<R> {
        let lock = &self.incarnation.renewal_lock;
        // A backend that waits for the lock absorbs every barrier.
        self.set_interrupt_tick(u64::MAX);
        let guard = if should_wait { lock.lock().ok() } else { lock.try_lock().ok() };
        self.check_interrupts();
        let _guard = guard?;
        Some(action())
    }
}

impl Environment for Connection {
    fn get_startup(&self) -> Startup {
        self.incarnation.startup
    }

    fn get_system_identifier(&self) -> u64 {
        self.server.state().system
    }

    fn get_wal_position(&self) -> WalPosition {
        let state = self.server.state();
        WalPosition { timeline: state.timeline, lsn: state.flushed_lsn as u64 }
    }

    fn accepts_future_mark(&self) -> bool {
        self.server.state().accept_future_mark
    }

    fn read_state(&self) -> WatermarkState {
        self.update_state(|state| *state)
    }

    fn update_state<R>(&self, action: impl FnOnce(&mut WatermarkState) -> R) -> R {
        yield_randomly();
        action(&mut self.incarnation.watermarks.lock().unwrap())
    }

    fn clock_monitor(&self) -> &ClockMonitor {
        &self.incarnation.clock_monitor
    }

    fn log_clock_event(&self, event: ClockEvent) {
        self.server.state().log.push(event);
    }
}

impl RepairEnvironment for Connection {
    fn wait_for_backends(&self) -> Result<()> {
        if self.lock_state()?.cancels_barrier {
            return Err(Error::SharedMemoryVersion);
        }
        self.incarnation.barrier.wait_for_backends();
        Ok(())
    }

    fn reset_counters(&self, min_timestamp: WallTime) {
        let layouts = *self.incarnation.layouts.lock().unwrap();
        for (slot, layout) in self.incarnation.slots.iter().zip(layouts) {
            layout.inspect(|layout| slot.reset_counter_from(layout, min_timestamp));
        }
    }
}

/// A test simulates the lease worker by calling `LeaseWorker::run_step` in a separate thread.
impl LeaseEnvironment for Connection {
    fn read_lease_state<R>(&self, action: impl FnOnce(&LeaseState) -> R) -> R {
        self.update_lease_state(|state, _| action(state))
    }

    fn update_lease_state<R>(&self, action: impl FnOnce(&mut LeaseState, &mut WatermarkState) -> R) -> R {
        self.update_state(|watermarks| action(&mut self.incarnation.lease.lock().unwrap(), watermarks))
    }

    fn is_worker_running(&self) -> bool {
        self.incarnation.has_worker.load(Relaxed)
    }

    fn launch_worker(&self) {
        self.incarnation.has_worker.store(true, Relaxed);
    }

    fn wake_worker(&self) {}

    fn log_lease_event(&self, event: LeaseEvent) {
        self.server.state().lease_log.push(event);
    }
}
