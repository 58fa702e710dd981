//! Layouts, their text, and the table of generators.

use proptest::prelude::*;

use super::build_generator;
use super::{any_layout, build_config, get_sqlstate, parse_layout};
use crate::model::backdate::backdate_row;
use crate::model::generator::slots::{self, CustomSlots, SLOT_COUNT};
use crate::model::layout::Layout;
use crate::model::time::WallTime;

proptest! {
    #![proptest_config(build_config())]

    #[test]
    fn encode_is_the_inverse_of_decode(layout in any_layout(), bits: i64) {
        let id = bits & layout.last_id();
        let fields = layout.decode(id).unwrap();
        prop_assert_eq!(layout.encode(fields.time, fields.node, fields.sequence).unwrap(), id);
        prop_assert!(fields.time < layout.end());
    }

    #[test]
    fn ids_increase_with_counter_values(layout in any_layout(), value: u64, node: u64) {
        let (value, node) = (value % layout.end_counter_value(), node % (1 << layout.node_bits()));
        prop_assume!(value > 0);
        prop_assert!((0..layout.to_id(value, node)).contains(&layout.to_id(value - 1, node)));
        prop_assert!(layout.to_id(value, node) <= layout.last_id());
    }

    #[test]
    fn id_bounds_compare_like_times(layout in any_layout(), bits: i64, offset in prop_oneof![-2000..2000i64, any::<i64>()]) {
        let id = bits & layout.last_id();
        let time = layout.decode(id).unwrap().time.0;
        let at = WallTime(time.saturating_add(offset));
        prop_assert_eq!(id >= layout.min_id(at), time + i64::from(layout.tick_ms) > at.0);
        prop_assert_eq!(id <= layout.max_id(at), time <= at.0);
    }

    #[test]
    fn layout_text_round_trips(layout in any_layout()) {
        prop_assert_eq!(layout.to_string().parse::<Layout>().unwrap(), layout);
    }

    #[test]
    fn any_json_is_a_valid_layout_or_a_clear_error(
        key in "epoch|tick_ms|time_bits|datacenter_bits|machine_bits|sequence_bits|sequence_first|[a-z]{1,3}",
        value in r#"-?[0-9]{1,20}|[0-9]\.[0-9]|"\PC{0,8}"|true|null|\PC{0,4}"#,
    ) {
        match format!(r#"{{"{key}": {value}}}"#).parse::<Layout>() {
            Ok(layout) => prop_assert!(layout.decode(layout.last_id()).unwrap().time < layout.end()),
            error => prop_assert!(["22023", "22P02"].contains(&get_sqlstate(error))),
        }
    }

    #[test]
    fn backdated_ids_increase_and_are_never_early(gaps in prop::collection::vec(0..3i64, 1..200), first: bool) {
        let layout = parse_layout(&format!(r#"{{"epoch": 0, "sequence_bits": 2, "sequence_first": {first}}}"#));
        let generator = build_generator(&layout, 1, 2);
        let (mut previous, mut at, mut last) = (None, 0, -1);
        for gap in gaps {
            at += gap;
            let id = backdate_row(&mut previous, &generator, WallTime(at), |_, _| Ok(None)).unwrap();
            prop_assert!(id > last && layout.decode(id).unwrap().time.0 >= at);
            last = id;
        }
    }

    #[test]
    fn backdated_batches_never_repeat_an_id(
        batches in prop::collection::vec((0..2i32, prop::collection::vec(0..3i64, 1..30)), 1..10),
        first: bool,
    ) {
        let layout = parse_layout(&format!(r#"{{"epoch": 0, "sequence_bits": 2, "sequence_first": {first}}}"#));
        let mut ids = std::collections::BTreeSet::new();
        for (machine, gaps) in batches {
            let (generator, existing_ids) = (build_generator(&layout, 1, machine), ids.clone());
            let find_max_id = |min, max| Ok(existing_ids.range(min..=max).next_back().copied());
            let (mut previous, mut at) = (None, 0);
            for gap in gaps {
                at += gap;
                let id = backdate_row(&mut previous, &generator, WallTime(at), find_max_id).unwrap();
                let fields = layout.decode(id).unwrap();
                prop_assert!(ids.insert(id) && fields.time.0 >= at && fields.node == generator.node());
            }
        }
    }
}

#[test]
fn js53_stays_safe_for_javascript_past_2090() {
    assert_eq!(parse_layout("js53").last_id(), (1 << 53) - 1);
    assert_eq!(parse_layout("js53").end().to_string(), "2094-09-07T15:47:35.552Z");
}

#[test]
fn generators_with_the_same_ids_share_a_slot() {
    let mut custom = CustomSlots::default();
    let mut slot = |text, datacenter, machine| {
        let generator = build_generator(&parse_layout(text), datacenter, machine);
        slots::find_preset_slot(&generator).unwrap_or_else(|| custom.find_or_insert(&generator, 1).unwrap())
    };
    assert_eq!(
        slot(r#"{"epoch": 0}"#, 1, 2),
        slot(r#"{"epoch": 0, "datacenter_bits": 0, "machine_bits": 10}"#, 0, 34)
    );
    assert_ne!(slot(r#"{"epoch": 0}"#, 1, 2), slot(r#"{"epoch": 0}"#, 1, 3));
    assert_eq!(slot("twitter", 1, 2), slot("leaf", 0, 34));
    assert_eq!(
        slot("default", 1, 2),
        slot(r#"{"time_bits": 42, "datacenter_bits": 0, "machine_bits": 10}"#, 0, 34)
    );
    assert_ne!(slot("twitter", 1, 2), slot("twitter", 1, 3));
    assert_ne!(slot("twitter", 1, 2), slot("discord", 1, 2));
}

#[test]
fn each_preset_node_shares_its_slot_only_with_aliases() {
    let mut owners = vec![None; SLOT_COUNT];
    for (_, generator) in slots::list_preset_generators() {
        let owner = owners[slots::find_preset_slot(&generator).unwrap()].get_or_insert(generator);
        assert!(owner.has_same_ids(&generator));
    }
    assert_eq!(owners.iter().flatten().count(), 65_536 + 8192 + 6 * 1024 + 32 + 1);
}

#[test]
fn quotas_leave_custom_slots_for_other_databases() {
    let mut custom = CustomSlots::default();
    let mut fill = |database: u32| {
        let layout = parse_layout(&format!(
            r#"{{"tick_ms": {}, "time_bits": 36, "machine_bits": 12, "sequence_bits": 1}}"#,
            database
        ));
        (0..4096)
            .take_while(|&node| custom.find_or_insert(&build_generator(&layout, 0, node), database).is_ok())
            .count()
    };
    assert_eq!([1, 2, 3, 4, 5].map(&mut fill), [2048, 2048, 2048, 16, 16]);
    assert_eq!((6..200).map(fill).sum::<usize>(), 2048 - 32);
}

#[test]
fn legacy_keys_include_js53_ids_and_exclude_the_first_day_of_a_new_layout() {
    assert_eq!(Layout::DEFAULT.max_legacy_key(), parse_layout("js53").last_id());
    for (name, preset) in crate::model::layout::text::PRESETS {
        assert!(preset.max_legacy_key() > 1 << 40, "{name}");
    }
    let recent = parse_layout(r#"{"epoch": "2026-01-01T00:00:00Z"}"#);
    assert_eq!(recent.max_legacy_key(), (1 << 32) - 1);
    assert!(recent.min_id(WallTime(recent.decode(0).unwrap().time.0 + 2000)) > recent.max_legacy_key());
}
