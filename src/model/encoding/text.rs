//! Fixed-length text encodings that preserve the order of IDs. Users put them in URLs, so they never change.

use crate::model::error::{Error, Result};
use crate::model::layout::check_id;

struct Format {
    name: &'static str,
    length: usize,
    alphabet: &'static str,
}

const BASE62: Format = Format { name: "base62", length: 11, alphabet: "0-9, A-Z and a-z" };
const BASE32: Format =
    Format { name: "base32", length: 13, alphabet: "0-9, the letters other than U, and hyphens" };
/// Of the input, including its spaces and hyphens.
const MAX_TEXT_LENGTH: usize = 1000;
pub const CROCKFORD: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

const INVALID: u8 = 0x80;
/// Marks a letter that Crockford's encoding accepts for a digit, but never generates.
const ALIAS: u8 = 0x40;
/// The value of each base32 character, in either letter case, with the flags above.
static BASE32_DIGITS: [u8; 256] = {
    let mut digits = [INVALID; 256];
    let mut index = 0;
    while index < 32 {
        digits[CROCKFORD[index] as usize] = index as u8;
        index += 1;
    }
    (digits[b'O' as usize], digits[b'I' as usize], digits[b'L' as usize]) = (ALIAS, ALIAS | 1, ALIAS | 1);
    let mut letter = b'a';
    while letter <= b'z' {
        digits[letter as usize] = digits[letter.to_ascii_uppercase() as usize];
        letter += 1;
    }
    digits
};

#[inline(always)]
pub fn to_base62(id: i64) -> Result<[u8; BASE62.length]> {
    // Adding a leading digit and then dropping it pads with zeros, at one length for every ID.
    let mut text = [0; BASE62.length + 1];
    let padded = u128::from(check_id(id, i64::MAX)?) + 62u128.pow(BASE62.length as u32);
    base62::encode_bytes(padded, &mut text).expect("the buffer fits every digit");
    let [_, digits @ ..] = text;
    Ok(digits)
}

#[inline(always)]
pub fn from_base62(text: &[u8]) -> Result<i64> {
    let digits = text.trim_ascii();
    check_parsed(&BASE62, text, base62::decode(digits).ok(), digits.len())
}

#[inline(always)]
pub fn to_base32(id: i64) -> Result<[u8; BASE32.length]> {
    let bits = check_id(id, i64::MAX)?;
    Ok(std::array::from_fn(|index| CROCKFORD[(bits >> (5 * (BASE32.length - 1 - index))) as usize & 31]))
}

#[inline(always)]
pub fn from_base32(text: &[u8]) -> Result<i64> {
    let characters = text.trim_ascii().iter().filter(|&&character| character != b'-');
    let (value, length, flags) = accumulate_base32(characters);
    check_parsed(&BASE32, text, (flags & INVALID == 0).then_some(value), length)
}

/// Parses up to 25 digits in either letter case. Unlike [`from_base32`], it accepts no alias, hyphen or space.
#[inline(always)]
pub fn parse_base32_digits(digits: &[u8]) -> Option<u128> {
    let (value, _, flags) = accumulate_base32(digits.iter());
    (flags & (INVALID | ALIAS) == 0).then_some(value)
}

/// Returns the value of `characters`, their count, and the union of their flags.
#[inline(always)]
fn accumulate_base32<'a>(characters: impl Iterator<Item = &'a u8>) -> (u128, usize, u8) {
    characters.fold((0, 0, 0), |(value, length, flags), &character| {
        let digit = BASE32_DIGITS[usize::from(character)];
        (value << 5 | u128::from(digit & 31), length + 1, flags | digit)
    })
}

/// `value` is `None` if a character was invalid.
#[inline(always)]
fn check_parsed(format: &Format, text: &[u8], value: Option<u128>, digit_count: usize) -> Result<i64> {
    let cause = match value.map(i64::try_from) {
        _ if text.len() > MAX_TEXT_LENGTH || !(1..=format.length).contains(&digit_count) => {
            format!("it must have from 1 to {} digits", format.length)
        }
        Some(Ok(id)) => return Ok(id),
        Some(Err(_)) => format!("its value is above {}", i64::MAX),
        None => format!("it may contain only {}", format.alphabet),
    };
    Err(Error::IdSyntax { format: format.name, text: String::from_utf8_lossy(text).into_owned(), cause })
}
