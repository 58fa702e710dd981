//! The encodings that users store: text, encrypted IDs, UUIDs and the mark file.

use proptest::prelude::*;
use uuid::Uuid;

use super::{any_layout, build_config, get_sqlstate};
use crate::model::counter::Counter;
use crate::model::encoding::cipher::Cipher;
use crate::model::encoding::public_id::Prefix;
use crate::model::encoding::text::{CROCKFORD, from_base32, from_base62, to_base32, to_base62};
use crate::model::encoding::uuids;
use crate::model::generator::history::{Gap, History, WalPosition};
use crate::model::generator::mark_file::MarkFile;
use crate::model::time::{END_OF_TIME, Microseconds, WallTime};

/// IDs of every magnitude.
fn any_id() -> impl Strategy<Value = i64> {
    (0..=i64::MAX, 0..64).prop_map(|(bits, shift)| bits >> shift)
}

proptest! {
    #![proptest_config(build_config())]

    #[test]
    fn text_round_trips_and_preserves_order(a in any_id(), b in any_id()) {
        prop_assert_eq!(from_base62(&to_base62(a).unwrap()).unwrap(), a);
        prop_assert_eq!(from_base32(&to_base32(a).unwrap().to_ascii_lowercase()).unwrap(), a);
        prop_assert_eq!(to_base62(a).unwrap().cmp(&to_base62(b).unwrap()), a.cmp(&b));
        prop_assert_eq!(to_base32(a).unwrap().cmp(&to_base32(b).unwrap()), a.cmp(&b));
    }

    #[test]
    fn text_is_parsed_exactly_or_rejected(text in "[0-9A-Za-z]{0,30}|[0-9A-Za-z-]{9,14}|[!-~é]{0,12}") {
        match from_base62(text.as_bytes()) {
            Ok(id) => prop_assert_eq!(&to_base62(id).unwrap()[..], format!("{text:0>11}").into_bytes()),
            error => prop_assert_eq!(get_sqlstate(error), "22P02"),
        }
        let plain = text.to_uppercase().replace('-', "").replace('O', "0").replace(['I', 'L'], "1");
        match from_base32(text.as_bytes()) {
            Ok(id) => prop_assert_eq!(&to_base32(id).unwrap()[..], format!("{plain:0>13}").into_bytes()),
            error => prop_assert_eq!(get_sqlstate(error), "22P02"),
        }
    }

    /// The checksum is linear, so whether it detects an error does not depend on the ID or the prefix.
    #[test]
    fn public_id_rejects_every_substitution_and_adjacent_swap(name in "[A-Za-z0-9_]{1,12}", value in any_id()) {
        let prefix = Prefix::new(name.as_bytes()).unwrap();
        let text = prefix.encode(value).unwrap();
        let check_variant = |variant: &[u8]| {
            assert_eq!(prefix.decode(variant).ok(), variant.eq_ignore_ascii_case(&text).then_some(value));
        };
        for index in 0..text.len() {
            let mut variant = text.clone();
            for byte in 0..=u8::MAX {
                variant[index] = byte;
                check_variant(&variant);
            }
            variant.remove(index);
            check_variant(&variant);
            let mut variant = text.clone();
            variant.swap(index, index.saturating_sub(1));
            check_variant(&variant);
        }
    }

    #[test]
    fn encryption_is_a_permutation_of_the_ids(secret: [u8; 16], id in any_id()) {
        let cipher = Cipher::new(secret);
        prop_assert_eq!(cipher.decrypt(cipher.encrypt(id).unwrap()).unwrap(), id);
        prop_assert_eq!(cipher.encrypt(cipher.decrypt(id).unwrap()).unwrap(), id);
    }

    #[test]
    fn uuid_preserves_id_value_order_and_time(layout in any_layout(), a: i64, b: i64, flipped in 0..128) {
        let (a, b) = (a & layout.last_id(), b & layout.last_id());
        if let (Ok(first), Ok(second)) = (uuids::from_id(a, &layout), uuids::from_id(b, &layout)) {
            prop_assert_eq!(uuids::to_id(first, &layout).unwrap(), a);
            prop_assert_eq!(first.cmp(&second), a.cmp(&b));
            prop_assert_eq!(uuids::extract_time(first), Some(Microseconds(layout.decode(a).unwrap().time.0 * 1000)));
            prop_assert_ne!(uuids::to_id(Uuid::from_u128(first.as_u128() ^ 1u128 << flipped), &layout).ok(), Some(a));
        }
    }

    #[test]
    fn version_7_is_monotonic_with_any_clock(steps in prop::collection::vec((0..5i64, any::<u64>()), 1..50)) {
        let (counter, mut last, mut max_timestamp) = (<Counter>::default(), Uuid::nil(), 0);
        for (now, random) in steps {
            let uuid = uuids::generate_monotonic(&counter, WallTime(now), || Ok(()), || random).unwrap();
            max_timestamp = now.max(max_timestamp);
            prop_assert!(uuid > last);
            prop_assert_eq!(uuids::extract_time(uuid), Some(Microseconds(max_timestamp * 1000)));
            last = uuid;
        }
    }

    #[test]
    fn damaged_mark_file_is_rejected(
        times in prop::array::uniform10(0..END_OF_TIME.0), system: u64, timeline: u32, lsn: u64, is_node_confirmed: bool,
        index: prop::sample::Index, change in 1..=255u8,
    ) {
        let [high_water_mark, max_mark, bounds @ ..] = times.map(WallTime);
        let gaps = std::array::from_fn(|index| Gap { start: bounds[2 * index], end: bounds[2 * index + 1] });
        let history = History { max_mark, origin: WalPosition { timeline, lsn }, gaps };
        let contents = MarkFile { high_water_mark, system_identifier: Some(system), is_node_confirmed, history };
        prop_assert_eq!(contents.encode_line().len(), 256);
        let mut line = contents.encode_line().into_bytes();
        let (valid, index) = (line.clone(), index.index(line.len()));
        prop_assert_eq!(MarkFile::decode(&line).unwrap(), contents);
        prop_assert_eq!(get_sqlstate(MarkFile::decode(&line[..index])), "XX001");
        line[index] ^= change;
        prop_assert_eq!(get_sqlstate(MarkFile::decode(&line)), "XX001");
        prop_assert_eq!(get_sqlstate(MarkFile::decode(&line.repeat(2))), "XX001");
        prop_assert_eq!(MarkFile::decode(&[&line[..], &valid].concat()).unwrap(), contents);
        prop_assert_eq!(MarkFile::decode(&[&valid[..], &line].concat()).unwrap(), contents);
    }
}

#[test]
fn mark_file_formats_are_stable() {
    let high_water_mark = WallTime(1_800_000_000_000);
    let history = History::new(high_water_mark, WalPosition::default());
    let first = MarkFile { high_water_mark, history, ..MarkFile::default() };
    assert_eq!(MarkFile::decode(b"pg_snowflake 1 1800000000000 28515aac\n").unwrap(), first);
    let second =
        MarkFile { system_identifier: Some(7_594_000_000_000_000_001), is_node_confirmed: true, ..first };
    let line = "pg_snowflake 2 1800000000000 7594000000000000001 1 05f5cc4b\n";
    assert_eq!(MarkFile::decode(line.repeat(2).as_bytes()).unwrap(), second);

    let mut third = MarkFile { high_water_mark: WallTime(1_700_000_000_000), ..second };
    third.history.origin = WalPosition { timeline: 2, lsn: 99 };
    third.history.gaps[0] = Gap { start: third.high_water_mark, end: WallTime(1_790_000_000_000) };
    let text = "pg_snowflake 3 1800000000000 7594000000000000001 1 1700000000000 2 99 \
                1700000000000 1790000000000 0 0 0 0 0 0";
    let line = format!("{text:<246} c0e62b76\n");
    assert_eq!(third.encode_line(), line);
    let earlier = MarkFile { history: History::default(), ..third }.encode_line();
    for half_renewed in [[line.as_str(), &earlier], [&earlier, &line]] {
        assert_eq!(MarkFile::decode(half_renewed.concat().as_bytes()).unwrap(), third);
    }
}

/// A swap changes two adjacent digits, so this covers every swap in every public ID.
#[test]
fn public_id_rejects_every_change_of_two_adjacent_digits() {
    let prefix = Prefix::new(b"ord").unwrap();
    let text = prefix.encode(151819733950271234).unwrap();
    for index in 4..text.len() - 1 {
        for digits in CROCKFORD.iter().flat_map(|&first| CROCKFORD.map(|second| [first, second])) {
            let variant = [&text[..index], &digits, &text[index + 2..]].concat();
            assert_eq!(prefix.decode(&variant).is_ok(), variant.eq_ignore_ascii_case(&text));
        }
    }
}

/// The Speck64/128 vector from the cipher's paper. Its result has the top bit set, so cycle walking continues
/// from it; the expected value was computed with a separate implementation.
#[test]
fn cipher_output_is_stable() {
    let cipher = Cipher::new(0x1b1a1918_13121110_0b0a0908_03020100_u128.to_be_bytes());
    assert_eq!(cipher.encrypt(0x3b726574_7475432d).unwrap(), 0x1989a850bf404a5e);
}
