//! The lease worker's protocol with the registry: when to send a request, for what duration, and how to use the
//! response.

use std::mem::replace;

use super::state::{Lease, LeaseEnvironment, LeaseEvent, LeaseState, Pool, Token, record_lease_error};
use crate::model::c_option::COption;
use crate::model::generator::rate_limit::MAX_MARK_DRIFT_MS;
use crate::model::lease_error::LeaseError;
use crate::model::limits::{FIRST_LEASE_MS, MIN_LEASE_MS};
use crate::model::time::{MonotonicTime, WallTime};

/// The time between attempts. The maximum bounds how stale a server's copy of the pool and the registry's health can
/// be. It also keeps the registry's last change recent, and so its quarantines short.
const MIN_INTERVAL_MS: i64 = 200;
const MAX_RETRY_INTERVAL_MS: i64 = 1000;
const MAX_INTERVAL_MS: i64 = 10_000;
/// How often the worker checks its idle connection.
const POLL_INTERVAL_MS: i64 = 500;
/// The timeout for a lease or a renewal. It follows a quick query that has shown the registry to respond, and may wait
/// for several syncs of a slow disk.
pub const COMMIT_TIMEOUT_MS: i64 = 15_000;

pub type RegistryResult<T> = Result<T, LeaseError>;

pub struct PoolInfo {
    pub registry_time: WallTime,
    pub max_lease_ms: i64,
    pub pool: Pool,
    pub free_count: i32,
}

/// One connection to the registry, for one pool. The registry responds only after its change is durable.
pub trait Registry {
    fn fetch_pool_info(&mut self) -> RegistryResult<PoolInfo>;
    /// The lease may be shorter than `duration_ms`, as may a renewal.
    fn acquire_lease(&mut self, duration_ms: i64) -> RegistryResult<Lease>;
    /// Returns the lease's new end, or `None` if the lease is lost.
    fn renew_lease(&mut self, token: Token, duration_ms: i64) -> RegistryResult<Option<WallTime>>;
    /// On a standby, checks that each of the registry's hosts accepts a connection, as one must after a failover.
    fn check_hosts(&self) -> RegistryResult<()>;
    /// Whether the connection would delay the registry's shutdown, or a command on its database.
    fn is_disconnect_requested(&mut self) -> RegistryResult<bool>;
}

/// The worker's own state, for one set of settings.
///
/// Each attempt opens a new connection, so that it follows a failover and detects a setting that no longer works. The
/// previous one stays open until then, and is used if that fails: clients may have taken every connection slot.
pub struct LeaseWorker<R> {
    lease_time_ms: i64,
    /// Of the registry's connection string.
    settings_checksum: u32,
    connection: Option<R>,
    connect_ms: i64,
    connect_error: Option<LeaseError>,
}

impl<R: Registry> LeaseWorker<R> {
    pub fn new(lease_time_ms: i64, settings_checksum: u32) -> Self {
        Self { lease_time_ms, settings_checksum, connection: None, connect_ms: 0, connect_error: None }
    }

    /// Uses reloaded settings from the next attempt, which is due at once. The active lease stays valid.
    pub fn apply_settings(&mut self, env: &impl LeaseEnvironment, lease_time_ms: i64, checksum: u32) {
        if checksum != self.settings_checksum {
            *self = Self::new(lease_time_ms, checksum);
        }
        self.lease_time_ms = lease_time_ms;
        env.update_lease_state(|state, _| state.next_attempt_at = MonotonicTime(0));
    }

    /// Makes an attempt if one is due. Returns the milliseconds until the next call, unless the worker is woken earlier.
    pub fn run_step(
        &mut self,
        env: &impl LeaseEnvironment,
        connect: impl FnOnce() -> RegistryResult<R>,
    ) -> i64 {
        let now = env.read_monotonic_clock();
        let attempt_at = env.read_lease_state(compute_attempt_time);
        if now >= attempt_at {
            self.run_attempt(env, connect);
            return 0;
        }
        match self.connection.as_mut().map(R::is_disconnect_requested) {
            None => return attempt_at - now,
            Some(Ok(false)) => return (attempt_at - now).min(POLL_INTERVAL_MS),
            Some(Ok(true)) => {}
            // The registry has restarted or failed over. Reconnect before its clients do.
            Some(Err(_)) => env.update_lease_state(|state, _| {
                state.next_attempt_at = state.next_attempt_at.min(state.last_attempt_at + MIN_INTERVAL_MS);
            }),
        }
        self.connection = None;
        0
    }

    /// Makes an attempt if one is due, in a backend that has no worker. A client waits for it and may cancel it, so
    /// whatever its result, the next is not due until half of the lease has passed.
    pub fn run_in_backend(
        mut self,
        env: &impl LeaseEnvironment,
        connect: impl FnOnce() -> RegistryResult<R>,
    ) {
        let (clock, now) = (env.read_wall_clock(), env.read_monotonic_clock());
        if now >= env.read_lease_state(compute_attempt_time) {
            let remaining_ms =
                env.read_lease_state(|state| state.active.get().map_or(0, |it| it.end - clock));
            let postpone = |state: &mut LeaseState, _: &mut _| {
                state.next_attempt_at = state.next_attempt_at.max(now + remaining_ms / 2);
            };
            env.update_lease_state(postpone);
            self.run_attempt(env, connect);
            env.update_lease_state(postpone);
        }
    }

    fn run_attempt(&mut self, env: &impl LeaseEnvironment, connect: impl FnOnce() -> RegistryResult<R>) {
        let start = env.read_monotonic_clock();
        let lease_end = env.read_lease_state(|state| state.active.get().map(|lease| lease.end));
        // Hosts that do not respond make connecting slow, which must not use up the lease.
        let has_time = lease_end.is_none_or(|end| end - env.read_wall_clock() > 2 * self.connect_ms);
        if has_time || self.connection.is_none() {
            self.connect_error = connect().map(|connection| self.connection = Some(connection)).err();
            self.connect_ms = env.read_monotonic_clock() - start;
        }

        let connected_at = env.read_monotonic_clock();
        let result = self.connection.take().map(|mut registry| -> RegistryResult<_> {
            let outcome = self.call_registry(env, &mut registry);
            // After a failure, a statement may still be running on the connection.
            let is_usable = !matches!(outcome, Err(LeaseError::TimedOut | LeaseError::Unreachable(_)));
            self.connection = is_usable.then_some(registry);
            let end = env.read_monotonic_clock();
            // A lease that was slow to commit may be exhausted already, and need another attempt.
            let responding_until = if outcome.is_ok() { end + MAX_RETRY_INTERVAL_MS } else { end };
            env.update_lease_state(|state, _| {
                (state.response_ms, state.responding_until) = (end - connected_at, responding_until);
            });
            outcome
        });
        // Renewing after an eighth of the lease leaves most of it for an outage of the registry.
        let retry_ms = MAX_RETRY_INTERVAL_MS.min(self.compute_duration(env) / 8);
        let (interval_ms, error) = match result {
            Some(Ok((lease_ms, alert))) => (lease_ms / 8, self.connect_error.or(alert)),
            Some(Err(error)) => (retry_ms, self.connect_error.or(Some(error))),
            None => (retry_ms, self.connect_error),
        };
        record_lease_error(env, error);
        env.update_lease_state(|state, _| {
            (state.requested_timestamp, state.last_attempt_at) = (COption::None, start);
            state.next_attempt_at = start + interval_ms.clamp(MIN_INTERVAL_MS, MAX_INTERVAL_MS);
        });
    }

    /// A lease is never released, because a crash could not release it either. So each starts short, and renewals grow
    /// with the time since the first. Then neither a crash loop nor lost responses exhaust the pool.
    fn compute_duration(&self, env: &impl LeaseEnvironment) -> i64 {
        let first_request_at = env.read_lease_state(|state| state.first_request_at.get());
        let age_ms = first_request_at.map_or(0, |time| env.read_monotonic_clock() - time);
        (2 * age_ms).max(FIRST_LEASE_MS).min(self.lease_time_ms)
    }

    /// Returns about how long the lease will last, and any problem that has yet to cause a failure.
    fn call_registry(
        &self,
        env: &impl LeaseEnvironment,
        registry: &mut R,
    ) -> RegistryResult<(i64, Option<LeaseError>)> {
        let (response_ms, needs_lease) =
            env.read_lease_state(|state| (state.response_ms, state.first_request_at.get().is_some()));
        let info = registry.fetch_pool_info()?;
        let (free_count, node_count) = (info.free_count, info.pool.count_nodes());
        let responding_until = env.read_monotonic_clock() + COMMIT_TIMEOUT_MS;
        env.update_lease_state(|state, _| {
            (state.pool, state.max_lease_ms) =
                (COption::Some(info.pool.clone()), COption::Some(info.max_lease_ms));
            state.responding_until = responding_until;
        });

        let lease_ms = if needs_lease {
            // The next attempt may be as slow as the last.
            self.request_lease(env, registry, &info, 4 * (self.connect_ms + response_ms))?
        } else {
            check_range_usable(&info, env.read_wall_clock(), info.registry_time, info.max_lease_end())?;
            // No lease has this token, so the call only checks the privilege.
            registry.renew_lease(Token::default(), MIN_LEASE_MS).and(Ok(i64::MAX))?
        };
        let pool_alert =
            (4 * free_count < node_count).then_some(LeaseError::PoolLow { free_count, node_count });
        Ok((lease_ms, pool_alert.or_else(|| registry.check_hosts().err())))
    }

    /// Renews the lease or acquires another, for at least `min_ms`. Returns about how long it will last.
    fn request_lease(
        &self,
        env: &impl LeaseEnvironment,
        registry: &mut R,
        info: &PoolInfo,
        min_ms: i64,
    ) -> RegistryResult<i64> {
        // Compare the lease with the wall clock, unless the high-water mark is more than `MAX_MARK_DRIFT_MS` ahead of
        // it. New IDs then continue from the high-water mark, so compare the lease with that.
        let (clock, watermarks) = (env.read_wall_clock(), env.read_state());
        let requested = env.read_lease_state(|state| state.requested_timestamp.get()).unwrap_or_default();
        let max_timestamp = clock.max(watermarks.min_timestamp).max(watermarks.persisted_mark).max(requested);
        let server_time = if max_timestamp > clock + MAX_MARK_DRIFT_MS { max_timestamp } else { clock };
        let (drift_ms, duration_ms) =
            ((max_timestamp - info.registry_time).max(0), self.compute_duration(env));
        let adjust = |ms: i64| (ms.max(min_ms) + drift_ms).min(info.max_lease_ms).max(MIN_LEASE_MS);
        let is_active = |lease: &Lease| env.read_lease_state(|state| state.is_active(lease));

        let renewable = env.read_lease_state(|state| state.renewable.get());
        let renewed = match renewable.filter(|lease| info.pool.contains(lease.node)) {
            Some(lease) => {
                registry.renew_lease(lease.token, adjust(duration_ms))?.map(|end| Lease { end, ..lease })
            }
            None => None,
        };
        env.update_lease_state(|state, _| {
            // A different registry may have leased our node to another holder.
            if replace(&mut state.settings_checksum, self.settings_checksum) != self.settings_checksum
                && renewed.is_none()
            {
                state.active = COption::None;
            }
        });

        // If the IDs have jumped past all that the registry allows for this node, another node may allow more.
        let lease = match renewed.filter(|lease| server_time < lease.end || !is_active(lease)) {
            Some(lease) => lease,
            None => {
                // Acquiring a lease that cannot be usable would only exhaust the pool.
                check_range_usable(info, server_time, info.registry_time, info.max_lease_end())?;
                let fits_server_node = drift_ms + min_ms + MIN_LEASE_MS <= FIRST_LEASE_MS;
                let max_ms = if fits_server_node { FIRST_LEASE_MS } else { i64::MAX };
                registry.acquire_lease(adjust(duration_ms.min(FIRST_LEASE_MS)).min(max_ms))?
            }
        };
        if env.read_state().repair_count != watermarks.repair_count {
            return Ok(0);
        }
        env.update_lease_state(|state, _| state.renewable = COption::Some(lease));
        // Only a lease's start can move IDs ahead, so an active lease stays active whatever the clock does.
        let start = if is_active(&lease) { server_time } else { lease.start };
        check_range_usable(info, server_time, start, lease.end)?;
        publish_lease(env, lease);
        Ok((lease.end - server_time.max(info.registry_time)).min(duration_ms.max(min_ms)))
    }
}

fn compute_attempt_time(state: &LeaseState) -> MonotonicTime {
    match state.requested_timestamp.get() {
        None => state.next_attempt_at,
        Some(_) => state.next_attempt_at.min(state.last_attempt_at + MIN_INTERVAL_MS),
    }
}

impl PoolInfo {
    fn max_lease_end(&self) -> WallTime {
        self.registry_time + self.max_lease_ms
    }
}

fn check_range_usable(
    info: &PoolInfo,
    server_time: WallTime,
    start: WallTime,
    end: WallTime,
) -> RegistryResult<()> {
    let is_usable = start <= server_time + MAX_MARK_DRIFT_MS && server_time < end;
    is_usable.ok_or(LeaseError::ClockSkew { server: server_time, registry: info.registry_time })
}

/// Lets backends use `lease`. A new lease raises the lower bound under the same lock, so no backend sees only one
/// change.
fn publish_lease(env: &impl LeaseEnvironment, lease: Lease) {
    let (clock, monotonic) = (env.read_wall_clock(), env.read_monotonic_clock());
    let is_new = env.update_lease_state(|state, watermarks| {
        let is_new = !state.is_active(&lease);
        (state.active, state.was_leased) = (COption::Some(lease), true);
        if is_new {
            watermarks.change_node(lease.start, clock, monotonic);
        }
        is_new
    });
    if is_new {
        env.log_lease_event(LeaseEvent::Granted(lease));
    }
}
