//! Running SQL inside the caller's transaction, with control over its settings, role, locks and rollback.

pub mod procedure;
pub mod relation_lock;
pub mod role;
pub mod spi;
pub mod subtransaction;
pub mod value;
