//! The hooks that `cargo pgrx test` looks for.

use std::env;
use std::sync::Once;

/// Lets the tests run as root, as in a container, by running the server as `nobody`.
pub fn setup(_options: Vec<&str>) {
    static ONCE: Once = Once::new();
    // SAFETY: the other test threads access the environment only through `std::env`, which takes a lock.
    ONCE.call_once(|| unsafe {
        if libc::geteuid() == 0 && env::var_os("CARGO_PGRX_TEST_RUNAS").is_none() {
            env::set_var("CARGO_PGRX_TEST_RUNAS", "nobody");
        }
        // The server's socket is in this directory too, and a socket's path must be short.
        if env::var_os("CARGO_PGRX_TEST_PGDATA").is_none() {
            env::set_var("CARGO_PGRX_TEST_PGDATA", env::temp_dir());
        }
    });
}

pub fn postgresql_conf_options() -> Vec<&'static str> {
    vec!["pg_snowflake.machine = 7"]
}
