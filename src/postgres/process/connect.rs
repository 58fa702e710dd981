//! Connects to the first suitable host of a connection string.
//!
//! libpq's blocking call would delay a shutdown, and its asynchronous one never skips a host that does not respond. So
//! each address gets an asynchronous attempt of its own.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::net::ToSocketAddrs;
use std::os::unix::fs::PermissionsExt;

use super::clock;
use super::libpq::{Connection, PqError};

const TIMEOUT_MS: i64 = 3000;

type Options<'a> = &'a [(&'a CStr, &'a CStr)];

/// One element of each of the lists `host`, `hostaddr` and `port`.
#[derive(Clone)]
struct Host {
    name: String,
    address: String,
    port: String,
}

fn list_hosts(options: Options) -> Vec<Host> {
    // The invalid value stops libpq after it has read the options, and before it connects.
    let parsed = Connection::start(&[options, &[(c"sslmode", c"invalid")]].concat());
    let split_list = |keyword| Vec::from_iter(parsed.get_option(keyword).split(',').map(String::from));
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(split_list);
    let build_host = |index: usize| {
        let get_item = |list: &[String]| list.get(index).cloned().unwrap_or_default();
        // An empty value would not override the list.
        let port = ports.get(index).unwrap_or(&ports[0]);
        let port = if port.is_empty() { "5432".into() } else { port.clone() };
        Host { name: get_item(&names), address: get_item(&addresses), port }
    };
    (0..names.len().max(addresses.len())).map(build_host).collect()
}

impl Host {
    /// Returns a copy for each of the name's addresses. If it has none, libpq reports why.
    fn resolve(&self) -> Vec<Self> {
        if self.address.is_empty()
            && !self.name.starts_with(['/', '@'])
            && let Ok(addresses) = (&self.name[..], 0).to_socket_addrs()
        {
            return addresses
                .map(|address| Self { address: address.ip().to_string(), ..self.clone() })
                .collect();
        }
        vec![self.clone()]
    }
}

/// libpq ignores a passfile that it cannot use, and its error does not say so.
fn explain_missing_password(passfile: &str) -> String {
    let cause = match File::open(passfile).and_then(|file| file.metadata()) {
        Err(error) => format!("cannot be read: {error}"),
        Ok(file) if file.permissions().mode() & 0o077 != 0 => {
            format!(
                "is ignored, because its mode {:04o} gives access to its group or to others",
                file.permissions().mode() & 0o777
            )
        }
        Ok(_) => "has no matching line".into(),
    };
    format!("passfile \"{passfile}\" {cause}")
}

fn connect_to_any(options: Options, hosts: &[Host]) -> Result<Connection, PqError> {
    let (mut messages, mut password_error) = (Vec::new(), None);
    for Host { name, address, port } in hosts.iter().flat_map(Host::resolve) {
        let values = [&name, &address, &port].map(|value| CString::new(&value[..]).unwrap_or_default());
        let overrides = [(c"host", &*values[0]), (c"hostaddr", &*values[1]), (c"port", &*values[2])];
        let mut connection = Connection::start(&[options, &overrides].concat());
        let host = format!("host \"{}\", port {port}", if name.is_empty() { address } else { name });
        match connection.wait_until_connected(clock::read_monotonic() + TIMEOUT_MS) {
            Ok(()) => return Ok(connection),
            Err(_) if connection.needs_password() => {
                let cause = explain_missing_password(&connection.get_option("passfile"));
                password_error = Some(PqError::NoPassword { cause: format!("for {host}, {cause}") });
            }
            // The indented lines are general advice.
            Err(PqError::Connection { message }) => {
                messages.extend(message.lines().filter(|line| !line.starts_with('\t')).map(String::from));
            }
            Err(_) => messages.push(format!("{host} did not respond within {TIMEOUT_MS} ms")),
        }
    }
    Err(password_error.unwrap_or(PqError::Connection { message: messages.join("; ") }))
}

pub fn connect_to_first_host(options: Options) -> Result<Connection, PqError> {
    connect_to_any(options, &list_hosts(options))
}

/// Checks that each host accepts a connection, even if it is read-only.
pub fn check_each_host(options: Options) -> Result<(), PqError> {
    let options = &[options, &[(c"target_session_attrs", c"any")]].concat();
    list_hosts(options).chunks(1).try_for_each(|host| connect_to_any(options, host).map(drop))
}
