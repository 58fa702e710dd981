//! A simulated registry that can be down, lose responses and fail over. It leases by the rules of `sql/leases`, and
//! recovers by the production policy.

use std::sync::Mutex;

use super::scheduler::{random_below, yield_randomly};
use crate::model::layout::Node;
use crate::model::lease::recovery::{NodeRecord, compute_server_lease_limit, plan_recovery};
use crate::model::lease::state::{Lease, Pool, Token};
use crate::model::lease::worker::{PoolInfo, Registry, RegistryResult};
use crate::model::lease_error::LeaseError;
use crate::model::limits::FIRST_LEASE_MS;
use crate::model::time::WallTime;

/// A row of `snowflake_nodes`.
#[derive(Clone)]
struct Row {
    machine: i32,
    record: NodeRecord,
    token: Token,
    lot: Option<usize>,
}

#[derive(Clone)]
struct Database {
    /// In the order of the free list.
    rows: Vec<Row>,
    last_change: WallTime,
}

impl Database {
    fn record_change(&mut self, clock: WallTime) {
        self.rows.sort_by_key(|row| (row.lot.unwrap_or(usize::MAX), row.record.free_at, row.machine));
        self.last_change = self.last_change.max(clock);
    }

    fn count_free_nodes(&self, clock: WallTime, is_counted: fn(&NodeRecord) -> bool) -> usize {
        self.rows.iter().filter(|row| row.record.free_at <= clock && is_counted(&row.record)).count()
    }
}

fn limit_duration(node: &NodeRecord, duration_ms: i64, age_ms: i64) -> i64 {
    assert!((1000..=node.max_lease_ms).contains(&duration_ms), "the registry rejects {duration_ms} ms");
    if node.is_server_node { duration_ms.min(compute_server_lease_limit(age_ms)) } else { duration_ms }
}

pub struct RegistryState {
    pub clock: WallTime,
    pub is_down: bool,
    /// Whether it commits some calls and then breaks the connection.
    pub is_flaky: bool,
    /// Every lease that it has ever granted, including those lost in a failover.
    pub granted: Vec<Lease>,
    primary: Database,
    standby: Database,
    /// The requested duration of each lease that the standby lacks.
    unreplicated_grants: Vec<i64>,
}

impl RegistryState {
    pub fn new(node_count: i32, max_lease_ms: i64) -> Self {
        let build_row = |machine| {
            let record =
                NodeRecord { is_server_node: machine % 4 != 0, max_lease_ms, ..NodeRecord::default() };
            Row { machine, record, token: Token::default(), lot: None }
        };
        let primary = Database { rows: (0..node_count).map(build_row).collect(), last_change: WallTime(0) };
        let (standby, granted, unreplicated_grants) = (primary.clone(), Vec::new(), Vec::new());
        Self {
            clock: WallTime(0),
            is_down: false,
            is_flaky: false,
            granted,
            primary,
            standby,
            unreplicated_grants,
        }
    }

    pub fn replicate(&mut self) {
        (self.standby, self.unreplicated_grants) = (self.primary.clone(), Vec::new());
    }

    /// Loses all that the standby lacks, if the guarantee covers that. Returns how many leases were lost.
    pub fn fail_over(&mut self) -> usize {
        let count_free = |is_counted| self.standby.count_free_nodes(self.standby.last_change, is_counted);
        let lost = &self.unreplicated_grants;
        let has_long_lease = lost.iter().any(|&duration_ms| duration_ms > FIRST_LEASE_MS);
        if 2 * lost.len() >= count_free(|_| true)
            || has_long_lease && 2 * lost.len() > count_free(|node| !node.is_server_node)
        {
            self.replicate();
        }
        let lost_count = self.unreplicated_grants.len();
        self.primary = self.standby.clone();
        let records: Vec<_> = self.primary.rows.iter().map(|row| row.record).collect();
        let plan = plan_recovery(&records, self.clock, self.primary.last_change);
        for (row, recovery) in self.primary.rows.iter_mut().zip(plan) {
            row.record.free_at = row.record.free_at.max(recovery.quarantine_end.unwrap_or_default());
            row.record.lease = row.record.lease.filter(|_| recovery.keeps_token);
            row.lot = recovery.is_shuffled.then(|| random_below(1000));
        }
        self.primary.record_change(self.clock);
        self.replicate();
        lost_count
    }

    pub fn acquire_lease(&mut self, duration_ms: i64) -> RegistryResult<Lease> {
        let (start, rows) = (self.clock, &mut self.primary.rows);
        let find_free = |allows_server_node: bool| {
            rows.iter().position(|row| {
                row.record.free_at <= start && (allows_server_node || !row.record.is_server_node)
            })
        };
        let index =
            find_free(duration_ms <= FIRST_LEASE_MS).or(find_free(true)).ok_or(LeaseError::PoolExhausted)?;
        let row = &mut rows[index];
        let end = start + limit_duration(&row.record, duration_ms, 0);
        (row.token, row.lot) = ((self.granted.len() as u128 + 1).to_le_bytes(), None);
        (row.record.free_at, row.record.lease) = (end, Some((start, end)));
        let lease =
            Lease { node: Node { datacenter: 0, machine: row.machine }, start, end, token: row.token };
        self.primary.record_change(start);
        self.granted.push(lease);
        self.unreplicated_grants.push(duration_ms);
        Ok(lease)
    }

    pub fn renew_lease(&mut self, token: Token, duration_ms: i64) -> Option<WallTime> {
        let node = &mut self.primary.rows.iter_mut().find(|row| row.token == token)?.record;
        let (start, _) = node.lease.filter(|&(_, end)| end > self.clock)?;
        let end = node.free_at.max(self.clock + limit_duration(node, duration_ms, self.clock - start));
        (node.free_at, node.lease) = (end, Some((start, end)));
        self.primary.record_change(self.clock);
        let granted = &mut self.granted[u128::from_le_bytes(token) as usize - 1];
        granted.end = granted.end.max(end);
        Some(end)
    }
}

pub struct Session<'a>(pub &'a Mutex<RegistryState>);

impl Session<'_> {
    fn call<T>(&self, action: impl FnOnce(&mut RegistryState) -> RegistryResult<T>) -> RegistryResult<T> {
        yield_randomly();
        let mut registry = self.0.lock().unwrap();
        let result = if registry.is_down { Err(LeaseError::TimedOut) } else { action(&mut registry) };
        let lost = registry.is_flaky && random_below(4) == 0;
        drop(registry);
        yield_randomly();
        if lost { Err(LeaseError::TimedOut) } else { result }
    }
}

impl Registry for Session<'_> {
    fn fetch_pool_info(&mut self) -> RegistryResult<PoolInfo> {
        self.call(|RegistryState { clock, primary, .. }| {
            Ok(PoolInfo {
                registry_time: *clock,
                max_lease_ms: primary.rows[0].record.max_lease_ms,
                pool: Pool([[0, 0, primary.rows.len() as i32 - 1]].into_iter().collect()),
                free_count: primary.count_free_nodes(*clock, |_| true) as i32,
            })
        })
    }

    fn acquire_lease(&mut self, duration_ms: i64) -> RegistryResult<Lease> {
        self.call(|registry| registry.acquire_lease(duration_ms))
    }

    fn renew_lease(&mut self, token: Token, duration_ms: i64) -> RegistryResult<Option<WallTime>> {
        self.call(|registry| Ok(registry.renew_lease(token, duration_ms)))
    }

    fn check_hosts(&self) -> RegistryResult<()> {
        Ok(())
    }

    fn is_disconnect_requested(&mut self) -> RegistryResult<bool> {
        Ok(false)
    }
}
