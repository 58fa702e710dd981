//! The registry's recovery policy. `sql/leases` and the simulation both call it.
//!
//! A registry that has failed over or been restored may have lost its latest changes. They followed the last surviving
//! change, so they may have renewed any lease that was current then, and leased nodes from the head of the free list.
//! Recovery quarantines each such node until the longest lease that can have been lost on it has ended.
//!
//! For most nodes that takes the pool's maximum lease duration. A *server node* recovers in seconds instead, because the
//! registry limits its leases by their age: one that began after the last surviving change must still be short. A
//! server's pool keeps some ordinary nodes, for a server that needs a long lease at once, as when its clock is ahead.

use serde::{Deserialize, Serialize};

use crate::model::limits::FIRST_LEASE_MS;
use crate::model::time::WallTime;

const MIN_MARGIN_MS: i64 = 5000;

/// Returns the maximum duration of a server node's lease that began `age_ms` ago, unless the pool's maximum is lower.
///
/// It grows only after the minimum margin, so that the margin does not lengthen a short quarantine twice.
pub fn compute_server_lease_limit(age_ms: i64) -> i64 {
    (2 * (age_ms - MIN_MARGIN_MS)).max(FIRST_LEASE_MS)
}

/// Returns how far a registry's clock may be behind its predecessor's, for a node whose leases last `duration_ms`.
pub fn compute_margin(duration_ms: i64) -> i64 {
    (duration_ms / 10_000 * 1000).max(MIN_MARGIN_MS)
}

/// A node, as of the last surviving change.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct NodeRecord {
    pub is_server_node: bool,
    pub max_lease_ms: i64,
    /// When its lease and any quarantine end.
    pub free_at: WallTime,
    /// The start and the end of the range that its holder was told of, if the holder has a token.
    pub lease: Option<(WallTime, WallTime)>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct NodeRecovery {
    pub quarantine_end: Option<WallTime>,
    pub keeps_token: bool,
    /// Whether the node moves to a random position at the head of the free list. An earlier successor of the same state
    /// may have leased from it, and been lost too, which cannot be detected. The two then seldom choose the same nodes.
    pub is_shuffled: bool,
}

/// Returns what recovery does with each of a pool's `nodes`, which are in the order of the free list.
///
/// Only the first half of the free nodes are quarantined, so that a holder can lease another at once.
pub fn plan_recovery(nodes: &[NodeRecord], now: WallTime, last_change: WallTime) -> Vec<NodeRecovery> {
    // A clock that is behind the last change must not shorten a quarantine, nor make an expired token valid.
    let (earliest, latest) = (now.min(last_change), now.max(last_change));
    let can_measure_age = last_change <= now + MIN_MARGIN_MS;
    let compute_quarantine_end = |node: &NodeRecord, lease_start: WallTime| {
        let compute_limit = |time: WallTime| match node.is_server_node && can_measure_age {
            true => compute_server_lease_limit(time - lease_start.min(last_change)).min(node.max_lease_ms),
            false => node.max_lease_ms,
        };
        let last_lost_change = latest + compute_margin(compute_limit(latest));
        last_lost_change + compute_limit(last_lost_change)
    };

    // A request that is too long for a server node skips those, so the ordinary nodes are a free list of their own too.
    let free_nodes = || nodes.iter().filter(|node| node.free_at <= latest);
    let mut remaining = free_nodes().count() / 2;
    // The last of them is spared only if nothing else is free.
    let ordinary_count = free_nodes().filter(|node| !node.is_server_node).count();
    let has_server_node = free_nodes().any(|node| node.is_server_node);
    let mut remaining_ordinary = (ordinary_count + usize::from(has_server_node)) / 2;
    let take_one = |count: &mut usize| std::mem::replace(count, count.saturating_sub(1)) > 0;

    let plan_node = |node: &NodeRecord| {
        let is_free = node.free_at <= latest;
        let is_next =
            is_free && take_one(&mut remaining) | (!node.is_server_node && take_one(&mut remaining_ordinary));
        let margin_ms = if node.is_server_node { MIN_MARGIN_MS } else { compute_margin(node.max_lease_ms) };
        let lost_lease_start = match node.lease {
            Some((start, end)) if end > earliest - margin_ms => Some(start),
            _ => is_next.then_some(last_change),
        };
        NodeRecovery {
            quarantine_end: lost_lease_start.map(|start| compute_quarantine_end(node, start)),
            keeps_token: node.lease.is_some_and(|(_, end)| end > latest),
            is_shuffled: is_free && lost_lease_start.is_none(),
        }
    };
    nodes.iter().map(plan_node).collect()
}
