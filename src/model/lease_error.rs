//! Why a server has no lease, or could not renew it. The last error is stored in shared memory for backends to report.

use arrayvec::ArrayString;

use super::time::WallTime;

/// A truncated message from libpq or the registry.
pub type Message = ArrayString<1000>;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[repr(C)]
pub enum LeaseError {
    #[error("the registry cannot be reached: {0}")]
    Unreachable(Message),
    #[error("the request to the registry timed out")]
    TimedOut,
    #[error("the registry rejected the request: {0}")]
    Rejected(Message),
    #[error("the pool has no free node")]
    PoolExhausted,
    #[error("only {free_count} of the pool's {node_count} nodes are free")]
    PoolLow { free_count: i32, node_count: i32 },
    #[error("the clocks are too far apart: this server's time is {server}, and the registry's is {registry}")]
    ClockSkew { server: WallTime, registry: WallTime },
    #[error("pg_snowflake.registry is not a valid connection string")]
    InvalidConnectionString,
    #[error("pg_snowflake.registry contains a password")]
    PasswordInSetting,
    #[error("the registry requires a password: {0}")]
    NoPassword(Message),
    #[error("one of the registry's hosts could not be used after a failover: {0}")]
    HostUnusable(Message),
    #[error("pg_snowflake.registry is no longer set")]
    RegistryUnset,
}

/// Joins the lines of `text` and truncates it to fit.
pub fn to_message(text: &str) -> Message {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    Message::from(&line[..line.floor_char_boundary(Message::new().capacity())]).expect("it is truncated")
}

impl LeaseError {
    pub fn sqlstate(&self) -> &'static [u8; 5] {
        if *self == Self::PoolExhausted { b"54000" } else { b"55000" }
    }

    /// Otherwise it is only an alert: the attempt has succeeded.
    pub fn is_failure(&self) -> bool {
        !matches!(self, Self::PoolLow { .. } | Self::HostUnusable(_))
    }

    pub fn hint(&self) -> &'static str {
        use LeaseError::*;
        match self {
            TimedOut => {
                "Check that the registry is up, and any synchronous standby of it. ID generation resumes once it \
                 responds."
            }
            Unreachable(_) | HostUnusable(_) => {
                "Check pg_snowflake.registry, and that the server which it names is up. ID generation resumes once \
                 it responds."
            }
            Rejected(_) => {
                "The registry must be a primary whose database has the extension and the pool, and the role needs \
                 EXECUTE on snowflake_lease."
            }
            PoolExhausted | PoolLow { .. } => {
                "On the registry, add nodes with snowflake_add_nodes. pgsnowflake.snowflake_leases shows when each \
                 will be free."
            }
            NoPassword(_) => {
                "Set passfile in pg_snowflake.registry to a file that the server's user owns, with mode 0600. Copy a \
                 mounted secret with: install -m 600"
            }
            ClockSkew { .. } => {
                "Correct the clock that is wrong. If one was ahead earlier, see \"Repair after a forward clock jump\" in \
                 the manual. The registry may be 5 s ahead of a server, or behind it by less \
                 than the pool's maximum lease duration. If the pool has no free ordinary node, a server first waits for \
                 half of that difference."
            }
            InvalidConnectionString => {
                "Write it as for libpq, such as 'host=db1,db2 dbname=ids user=leases'."
            }
            PasswordInSetting => "Any role can read that setting. Use a passfile or a certificate instead.",
            RegistryUnset => "Run the statement again.",
        }
    }
}
