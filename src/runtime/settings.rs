//! The `pg_snowflake.*` settings. Only a superuser can set those that IDs depend on.

use std::ffi::{CStr, CString};

use pgrx::GucContext::{Sighup, Suset, Userset};
use pgrx::{GucFlags, GucRegistry, GucSetting, pg_sys};

use crate::model::error::{Error, Result};
use crate::model::layout::Node;
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::process::settings::{self, is_configured, read_int};

const UNSET: i32 = -1;

static DATACENTER: GucSetting<i32> = GucSetting::<i32>::new(0);
static MACHINE: GucSetting<i32> = GucSetting::<i32>::new(UNSET);
static ACCEPT_FUTURE_MARK: GucSetting<bool> = GucSetting::<bool>::new(false);
static REWRITE_TIME: GucSetting<bool> = GucSetting::<bool>::new(true);
static REGISTRY: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c""));
static POOL: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"servers"));
static LEASE_TIME: GucSetting<i32> = GucSetting::<i32>::new(3600);
static IS_REGISTRY_REJECTED: BackendLocal<bool> = BackendLocal::new(false);

pub const MACHINE_NAME: &CStr = c"pg_snowflake.machine";

pub fn define_settings() {
    // The library may first be loaded inside a parallel operation, which would otherwise discard the values.
    let flags = GucFlags::from_bits_retain(pg_sys::GUC_ALLOW_IN_PARALLEL as i32);

    let name = c"pg_snowflake.datacenter";
    let summary = c"Sets the datacenter number of the IDs that snowflake_next() generates.";
    let detail = c"Servers that run at the same time must differ in datacenter or machine.";
    let was_configured = is_configured(name);
    GucRegistry::define_int_guc(name, summary, detail, &DATACENTER, 0, i32::MAX, Suset, flags);
    // Until the library loads, any role's connection options can replace the server's value. PostgreSQL then
    // discards them, as it does an invalid value, and falls back to 0, which may be another server's number.
    if was_configured && !is_configured(name) {
        settings::overwrite_int(&DATACENTER, UNSET);
    }

    let summary = c"Sets the machine number of the IDs that snowflake_next() generates.";
    let detail = c"-1 means not set.";
    GucRegistry::define_int_guc(MACHINE_NAME, summary, detail, &MACHINE, UNSET, i32::MAX, Suset, flags);

    let name = c"pg_snowflake.accept_future_mark";
    let summary = c"Accepts a high-water mark that is far ahead of the clock, or a large forward clock jump.";
    let detail = c"Every database of the server then continues from that time.";
    GucRegistry::define_bool_guc(name, summary, detail, &ACCEPT_FUTURE_MARK, Suset, flags);

    let name = c"pg_snowflake.rewrite_time";
    let summary = c"Enables the planner's use of the ID for conditions and sorts on snowflake_time(id).";
    GucRegistry::define_bool_guc(name, summary, c"", &REWRITE_TIME, Userset, flags | GucFlags::EXPLAIN);

    // The rest come only from the configuration file, because one lease serves the whole server.
    let name = c"pg_snowflake.registry";
    let summary = c"Sets the connection string of the database that leases a node to this server.";
    let detail = c"It must not contain a password. Empty means that the node is configured instead.";
    let was_configured = is_configured(name);
    GucRegistry::define_string_guc(name, summary, detail, &REGISTRY, Sighup, flags);
    // The same check as for `datacenter`. A session that masked the registry could generate IDs for the nodes of its
    // pool.
    IS_REGISTRY_REJECTED.set(was_configured && !is_configured(name));

    let summary = c"Sets the registry's pool that this server leases its node from.";
    GucRegistry::define_string_guc(c"pg_snowflake.pool", summary, c"", &POOL, Sighup, flags);

    let (name, flags) = (c"pg_snowflake.lease_time", flags | GucFlags::UNIT_S);
    let summary = c"Sets about how long this server can generate IDs without its registry.";
    let detail = c"A server that has just started has shorter leases.";
    GucRegistry::define_int_guc(name, summary, detail, &LEASE_TIME, 1, 24 * 3600, Sighup, flags);

    settings::reserve_prefix(c"pg_snowflake");
}

/// Returns the datacenter and the machine, even if they are not set.
#[inline(always)]
pub fn read_raw_node() -> Node {
    Node { datacenter: read_int(&DATACENTER), machine: read_int(&MACHINE) }
}

/// Whether the server leases its node. Neither source is a fallback for the other, because a client can mask either.
pub fn is_leasing() -> Result<bool> {
    match (!settings::is_empty(&REGISTRY), read_int(&MACHINE)) {
        _ if IS_REGISTRY_REJECTED.get() => Err(Error::SettingRejected("registry")),
        (true, 0..) => Err(Error::RegistryAndMachine),
        (has_registry, _) => Ok(has_registry),
    }
}

/// Returns the node of a server that does not lease one.
pub fn get_configured_node() -> Result<Node> {
    match read_raw_node() {
        Node { machine: UNSET, .. } => Err(Error::MachineUnset),
        Node { datacenter: UNSET, .. } => Err(Error::SettingRejected("datacenter")),
        node => Ok(node),
    }
}

pub struct LeaseSettings {
    pub registry: CString,
    pub pool: String,
    pub lease_ms: i64,
}

impl LeaseSettings {
    /// Returns `None` if no registry is set.
    pub fn read() -> Option<Self> {
        let registry = REGISTRY.get().filter(|registry| !registry.is_empty())?;
        Some(Self { registry, pool: get_pool_name(), lease_ms: i64::from(LEASE_TIME.get()) * 1000 })
    }

    pub fn compute_checksum(&self) -> u32 {
        crc32fast::hash(self.registry.as_bytes())
    }
}

pub fn get_pool_name() -> String {
    POOL.get().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn accepts_future_mark() -> bool {
    ACCEPT_FUTURE_MARK.get()
}

pub fn is_time_rewrite_enabled() -> bool {
    REWRITE_TIME.get()
}
