//! A plan's layout, as something to draw.

use std::ops::Range;

use super::buffer::Life;
use super::{Plan, placement};
use crate::memory::Region;

/// The shared part of a region, or its first lane.
pub(crate) struct Band {
    pub region: Region,
    pub bytes: Range<u64>,
    /// How many there are like it; `None` for the shared part.
    pub lanes: Option<usize>,
    /// By their offsets.
    pub buffers: Vec<MappedBuffer>,
}

pub(crate) struct MappedBuffer {
    pub name: &'static str,
    pub bytes: Range<u64>,
    /// Counted along [`Plan::stages`]; `None` if it lives for good.
    pub live: Option<Range<u64>>,
}

impl Plan {
    pub(crate) fn map(&self) -> Vec<Band> {
        let (buffers, programs) = (&self.parts.buffers, &self.parts.programs);
        let lifetimes = placement::lifetimes(buffers.len(), programs.iter().flatten());
        let draw = |region, per_lane| {
            let extent = self.placement.extent(region);
            let shared = extent.shared_bytes;
            let bytes = if per_lane { shared..extent.bytes(1) } else { 0..shared };
            let places = self.placement.places.iter().enumerate();
            let own = places.filter(|(_, place)| {
                (place.region, place.per_lane) == (region, per_lane)
                    && place.bytes > 0
                    && !place.is_external
            });
            let mapped = own.map(|(index, place)| {
                let start = bytes.start + place.offset;
                let live =
                    lifetimes[index].clone().filter(|_| buffers[index].life == Life::Scratch);
                let live = live.map(|live| live.start as u64..live.end as u64);
                MappedBuffer { name: buffers[index].name, bytes: start..start + place.bytes, live }
            });
            let mut buffers: Vec<_> = mapped.collect();
            buffers.sort_by_key(|buffer| buffer.bytes.start);
            Band { region, bytes, lanes: per_lane.then_some(self.parts.lanes), buffers }
        };
        let bands =
            Region::ALL.into_iter().flat_map(|region| [true, false].map(|it| draw(region, it)));
        bands.filter(|band| !band.bytes.is_empty()).collect()
    }
}
