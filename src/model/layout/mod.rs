//! How an ID's bits divide into time, node and sequence.
//!
//! A *counter value* is an ID without its node: `tick << sequence_bits | sequence`. Consecutive counter values are a
//! node's consecutive IDs, whatever the order of the fields. So one counter serves any layout, and a sequence that
//! overflows carries into the next tick.
//!
//! The default layout has 12 bits of sequence, and 10 of node above them. For datacenter 1, machine 2, which is node
//! 34:
//!
//! | Counter value | Tick | Sequence | ID: `tick << 22 \| 34 << 12 \| sequence` |
//! | --- | --- | --- | --- |
//! | 20,480 | 5 | 0 | 21,110,784 |
//! | 24,575 | 5 | 4,095 | 21,114,879 |
//! | 24,576 | 6 | 0 | 25,305,088 |

mod legacy;
pub mod text;

use crate::model::error::{Error, Result};
use crate::model::time::WallTime;

pub const MAX_TICK_MS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Node {
    pub datacenter: i32,
    pub machine: i32,
}

/// The stored form of `snowflake_layout`. Users' tables contain these 16 bytes, so they never change.
///
/// Values come only from `text`, which checks that the fields fit.
#[repr(C)]
#[derive(Clone, Copy, Debug, Eq)]
pub struct Layout {
    pub(in crate::model) epoch: WallTime,
    pub(in crate::model) tick_ms: u16,
    pub(in crate::model) time_bits: u8,
    pub(in crate::model) datacenter_bits: u8,
    pub(in crate::model) machine_bits: u8,
    pub(in crate::model) sequence_bits: u8,
    /// 1 if the sequence lies above the node, as in Sonyflake; otherwise 0.
    pub(in crate::model) sequence_first: u16,
}

// Two comparisons for each ID, where the derived one makes seven.
impl PartialEq for Layout {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.to_bits() == other.to_bits()
    }
}

#[inline(always)]
const fn mask(bits: u32) -> u64 {
    (1 << bits) - 1
}

impl Layout {
    pub const DEFAULT: Self = Self::new(1_624_698_370_256, [41, 5, 5, 12]);

    pub(in crate::model) const fn new(epoch_ms: i64, bits: [u8; 4]) -> Self {
        let (epoch, [time_bits, datacenter_bits, machine_bits, sequence_bits]) = (WallTime(epoch_ms), bits);
        Self { epoch, tick_ms: 1, time_bits, datacenter_bits, machine_bits, sequence_bits, sequence_first: 0 }
    }

    /// All fields, as two 64-bit integers.
    #[inline(always)]
    pub fn to_bits(self) -> (u64, u64) {
        let Self { time_bits, datacenter_bits, machine_bits, sequence_bits, .. } = self;
        let ([t0, t1], [s0, s1]) = (self.tick_ms.to_le_bytes(), self.sequence_first.to_le_bytes());
        let bytes = [t0, t1, time_bits, datacenter_bits, machine_bits, sequence_bits, s0, s1];
        (self.epoch.0 as u64, u64::from_le_bytes(bytes))
    }

    #[inline(always)]
    pub(in crate::model) const fn node_bits(&self) -> u32 {
        self.datacenter_bits as u32 + self.machine_bits as u32
    }

    #[inline(always)]
    fn time_shift(&self) -> u32 {
        self.node_bits() + u32::from(self.sequence_bits)
    }

    #[inline(always)]
    fn node_shift(&self) -> u32 {
        if self.sequence_first == 0 { self.sequence_bits.into() } else { 0 }
    }

    #[inline(always)]
    fn sequence_shift(&self) -> u32 {
        if self.sequence_first == 0 { 0 } else { self.node_bits() }
    }

    #[inline(always)]
    pub(in crate::model) fn sequence_mask(&self) -> u64 {
        mask(self.sequence_bits.into())
    }

    /// The maximum ID. A layout of 64 bits ends where its IDs would turn negative.
    #[inline(always)]
    pub fn last_id(&self) -> i64 {
        mask((u32::from(self.time_bits) + self.time_shift()).min(63)) as i64
    }

    #[inline(always)]
    pub(in crate::model) fn tick_count(&self) -> u64 {
        (self.last_id() as u64 >> self.time_shift()) + 1
    }

    #[inline(always)]
    fn tick_start(&self, tick: u64) -> WallTime {
        self.epoch + tick as i64 * i64::from(self.tick_ms)
    }

    /// The first instant that the layout cannot represent.
    #[inline(always)]
    pub fn end(&self) -> WallTime {
        self.tick_start(self.tick_count())
    }

    pub(in crate::model) fn end_counter_value(&self) -> u64 {
        self.tick_count() << self.sequence_bits
    }

    /// The tick that contains `at`: 0 before the epoch, and `tick_count` after the end.
    #[inline(always)]
    fn to_tick(self, at: WallTime) -> u64 {
        let elapsed_ms = at.0.saturating_sub(self.epoch.0).max(0) as u64;
        (elapsed_ms / u64::from(self.tick_ms)).min(self.tick_count())
    }

    /// The first counter value of the tick that contains `at`.
    #[inline(always)]
    pub(in crate::model) fn to_counter_value(self, at: WallTime) -> u64 {
        self.to_tick(at) << self.sequence_bits
    }

    /// The first counter value whose timestamp is `at` or later.
    pub(in crate::model) fn to_counter_value_ceil(self, at: WallTime) -> u64 {
        self.to_counter_value(WallTime(at.0.saturating_add(i64::from(self.tick_ms) - 1)))
    }

    pub(in crate::model) fn to_timestamp(self, counter_value: u64) -> WallTime {
        self.tick_start(counter_value >> self.sequence_bits)
    }

    /// Like `to_counter_value`, but rejects a time outside the layout.
    #[inline(always)]
    pub(in crate::model) fn try_to_counter_value(&self, at: WallTime) -> Result<u64> {
        let is_valid = (self.epoch..self.end()).contains(&at);
        if is_valid { Ok(self.to_counter_value(at)) } else { Err(self.build_range_error(at)) }
    }

    pub(in crate::model) fn build_range_error(&self, at: WallTime) -> Error {
        Error::TimeOutsideLayout { at, epoch: self.epoch, end: self.end() }
    }

    #[inline(always)]
    fn encode_node(&self, node: Node) -> Result<u64> {
        let datacenter = check_field("datacenter", node.datacenter, self.datacenter_bits)?;
        Ok(datacenter << self.machine_bits | check_field("machine", node.machine, self.machine_bits)?)
    }

    #[inline(always)]
    fn decode_node(&self, node_id: u64) -> Node {
        let machine = (node_id & mask(self.machine_bits.into())) as i32;
        Node { datacenter: (node_id >> self.machine_bits) as i32, machine }
    }

    #[inline(always)]
    pub(in crate::model) fn to_id(self, counter_value: u64, node_id: u64) -> i64 {
        let sequence = counter_value & self.sequence_mask();
        let tick = (counter_value - sequence) << self.node_bits();
        (tick | node_id << self.node_shift() | sequence << self.sequence_shift()) as i64
    }

    #[inline(always)]
    pub fn encode(&self, at: WallTime, node: Node, sequence: i32) -> Result<i64> {
        let node_id = self.encode_node(node)?;
        let sequence = check_field("sequence", sequence, self.sequence_bits)?;
        Ok(self.to_id(self.try_to_counter_value(at)? | sequence, node_id))
    }

    /// The lowest ID of the tick that contains `at`. Past the end it is above every ID, saturating at `i64::MAX`.
    #[inline(always)]
    pub fn min_id(&self, at: WallTime) -> i64 {
        (self.to_tick(at) << self.time_shift()).min(i64::MAX as u64) as i64
    }

    /// The maximum ID of the tick that contains `at`. Before the epoch it is below every ID.
    #[inline(always)]
    pub fn max_id(&self, at: WallTime) -> i64 {
        let low_bits = mask(self.time_shift()) as i64;
        if at < self.epoch { -1 } else { (self.min_id(at) | low_bits).min(self.last_id()) }
    }

    /// The lowest ID whose time is later than `at`, if a `bigint` can represent one.
    #[inline(always)]
    pub fn first_id_after(&self, at: WallTime) -> Option<i64> {
        self.max_id(at).checked_add(1)
    }

    #[inline(always)]
    pub fn decode(&self, id: i64) -> Result<Fields> {
        let bits = check_id(id, self.last_id())?;
        let node = self.decode_node(bits >> self.node_shift() & mask(self.node_bits()));
        let sequence = (bits >> self.sequence_shift() & self.sequence_mask()) as i32;
        Ok(Fields { time: self.tick_start(bits >> self.time_shift()), node, sequence })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fields {
    pub time: WallTime,
    pub node: Node,
    pub sequence: i32,
}

#[inline(always)]
pub(in crate::model) fn check_id(id: i64, max_id: i64) -> Result<u64> {
    Error::check_range("ID", id, 0, max_id)
}

#[inline(always)]
fn check_field(name: &'static str, value: i32, bits: u8) -> Result<u64> {
    Error::check_range(name, value.into(), 0, mask(bits.into()) as i64)
}

/// One layout and one node. Its IDs are strictly increasing.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Generator {
    pub layout: Layout,
    /// The datacenter and the machine, as one number.
    pub node_id: u64,
}

impl Generator {
    #[inline(always)]
    pub fn new(layout: &Layout, node: Node) -> Result<Self> {
        Ok(Self { layout: *layout, node_id: layout.encode_node(node)? })
    }

    pub fn node(&self) -> Node {
        self.layout.decode_node(self.node_id)
    }

    #[inline(always)]
    pub fn to_id(self, counter_value: u64) -> i64 {
        self.layout.to_id(counter_value, self.node_id)
    }

    /// Whether both produce the same ID for every counter value, and so must share a counter.
    ///
    /// Datacenter 1, machine 2 of `twitter` is machine 34 of `leaf`. Neither the split of the node's bits nor the
    /// width of the time field affects an ID.
    pub(in crate::model) fn has_same_ids(&self, other: &Self) -> bool {
        let to_key = |&Self { layout, node_id }: &Self| {
            let Layout { epoch, tick_ms, sequence_bits, sequence_first, .. } = layout;
            (node_id, epoch, tick_ms, layout.node_bits(), sequence_bits, sequence_first)
        };
        to_key(self) == to_key(other)
    }

    /// Equal if `has_same_ids` is true, and consecutive for consecutive nodes.
    pub(in crate::model) fn hash(&self) -> usize {
        hash_fibonacci(self.layout.epoch.0 as u64) + self.node_id as usize
    }
}

/// Returns a 32-bit hash.
#[inline(always)]
pub fn hash_fibonacci(key: u64) -> usize {
    (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize
}
