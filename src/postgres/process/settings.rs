//! The parts of PostgreSQL's settings that pgrx has no safe interface for.

use std::ffi::{CStr, CString, c_char};

use pgrx::{GucSetting, pg_sys};

use crate::postgres::encoding;

/// Like `GucSetting::get`, without its check of the current thread on each call.
#[inline(always)]
pub fn read_int(setting: &GucSetting<i32>) -> i32 {
    // SAFETY: a backend has one thread.
    unsafe { *setting.as_ptr() }
}

/// Changes the variable without PostgreSQL's knowledge, until the setting is next assigned.
pub fn overwrite_int(setting: &GucSetting<i32>, value: i32) {
    // SAFETY: a backend has one thread.
    unsafe { *setting.as_ptr() = value }
}

pub fn is_empty(setting: &GucSetting<Option<CString>>) -> bool {
    // SAFETY: a backend has one thread, and the value is null or a C string.
    unsafe { (*setting.as_ptr()).as_ref() }.is_none_or(|&first| first == 0)
}

pub fn reserve_prefix(prefix: &CStr) {
    // SAFETY: the prefix is a C string, and is copied.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

/// Whether the setting, or its placeholder, had a value other than its default when the session started.
pub fn is_configured(name: &CStr) -> bool {
    find_setting(name).is_some_and(|setting| setting.reset_source != pg_sys::GucSource::PGC_S_DEFAULT)
}

/// Returns the setting's `pg_settings.source`.
pub fn get_source(name: &CStr) -> Option<String> {
    let names = (&raw const pg_sys::GucSource_Names).cast::<*const c_char>();
    // SAFETY: the array has a C string for each source.
    find_setting(name).map(|setting| unsafe { encoding::decode_name(*names.add(setting.source as usize)) })
}

#[cfg(not(before_pg16))]
fn find_setting(name: &CStr) -> Option<pg_sys::config_generic> {
    // SAFETY: the name is a C string. An unknown name returns null, and creates no placeholder.
    unsafe { pg_sys::find_option(name.as_ptr(), false, true, pg_sys::PGERROR as i32).as_ref().copied() }
}

/// `find_option` is private before 16.
#[cfg(before_pg16)]
fn find_setting(name: &CStr) -> Option<pg_sys::config_generic> {
    // SAFETY: the array has that many settings, each with a name.
    unsafe {
        let (array, count) = (pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions() as usize);
        (0..count).map(|index| **array.add(index)).find(|it| libc::strcasecmp(it.name, name.as_ptr()) == 0)
    }
}

/// Changes each time that this backend reloads the configuration.
pub fn get_reload_timestamp() -> pg_sys::TimestampTz {
    // SAFETY: reads a variable of this backend.
    unsafe { pg_sys::PgReloadTime }
}

pub fn is_fsync_enabled() -> bool {
    // SAFETY: reads a variable of this backend.
    unsafe { pg_sys::enableFsync }
}
