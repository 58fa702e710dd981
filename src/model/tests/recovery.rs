//! The registry's recovery policy: lost leases never overlap later ones, and a pool of 32 recovers in seconds.

use super::registry::RegistryState;
use super::scheduler::{choose_one, random_below, simulate};
use super::server::{HOUR_MS, START};
use crate::model::lease::recovery::{NodeRecord, plan_recovery};
use crate::model::limits::FIRST_LEASE_MS;

#[test]
fn no_lease_overlaps_one_that_a_failover_has_lost() {
    simulate(300, || {
        let max_lease_ms = choose_one(&[20_000, 100_000, HOUR_MS]);
        let (mut registry, mut lost_count) = (RegistryState::new(32, max_lease_ms), 0);
        registry.clock = START;
        for _ in 0..600 {
            match random_below(20) {
                0..6 => registry.clock += choose_one(&[10, 1000, 4900, 4900, 30_000]),
                6..9 => {
                    _ = registry.acquire_lease(if random_below(10) == 0 {
                        max_lease_ms
                    } else {
                        FIRST_LEASE_MS
                    })
                }
                // Every holder extends its lease as far as it can, until it crashes.
                9..17 => {
                    let tokens: Vec<_> =
                        registry.granted.iter().rev().take(3).map(|lease| lease.token).collect();
                    tokens.into_iter().for_each(|token| _ = registry.renew_lease(token, max_lease_ms));
                }
                17 => registry.replicate(),
                // The successor's clock may be behind by the margin.
                _ => {
                    let clock = registry.clock;
                    registry.clock -= choose_one(&[0, 5000]);
                    lost_count += registry.fail_over();
                    registry.clock = clock;
                }
            }
        }
        registry.granted.sort_by_key(|lease| (lease.node.machine, lease.start));
        for [first, second] in registry.granted.array_windows() {
            assert!(first.node != second.node || first.end <= second.start, "{first:?} overlaps {second:?}");
        }
        assert!(lost_count > 0);
    });
}

/// The registry is on the server that leases from it, so each event also ends the only lease holder.
#[test]
fn a_pool_of_32_has_a_free_node_within_seconds_of_each_of_200_events() {
    simulate(300, || {
        let mut registry = RegistryState::new(32, HOUR_MS);
        registry.clock = START;
        let uptimes: &[i64] =
            choose_one(&[&[1200][..], &[1200, 3000, 8000], &[1200, 1200, 1200, 20_000, 300_000]]);
        let downtimes: &[i64] = choose_one(&[&[100][..], &[100, 3000], &[100, 100, 3000, 30_000]]);
        for event in 0..200 {
            let recovered_at = registry.clock;
            let lease = loop {
                match registry.acquire_lease(FIRST_LEASE_MS) {
                    Ok(lease) => break lease,
                    Err(_) => registry.clock += 200,
                }
            };
            let pause_ms = registry.clock - recovered_at;
            // Long outages lengthen the quarantines, and a crash loop between them can use up the other nodes.
            let max_pause_ms = 10_000.max(downtimes[downtimes.len() - 1]);
            assert!(pause_ms <= max_pause_ms, "event {event} is followed by a pause of {pause_ms} ms");

            let stop_at = registry.clock + choose_one(uptimes);
            while let age_ms = registry.clock - lease.start
                && registry.clock < stop_at
            {
                let end = registry.renew_lease(lease.token, (2 * age_ms).max(FIRST_LEASE_MS)).unwrap();
                registry.clock = stop_at.min(registry.clock + ((end - registry.clock) / 8).min(10_000));
            }
            registry.replicate();
            registry.clock += choose_one(downtimes);
            registry.fail_over();
        }
    });
}

#[test]
fn a_clock_that_is_behind_the_last_change_gets_the_full_quarantine() {
    let nodes = [NodeRecord { is_server_node: true, max_lease_ms: HOUR_MS, ..NodeRecord::default() }; 2];
    let get_duration = |now| plan_recovery(&nodes, now, START)[0].quarantine_end.unwrap() - now.max(START);
    assert_eq!([START + 60_000, START, START - 6000].map(get_duration), [143_000, 10_000, HOUR_MS + 360_000]);
}

#[test]
fn the_last_ordinary_node_is_quarantined_only_if_a_server_node_is_free() {
    let is_last_quarantined = |kinds: &[bool]| {
        let nodes =
            kinds.iter().map(|&is_server_node| NodeRecord { is_server_node, ..NodeRecord::default() });
        plan_recovery(&nodes.collect::<Vec<_>>(), START, START).pop().unwrap().quarantine_end.is_some()
    };
    assert!(is_last_quarantined(&[true, true, false]) && !is_last_quarantined(&[false]));
}
