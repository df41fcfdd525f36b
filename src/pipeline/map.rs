//! A plan's layout, as something to draw.

use std::ops::Range;

use super::planner::Life;
use super::{Plan, placement};
use crate::memory::Region;

/// The shared part of a region, and then one lane's.
pub(crate) struct RegionMap {
    pub region: Region,
    pub bytes: u64,
    pub lanes: usize,
    pub buffers: Vec<MappedBuffer>,
}

pub(crate) struct MappedBuffer {
    pub name: &'static str,
    pub bytes: Range<u64>,
    /// Counted along [`Plan::stages`]; `None` if it lives for good.
    pub live: Option<Range<u64>>,
}

impl Plan {
    pub(crate) fn map(&self) -> Vec<RegionMap> {
        let (buffers, programs) = (&self.parts.buffers, &self.parts.programs);
        let draw = |region| {
            let extent = self.placement.extent(region);
            let places = self.placement.places.iter().enumerate();
            let own = places.filter(|(_, place)| place.region == region && place.bytes > 0);
            let mapped = own.map(|(index, place)| {
                let start = place.offset + if place.per_lane { extent.shared_bytes } else { 0 };
                let live = (buffers[index].life == Life::Transient)
                    .then(|| placement::request(buffers, programs, index).live);
                MappedBuffer { name: buffers[index].name, bytes: start..start + place.bytes, live }
            });
            let lanes = if extent.lane_bytes > 0 { self.parts.lanes } else { 1 };
            RegionMap { region, bytes: extent.bytes(1), lanes, buffers: mapped.collect() }
        };
        Region::ALL.into_iter().map(draw).filter(|map| map.bytes > 0).collect()
    }
}
