//! The text format of a layout: a preset's name, or JSON.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Layout, MAX_TICK_MS};
use crate::model::error::{Error, Result};
use crate::model::time::{END_OF_TIME, WallTime};

/// Dumps name these presets, so a name never changes its meaning.
pub const PRESETS: [(&str, Layout); 11] = [
    ("default", Layout::DEFAULT),
    ("twitter", Layout::new(1_288_834_974_657, [41, 5, 5, 12])),
    ("leaf", Layout::new(1_288_834_974_657, [41, 0, 10, 12])),
    ("discord", Layout::new(1_420_070_400_000, [42, 5, 5, 12])),
    ("instagram", Layout::new(1_314_220_021_721, [41, 0, 13, 10])),
    (
        "sonyflake",
        Layout { tick_ms: 10, sequence_first: 1, ..Layout::new(1_409_529_600_000, [39, 0, 16, 8]) },
    ),
    ("mastodon", Layout::new(0, [48, 0, 0, 16])),
    ("shardingsphere", Layout::new(1_477_958_400_000, [41, 0, 10, 12])),
    ("pgedge", Layout::new(1_672_531_200_000, [41, 0, 10, 12])),
    ("snowid", Layout::new(1_704_067_200_000, [42, 0, 10, 12])),
    ("js53", Layout::new(1_735_689_600_000, [41, 0, 5, 7])),
];

/// 0001-01-01 and 9999-01-01.
const MIN_EPOCH_MS: i64 = -62_135_596_800_000;
const MAX_EPOCH_MS: i64 = 253_370_764_800_000;
const YEAR_1980_MS: i64 = 315_532_800_000;

/// In bytes. A layout's output is always under 200.
const MAX_TEXT_LENGTH: usize = 1000;

/// The JSON format, before validation.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Json {
    epoch: Value,
    tick_ms: i64,
    time_bits: i64,
    datacenter_bits: i64,
    machine_bits: i64,
    sequence_bits: i64,
    sequence_first: bool,
}

impl Default for Json {
    fn default() -> Self {
        Self::from(&Layout::DEFAULT)
    }
}

impl From<&Layout> for Json {
    fn from(layout: &Layout) -> Self {
        Self {
            epoch: layout.epoch.to_string().into(),
            tick_ms: layout.tick_ms.into(),
            time_bits: layout.time_bits.into(),
            datacenter_bits: layout.datacenter_bits.into(),
            machine_bits: layout.machine_bits.into(),
            sequence_bits: layout.sequence_bits.into(),
            sequence_first: layout.sequence_first != 0,
        }
    }
}

impl TryFrom<Json> for Layout {
    type Error = Error;

    fn try_from(json: Json) -> Result<Self> {
        // Decoders return each field below the time as an `integer`.
        let check_bits = |name, value| Error::check_range(name, value, 0, 31).map(|bits| bits as u8);
        let mut layout = Self {
            epoch: parse_epoch(&json.epoch)?,
            tick_ms: Error::check_range("tick_ms", json.tick_ms, 1, MAX_TICK_MS)? as u16,
            time_bits: Error::check_range("time_bits", json.time_bits, 1, 63)? as u8,
            datacenter_bits: check_bits("datacenter_bits", json.datacenter_bits)?,
            machine_bits: check_bits("machine_bits", json.machine_bits)?,
            sequence_bits: check_bits("sequence_bits", json.sequence_bits)?,
            sequence_first: json.sequence_first.into(),
        };
        let total_bits = json.time_bits + json.datacenter_bits + json.machine_bits + json.sequence_bits;
        if total_bits > 64 {
            return Err(Error::LayoutTooWide(total_bits));
        }
        let duration_ms = i128::from(layout.tick_count()) * i128::from(layout.tick_ms);
        if i128::from(layout.epoch.0) + duration_ms >= END_OF_TIME.0.into() {
            return Err(Error::LayoutTooLong { time_bits: json.time_bits, tick_ms: json.tick_ms });
        }
        // With either field absent, both orders are the same layout.
        if layout.node_bits() == 0 || layout.sequence_bits == 0 {
            layout.sequence_first = 0;
        }
        Ok(layout)
    }
}

fn parse_epoch(epoch: &Value) -> Result<WallTime> {
    let text = epoch.as_str().unwrap_or_default().trim();
    let timestamp =
        text.parse::<jiff::Timestamp>().ok().filter(|time| time.subsec_nanosecond() % 1_000_000 == 0);
    let unix_ms = timestamp.map(|time| time.as_millisecond()).or(epoch.as_i64()).or(text.parse().ok());
    let Some(unix_ms) = unix_ms else {
        let cause = format!(
            "epoch {epoch} is neither Unix milliseconds nor a time with a zone, in whole milliseconds"
        );
        return Err(build_syntax_error(cause));
    };
    // Unix seconds and dates without hyphens would be read as milliseconds in the 1970s.
    if timestamp.is_none() && (1..YEAR_1980_MS).contains(&unix_ms.saturating_abs()) {
        return Err(Error::EpochNotMilliseconds { number: unix_ms, time: WallTime(unix_ms) });
    }
    Error::check_range("epoch", unix_ms, MIN_EPOCH_MS, MAX_EPOCH_MS).map(|_| WallTime(unix_ms))
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_TEXT_LENGTH {
            return Err(Error::LayoutTextTooLong(MAX_TEXT_LENGTH));
        }
        let text = text.trim();
        if text.starts_with('{') {
            // Nothing in the JSON depends on letter case.
            let json = serde_json::from_str::<Json>(&text.to_ascii_lowercase());
            return json.map_err(|cause| build_syntax_error(cause.to_string()))?.try_into();
        }
        match PRESETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some(&(_, layout)) => Ok(layout),
            None => Err(build_syntax_error(format!("there is no preset named {}", Error::quote(text)))),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match PRESETS.iter().find(|(_, preset)| preset == self) {
            Some((name, _)) => f.write_str(name),
            None => f.write_str(&serde_json::to_string(&Json::from(self)).map_err(|_| fmt::Error)?),
        }
    }
}

fn build_syntax_error(cause: String) -> Error {
    Error::LayoutSyntax { cause, presets: PRESETS.map(|(name, _)| name).join(", ") }
}
