//! Regions, typed handles, and the map from a handle to an address.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::Range;

/// Every buffer starts at a multiple of this: cuFFT's need, and more than any vector's.
pub(crate) const ALIGNMENT: u64 = 256;

/// A kind of memory. On a Jetson all three come out of the same RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// Only kernels touch it.
    Device,
    /// Page-locked: both the CPU and the GPU reach it.
    Pinned,
    /// Ordinary memory.
    Host,
}

impl Region {
    /// Every region.
    pub const ALL: [Self; 3] = [Self::Device, Self::Pinned, Self::Host];

    /// The word on the sheet.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Pinned => "pinned",
            Self::Host => "host",
        }
    }
}

/// Some bytes of one planned buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// The planner that made the buffer.
    pub owner: u32,
    pub buffer: usize,
    pub start: usize,
    pub bytes: usize,
}

/// A handle to elements of a planned buffer. It holds no address, so it cannot dangle.
#[derive(Debug)]
pub(crate) struct Buf<T> {
    span: Span,
    element: PhantomData<fn() -> T>,
}

impl<T> Clone for Buf<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Buf<T> {}

impl<T> Buf<T> {
    pub(crate) fn new(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    pub(crate) fn span(self) -> Span {
        self.span
    }

    pub(crate) fn len(self) -> usize {
        self.span.bytes / size_of::<T>()
    }

    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len(), "{range:?} is outside");
        let start = self.span.start + range.start * size_of::<T>();
        Self::new(Span { start, bytes: range.len() * size_of::<T>(), ..self.span })
    }

    /// The same bytes, as elements of another type.
    pub(crate) fn cast<U>(self) -> Buf<U> {
        Buf::new(self.span)
    }
}

/// Where the planner put a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub region: Region,
    /// Whether each lane has its own copy.
    pub per_lane: bool,
    /// Whether it is outside the arena. Its offset is then its address.
    pub is_external: bool,
    pub offset: u64,
    pub bytes: u64,
}

/// A region is its shared part, then one part for each lane. Parts may be separate slabs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub shared_bytes: u64,
    pub lane_bytes: u64,
}

impl Extent {
    pub(crate) fn parts(self, lanes: usize) -> impl Iterator<Item = u64> + Clone {
        core::iter::once(self.shared_bytes).chain(core::iter::repeat_n(self.lane_bytes, lanes))
    }

    pub(crate) fn bytes(self, lanes: usize) -> u64 {
        self.parts(lanes).fold(0, u64::saturating_add)
    }

    /// The address of each part, in one slab that starts at `base`.
    pub(crate) fn bases(self, lanes: usize, base: u64) -> Vec<u64> {
        let advance = |next: &mut u64, bytes| Some(core::mem::replace(next, *next + bytes));
        self.parts(lanes).scan(base, advance).collect()
    }
}

/// The address of every part of every region, as one processor sees them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Addresses([Vec<u64>; Region::ALL.len()]);

impl Addresses {
    pub(crate) fn set(&mut self, region: Region, bases: Vec<u64>) {
        self.0[region as usize] = bases;
    }

    /// Panics if `span` passes its buffer's end, or if this processor cannot reach the region.
    pub(crate) fn of(&self, place: &Place, lane: usize, span: Span) -> u64 {
        assert!((span.start + span.bytes) as u64 <= place.bytes, "the handle passes its buffer");
        if place.is_external {
            return place.offset + span.start as u64;
        }
        let part = if place.per_lane { lane + 1 } else { 0 };
        let Some(base) = self.0[place.region as usize].get(part) else {
            panic!("{} memory of lane {lane} is out of reach", place.region.name());
        };
        base + place.offset + span.start as u64
    }
}
