//! Cuts a stream of samples into slots, and hands out their blocks.

use super::allocation::Allocation;
use super::carrier::PREFIX;
use super::grant_error::Reason;
use super::slot::llr_offsets;
use super::transport::{Decoded, Harq};
use super::{Block, Config, Grant, GrantError, Layout};
use crate::error::Result;
use crate::pipeline::{BoundPlan, Lanes, Stream};

/// The slot in one lane.
struct Unit {
    slot: u64,
    grants: Vec<Allocation>,
    /// Each grant's place among the transport channel's blocks, if that took it.
    blocks: Vec<Option<usize>>,
}

pub(crate) struct SlotStream {
    layout: Layout,
    lanes: Lanes,
    units: Vec<Unit>,
    /// The slot that the next sample belongs to, and how many of its samples have passed.
    slot: u64,
    filled: usize,
    /// Whether some of those were lost.
    is_broken: bool,
    /// Whether the input began in its middle. A stream that is joined late has lost nothing.
    is_joined: bool,
    slots_lost: u64,
    /// The lane and the grant of the result that was handed out last.
    current: Option<(usize, usize)>,
}

impl SlotStream {
    pub(super) fn new(layout: Layout, pipeline: BoundPlan) -> Self {
        let users = layout.schedule.capacity.users;
        let unit = |_| Unit {
            slot: 0,
            grants: Vec::with_capacity(users),
            blocks: Vec::with_capacity(users),
        };
        let units = (0..pipeline.lanes()).map(unit).collect();
        let lanes = Lanes::new(pipeline);
        Self {
            layout,
            lanes,
            units,
            slot: 0,
            filled: 0,
            is_broken: false,
            is_joined: false,
            slots_lost: 0,
            current: None,
        }
    }

    pub(crate) fn schedule(&mut self, slot: u64, grant: &Grant) -> Result<(), GrantError> {
        Reason::Late { next_slot: self.slot }.unless(slot >= self.slot)?;
        self.layout.schedule.add(slot, grant)
    }

    /// Takes new standing grants from the next slot on. It says false, and changes nothing, if they
    /// pass the limits or anything else differs.
    pub(crate) fn reconfigure(&mut self, new: &Config) -> bool {
        #[cfg(feature = "nn")]
        if new.model.as_ref() != self.layout.neural.as_ref().map(|neural| &neural.table) {
            return false;
        }
        new.fixed_part() == self.layout.config
            && self.layout.schedule.set_standing(&new.pusch).is_ok()
    }

    /// From now on, a slot with no scheduled grant is skipped.
    #[cfg(any(test, feature = "cli"))]
    pub(crate) fn clear_standing_grants(&mut self) {
        self.layout.schedule.set_standing(&[]).expect("there is no grant to refuse");
    }

    /// The slot that the next sample belongs to, and the bytes that complete it.
    pub(crate) fn position(&self) -> (u64, usize) {
        let samples = self.layout.front.carrier.slot_samples(self.slot) - self.filled;
        (self.slot, samples * self.stride())
    }

    /// Slots that a gap touched, or that the input ended in.
    #[cfg(any(test, feature = "cli"))]
    pub(crate) fn slots_lost(&self) -> u64 {
        self.slots_lost
    }

    /// Each stage's mean time over `repeats` more runs of a slot that has been decoded, if any has.
    #[cfg(feature = "cli")]
    pub(crate) fn time_stages(
        &mut self,
        repeats: u32,
    ) -> Result<Vec<(crate::StageCost, std::time::Duration)>> {
        match self.units[0].grants.as_slice() {
            [] => Ok(Vec::new()),
            grants => self.lanes.pipeline.time_stages(self.layout.program(grants), repeats),
        }
    }

    /// The lane that the next slot goes in, unless all are taken.
    pub(crate) fn free_lane(&mut self) -> Option<usize> {
        self.retire_if_read();
        self.lanes.free()
    }

    fn stride(&self) -> usize {
        self.layout.front.antennas * self.layout.front.format.bytes()
    }

    /// Leaves the current slot, and counts `lost` slots from it on.
    fn move_to(&mut self, slot: u64, filled: usize, lost: u64) {
        self.slots_lost += lost.saturating_sub(std::mem::take(&mut self.is_joined).into());
        (self.slot, self.filled, self.is_broken) = (slot, filled, filled > 0);
        self.layout.schedule.skip_to(slot);
    }

    /// Starts decoding the slot that has just been filled, unless it has no grant.
    fn submit(&mut self) -> Result<()> {
        let lane = self.lanes.free().expect("its samples went into a free lane");
        let Layout { ref front, ref mut transport, ref mut schedule, .. } = self.layout;
        let (unit, pipeline) = (&mut self.units[lane], &mut self.lanes.pipeline);
        unit.slot = self.slot;
        schedule.take(self.slot, &mut unit.grants);
        if unit.grants.is_empty() {
            return Ok(());
        }
        #[cfg(feature = "nn")]
        if let Some(neural) = &self.layout.neural {
            neural.begin((pipeline, lane), (&front.carrier, self.slot), &mut unit.grants);
        }
        front.layout.write(
            pipeline.write(lane, front.descriptor),
            &front.carrier,
            self.slot,
            &unit.grants,
        );
        transport.begin(pipeline, lane);
        unit.blocks.clear();
        for (allocation, llr_offset) in unit.grants.iter().zip(llr_offsets(&unit.grants)) {
            let Grant { harq_process, new_data, .. } = allocation.grant;
            let harq = harq_process.map(|process| Harq { process, new_data });
            unit.blocks
                .push(transport.push(pipeline, lane, &allocation.block(), llr_offset, harq).ok());
        }
        self.lanes.submit(self.layout.program(&unit.grants))
    }

    /// Frees the oldest lane once its last result has been handed out.
    fn retire_if_read(&mut self) {
        if self
            .current
            .take_if(|(lane, user)| *user + 1 == self.units[*lane].grants.len())
            .is_some()
        {
            self.lanes.retire();
        }
    }

    /// What stands in for the current slot's blocks, if its model failed.
    #[cfg(feature = "nn")]
    pub(crate) fn fault(&self) -> Option<crate::nn::Fault<'_>> {
        let (lane, _) = self.current?;
        let fault = self.layout.neural.as_ref()?.fault(&self.lanes.pipeline, lane)?;
        Some(crate::nn::Fault { slot: Some(self.units[lane].slot), ..fault })
    }

    pub(crate) fn current(&self) -> Block<'_> {
        let (lane, user) = self.current.expect("`advance` has found a result");
        let (front, pipeline, unit) = (&self.layout.front, &self.lanes.pipeline, &self.units[lane]);
        let (allocation, carrier) = (&unit.grants[user], &front.carrier);
        let undecoded = Decoded {
            crc_ok: false,
            iterations: 0,
            code_blocks: 0,
            code_blocks_ok: 0,
            payload: &[],
        };
        let decoded = unit.blocks[user]
            .map_or(undecoded, |index| self.layout.transport.result(pipeline, lane, index));

        let slot = front.layout.read(pipeline.read(lane, front.descriptor));
        let qualities = pipeline.read(lane, front.qualities);
        let (mut signal, mut noise) = (0.0, 0.0);
        for (segment, layer) in slot.layers_of(user) {
            for quality in &qualities[segment.tile_range()] {
                signal += quality.signals[layer] * segment.window as f32;
                noise += quality.noise * segment.window as f32;
            }
        }
        let offsets = pipeline.read(lane, front.offsets)[user];
        let (frame, slot_in_frame) = carrier.frame_and_slot(unit.slot);
        let llrs = slot.users[user].llr_offset as usize..;
        Block {
            slot: unit.slot,
            frame: frame as u16,
            slot_in_frame: slot_in_frame as u16,
            seconds: carrier.seconds(unit.slot),
            rnti: allocation.grant.rnti,
            harq_process: allocation.grant.harq_process,
            crc_ok: decoded.crc_ok,
            bits: allocation.block_bits,
            payload: decoded.payload,
            snr_db: 10.0 * (signal / noise).max(1e-5).log10(),
            timing_offset_us: offsets.delay * (1e6 / carrier.spacing_hz()) as f32,
            cfo_hz: (offsets.spin + offsets.residual_spin) / (1.0 + PREFIX)
                * carrier.spacing_hz() as f32,
            iterations: decoded.iterations,
            code_blocks: decoded.code_blocks,
            code_blocks_ok: decoded.code_blocks_ok,
            neural: allocation.is_neural,
            coded_bits: allocation.coded_bits(),
            scrambled_llrs: match self.layout.keeps_llrs {
                true => &pipeline.read(lane, front.llrs)[llrs][..allocation.coded_bits()],
                false => &[],
            },
            scrambling_seed: allocation.block().c_init(),
        }
    }
}

impl Stream for SlotStream {
    fn room(&mut self) -> Result<&mut [u8]> {
        let Some(lane) = self.free_lane() else { return Ok(&mut []) };
        let (start, (_, bytes)) = (self.filled * self.stride(), self.position());
        Ok(&mut self.lanes.pipeline.write(lane, self.layout.front.samples)[start..start + bytes])
    }

    fn uploads_room(&self) -> bool {
        self.lanes.pipeline.uploads(self.layout.front.samples)
    }

    fn commit(&mut self, samples: usize) -> Result<()> {
        self.filled += samples;
        if self.filled < self.layout.front.carrier.slot_samples(self.slot) {
            return Ok(());
        }
        let submitted = if self.is_broken { Ok(()) } else { self.submit() };
        self.move_to(self.slot + 1, 0, self.is_broken.into());
        submitted
    }

    fn gap(&mut self, samples: u64) -> Result<()> {
        if samples > 0 {
            let (slot, filled) = self
                .layout
                .front
                .carrier
                .locate(self.slot, samples.saturating_add(self.filled as u64));
            let has_begun = (self.slot, self.filled) != (0, 0);
            let is_joined = filled > 0 && (!has_begun || self.is_joined && slot == self.slot);
            self.move_to(slot, filled, if has_begun { slot - self.slot } else { 0 });
            self.is_joined = is_joined;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.move_to(0, 0, (self.filled > 0).into());
        self.layout.schedule.clear();
        Ok(())
    }

    fn advance(&mut self, wait: bool) -> Result<bool> {
        self.retire_if_read();
        if let Some((_, user)) = &mut self.current {
            *user += 1;
            return Ok(true);
        }
        let Some(lane) = self.lanes.done(wait)? else { return Ok(false) };
        self.layout.transport.finish(&self.lanes.pipeline, lane);
        self.lanes.complete();
        self.current = Some((lane, 0));
        #[cfg(feature = "nn")]
        if self.fault().is_some() {
            // It is the slot's only result, and so its last.
            self.current = Some((lane, self.units[lane].grants.len() - 1));
        }
        Ok(true)
    }

    fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }
}
