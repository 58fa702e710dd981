//! ID generation with a node that a registry has leased to this server.
//!
//! A lease is a node and a range of ID timestamps. The registry never lets two ranges of one node overlap, and a holder
//! generates no ID outside its range. So uniqueness depends on no clock: a lease does not expire, it is only exhausted.
//! It is stored in shared memory alone, so no restart, clone or standby can inherit it.
//!
//! One background [`worker`] talks to the registry, and publishes the lease in the [`state`] that each [`backend`]
//! reads.

#![allow(clippy::result_large_err, reason = "`LeaseError` stores its text inline, for shared memory")]

pub mod backend;
pub mod recovery;
pub mod state;
pub mod worker;
