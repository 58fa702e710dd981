//! The model's [`Registry`], implemented by calling the SQL of `sql/leases`.

use std::ffi::{CStr, CString};

use crate::model::layout::Node;
use crate::model::lease::state::{Lease, Pool, Token};
use crate::model::lease::worker::{COMMIT_TIMEOUT_MS, PoolInfo, Registry, RegistryResult};
use crate::model::lease_error::{LeaseError, to_message};
use crate::model::time::WallTime;
use crate::postgres::process::libpq::{self, Connection, PqError, Row};
use crate::postgres::process::{clock, connect, server};
use crate::runtime::settings::LeaseSettings;

/// The registry's own timeout is a little longer than ours, so that abandoned statements do not accumulate there.
const SETUP_SQL: &str = "SELECT pg_catalog.set_config('statement_timeout', $1::pg_catalog.text, false), \
                         pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', false)";
const SURVEY_SQL: &str = "SELECT schema, clock, longest_ms, datacenter, first, last, \
                          (SELECT count(*)::int4 FROM pgsnowflake.snowflake_leases WHERE pool = $1::text AND NOT held) \
                          FROM pgsnowflake.snowflake_survey($1::text)";
const QUERY_TIMEOUT_MS: i64 = 3000;

pub struct RegistrySession {
    connection: Connection,
    conninfo: CString,
    pool: String,
    /// The extension's schema on the registry, quoted.
    schema: String,
}

impl From<PqError> for LeaseError {
    fn from(error: PqError) -> Self {
        match error {
            PqError::Connection { message } => Self::Unreachable(to_message(&message)),
            PqError::NoPassword { cause } => Self::NoPassword(to_message(&cause)),
            PqError::TimedOut => Self::TimedOut,
            PqError::Statement { sqlstate, .. } if sqlstate == "54000" => Self::PoolExhausted,
            PqError::Statement { message, .. } => Self::Rejected(to_message(&message)),
        }
    }
}

fn build_protocol_error() -> LeaseError {
    LeaseError::Rejected(to_message("its response is not compatible with this version of pg_snowflake"))
}

fn get_bytes<const N: usize>(row: &Row, column: usize) -> RegistryResult<[u8; N]> {
    row.get(column).and_then(|value| value[..].try_into().ok()).ok_or_else(build_protocol_error)
}

fn get_int(row: &Row, column: usize) -> RegistryResult<i32> {
    get_bytes(row, column).map(i32::from_be_bytes)
}

fn get_time(row: &Row, column: usize) -> RegistryResult<WallTime> {
    get_bytes(row, column).map(|value| clock::from_timestamptz(i64::from_be_bytes(value)))
}

fn get_first_row(rows: &[Row]) -> RegistryResult<&Row> {
    rows.first().ok_or_else(build_protocol_error)
}

fn list_options(conninfo: &CStr) -> [(&CStr, &CStr); 4] {
    [
        (c"fallback_application_name", c"pg_snowflake lease keeper"),
        (c"target_session_attrs", c"read-write"),
        (c"dbname", conninfo),
        (c"client_encoding", c"UTF8"),
    ]
}

impl RegistrySession {
    pub fn open(settings: &LeaseSettings) -> RegistryResult<Self> {
        if libpq::contains_secret(&settings.registry).ok_or(LeaseError::InvalidConnectionString)? {
            return Err(LeaseError::PasswordInSetting);
        }
        let connection = connect::connect_to_first_host(&list_options(&settings.registry))?;
        let (conninfo, pool) = (settings.registry.clone(), settings.pool.clone());
        Ok(Self { connection, conninfo, pool, schema: String::new() })
    }

    fn query(&mut self, sql: &str, parameters: &[&str], timeout_ms: i64) -> Result<Vec<Row>, PqError> {
        let start = clock::read_monotonic();
        self.connection.query(SETUP_SQL, &[&(timeout_ms + 1000).to_string()], start + QUERY_TIMEOUT_MS)?;
        self.connection.query(sql, parameters, start + timeout_ms)
    }
}

// Every argument has its exact type, so that no other role's procedure can be a better match.
impl Registry for RegistrySession {
    fn fetch_pool_info(&mut self) -> RegistryResult<PoolInfo> {
        let rows = self.query(SURVEY_SQL, &[&self.pool.clone()], QUERY_TIMEOUT_MS)?;
        let (first, mut pool) = (get_first_row(&rows)?, Pool::default());
        for row in &rows {
            let range = [get_int(row, 3)?, get_int(row, 4)?, get_int(row, 5)?];
            pool.0.try_push(range).map_err(|_| build_protocol_error())?;
        }
        self.schema = String::from_utf8_lossy(&first[0]).into_owned();
        let (registry_time, max_lease_ms) = (get_time(first, 1)?, get_int(first, 2)?.into());
        Ok(PoolInfo { registry_time, max_lease_ms, pool, free_count: get_int(first, 6)? })
    }

    fn acquire_lease(&mut self, duration_ms: i64) -> RegistryResult<Lease> {
        let nulls = "NULL::uuid, NULL::int4, NULL::int4, NULL::timestamptz, NULL::timestamptz";
        let sql = format!("CALL {}.snowflake_lease($1::text, $2::text, $3::interval, {nulls})", self.schema);
        let parameters = [&self.pool.clone()[..], &server::get_display_name(), &format!("{duration_ms} ms")];
        let rows = self.query(&sql, &parameters, COMMIT_TIMEOUT_MS)?;
        let row = get_first_row(&rows)?;
        let node = Node { datacenter: get_int(row, 1)?, machine: get_int(row, 2)? };
        Ok(Lease { token: get_bytes(row, 0)?, node, start: get_time(row, 3)?, end: get_time(row, 4)? })
    }

    fn renew_lease(&mut self, token: Token, duration_ms: i64) -> RegistryResult<Option<WallTime>> {
        let sql = format!("CALL {}.snowflake_renew($1::uuid, $2::interval, NULL::timestamptz)", self.schema);
        let token = uuid::Uuid::from_bytes(token).to_string();
        match self.query(&sql, &[&token, &format!("{duration_ms} ms")], COMMIT_TIMEOUT_MS) {
            Err(PqError::Statement { sqlstate, .. }) if sqlstate == "55000" => Ok(None),
            result => get_time(get_first_row(&result?)?, 0).map(Some),
        }
    }

    fn check_hosts(&self) -> RegistryResult<()> {
        if !server::is_standby() {
            return Ok(());
        }
        connect::check_each_host(&list_options(&self.conninfo)).map_err(|error| match error.into() {
            LeaseError::Unreachable(message) | LeaseError::NoPassword(message) => {
                LeaseError::HostUnusable(message)
            }
            other => other,
        })
    }

    fn is_disconnect_requested(&mut self) -> RegistryResult<bool> {
        let sql = "SELECT pgsnowflake.is_disconnect_requested()";
        match self.connection.query(sql, &[], clock::read_monotonic() + QUERY_TIMEOUT_MS) {
            // A registry that has not been updated cannot tell.
            Err(PqError::Statement { .. }) => Ok(true),
            result => Ok(get_bytes(get_first_row(&result?)?, 0)? != [0]),
        }
    }
}
