//! What one trial decoded, and how near it came.

use std::collections::BTreeMap;

use crate::nr::downlink::Cell;
use crate::nr::{Block, GrantError, Timing};
use crate::ofdm::Burst;
use crate::ops::demap::Modulation;
use crate::{Config, Diagnosis, Event};

/// An SRS with this SNR was sent.
const SRS_SNR_DB: f32 = 3.0;
/// Noise alone gives a few control results, with no more SNR than this.
const CHANCE_SHARE_MAX: f64 = 0.1;
const CHANCE_SNR_DB: f32 = 4.0;
/// A burst has decoded if its EVM is this far below that of points that lie anywhere.
const EVM_MARGIN_DB: f32 = 0.7;
/// So many LLRs of a block are weighed.
const LLRS_MAX: usize = 1 << 16;
/// The subcarriers of an SSB. A narrower input gives no MIB.
const SSB_SUBCARRIERS: f64 = 240.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub passed: u64,
    pub failed: u64,
}

impl Count {
    fn add(&mut self, has_passed: bool) {
        self.passed += u64::from(has_passed);
        self.failed += u64::from(!has_passed);
    }

    pub(super) fn total(self) -> u64 {
        self.passed + self.failed
    }

    pub(super) fn share(self) -> f64 {
        self.passed as f64 / self.total().max(1) as f64
    }
}

/// The blocks of one RNTI, and the one that was received best.
#[derive(Clone, Copy, Debug)]
pub(super) struct User {
    pub count: Count,
    pub snr_db: f32,
    pub code_rate: f32,
    /// The bits of information in each of its LLRs, if there are any. The code rate cannot pass that.
    pub information: Option<f32>,
}

/// Where an SSB was found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ssb {
    pub pci: u16,
    pub scs_khz: u32,
    pub offset_hz: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    /// Blocks, frames and bursts.
    pub data: Count,
    /// Control information, preambles, SRS and cells. Some pass by chance, and others are rightly silent.
    pub control: Count,
    pub users: BTreeMap<u16, User>,
    /// The SNR and the carrier's offset of the result that was received best.
    pub snr_db: Option<f32>,
    pub cfo_hz: Option<f32>,
    /// The lowest EVM of a burst, as a mean over its streams.
    pub evm_db: Option<f32>,
    pub ssb: Option<Ssb>,
    /// Wi-Fi frames of kinds that are not decoded.
    pub skipped: u64,
    /// How many grants of a file came due, and why the first that was refused was.
    pub scheduled: u64,
    pub refusal: Option<GrantError>,
    pub timing: Option<Timing>,
    pub diagnosis: Option<Diagnosis>,
    /// The sample that it stopped at.
    pub end: u64,
}

impl Tally {
    /// The data, or the control channels if there is none.
    pub(super) fn count(&self) -> Count {
        if self.data.total() > 0 { self.data } else { self.control }
    }

    /// Whether any result passed that noise could not have given.
    pub(super) fn has_passed(&self) -> bool {
        let may_be_noise = self.data.total() == 0
            && self.control.share() <= CHANCE_SHARE_MAX
            && self.snr_db.is_some_and(|snr_db| snr_db < CHANCE_SNR_DB);
        self.count().passed > 0 && !may_be_noise
    }

    /// Whether too many results pass for luck at the edge of a waterfall.
    pub(super) fn decodes(&self) -> bool {
        self.count().share() >= 0.2
    }

    /// The SNR of the best result, or less than any if there was none.
    pub(super) fn reception_db(&self) -> f32 {
        self.snr_db.unwrap_or(if self.skipped > 0 { 0.0 } else { f32::NEG_INFINITY })
    }

    pub(super) fn add(&mut self, event: &Event<'_>, config: &Config) {
        if event.snr_db().is_some_and(|snr_db| self.snr_db.is_none_or(|best| snr_db > best)) {
            (self.snr_db, self.cfo_hz) = (event.snr_db(), event.cfo_hz());
        }
        match event {
            Event::Block(block) => self.add_block(block),
            Event::Burst(burst) => {
                config.ofdm.iter().for_each(|ofdm| self.add_burst(burst, ofdm.modulation));
            }
            Event::Cell(cell) => self.add_cell(cell, config.input.sample_rate),
            Event::Uci(uci) => self.control.add(uci.detected && uci.crc_ok != Some(false)),
            Event::Srs(srs) => self.control.add(srs.snr_db > SRS_SNR_DB),
            Event::Preamble(_) | Event::Sib1(_) => self.control.add(true),
            _ => self.data.add(event.checksum_ok() == Some(true)),
        }
    }

    fn add_block(&mut self, block: &Block<'_>) {
        self.data.add(block.crc_ok);
        let (count, snr_db) = (Count::default(), f32::NEG_INFINITY);
        let new = User { count, snr_db, code_rate: 0.0, information: None };
        let user = self.users.entry(block.rnti).or_insert(new);
        user.count.add(block.crc_ok);
        if user.count.passed == 0 && block.snr_db > user.snr_db {
            user.code_rate = block.bits as f32 / block.coded_bits as f32;
            (user.snr_db, user.information) = (block.snr_db, information(block));
        }
    }

    /// A burst has no checksum, so its distance from its own decisions stands in.
    fn add_burst(&mut self, burst: &Burst<'_>, modulation: Modulation) {
        let evm_db = burst.evm_db.iter().sum::<f32>() / burst.evm_db.len() as f32;
        // Points that are spread evenly over a square of side 2u lie 2u²/3 from its middle.
        let anywhere_db = 10.0 * (2.0 / 3.0 * modulation.unit().powi(2)).log10();
        self.data.add(evm_db < anywhere_db - EVM_MARGIN_DB);
        self.evm_db = Some(self.evm_db.map_or(evm_db, |best| best.min(evm_db)));
    }

    fn add_cell(&mut self, cell: &Cell<'_>, sample_rate: Option<f64>) {
        let width_hz = SSB_SUBCARRIERS * 1e3 * f64::from(cell.scs_khz);
        let is_read = cell.mib.is_some() || sample_rate.is_some_and(|rate| rate < width_hz);
        self.control.add(is_read);
        if is_read && self.ssb.is_none() {
            let offset_hz = cell.ssb_offset_hz as f64;
            self.ssb = Some(Ssb { pci: cell.pci, scs_khz: cell.scs_khz, offset_hz });
        }
    }
}

/// One less the mean entropy of a coded bit. It takes in fading, the other layers and the modulation.
fn information(block: &Block<'_>) -> Option<f32> {
    let entropy = |llr: f32| {
        let odds = (-llr.abs()).exp();
        (odds.ln_1p() + llr.abs() * odds / (1.0 + odds)) / std::f32::consts::LN_2
    };
    // A step with no factor 2 or 3 visits every bit of the constellation.
    let step = (block.coded_bits / LLRS_MAX).next_multiple_of(6) + 1;
    let llrs = block.llrs().step_by(step);
    let (sum, count) = llrs.fold((0.0, 0), |(sum, count), llr| (sum + entropy(llr), count + 1));
    (count > 0).then(|| 1.0 - sum / count as f32)
}
