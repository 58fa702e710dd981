//! The lease state that the lease worker and the backends share.

use std::mem::discriminant;

use arrayvec::ArrayVec;

use crate::model::c_option::COption;
use crate::model::generator::environment::{Environment, WatermarkState};
use crate::model::layout::text::PRESETS;
use crate::model::layout::{Generator, Node};
use crate::model::lease_error::LeaseError;
use crate::model::limits::MAX_POOL_RANGES;
use crate::model::time::{MonotonicTime, WallTime};

/// Proves to the registry that a lease belongs to this server.
pub type Token = [u8; 16];

/// Exclusive use of the IDs of `node` whose timestamps are in `start..end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Lease {
    pub node: Node,
    pub start: WallTime,
    pub end: WallTime,
    pub token: Token,
}

/// The nodes that the registry may lease to this server or to its peers. Each element is a datacenter, its first
/// machine and its last. `snowflake_add_nodes` enforces the capacity.
#[derive(Clone, Default)]
#[repr(transparent)]
pub struct Pool(pub ArrayVec<[i32; 3], MAX_POOL_RANGES>);

impl Pool {
    pub fn count_nodes(&self) -> i32 {
        self.0.iter().map(|[_, min, max]| max - min + 1).sum()
    }

    pub fn contains(&self, node: Node) -> bool {
        let mut ranges = self.0.iter();
        ranges.any(|&[datacenter, min, max]| {
            datacenter == node.datacenter && (min..=max).contains(&node.machine)
        })
    }

    /// Whether a lease holder could generate the IDs of `generator`, in its layout or in a preset that only splits the
    /// node's bits differently.
    pub fn overlaps(&self, generator: &Generator) -> bool {
        let presets = PRESETS.iter().map(|&(_, layout)| Generator { layout, ..*generator });
        let mut aliases = presets.chain([*generator]).filter(|other| other.has_same_ids(generator));
        aliases.any(|alias| self.contains(alias.node()))
    }
}

#[derive(Default)]
#[repr(C)]
pub struct LeaseState {
    /// The lease that backends may use. It stays valid even if the registry loses its record.
    pub active: COption<Lease>,
    /// The newest lease that the registry may still renew.
    pub renewable: COption<Lease>,
    pub pool: COption<Pool>,
    /// Set if the last attempt failed.
    pub last_error: COption<LeaseError>,
    /// The timestamp that a waiting backend needs. Its statement's start can put that ahead of the clock.
    pub requested_timestamp: COption<WallTime>,
    /// When the first ID needed a lease. Until then, attempts only check the settings.
    pub first_request_at: COption<MonotonicTime>,
    /// Zero until an attempt has finished.
    pub last_attempt_at: MonotonicTime,
    /// How long the last attempt's statements took.
    pub response_ms: i64,
    /// Until when the registry counts as responding, so that backends keep waiting for it.
    pub responding_until: MonotonicTime,
    pub max_lease_ms: COption<i64>,
    pub next_attempt_at: MonotonicTime,
    pub next_launch_at: MonotonicTime,
    /// A checksum of the connection string with which `active` was last acquired or renewed.
    pub settings_checksum: u32,
    /// Whether a lease may have been used since a configured node was last used.
    pub was_leased: bool,
}

impl LeaseState {
    /// Whether `lease` is the active one, ignoring renewals.
    pub(super) fn is_active(&self, lease: &Lease) -> bool {
        self.active.as_ref().is_some_and(|active| (active.node, active.start) == (lease.node, lease.start))
    }
}

#[derive(Debug, PartialEq)]
pub enum LeaseEvent {
    Granted(Lease),
    Failing(Box<LeaseError>),
    Recovered,
}

/// What leases need from a server, in addition to what ID generation needs.
pub trait LeaseEnvironment: Environment {
    /// Runs `action` under the state's shared lock. It must not block.
    fn read_lease_state<R>(&self, action: impl FnOnce(&LeaseState) -> R) -> R;
    /// Runs `action` under the state's exclusive lock. It must not block.
    fn update_lease_state<R>(&self, action: impl FnOnce(&mut LeaseState, &mut WatermarkState) -> R) -> R;

    fn is_worker_running(&self) -> bool;
    /// Requests the start of a lease worker. If no worker slot is free, makes any attempt that is due in this backend.
    fn launch_worker(&self);
    fn wake_worker(&self);
    fn log_lease_event(&self, event: LeaseEvent);
}

/// Records the result of an attempt, and logs when errors start, change their kind and stop.
pub(super) fn record_lease_error(env: &impl LeaseEnvironment, error: Option<LeaseError>) {
    let previous = env.update_lease_state(|state, _| state.last_error.replace(error));
    if previous.as_ref().map(discriminant) != error.as_ref().map(discriminant) {
        env.log_lease_event(error.map(Box::new).map_or(LeaseEvent::Recovered, LeaseEvent::Failing));
    }
}
