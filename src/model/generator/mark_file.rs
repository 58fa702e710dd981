//! The format of the high-water mark's file: a line that ends with the CRC-32 of the text before it.
//!
//! ```text
//! pg_snowflake 1 <mark in Unix ms> <CRC-32>
//! pg_snowflake 2 <mark in Unix ms> <system identifier> <confirmed: 0 or 1> <CRC-32>
//! pg_snowflake 3 <highest mark> <system identifier> <confirmed> <mark> <timeline> <LSN> <4 gaps: start end> <CRC-32>
//! ```
//!
//! Format 1 has the line once. Later formats have it twice, and are overwritten in place, one copy after the other. A
//! reader, such as a base backup, that sees a torn write of one copy finds the other valid. Between renewals the two are
//! equal, so falling back to either loses nothing. Only format 3 is written.

use std::io;

use super::history::{Gap, History, WalPosition};
use crate::model::error::{Error, Result};
use crate::model::time::WallTime;

/// Relative to the data directory.
pub const PATH: &str = "pg_snowflake.mark";
/// With its checksum, a line has 256 bytes. So the file's length is constant, and it fills one sector.
const PADDED_LENGTH: usize = 256 - " 01234567\n".len();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MarkFile {
    /// The mark from which generation continues.
    pub high_water_mark: WallTime,
    /// Of the server that wrote the file. Format 1 has none.
    pub system_identifier: Option<u64>,
    /// Whether a superuser has confirmed the node on that server.
    pub is_node_confirmed: bool,
    pub history: History,
}

impl MarkFile {
    /// Returns the `contents` of the file, if any, as the server `system_identifier` may use them at `position`.
    ///
    /// If the file is from another system or timeline, its source may have used the gaps since. The history then
    /// is reset to the highest mark.
    pub fn take_over(contents: Option<Self>, system_identifier: u64, position: WalPosition) -> Self {
        let file = contents.unwrap_or_default();
        let History { max_mark, origin, .. } = file.history;
        if (file.system_identifier, origin.timeline) == (Some(system_identifier), position.timeline) {
            return file;
        }
        Self { high_water_mark: max_mark, history: History::new(max_mark, position), ..file }
    }

    /// Encodes one copy, in format 3.
    pub fn encode_line(&self) -> String {
        let History { max_mark: WallTime(max_mark), origin: WalPosition { timeline, lsn }, gaps } =
            self.history;
        let (system, confirmed) = (self.system_identifier.unwrap_or(0), u8::from(self.is_node_confirmed));
        let gaps: String = gaps.iter().map(|gap| format!(" {} {}", gap.start.0, gap.end.0)).collect();
        let mark = self.high_water_mark.0;
        let text = format!("pg_snowflake 3 {max_mark} {system} {confirmed} {mark} {timeline} {lsn}{gaps}");
        append_checksum(&format!("{text:<PADDED_LENGTH$}"))
    }

    pub fn decode(contents: &[u8]) -> Result<Self> {
        let (first, second) = contents.split_at(contents.len() / 2);
        let valid_copies = [first, second].into_iter().filter_map(|copy| Self::decode_line(copy).ok());
        valid_copies.max_by_key(|file| file.history.max_mark).map_or_else(|| Self::decode_line(contents), Ok)
    }

    fn decode_line(contents: &[u8]) -> Result<Self> {
        let line = String::from_utf8_lossy(contents);
        let text = line.rsplit_once(' ').unwrap_or_default().0;
        let file = match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["pg_snowflake", format, ..] if !["1", "2", "3"].contains(&format) => {
                Err("its format version is unknown")
            }
            ["pg_snowflake", _, ..] if append_checksum(text) != line => Err("its checksum is wrong"),
            ["pg_snowflake", _, ref fields @ ..] => Self::parse_fields(fields).ok_or("a field is invalid"),
            _ => Err("it is incomplete, altered or not a mark file"),
        };
        file.map_err(|cause| Error::MarkFileDamaged { path: PATH, cause })
    }

    /// The fields of each format start with those of the previous one.
    fn parse_fields(fields: &[&str]) -> Option<Self> {
        let parse_time = |text: &str| text.parse().ok().map(WallTime);
        let max_mark = parse_time(fields.first()?)?;
        let history = History::new(max_mark, WalPosition::default());
        let mut file = Self { high_water_mark: max_mark, history, ..Self::default() };
        if let [_, system, confirmed, ..] = *fields {
            (file.system_identifier, file.is_node_confirmed) = (Some(system.parse().ok()?), confirmed == "1");
        }
        if let [_, _, _, mark, timeline, lsn, ref bounds @ ..] = *fields {
            file.high_water_mark = parse_time(mark)?;
            file.history.origin = WalPosition { timeline: timeline.parse().ok()?, lsn: lsn.parse().ok()? };
            for (gap, [start, end]) in file.history.gaps.iter_mut().zip(bounds.as_chunks().0) {
                *gap = Gap { start: parse_time(start)?, end: parse_time(end)? };
            }
        }
        Some(file)
    }
}

fn append_checksum(text: &str) -> String {
    format!("{text} {:08x}\n", crc32fast::hash(text.as_bytes()))
}

pub fn build_io_error(action: &'static str, cause: io::Error) -> Error {
    Error::MarkFileAccess { path: PATH, action, cause }
}
