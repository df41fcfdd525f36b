//! Where a carrier's symbols and pilots lie, for a search that knows no more than the config.

use std::ops::Range;

use num_complex::Complex32;

use crate::error::Result;
use crate::nr::carrier::Carrier;
use crate::nr::math::ones;
use crate::nr::shared_channel::allocation::Allocation;
use crate::nr::uplink::pucch::resource::Resource;
use crate::nr::uplink::srs::sounding::Sounding;
use crate::nr::{AnyGrant, Config, Grant};

/// So much of a grant is described.
const PRBS_MAX: usize = 64;

/// A carrier whose slots are named by their numbers in a frame.
pub(crate) struct Landmarks(Carrier);

/// The first hop of a PUSCH. Subcarriers count from the carrier's centre.
pub(crate) struct Hop {
    pub symbols: Range<usize>,
    pub subcarriers: Range<i32>,
    /// The subcarriers that have the pilots of its first port.
    pub comb: Vec<i32>,
    /// Each DMRS symbol, with the value of each of those pilots.
    pub dmrs: Vec<(usize, Vec<Complex32>)>,
}

/// Some subcarriers, counted from the carrier's centre, on some symbols of a slot.
#[derive(Clone)]
pub(crate) struct Patch {
    /// As bits.
    symbols: u16,
    pub subcarriers: Range<i32>,
}

impl Patch {
    pub(crate) fn has(&self, symbol: usize) -> bool {
        self.symbols >> symbol & 1 == 1
    }
}

impl Landmarks {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let plain = Config::new(config.subcarrier_spacing_khz, config.prbs);
        Carrier::new(&Config { first_crb: config.first_crb, ..plain }, None).map(Self)
    }

    /// The slots in a frame.
    pub(crate) fn slots(&self) -> u64 {
        (0.01 / self.0.seconds(1)).round() as u64
    }

    /// The number of the slot before this one.
    pub(crate) fn before(&self, slot: u64) -> u64 {
        (slot + self.slots() - 1) % self.slots()
    }

    pub(crate) fn slot_seconds(&self, slot: u64) -> f64 {
        self.seconds(self.0.slot_samples(slot))
    }

    /// The length of `count` slots, of which the first has this number.
    pub(crate) fn seconds_over(&self, first: u64, count: u64) -> f64 {
        let rest =
            (0..count % self.slots()).map(|it| self.slot_seconds((first + it) % self.slots()));
        0.01 * (count / self.slots()) as f64 + rest.sum::<f64>()
    }

    /// From the start of a slot to the end of a symbol's prefix.
    pub(crate) fn body_seconds(&self, slot: u64, symbol: usize) -> f64 {
        self.seconds(self.0.symbol_end(slot, symbol) - self.0.fft_size)
    }

    /// The length of the ordinary prefix.
    pub(crate) fn prefix_seconds(&self) -> f64 {
        self.seconds(self.0.short_prefix())
    }

    /// The start to give a receiver for a slot that was found at `seconds`. The strongest path need
    /// not be the first, and the receiver takes late ones better than early.
    pub(crate) fn safe_start(&self, seconds: f64) -> f64 {
        seconds - self.prefix_seconds() / 8.0
    }

    fn first_subcarrier(&self, prb: usize) -> i32 {
        12 * prb as i32 - self.0.subcarriers() as i32 / 2
    }

    fn seconds(&self, samples: usize) -> f64 {
        samples as f64 / (self.0.spacing_hz() * self.0.fft_size as f64)
    }

    /// Where a PUCCH or an SRS lies. Other grants, and those that are not valid, give nothing.
    pub(crate) fn patches(&self, grant: &AnyGrant) -> Vec<Patch> {
        let patch = |(symbols, prbs): (u16, Range<usize>)| Patch {
            symbols,
            subcarriers: self.first_subcarrier(prbs.start)..self.first_subcarrier(prbs.end),
        };
        let patches = match grant {
            AnyGrant::Pucch(grant) => {
                Resource::new(grant, &self.0).map(|it| it.bands().map(patch).collect())
            }
            AnyGrant::Srs(grant) => {
                Sounding::new(grant, &self.0).map(|it| it.bands().map(patch).collect())
            }
            AnyGrant::Pusch(_) | AnyGrant::Prach(_) => Ok(Vec::new()),
        };
        patches.unwrap_or_default()
    }

    pub(crate) fn first_hop(&self, grant: &Grant, slot: u64) -> Result<Hop> {
        let hop = Allocation::new(grant)?.hops().next().expect("a grant has a hop");
        let (comb, prbs) = (grant.dmrs.comb(), hop.prbs().len().min(PRBS_MAX));
        let (port, count) = (comb.port(grant.dmrs.ports[0]), prbs * comb.pilots_per_prb());
        let first = self.first_subcarrier(hop.prbs().start);
        let sequences = ones(hop.dmrs_symbols).zip(hop.sequences(self.0.first_crb, slot as usize));
        let dmrs = sequences.map(|(symbol, sequence)| {
            let mut pilots = vec![Complex32::ZERO; count];
            sequence.fill(0, &mut pilots);
            let flipped = pilots.iter_mut().skip(1).step_by(2).filter(|_| port.flips_in_frequency);
            flipped.for_each(|pilot| *pilot = -*pilot);
            (symbol, pilots)
        });
        let first_symbol = usize::from(hop.grant.first_symbol);
        Ok(Hop {
            symbols: first_symbol..first_symbol + usize::from(hop.grant.symbols),
            subcarriers: first..first + 12 * prbs as i32,
            comb: (0..count).map(|at| first + (port.offset + comb.subcarrier(at)) as i32).collect(),
            dmrs: dmrs.collect(),
        })
    }
}
