//! From the stages that use each buffer to its lifetime, and from lifetimes to offsets.

use std::ops::Range;

use super::planner::{Buffer, Life};
use super::{Command, Stage};
use crate::error::{Result, invalid};
use crate::memory::Region;
use crate::memory::arena::{ALIGNMENT, Extent, Place};
use crate::memory::layout::{self, Request};

/// Gives each program its own copy of a transient that an earlier one uses too. Nothing in it
/// passes from one to the other, and apart they live for shorter.
pub(super) fn split_transients(buffers: &mut Vec<Buffer>, programs: &mut [Vec<Stage>]) {
    for index in 0..buffers.len() {
        if buffers[index].life != Life::Transient {
            continue;
        }
        for stages in programs.iter_mut().filter(|stages| lifetime(stages, index).is_some()).skip(1)
        {
            buffers.push(buffers[index]);
            for Stage { uses, cuda, .. } in stages {
                let claims = uses.iter_mut().map(|claim| &mut claim.span);
                let spans = claims.chain(cuda.iter_mut().flat_map(Command::spans_mut));
                spans
                    .filter(|span| span.buffer == index)
                    .for_each(|span| span.buffer = buffers.len() - 1);
            }
        }
    }
}

/// The stages of a program from the first that uses `buffer` to the last.
pub(super) fn lifetime(stages: &[Stage], buffer: usize) -> Option<Range<usize>> {
    let uses = |stage: &Stage| stage.uses.iter().any(|claim| claim.span.buffer == buffer);
    Some(stages.iter().position(uses)?..stages.iter().rposition(uses)? + 1)
}

/// Where every buffer lies.
#[derive(Clone, Debug)]
pub(super) struct Placement {
    pub places: Vec<Place>,
    pub extents: [Extent; Region::ALL.len()],
}

impl Placement {
    /// With `lane_capacity`, searches for a layout of that region's lanes that fits it.
    pub(super) fn new(
        buffers: &[Buffer],
        programs: &[Vec<Stage>],
        lane_capacity: Option<(Region, u64)>,
    ) -> Result<Self> {
        let place = |buffer: &Buffer| Place {
            region: buffer.region,
            per_lane: buffer.life != Life::Shared,
            is_lent: buffer.life == Life::Lent,
            offset: 0,
            bytes: buffer.bytes,
        };
        let mut places: Vec<Place> = buffers.iter().map(place).collect();
        let mut extents = [Extent::default(); Region::ALL.len()];
        for (region, extent) in Region::ALL.into_iter().zip(&mut extents) {
            for per_lane in [false, true] {
                let mut part: Vec<(usize, &mut Place)> = places.iter_mut().enumerate().collect();
                part.retain(|(_, place)| place.region == region && place.per_lane == per_lane);
                part.retain(|(_, place)| !place.is_lent);
                let requests: Vec<Request> =
                    part.iter().map(|&(index, _)| request(buffers, programs, index)).collect();
                let capacity = lane_capacity.filter(|limit| per_lane && limit.0 == region);
                let layout = layout::plan(&requests, capacity.map(|limit| limit.1))
                    .map_err(|error| invalid!("cannot lay out the arena: {error}"))?;
                for (((_, place), offset), request) in
                    part.iter_mut().zip(layout.offsets).zip(requests)
                {
                    place.offset = offset;
                    place.bytes = place.bytes.min(request.bytes);
                }
                *if per_lane { &mut extent.lane_bytes } else { &mut extent.shared_bytes } =
                    layout.bytes;
            }
        }
        Ok(Self { places, extents })
    }

    pub(super) fn extent(&self, region: Region) -> Extent {
        self.extents[region as usize]
    }
}

/// Programs follow one another on one axis of time, so their transients share bytes.
pub(super) fn request(buffers: &[Buffer], programs: &[Vec<Stage>], index: usize) -> Request {
    let (mut live, mut start) = (None, 0);
    for stages in programs {
        let within = lifetime(stages, index);
        live = live.or(within.map(|within| start + within.start as u64..start + within.end as u64));
        start += stages.len() as u64;
    }
    if buffers[index].life != Life::Transient {
        live = Some(0..start + 1);
    }
    let bytes = live.as_ref().map_or(0, |_| buffers[index].bytes.next_multiple_of(ALIGNMENT));
    Request { live: live.unwrap_or(0..0), bytes, align: ALIGNMENT }
}
