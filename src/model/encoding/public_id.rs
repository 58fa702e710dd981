//! The text form of an encrypted ID: a prefix, `_`, 13 base32 digits of the value and 3 of a checksum. Users put it in
//! URLs, so it never changes.
//!
//! The checksum is a 15-bit CRC of the prefix and the value. It is not reflected, so the 16 digits are the end of its
//! codeword, in order. One wrong digit is then an error burst of at most 5 bits, and a swap of two adjacent digits is
//! one of at most 10. A CRC detects every burst that is not longer than itself.

use crc::{CRC_15_CAN, Crc};

use super::text::{CROCKFORD, parse_base32_digits, to_base32};
use crate::model::error::Result;

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_15_CAN);
const DIGIT_COUNT: usize = 16;

/// A key name that is valid as a prefix.
#[derive(Clone, Copy)]
pub struct Prefix<'a>(&'a [u8]);

impl<'a> Prefix<'a> {
    #[inline(always)]
    pub fn new(key_name: &'a [u8]) -> Option<Self> {
        let is_allowed = |&byte: &u8| byte.is_ascii_alphanumeric() || byte == b'_';
        (!key_name.is_empty() && key_name.iter().all(is_allowed)).then_some(Self(key_name))
    }

    #[inline(always)]
    pub fn encode(self, value: i64) -> Result<Vec<u8>> {
        let checksum = self.compute_checksum(value);
        let check_digits = [10, 5, 0].map(|shift| CROCKFORD[usize::from(checksum >> shift & 31)]);
        let mut text = [self.0, b"_", &to_base32(value)?, &check_digits].concat();
        text[self.0.len()..].make_ascii_lowercase();
        Ok(text)
    }

    /// Returns the value, or why `text` is invalid. It accepts exactly the results of `encode`, in any letter case.
    #[inline(always)]
    pub fn decode(self, text: &[u8]) -> std::result::Result<i64, &'static str> {
        let digits = match text.split_at_checked(self.0.len()) {
            Some((prefix, [b'_', digits @ ..])) if prefix.eq_ignore_ascii_case(self.0) => digits,
            _ => return Err("it must start with the key's name and an underscore"),
        };
        let digits =
            <&[u8; DIGIT_COUNT]>::try_from(digits).ok().and_then(|digits| parse_base32_digits(digits));
        let bits =
            digits.ok_or("its prefix must be followed by 16 digits or letters other than i, l, o and u")?;
        let value = i64::try_from(bits >> 15).ok();
        value
            .filter(|&value| self.compute_checksum(value) == bits as u16 & 0x7fff)
            .ok_or("its checksum is wrong")
    }

    #[inline(always)]
    fn compute_checksum(self, value: i64) -> u16 {
        let mut digest = CRC.digest();
        digest.update(self.0);
        digest.update(&value.to_be_bytes());
        digest.finalize()
    }
}
