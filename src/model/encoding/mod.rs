//! Other representations of an ID: encrypted, as text, and as a UUID.

pub mod cipher;
pub mod public_id;
pub mod text;
pub mod uuids;
