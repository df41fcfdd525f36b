//! The control channels that a receiver is planned for, and their grants in one slot.

use super::limits::ControlLimits;
use crate::nr::shared_channel::allocation::Allocation;
use crate::nr::shared_channel::capacity::Capacity;
use crate::nr::shared_channel::front_end::{FrontEnd, Transforms};
use crate::nr::shared_channel::transport::Transport;
use crate::nr::uplink::admission::Admission;
use crate::nr::uplink::prach::receiver::{ActiveOccasion, PrachReceiver};
use crate::nr::uplink::pucch::receiver::{Pucch, PucchReceiver};
use crate::nr::uplink::pucch::resource::CODED_BITS_MAX;
use crate::nr::uplink::srs::receiver::SrsReceiver;
use crate::nr::uplink::srs::sounding::Sounding;
use crate::nr::uplink::uci::decoder::{QueuedPart, UciDecoder};
use crate::nr::uplink::uci::demultiplex::Demultiplexer;
use crate::pipeline::{BoundPlan, Buf, Planner};

/// The receivers of the control channels. One whose limit is 0 is absent, and has no buffer and no
/// stage.
#[derive(Default)]
pub(in crate::nr) struct Control {
    pub decoder: Option<UciDecoder>,
    demultiplexer: Option<Demultiplexer>,
    follows_ptrs: bool,
    pucch: Option<PucchReceiver>,
    pub prach: Option<PrachReceiver>,
    pub srs: Option<SrsReceiver>,
}

/// The control channels' grants of the slot in one lane.
pub(in crate::nr) struct ControlGrants {
    /// The UCI of each hop's grant.
    pub on_pusch: Vec<[QueuedPart; 3]>,
    pub pucch: Vec<Pucch>,
    /// The occasions that end in it.
    pub prach: Vec<ActiveOccasion>,
    pub srs: Vec<Sounding>,
}

impl ControlGrants {
    pub(in crate::nr) fn bytes(Admission { pusch, control, .. }: &Admission) -> usize {
        let of_users =
            pusch.users * size_of::<[QueuedPart; 3]>() + control.pucch * size_of::<Pucch>();
        // The factor 2 counts the occasions that the PRACH receiver has under way.
        of_users
            + 2 * control.prach * size_of::<ActiveOccasion>()
            + control.srs_ports * size_of::<Sounding>()
    }

    pub(in crate::nr) fn new(Admission { pusch, control, .. }: &Admission) -> Self {
        Self {
            on_pusch: Vec::with_capacity(pusch.users),
            pucch: Vec::with_capacity(control.pucch),
            prach: Vec::with_capacity(control.prach),
            srs: Vec::with_capacity(control.srs_ports),
        }
    }

    pub(in crate::nr) fn clear(&mut self) {
        self.pucch.clear();
        self.prach.clear();
        self.srs.clear();
    }
}

impl Control {
    pub(in crate::nr) fn new(
        planner: &mut Planner,
        admission: &Admission,
        antennas: usize,
    ) -> Self {
        let (ControlLimits { pucch, prach, srs_ports }, prbs) =
            (admission.control, admission.carrier.prbs);
        let Capacity { users, uci_coded_bits, ptrs, .. } = admission.pusch;
        let parts = 2 * pucch + (3 * users).min(uci_coded_bits);
        let coded_bits = pucch * CODED_BITS_MAX * prbs.min(16) / 16 + uci_coded_bits;
        Self {
            decoder: (parts > 0).then(|| UciDecoder::new(planner, parts, coded_bits)),
            demultiplexer: (ptrs || uci_coded_bits > 0)
                .then(|| Demultiplexer::new(planner, &admission.pusch)),
            follows_ptrs: ptrs,
            pucch: (pucch > 0).then(|| PucchReceiver::new(planner, pucch)),
            prach: (prach > 0).then(|| PrachReceiver::new(planner, prach, antennas)),
            srs: (srs_ports > 0).then(|| SrsReceiver::new(planner, srs_ports, prbs, antennas)),
        }
    }

    pub(in crate::nr) fn is_planned(&self) -> bool {
        self.decoder.is_some()
            || self.demultiplexer.is_some()
            || self.prach.is_some()
            || self.srs.is_some()
    }

    /// Adds the stage that makes the grid, and those that need it as it was received. Gives the front
    /// end for the stages that follow, whose LLRs [`add_decoding`](Self::add_decoding) moves to `front`'s.
    pub(in crate::nr) fn add_grid_stages(
        &self,
        planner: &mut Planner,
        front: &FrontEnd,
        transforms: &Transforms,
    ) -> FrontEnd {
        self.side_by_side(planner, |planner| {
            front.add_grid_stage(planner, transforms);
            if let Some((pucch, decoder)) = self.pucch.zip(self.decoder.as_ref()) {
                pucch.add_stages(planner, front, decoder.llrs());
            }
            self.srs.into_iter().for_each(|srs| srs.add_stage(planner, front));
        });
        let llrs = self.demultiplexer.map_or(front.llrs, |it| it.detected);
        FrontEnd { llrs, follows_ptrs: self.follows_ptrs, ..*front }
    }

    /// Adds the stages that follow detection, with those of the transport blocks.
    pub(in crate::nr) fn add_decoding(
        &self,
        planner: &mut Planner,
        front: &FrontEnd,
        transport: &Transport,
    ) {
        self.side_by_side(planner, |planner| {
            if let Some(demultiplexer) = self.demultiplexer {
                let uci: Option<Buf<f32>> = self.decoder.as_ref().map(UciDecoder::llrs);
                let uci = uci.unwrap_or_else(|| planner.scratch_buf("UCI LLRs", 1));
                demultiplexer.add_stage(planner, front, front.llrs, uci);
            }
            // Lanes take turns from here on, since an occasion's spectra last from slot to slot.
            // What came earlier could not run beside what follows.
            self.prach.iter().for_each(|prach| prach.add_stages(planner, front));
            transport.add_stages(planner);
            self.decoder.iter().for_each(|decoder| decoder.add_stages(planner, front));
        });
    }

    /// A control channel's kernel is a long chain of steps on a few warps, which leaves most of a GPU idle.
    fn side_by_side(&self, planner: &mut Planner, add: impl FnOnce(&mut Planner)) {
        if planner.is_cuda() && self.is_planned() {
            planner.side_by_side(None, add);
        } else {
            add(planner);
        }
    }

    /// Tells all stages but the PRACH's of a slot, and gives the symbols that they need, as bits.
    pub(in crate::nr) fn describe(
        &mut self,
        pipeline: &mut BoundPlan,
        lane: usize,
        front: &FrontEnd,
        slot: u64,
        hops: &[Allocation],
        grants: &mut ControlGrants,
    ) -> u16 {
        self.decoder.iter_mut().for_each(|decoder| decoder.begin(pipeline, lane));
        grants.on_pusch.clear();
        for hop in hops {
            let placed = match (&mut self.decoder, hop.hop) {
                (Some(decoder), 0) => hop.uci.map(|part| decoder.push(pipeline, lane, part)),
                _ => grants.on_pusch.last().copied().unwrap_or_default(),
            };
            grants.on_pusch.push(placed);
        }
        self.demultiplexer
            .iter()
            .for_each(|it| it.describe(pipeline, lane, hops, &grants.on_pusch));
        if let Some((pucch, decoder)) = self.pucch.zip(self.decoder.as_mut()) {
            pucch.describe(pipeline, lane, &front.carrier, slot, decoder, &mut grants.pucch);
        }
        self.prach.iter().for_each(|prach| prach.clear(pipeline, lane));
        let sounded =
            self.srs.map_or(0, |srs| srs.describe(pipeline, lane, front, slot, &grants.srs));
        grants.pucch.iter().fold(sounded, |symbols, pucch| symbols | pucch.symbols())
    }

    /// Decides what was sent, in a slot that has run.
    pub(in crate::nr) fn collect(
        &self,
        pipeline: &BoundPlan,
        lane: usize,
        antennas: usize,
        grants: &mut ControlGrants,
    ) {
        if let Some((pucch, decoder)) = self.pucch.zip(self.decoder.as_ref()) {
            pucch.collect(pipeline, lane, antennas, decoder, &mut grants.pucch);
        }
        self.prach
            .iter()
            .for_each(|prach| prach.collect(pipeline, lane, antennas, &mut grants.prach));
    }
}

#[cfg(test)]
mod tests {
    use crate::board::Board;
    use crate::{DeviceChoice, Receiver};

    #[test]
    fn on_a_gpu_no_channel_waits_for_another() {
        let config = "[nr]\nsubcarrier_spacing_khz = 30\nprbs = 24\n[input]\nantennas = 4";
        let target = Board::load("orin-nano-8gb").unwrap().target(DeviceChoice::Auto).unwrap();
        let plan = Receiver::plan(&config.parse().unwrap(), &target).unwrap();
        for stage in ["PUCCH formats 0 and 1", "PUCCH formats 2 to 4", "SRS"] {
            assert_eq!(plan.awaited_by(stage), ["demodulate"], "{stage}");
        }
        for stage in ["PRACH demodulate", "screen", "decode short codes", "polar decode"] {
            assert_eq!(plan.awaited_by(stage), ["demultiplex"], "{stage}");
        }
        // It changes the grid that they read.
        assert_eq!(plan.awaited_by("condition antennas").len(), 3);
    }
}
