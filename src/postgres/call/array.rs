//! Returns a batch of IDs without copying it.

use std::mem::MaybeUninit;

use pgrx::pg_sys::{self, Datum};

use super::{Call, MemoryToken, Return};

/// A `bigint[]`, built in place.
pub struct IdArray<'call> {
    _memory: MemoryToken<'call>,
    header: *mut ArrayHeader,
    length: usize,
    capacity: usize,
}

/// `ArrayType` with one dimension and no null bitmap. The elements follow it.
#[repr(C, align(8))]
struct ArrayHeader {
    array: pg_sys::ArrayType,
    length: i32,
    lower_bound: i32,
}

impl<'call> IdArray<'call> {
    pub fn with_capacity(memory: MemoryToken<'call>, capacity: u32) -> Self {
        let capacity = capacity as usize;
        // SAFETY: `palloc` rejects a size that is too large.
        let header = unsafe { pg_sys::palloc(size_of::<ArrayHeader>() + capacity * size_of::<i64>()) }.cast();
        Self { _memory: memory, header, length: 0, capacity }
    }

    /// Appends `ids` until the capacity is reached.
    #[inline(always)]
    pub fn extend(&mut self, ids: impl Iterator<Item = i64>) {
        // SAFETY: the allocation holds `capacity` elements after the header, and outlives the call.
        let elements: &mut [MaybeUninit<i64>] =
            unsafe { std::slice::from_raw_parts_mut(self.header.add(1).cast(), self.capacity) };
        self.length += elements[self.length..].iter_mut().zip(ids).map(|(slot, id)| slot.write(id)).count();
    }
}

impl Return for IdArray<'_> {
    unsafe fn into_datum(self, _: &mut Call) -> Datum {
        // An empty array has no dimensions.
        let (ndim, size) = match self.length {
            0 => (0, size_of::<pg_sys::ArrayType>()),
            length => (1, size_of::<ArrayHeader>() + length * size_of::<i64>()),
        };
        let array = pg_sys::ArrayType { vl_len_: 0, ndim, dataoffset: 0, elemtype: pg_sys::INT8OID };
        // SAFETY: the allocation includes the header, and the size covers only elements that were written.
        unsafe {
            self.header.write(ArrayHeader { array, length: self.length as i32, lower_bound: 1 });
            pg_sys::SET_VARSIZE_4B!(self.header.cast::<pg_sys::varlena>(), size as i32).get();
        }
        self.header.into()
    }
}
