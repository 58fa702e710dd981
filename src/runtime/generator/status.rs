//! The rows of `snowflake_status` and `snowflake_health`.

use std::sync::atomic::Ordering::Relaxed;

use super::citus;
use super::environment::Backend;
use crate::model::error::{Error, Result};
use crate::model::generator::environment::{Clock, Environment};
use crate::model::generator::health::{check_health, describe_drift};
use crate::model::generator::slots::{self, Slot};
use crate::model::layout::{Generator, Layout, Node};
use crate::model::lease::backend::{check_drift_leasable, wait_for_first_attempt};
use crate::model::lease::state::LeaseEnvironment;
use crate::model::time::{IntervalMs, WallTime};
use crate::postgres::catalog::extension;
use crate::postgres::process;
use crate::postgres::process::shared_state::SharedState;
use crate::postgres::transaction::role;
use crate::runtime::settings;

/// Defines a struct, and its conversion to the tuple `$columns` that an SQL function returns.
macro_rules! define_row {
    ($(#[$meta:meta])* $name:ident => $columns:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])* pub struct $name { $($(#[$doc])* pub $field: $type,)* }
        pub type $columns = ($($type,)*);
        impl From<$name> for $columns {
            fn from(row: $name) -> Self { ($(row.$field,)*) }
        }
    };
}

define_row!(StatusRow => StatusColumns {
    datacenter: i32,
    machine: i32,
    layout: Layout,
    /// `None` for a role without `pg_read_all_stats`, because the ID may belong to another database.
    last_id: Option<i64>,
    high_water_mark: WallTime,
    wait_count: i64,
});

define_row!(#[derive(Default)] HealthRow => HealthColumns {
    datacenter: Option<i32>,
    machine: Option<i32>,
    node_source: Option<String>,
    id_drift: Option<IntervalMs>,
    mark_drift: Option<IntervalMs>,
    can_generate: bool,
    error_code: Option<String>,
    error_message: Option<String>,
    error_hint: Option<String>,
    lease_end: Option<WallTime>,
    /// How far the lease's end is ahead of the clock, or of the IDs if they are later.
    lease_remaining: Option<IntervalMs>,
    lease_error: Option<String>,
});

/// Lists each generator that has produced an ID in this incarnation, with its slot and its last ID.
pub(super) fn list_used_generators(shared: &SharedState) -> impl Iterator<Item = (Generator, &Slot, i64)> {
    let custom: Vec<_> = shared.generators.read(|state| state.custom_slots.list_generators().collect());
    slots::list_preset_generators().chain(custom).filter_map(|(index, generator)| {
        let slot = &shared.slots[index];
        let (value, generator) = (slot.counter.peek().checked_sub(1)?, slot.apply_last_preset(generator));
        Some((generator, slot, generator.to_id(value).min(generator.layout.last_id())))
    })
}

pub fn list_status_rows() -> Vec<StatusRow> {
    let env = Backend::attach();
    let generators: Vec<_> = list_used_generators(env.shared).collect();
    // Read after the last IDs, so that it is above all of them.
    let (high_water_mark, can_read_ids) = (
        env.read_state().persisted_mark,
        role::has_privileges_of(pgrx::pg_sys::ROLE_PG_READ_ALL_STATS.into()),
    );
    let to_row = |(generator, slot, id): (Generator, &Slot, i64)| {
        let (layout, Node { datacenter, machine }) = (generator.layout, generator.node());
        let last_id = can_read_ids.then_some(id);
        let wait_count = slot.rate_limiter.wait_count.load(Relaxed) as i64;
        StatusRow { datacenter, machine, layout, last_id, high_water_mark, wait_count }
    };
    generators.into_iter().map(to_row).collect()
}

impl HealthRow {
    /// Reports what `snowflake_next(layout)` would do.
    pub fn new(layout: &Layout) -> Self {
        let mut row = Self::default();
        match SharedState::try_get().and_then(|_| row.run_checks(&Backend::attach(), layout)) {
            Ok(()) => {
                row.can_generate = true;
                (row.error_message, row.error_hint) = row
                    .id_drift
                    .as_ref()
                    .and_then(|drift| describe_drift(drift.0, process::server::is_standby()))
                    .unzip();
            }
            Err(error) => {
                row.error_code = Some(error.sqlstate().escape_ascii().to_string());
                (row.error_message, row.error_hint) = (Some(error.to_string()), error.hint());
            }
        }
        row
    }

    /// An error about the local node has the lowest priority, so that it hides nothing from callers who pass a node.
    fn run_checks(&mut self, env: &Backend, layout: &Layout) -> Result<()> {
        let ids = list_used_generators(env.shared).flat_map(|(generator, _, id)| generator.layout.decode(id));
        let max_timestamp = ids.map(|fields| fields.time).max().unwrap_or_default();

        let counter_value = self.check_local_node(env, max_timestamp).and_then(|node| {
            let Some(node) = node else { return Ok(0) };
            if let Some(slot) = env.shared.find_slot(&Generator::new(layout, node)?) {
                return Ok(slot.counter.peek());
            }
            env.shared
                .generators
                .read(|state| state.custom_slots.check_quota(extension::get_database_oid()).and(Ok(0)))
        });
        let health = check_health(env, layout, *counter_value.as_ref().unwrap_or(&0));
        self.id_drift = Some(IntervalMs(health.id_drift_ms.max(max_timestamp - env.now())));
        self.mark_drift = Some(IntervalMs(health.mark_drift_ms));
        health.error.map_or(counter_value.map(drop), Err)?;
        let needs_lease = settings::is_leasing()? && self.lease_end.is_none();
        if needs_lease { check_drift_leasable(env, health.id_drift_ms) } else { Ok(()) }
    }

    /// Fills in the columns of the node and the lease. Returns `None` if a lease has yet to be acquired.
    fn check_local_node(&mut self, env: &Backend, max_timestamp: WallTime) -> Result<Option<Node>> {
        if !settings::is_leasing()? {
            let node = settings::get_configured_node()?;
            (self.datacenter, self.machine) = (Some(node.datacenter), Some(node.machine));
            self.node_source = process::settings::get_source(settings::MACHINE_NAME);
            return citus::check_node(node, true).map(|()| Some(node));
        }
        wait_for_first_attempt(env)?;
        let server_time = max_timestamp.max(env.now()).max(env.read_state().min_timestamp);
        let (lease, error) = env.read_lease_state(|state| (state.active.get(), state.last_error.get()));
        (self.datacenter, self.machine) = lease.map(|it| (it.node.datacenter, it.node.machine)).unzip();
        (self.node_source, self.lease_end) = (Some("lease".into()), lease.map(|lease| lease.end));
        self.lease_remaining = self.lease_end.map(|end| IntervalMs((end - server_time).max(0)));
        self.lease_error = error.map(|error| error.to_string());
        // If the last attempt did not fail, generating an ID would acquire or renew the lease.
        let error =
            error.filter(|error| error.is_failure() && self.lease_end.is_none_or(|end| end <= server_time));
        error.map_or(Ok(lease.map(|lease| lease.node)), |error| Err(Error::NoLease(error.into())))
    }
}
