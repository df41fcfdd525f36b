//! The device and pinned regions.

use crate::device::cuda::{Context, Slab, Stream};
use crate::error::{Error, Result};
use crate::memory::arena::{Addresses, Extent, Place, Span};
use crate::memory::{ByteSize, Region};
use crate::pipeline::placement::Placement;

pub(super) struct GpuArena {
    pub places: Vec<Place>,
    /// As kernels see them.
    addresses: Addresses,
    /// With their sizes.
    slabs: Vec<(Slab, usize)>,
}

impl GpuArena {
    pub(super) fn reserve(
        context: &Context,
        placement: &Placement,
        lanes: usize,
        host: &mut Addresses,
    ) -> Result<Self> {
        let places = placement.places.clone();
        let mut arena = Self { places, addresses: Addresses::default(), slabs: Vec::new() };
        for region in [Region::Device, Region::Pinned] {
            let extent = placement.extent(region);
            let (for_device, for_host) =
                arena.take(context, region, extent, lanes).map_err(|error| {
                    let free = context.memory_bytes().map_or(0, |(free, _)| free);
                    Error::OutOfMemory(format!(
                        "cannot reserve {} for the {} arena, with {} free on the GPU ({error})",
                        ByteSize(extent.bytes(lanes)),
                        region.name(),
                        ByteSize(free),
                    ))
                })?;
            arena.addresses.set(region, for_device);
            if region == Region::Pinned {
                host.set(region, for_host);
            }
        }
        Ok(arena)
    }

    /// One slab, or one for each part where a large block is refused, as happens on Tegra.
    fn take(
        &mut self,
        context: &Context,
        region: Region,
        extent: Extent,
        lanes: usize,
    ) -> Result<(Vec<u64>, Vec<u64>)> {
        let mut allocate = |bytes: u64| -> Result<(u64, u64)> {
            let slab = match (bytes as usize, region) {
                (0, _) => return Ok((0, 0)),
                (bytes, Region::Pinned) => Slab::pinned(context, bytes)?,
                (bytes, _) => Slab::device(context, bytes)?,
            };
            let bases = (slab.device, slab.host.unwrap_or(0));
            self.slabs.push((slab, bytes as usize));
            Ok(bases)
        };
        match allocate(extent.bytes(lanes)) {
            Ok((device, host)) => Ok((extent.bases(lanes, device), extent.bases(lanes, host))),
            Err(error) if extent.parts(lanes).filter(|&bytes| bytes > 0).count() == 1 => Err(error),
            Err(_) => extent.parts(lanes).map(allocate).collect(),
        }
    }

    pub(super) fn clear(&self, stream: &Stream) -> Result<()> {
        for (slab, bytes) in self.slabs.iter().filter(|(slab, _)| slab.host.is_none()) {
            // SAFETY: the slab has this many bytes.
            unsafe { stream.fill(slab.device, 0, *bytes) }?;
        }
        stream.wait()
    }

    pub(super) fn address(&self, lane: usize, span: Span) -> u64 {
        self.addresses.of(&self.places[span.buffer], lane, span)
    }

    /// The CPU's address for pinned memory that kernels see at `device`.
    pub(super) fn host_address(&self, device: u64) -> Option<u64> {
        self.slabs.iter().find_map(|(slab, bytes)| {
            let offset =
                device.checked_sub(slab.device).filter(|&offset| offset < *bytes as u64)?;
            Some(slab.host? + offset)
        })
    }
}
