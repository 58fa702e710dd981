//! Every interleaving of the compare-and-swap loop.

use std::ops::Range;
use std::sync::Arc;

use shuttle::sync::atomic::AtomicU64;
use shuttle::thread::spawn;

use crate::model::counter::Counter;

type Allocator = fn(&Counter<AtomicU64>) -> Vec<Range<u64>>;

fn check_interleavings(threads: &'static [Allocator], end: u64) {
    let scenario = move || {
        let counter = Arc::new(Counter::default());
        let start = |&allocate: &Allocator| {
            let counter = counter.clone();
            spawn(move || allocate(&counter))
        };
        let mut all = Vec::new();
        for thread in threads.iter().map(start).collect::<Vec<_>>() {
            let values: Vec<u64> = thread.join().unwrap().into_iter().flatten().collect();
            assert!(values.is_sorted_by(|a, b| a < b));
            all.extend(values);
        }
        all.sort();
        assert!(all.is_sorted_by(|a, b| a < b), "a value was allocated twice: {all:?}");
        assert!(all.last().is_some_and(|&last| last < counter.peek() && last < end), "{all:?}");
    };
    shuttle::check_dfs(scenario, None);
}

#[test]
fn callers_with_different_clocks_never_share_a_value() {
    check_interleavings(
        &[
            |counter| counter.allocate(0..10, 3, 1).into_iter().collect(),
            |counter| counter.allocate(8..10, 3, 1).into_iter().collect(),
            |counter| counter.allocate(4..10, 3, 5).into_iter().collect(),
        ],
        10,
    );
}

#[test]
fn each_caller_gets_increasing_values_up_to_the_range_end() {
    let twice: Allocator =
        |counter| [0, 4].into_iter().filter_map(|start| counter.allocate(start..7, 3, 2)).collect();
    check_interleavings(Vec::leak(vec![twice, twice]), 7);
}

#[test]
fn revoked_block_allocates_nothing() {
    check_interleavings(
        &[
            |counter| counter.allocate_exactly(4, 2).map(|first| first..first + 2).into_iter().collect(),
            |counter| {
                counter.skip_to(4);
                assert_eq!(counter.allocate_exactly(4, 1), None);
                counter.allocate_exactly(6, 1).map(|first| first..first + 1).into_iter().collect()
            },
        ],
        6,
    );
}
