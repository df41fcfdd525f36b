//! Turning handles into slices, without ever aliasing two of them.

use std::cell::RefCell;
use std::iter::repeat;
use std::ops::Range;

use bytemuck::Pod;

use super::Handle;
use super::buffer::Buffer;
use super::command::Use;
use super::handle::Location;
use crate::device::cpu::{Isa, Pool};
use crate::memory::Region;
use crate::memory::arena::{Addresses, Place, Span};

const LOANS_MAX: usize = 64;

/// What the host can reach of a bound arena.
#[derive(Clone)]
pub(super) struct HostMap {
    pub owner: u32,
    pub buffers: Vec<Buffer>,
    pub places: Vec<Place>,
    pub addresses: Addresses,
}

impl HostMap {
    /// The pinned staging buffer, where there is one.
    pub(super) fn host_side(&self, buffer: usize) -> usize {
        self.buffers[buffer].staging.map_or(buffer, |staging| staging.pinned)
    }

    pub(super) fn region(&self, span: Span) -> Region {
        self.places[self.host_side(span.buffer)].region
    }

    pub(super) fn range(&self, lane: usize, span: Span) -> Range<usize> {
        assert!(span.owner == self.owner, "the tensor is another plan's");
        let start =
            self.addresses.of(&self.places[self.host_side(span.buffer)], lane, span) as usize;
        start..start + span.bytes
    }
}

/// # Safety
/// `range` must be arena memory that nothing writes during `'a`.
pub(super) unsafe fn slice<'a, T: Pod>(range: Range<usize>) -> &'a [T] {
    if range.is_empty() {
        return &[];
    }
    let start = std::ptr::with_exposed_provenance::<u8>(range.start);
    // SAFETY: the caller's promise; the arena is initialised at bind.
    bytemuck::cast_slice(unsafe { std::slice::from_raw_parts(start, range.len()) })
}

/// # Safety
/// `range` must be arena memory that nothing else reads or writes during `'a`.
pub(super) unsafe fn slice_mut<'a, T: Pod>(range: Range<usize>) -> &'a mut [T] {
    if range.is_empty() {
        return &mut [];
    }
    let start = std::ptr::with_exposed_provenance_mut::<u8>(range.start);
    // SAFETY: the caller's promise; the arena is initialised at bind.
    bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(start, range.len()) })
}

/// What a stage's CPU form runs in: its tensors as slices, and the pipeline's threads.
///
/// A slice is on loan until the scope ends, so take each tensor once, at the top. A loan that
/// would alias a mutable one panics, as does a tensor that the stage did not declare.
pub struct Scope<'a> {
    map: &'a HostMap,
    lane: usize,
    /// `None` allows every buffer.
    declared: Option<&'a [Use]>,
    loans: RefCell<heapless::Vec<(Range<usize>, bool), LOANS_MAX>>,
    pool: &'a Pool,
    isa: Isa,
}

impl<'a> Scope<'a> {
    /// # Safety
    /// Nothing else may touch the lane's memory, or the shared host memory, during `'a`.
    pub(super) unsafe fn new(
        map: &'a HostMap,
        lane: usize,
        declared: Option<&'a [Use]>,
        pool: &'a Pool,
        isa: Isa,
    ) -> Self {
        Self { map, lane, declared, loans: RefCell::default(), pool, isa }
    }

    pub(crate) fn isa(&self) -> Isa {
        self.isa
    }

    /// Whether the planner gave the two the same bytes, as
    /// [`Stage::may_overwrite`](super::Stage::may_overwrite) allows. Then take only `output`.
    pub fn is_in_place(&self, input: impl Handle, output: impl Handle) -> bool {
        self.resolve(input, false).0 == self.resolve(output, true).0
    }

    /// The values of a tensor that the stage declared.
    pub fn read<T: Pod>(&self, tensor: impl Handle<Item = T>) -> &'a [T] {
        // SAFETY: `lend` has checked that no mutable loan overlaps, and refuses later ones.
        unsafe { slice(self.lend(tensor, false)) }
    }

    /// The values of a tensor that the stage declared with [`writes`](super::Stage::writes).
    pub fn write<T: Pod>(&self, tensor: impl Handle<Item = T>) -> &'a mut [T] {
        // SAFETY: `lend` has checked that no loan overlaps, and refuses later ones.
        unsafe { slice_mut(self.lend(tensor, true)) }
    }

    /// Calls `body` once for each item, on all threads.
    pub fn for_each<T: Send>(
        &self,
        items: impl Iterator<Item = T> + Send,
        body: impl Fn(T) + Sync,
    ) {
        self.pool.for_each_with(repeat(()), items, |(), item| body(item));
    }

    /// The same, with one of `states` for each thread, such as `scratch.chunks_exact_mut(len)`.
    pub fn for_each_with<S, T: Send>(
        &self,
        states: impl Iterator<Item = S> + Send,
        items: impl Iterator<Item = T> + Send,
        body: impl Fn(&mut S, T) + Sync,
    ) {
        self.pool.for_each_with(states, items, body);
    }

    /// The tensor's addresses, and its name.
    fn resolve(&self, tensor: impl Handle, writes: bool) -> (Range<usize>, &'static str) {
        let Location { mut span, strided } = tensor.locate();
        assert!(span.owner == self.map.owner, "the tensor is another plan's");
        let name = self.map.buffers[span.buffer].name;
        assert!(strided.is_none(), "`{name}` is not contiguous: take its `storage()`");
        if let Some(uses) = self.declared {
            let allowing =
                uses.iter().find(|claim| claim.named == span.buffer && claim.writes >= writes);
            let claim = allowing.filter(|claim| claim.skipped_bytes <= span.start);
            let claim = claim.unwrap_or_else(|| panic!("`{name}` is undeclared"));
            (span.buffer, span.start) = (claim.span.buffer, span.start - claim.skipped_bytes);
        }
        (self.map.range(self.lane, span), name)
    }

    fn lend(&self, tensor: impl Handle, writes: bool) -> Range<usize> {
        let (range, name) = self.resolve(tensor, writes);
        let mut loans = self.loans.borrow_mut();
        let clashes = |(other, mutable): &(Range<usize>, bool)| {
            (writes || *mutable) && range.start.max(other.start) < range.end.min(other.end)
        };
        assert!(!loans.iter().any(clashes), "`{name}` is on loan already");
        assert!(loans.push((range.clone(), writes)).is_ok(), "too many loans in one scope");
        range
    }
}
