//! The order in which objects that depend on each other are created.

use std::collections::{BTreeMap, BTreeSet};

/// Sorts `nodes` so that the source of each edge precedes its target, and otherwise the least node comes first. The nodes
/// in a cycle, or reachable from one, come last. An edge with an end outside `nodes` is ignored.
pub fn sort_topologically(nodes: &[u32], edges: impl IntoIterator<Item = (u32, u32)>) -> Vec<u32> {
    let mut in_degrees: BTreeMap<u32, usize> = nodes.iter().map(|&node| (node, 0)).collect();
    let mut targets: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for (source, target) in edges {
        if in_degrees.contains_key(&source)
            && let Some(in_degree) = in_degrees.get_mut(&target)
        {
            *in_degree += 1;
            targets.entry(source).or_default().push(target);
        }
    }
    let mut ready: BTreeSet<u32> = nodes.iter().copied().filter(|node| in_degrees[node] == 0).collect();
    let mut sorted = Vec::new();
    while let Some(node) = ready.pop_first() {
        in_degrees.remove(&node);
        sorted.push(node);
        for target in targets.remove(&node).unwrap_or_default() {
            let in_degree = in_degrees.get_mut(&target).expect("a target follows all of its sources");
            *in_degree -= 1;
            if *in_degree == 0 {
                ready.insert(target);
            }
        }
    }
    sorted.extend(in_degrees.into_keys());
    sorted
}

#[cfg(test)]
mod tests {
    use super::sort_topologically;

    #[test]
    fn sources_precede_targets_and_cycles_come_last() {
        let edges = [(5, 3), (5, 3), (3, 4), (6, 4), (1, 2), (2, 1), (9, 5), (5, 9)];
        assert_eq!(sort_topologically(&[6, 5, 4, 3, 2, 1, 1], edges), [5, 3, 6, 4, 1, 2]);
    }
}
