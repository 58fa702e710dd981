//! Reads and writes the file of the high-water mark. A backend's working directory is the data directory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::model::error::Result;
use crate::model::generator::environment::WaitEvent;
use crate::model::generator::mark_file::{MarkFile, PATH, build_io_error};
use crate::postgres::process::{settings, wait};

pub fn read_file() -> Result<Option<MarkFile>> {
    match fs::read(PATH) {
        Ok(contents) => MarkFile::decode(&contents).map(Some),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(build_io_error("read", cause)),
    }
}

/// A crash leaves the old mark or the new one. The caller holds the renewal lock.
///
/// `is_durable` is true if this incarnation's last write succeeded, so that the file's name and length are on disk.
pub fn write_file(contents: MarkFile, is_durable: &AtomicBool) -> Result<()> {
    let line = contents.encode_line();
    let write = || {
        if !(is_durable.swap(false, Relaxed) && overwrite_file(&line)?) {
            replace_file(&line)?;
        }
        is_durable.store(true, Relaxed);
        Ok(())
    };
    wait::with_wait_event(WaitEvent::MarkWrite, write).map_err(|cause| build_io_error("write", cause))
}

/// Returns `false` if the file is missing, has another length, or cannot be opened.
///
/// This changes nothing that the file system's journal must commit, though the sync can still queue behind other writes
/// on a busy disk. The file fits one sector, which a disk writes atomically: PostgreSQL relies on that for
/// `pg_control`.
fn overwrite_file(line: &str) -> io::Result<bool> {
    let length = line.len() as u64;
    if !fs::metadata(PATH).is_ok_and(|file| file.len() == 2 * length) {
        return Ok(false);
    }
    let Ok(file) = File::options().write(true).open(PATH) else { return Ok(false) };
    file.write_all_at(line.as_bytes(), 0)?;
    file.write_all_at(line.as_bytes(), length)?;
    sync_file(&file, File::sync_data).map(|()| true)
}

/// `durable_rename` would also sync the old file, and the new one twice.
fn replace_file(line: &str) -> io::Result<()> {
    let temporary_path = format!("{PATH}.tmp");
    let mut file = File::create(&temporary_path)?;
    file.write_all(line.repeat(2).as_bytes())?;
    sync_file(&file, File::sync_all)?;
    fs::rename(&temporary_path, PATH)?;
    // As in PostgreSQL's `fsync_fname_ext`: some file systems cannot sync a directory.
    sync_file(&File::open(".")?, File::sync_all).or_else(|cause| match cause.raw_os_error() {
        Some(libc::EINVAL | libc::EBADF) => Ok(()),
        _ => Err(cause),
    })
}

fn sync_file(file: &File, method: fn(&File) -> io::Result<()>) -> io::Result<()> {
    if settings::is_fsync_enabled() { method(file) } else { Ok(()) }
}
