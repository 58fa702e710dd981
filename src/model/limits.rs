//! The limits that both Rust and SQL enforce. `scripts/generate-sql.sh` substitutes each for `@NAME@` in `sql/`.

/// Bytes in the name of a key or of a lease pool.
pub const MAX_NAME_LENGTH: usize = 255;
/// Ranges of consecutive machines in a lease pool.
pub const MAX_POOL_RANGES: usize = 256;
pub const MIN_LEASE_MS: i64 = 1000;
/// The maximum duration of a new lease on a server node.
pub const FIRST_LEASE_MS: i64 = 5000;
