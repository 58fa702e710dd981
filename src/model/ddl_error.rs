//! Why the DDL driver stopped retrying. Each is SQLSTATE 55P03.

use std::time::Duration;

/// Each `blocker` reads like "public.orders, on which process 42 holds AccessShareLock".
#[derive(Debug, thiserror::Error)]
pub enum DdlError {
    #[error("could not lock {blocker}")]
    LongBlocker { blocker: String },
    #[error("could not lock {blocker}")]
    BlockerWaitsForCaller { blocker: String },
    #[error("could not acquire all of the locks for {table} at once")]
    ShortBlockers { table: String, blocker: Option<String> },
    #[error("could not acquire an additional lock while altering table {table}")]
    AdditionalLock { table: String, attempt_timeout: Duration, context: String },
}

impl DdlError {
    pub fn detail(&self) -> Option<String> {
        match self {
            Self::ShortBlockers { blocker, .. } => Some(format!(
                "Short transactions kept using {}.",
                blocker.as_deref().unwrap_or("a relation that the call reads or alters")
            )),
            Self::AdditionalLock { attempt_timeout, context, .. } => {
                Some(format!("The lock wait exceeded {} ms in: {context}", attempt_timeout.as_millis()))
            }
            _ => None,
        }
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::LongBlocker { .. } => "Retry when that transaction has ended, or raise lock_timeout.",
            Self::BlockerWaitsForCaller { .. } => {
                "That process is waiting for this transaction to end. End it, and retry in a new transaction."
            }
            Self::ShortBlockers { .. } => "Retry under less load, or raise lock_timeout.",
            Self::AdditionalLock { .. } => "Nothing has changed. Retry when that lock is free.",
        };
        Some(hint.into())
    }
}
