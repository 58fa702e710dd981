//! Identifies who wrote the page of a high-water mark.
//!
//! An incarnation stores its writer ID in the sequence's `log_cnt`. The ID is negative, and `setval`, `nextval` and
//! `ALTER SEQUENCE` all leave a count of 0 or more, so no user can forge one. From the most significant bit:
//!
//! | Bits | Content |
//! | --- | --- |
//! | 1 | the sign |
//! | 20 | a hash of PostgreSQL's major version |
//! | 14 | a hash of the system identifier |
//! | 29 | a random number for the incarnation |
//!
//! System identifiers are compared only if the major versions match. That excludes a writer ID of release 0.1.0, which
//! is entirely random, and one that `pg_upgrade --swap` moved to a new cluster.

const INCARNATION_BITS: u32 = 29;
const SYSTEM_BITS: u32 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    ThisIncarnation,
    /// An earlier incarnation of this server, or an old primary.
    OtherIncarnation,
    /// The server that this one was copied from, before it got a new system identifier.
    OtherSystem,
    /// `setval`, as in a restore. The value is only as trustworthy as the database's owner.
    User,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct WriterId(pub i64);

impl WriterId {
    pub fn new(major_version: u32, system_identifier: u64, random: u32) -> Self {
        let version = crc32fast::hash(&major_version.to_le_bytes());
        let system = crc32fast::hash(&system_identifier.to_le_bytes()) % (1 << SYSTEM_BITS);
        let origin = i64::from(version) << SYSTEM_BITS | i64::from(system);
        Self(i64::MIN | origin << INCARNATION_BITS | i64::from(random % (1 << INCARNATION_BITS)))
    }

    /// Returns the writer of a page with this `log_cnt`, relative to the incarnation that has this ID.
    pub fn identify_writer(self, log_cnt: i64) -> Writer {
        match (self.0 ^ log_cnt) as u64 >> INCARNATION_BITS {
            _ if log_cnt >= 0 => Writer::User,
            _ if log_cnt == self.0 => Writer::ThisIncarnation,
            differing_bits if differing_bits != 0 && differing_bits >> SYSTEM_BITS == 0 => {
                Writer::OtherSystem
            }
            _ => Writer::OtherIncarnation,
        }
    }
}
