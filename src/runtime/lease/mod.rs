//! The lease worker, and the model's [`LeaseEnvironment`] on a real server.

#![allow(clippy::result_large_err, reason = "`LeaseError` stores its text inline, for shared memory")]

mod registry;

use std::time::Duration;

use pgrx::PgLogLevel::LOG_SERVER_ONLY;
use pgrx::bgworkers::{BackgroundWorkerBuilder, BgWorkerStartTime};

use self::registry::RegistrySession;
use super::generator::environment::{Backend, build_report};
use super::settings::LeaseSettings;
use crate::model::error::Result;
use crate::model::generator::environment::{WaitEvent, WatermarkState};
use crate::model::layout::Node;
use crate::model::lease::state::{Lease, LeaseEnvironment, LeaseEvent, LeaseState};
use crate::model::lease::worker::LeaseWorker;
use crate::model::time::DAY_MS;
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::process::{wait, worker};

/// Whether the postmaster starts and restarts the worker. Every process inherits this from it.
static IS_WORKER_STATIC: BackendLocal<bool> = BackendLocal::new(false);

worker::export_worker!(snowflake_lease_keeper, run_lease_worker);

fn build_worker() -> BackgroundWorkerBuilder {
    let worker = BackgroundWorkerBuilder::new("pg_snowflake lease keeper").enable_spi_access();
    let worker = worker.set_library("pg_snowflake").set_function("snowflake_lease_keeper");
    worker.set_start_time(BgWorkerStartTime::ConsistentState)
}

/// With a preloaded library, the worker has its worker slot and its connection before any client can take them.
pub fn register_static_worker() {
    if worker::is_preloading() && LeaseSettings::read().is_some() {
        build_worker().set_restart_time(Some(Duration::from_secs(1))).load();
        IS_WORKER_STATIC.set(true);
    }
}

/// A worker that a backend has launched runs until `pg_snowflake.registry` is unset.
fn run_lease_worker() -> Result<()> {
    worker::initialize_process();
    let env = Backend::attach();
    let _registration = loop {
        match env.shared.lease_worker.register() {
            Some(registration) => break registration,
            // A backend is making an attempt in its place.
            None if IS_WORKER_STATIC.get() => wait::sleep(WaitEvent::WorkerIdle, 10),
            None => return Ok(()),
        }
    };
    let mut state = LeaseWorker::new(0, 0);
    loop {
        let settings = LeaseSettings::read();
        match &settings {
            Some(settings) => state.apply_settings(&env, settings.lease_ms, settings.compute_checksum()),
            None if IS_WORKER_STATIC.get() => state = LeaseWorker::new(0, 0),
            None => return Ok(()),
        }
        while !worker::reload_if_signaled() {
            let run_step = |settings| state.run_step(&env, || RegistrySession::open(settings));
            wait::sleep(WaitEvent::WorkerIdle, settings.as_ref().map_or(DAY_MS, run_step));
        }
    }
}

impl LeaseEnvironment for Backend {
    fn read_lease_state<R>(&self, action: impl FnOnce(&LeaseState) -> R) -> R {
        self.shared.generators.read(|state| action(&state.lease))
    }

    fn update_lease_state<R>(&self, action: impl FnOnce(&mut LeaseState, &mut WatermarkState) -> R) -> R {
        self.shared.generators.write(|state| action(&mut state.lease, &mut state.watermarks))
    }

    fn is_worker_running(&self) -> bool {
        self.shared.lease_worker.is_registered()
    }

    /// A static worker is missing while it restarts, or if it got no worker slot. A dynamic one is never restarted.
    fn launch_worker(&self) {
        if (IS_WORKER_STATIC.get() || build_worker().load_dynamic().is_err())
            && let Some(settings) = LeaseSettings::read()
            && let Some(_registration) = self.shared.lease_worker.register()
        {
            let state = LeaseWorker::new(settings.lease_ms, settings.compute_checksum());
            state.run_in_backend(self, || RegistrySession::open(&settings));
        }
    }

    fn wake_worker(&self) {
        self.shared.lease_worker.wake();
    }

    fn log_lease_event(&self, event: LeaseEvent) {
        match event {
            LeaseEvent::Granted(Lease { node: Node { datacenter, machine }, start, .. }) => {
                build_report(&format!("leased datacenter {datacenter}, machine {machine}, from {start}"))
            }
            LeaseEvent::Failing(error) => {
                let prefix = if error.is_failure() { "could not get or renew the lease: " } else { "" };
                build_report(&format!("{prefix}{error}")).set_hint(error.hint())
            }
            LeaseEvent::Recovered => build_report("the lease is being renewed again"),
        }
        .report(LOG_SERVER_ONLY);
    }
}
