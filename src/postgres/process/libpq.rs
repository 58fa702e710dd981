//! The parts of libpq that the lease worker uses, with waits that can be interrupted.
//!
//! Linking it would make every backend load it. Instead the worker finds its functions through PostgreSQL's own
//! `libpqwalreceiver`, and so gets the same libpq that the server was built with.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use pgrx::pg_sys;

use super::{clock, wait};
use crate::model::generator::environment::WaitEvent;
use crate::model::time::MonotonicTime;

type Handle = *mut c_void;
type Result<T> = std::result::Result<T, PqError>;

/// `PQconninfoOption`.
#[repr(C)]
struct ConnectionOption {
    keyword: *const c_char,
    _sources: [*const c_char; 2],
    value: *const c_char,
    _label: *const c_char,
    /// `*` for a secret, other than SCRAM's keys.
    display: *const c_char,
    _size: c_int,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        struct Functions { $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)* }

        static PQ: LazyLock<Functions> = LazyLock::new(|| Functions { $($name: {
            let (module, name) = (c"$libdir/libpqwalreceiver", concat!(stringify!($name), "\0"));
            // SAFETY: both are C strings, a missing name is an error, and the signatures are libpq-fe.h's.
            unsafe {
                let address = pg_sys::load_external_function(module.as_ptr(), name.as_ptr().cast(), true, null_mut());
                std::mem::transmute::<Handle, unsafe extern "C" fn($($argument),*) $(-> $result)?>(address)
            }
        },)* });
    };
}

functions! {
    PQconninfoParse(*const c_char, *mut *mut c_char) -> *mut ConnectionOption;
    PQconninfoFree(*mut ConnectionOption);
    PQconnectStartParams(*const *const c_char, *const *const c_char, c_int) -> Handle;
    PQconnectPoll(Handle) -> c_int;
    PQconninfo(Handle) -> *mut ConnectionOption;
    PQconnectionNeedsPassword(Handle) -> c_int;
    PQstatus(Handle) -> c_int;
    PQerrorMessage(Handle) -> *const c_char;
    PQsocket(Handle) -> c_int;
    PQfinish(Handle);
    PQsendQueryParams(Handle, *const c_char, c_int, *const u32, *const *const c_char, *const c_int, *const c_int, c_int) -> c_int;
    PQconsumeInput(Handle) -> c_int;
    PQisBusy(Handle) -> c_int;
    PQgetResult(Handle) -> Handle;
    PQresultErrorField(Handle, c_int) -> *const c_char;
    PQntuples(Handle) -> c_int;
    PQnfields(Handle) -> c_int;
    PQgetvalue(Handle, c_int, c_int) -> *const u8;
    PQgetlength(Handle, c_int, c_int) -> c_int;
    PQclear(Handle);
}

pub enum PqError {
    Connection { message: String },
    NoPassword { cause: String },
    TimedOut,
    Statement { sqlstate: String, message: String },
}

/// Each value in its binary format. A null is empty.
pub type Row = Vec<Vec<u8>>;

/// # Safety
/// `text` must be null or a C string.
unsafe fn copy_string(text: *const c_char) -> Option<String> {
    // SAFETY: guaranteed by the caller.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// An option that has a value.
struct OptionValue {
    keyword: String,
    value: String,
    is_secret: bool,
}

/// # Safety
/// `options` must be null or an array from libpq, which this frees.
unsafe fn take_options(options: *mut ConnectionOption) -> Option<Vec<OptionValue>> {
    // SAFETY: the options end with one that has no keyword, and are read before they are freed.
    unsafe {
        options.as_ref()?;
        let iter = (0..).map(|index| &*options.add(index)).take_while(|option| !option.keyword.is_null());
        let copy_option = |option: &ConnectionOption| {
            let (keyword, value) = (copy_string(option.keyword)?, copy_string(option.value)?);
            let is_secret = CStr::from_ptr(option.display) == c"*" || keyword.starts_with("scram_");
            Some(OptionValue { keyword, value, is_secret })
        };
        let values = iter.filter_map(copy_option).collect();
        (PQ.PQconninfoFree)(options);
        Some(values)
    }
}

/// Whether a connection string contains a password or another secret, or `None` if it is not valid.
pub fn contains_secret(string: &CStr) -> Option<bool> {
    // SAFETY: the argument is a C string, and the result is libpq's.
    let options = unsafe { take_options((PQ.PQconninfoParse)(string.as_ptr(), null_mut())) }?;
    Some(options.iter().any(|option| option.is_secret))
}

const CONNECTION_BAD: c_int = 1;
const POLLING_FAILED: c_int = 0;
const POLLING_WRITING: c_int = 2;
const POLLING_OK: c_int = 3;

pub struct Connection(Handle);

impl Connection {
    /// Starts to connect. A later option overrides an earlier one, and `dbname` may be a whole connection string.
    pub fn start(options: &[(&CStr, &CStr)]) -> Self {
        let pointers = options.iter().map(|(name, value)| (name.as_ptr(), value.as_ptr()));
        let (names, values): (Vec<_>, Vec<_>) = pointers.chain([(null(), null())]).unzip();
        // SAFETY: both arrays contain C strings and end with null. libpq's functions all accept a null connection.
        Self(unsafe { (PQ.PQconnectStartParams)(names.as_ptr(), values.as_ptr(), 1) })
    }

    /// Completes what `start` began, and times out at `deadline`.
    pub fn wait_until_connected(&mut self, deadline: MonotonicTime) -> Result<()> {
        // SAFETY: this is the documented sequence of calls.
        unsafe {
            let mut status =
                if (PQ.PQstatus)(self.0) == CONNECTION_BAD { POLLING_FAILED } else { POLLING_WRITING };
            loop {
                match status {
                    POLLING_OK => return Ok(()),
                    POLLING_FAILED => return Err(self.get_error()),
                    POLLING_WRITING => self.wait_for_socket(pg_sys::WL_SOCKET_WRITEABLE, deadline)?,
                    _ => self.wait_for_socket(pg_sys::WL_SOCKET_READABLE, deadline)?,
                }
                status = (PQ.PQconnectPoll)(self.0);
            }
        }
    }

    fn wait_for_socket(&self, flags: u32, deadline: MonotonicTime) -> Result<()> {
        // SAFETY: it only reads the connection.
        let socket = unsafe { (PQ.PQsocket)(self.0) };
        while let timeout_ms @ 1.. = deadline - clock::read_monotonic() {
            if socket < 0 {
                return Err(self.get_error());
            } else if wait::wait_for_socket(WaitEvent::Registry, socket, flags, timeout_ms) {
                return Ok(());
            }
        }
        Err(PqError::TimedOut)
    }

    /// Returns an option's value from any source, such as a service file or the environment. It is empty if unset.
    pub fn get_option(&self, keyword: &str) -> String {
        // SAFETY: the result is libpq's.
        let options = unsafe { take_options((PQ.PQconninfo)(self.0)) }.unwrap_or_default();
        options
            .into_iter()
            .find(|option| option.keyword == keyword)
            .map(|option| option.value)
            .unwrap_or_default()
    }

    pub fn needs_password(&self) -> bool {
        // SAFETY: it only reads the connection.
        unsafe { (PQ.PQconnectionNeedsPassword)(self.0) != 0 }
    }

    fn get_error(&self) -> PqError {
        // SAFETY: the message is a C string that the connection owns.
        let message = unsafe { copy_string((PQ.PQerrorMessage)(self.0)) };
        PqError::Connection { message: message.unwrap_or_default() }
    }

    /// Runs one statement, with parameters as text, and times out at `deadline`.
    pub fn query(&mut self, sql: &str, parameters: &[&str], deadline: MonotonicTime) -> Result<Vec<Row>> {
        let to_c_string = |text: &&str| CString::new(*text).unwrap_or_default();
        let (sql, parameters) = (to_c_string(&sql), Vec::from_iter(parameters.iter().map(to_c_string)));
        let values: Vec<_> = parameters.iter().map(|value| value.as_ptr()).collect();
        let (count, mut rows) = (values.len() as c_int, Ok(Vec::new()));
        // SAFETY: the connection is open, and there are that many values. A statement this short fits the
        // socket's buffer, so sending it does not block. Each result is read and then freed.
        unsafe {
            let send = PQ.PQsendQueryParams;
            if send(self.0, sql.as_ptr(), count, null(), values.as_ptr(), null(), null(), 1) == 0 {
                return Err(self.get_error());
            }
            loop {
                while (PQ.PQisBusy)(self.0) != 0 {
                    self.wait_for_socket(pg_sys::WL_SOCKET_READABLE, deadline)?;
                    if (PQ.PQconsumeInput)(self.0) == 0 {
                        return Err(self.get_error());
                    }
                }
                let result = (PQ.PQgetResult)(self.0);
                if result.is_null() {
                    return if (PQ.PQstatus)(self.0) == 0 { rows } else { Err(self.get_error()) };
                }
                rows = rows.and(read_rows(result));
                (PQ.PQclear)(result);
            }
        }
    }
}

/// # Safety
/// `result` must be a `PGresult`.
unsafe fn read_rows(result: Handle) -> Result<Vec<Row>> {
    // SAFETY: guaranteed by the caller. A value has as many bytes as its length says.
    unsafe {
        let get_field = |code: u8| copy_string((PQ.PQresultErrorField)(result, code.into()));
        if let Some(sqlstate) = get_field(b'C') {
            return Err(PqError::Statement { sqlstate, message: get_field(b'M').unwrap_or_default() });
        }
        let get_value = |row, column| {
            let length = (PQ.PQgetlength)(result, row, column) as usize;
            std::slice::from_raw_parts((PQ.PQgetvalue)(result, row, column), length).to_vec()
        };
        let get_row = |row| (0..(PQ.PQnfields)(result)).map(|column| get_value(row, column)).collect();
        Ok((0..(PQ.PQntuples)(result)).map(get_row).collect())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: it was opened once, and is closed once.
        unsafe { (PQ.PQfinish)(self.0) }
    }
}
