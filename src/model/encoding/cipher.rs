//! A keyed permutation of 0 to 2^63 - 1. Users put its results in URLs, so it never changes.
//!
//! It is the block cipher Speck64/128, on big-endian blocks, applied until the top bit is clear: the
//! cycle-walking construction of Black and Rogaway. That takes two rounds on average, and always terminates, because
//! the cycle through an ID leads back to that ID.

use std::mem::ManuallyDrop;

use speck_cipher::Speck64_128;
use speck_cipher::cipher::{Block, BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};

use crate::model::error::Result;
use crate::model::layout::check_id;

pub type Secret = [u8; 16];

/// The cipher's `Drop` is empty, and a value stored in a PostgreSQL memory context is never dropped.
pub struct Cipher(ManuallyDrop<Speck64_128>);

impl Cipher {
    pub fn new(secret: Secret) -> Self {
        Self(ManuallyDrop::new(Speck64_128::new(&secret.into())))
    }

    #[inline(always)]
    pub fn encrypt(&self, id: i64) -> Result<i64> {
        walk_cycle(id, |block| self.0.encrypt_block(block))
    }

    #[inline(always)]
    pub fn decrypt(&self, id: i64) -> Result<i64> {
        walk_cycle(id, |block| self.0.decrypt_block(block))
    }
}

#[inline(always)]
fn walk_cycle(id: i64, permute: impl Fn(&mut Block<Speck64_128>)) -> Result<i64> {
    let mut block = check_id(id, i64::MAX)?.to_be_bytes().into();
    loop {
        permute(&mut block);
        if let id @ 0.. = i64::from_be_bytes(block.into()) {
            return Ok(id);
        }
    }
}
