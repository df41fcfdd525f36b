//! An SRS grant that has been checked, with all that follows from it.

use std::ops::Range;

use super::bandwidths::BANDWIDTHS;
use super::grant::SrsGrant;
use crate::nr::carrier::Carrier;
use crate::nr::carrier::low_papr::SequenceHopping;
use crate::nr::grant_error::Reason;
use crate::nr::shared_channel::dmrs::Sequence;
use crate::nr::{GrantError, Hopping, SYMBOLS};

pub(super) const SYMBOLS_MAX: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(in crate::nr) struct Sounding {
    pub grant: SrsGrant,
    /// The width on one symbol, and where each symbol's starts.
    prbs: u16,
    first_prbs: [u16; SYMBOLS_MAX],
}

/// Elements and a sequence, on which ports differ only in their cyclic shifts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SrsComb {
    /// The symbols of the slot, as bits.
    pub symbols: u16,
    pub first_prb: u16,
    pub prbs: u16,
    pub spacing: u8,
    pub offset: u8,
    sequence_id: u16,
    hopping: Hopping,
}

/// One port in one band.
#[derive(Clone, Copy, Debug)]
pub(super) struct PortBand {
    pub comb: SrsComb,
    pub port: u8,
    /// In [`SrsComb::shifts`] of a turn, from one pilot to the next.
    pub shift: u8,
}

impl Sounding {
    pub(in crate::nr) fn new(grant: &SrsGrant, carrier: &Carrier) -> Result<Self, GrantError> {
        GrantError::rule(matches!(grant.ports, 1 | 2 | 4), "ports must be 1, 2 or 4")?;
        GrantError::rule(
            matches!((grant.symbols, grant.repetition), (1, 1) | (2, 1 | 2) | (4, 1 | 2 | 4)),
            "symbols and repetition must be 1, 2 or 4, and repetition at most symbols",
        )?;
        let last_start = SYMBOLS - usize::from(grant.symbols);
        GrantError::range(
            "with so many symbols, first_symbol",
            grant.first_symbol,
            0..=last_start,
        )?;
        GrantError::rule(matches!(grant.comb, 2 | 4), "comb must be 2 or 4")?;
        GrantError::range("comb_offset", grant.comb_offset, 0..=usize::from(grant.comb) - 1)?;
        GrantError::range(
            "cyclic_shift",
            grant.cyclic_shift,
            0..=usize::from(shifts(grant.comb)) - 1,
        )?;
        GrantError::range("sequence_id", grant.sequence_id, 0..=1023)?;
        GrantError::range("c_srs", grant.c_srs, 0..=63)?;
        GrantError::range("b_srs", grant.b_srs, 0..=3)?;
        GrantError::range("b_hop", grant.b_hop, 0..=3)?;
        GrantError::range("frequency_position", grant.frequency_position, 0..=67)?;
        GrantError::range("frequency_shift", grant.frequency_shift, 0..=268)?;
        // The shift counts from common resource block 0, unless that leaves it below the carrier.
        let shift = grant.frequency_shift;
        let shift = shift.checked_sub(carrier.first_crb as u16).unwrap_or(shift);
        let count = |symbol: usize| {
            symbol.min(usize::from(grant.symbols) - 1) as u16 / u16::from(grant.repetition)
        };
        let sounding = Self {
            grant: *grant,
            prbs: BANDWIDTHS[usize::from(grant.c_srs)][usize::from(grant.b_srs)],
            first_prbs: std::array::from_fn(|symbol| shift + position(grant, count(symbol))),
        };
        let key = "with this c_srs and frequency_shift, the end of the SRS's resource blocks";
        GrantError::range(key, sounding.prbs().end, 1..=carrier.prbs).map(|()| sounding)
    }

    /// The resource blocks from the lowest that is sounded to the highest.
    pub(super) fn prbs(&self) -> Range<usize> {
        let [first, last] = [u16::min, u16::max]
            .map(|pick| self.first_prbs.into_iter().fold(self.first_prbs[0], pick));
        first.into()..usize::from(last + self.prbs)
    }

    pub(super) fn port_bands(&self) -> impl Iterator<Item = PortBand> + Clone {
        let (grant, starts) = (&self.grant, &self.first_prbs[..self.grant.symbols.into()]);
        let bands = (0..starts.len()).filter(|&at| !starts[..at].contains(&starts[at]));
        bands.flat_map(move |band| {
            let symbols = (0..starts.len()).filter(|&at| starts[at] == starts[band]);
            let symbols = symbols.map(|at| 1 << (usize::from(grant.first_symbol) + at)).sum();
            (0..grant.ports).map(move |port| {
                let (all, spacing) = (shifts(grant.comb), grant.comb);
                let moves = grant.ports == 4 && grant.cyclic_shift >= all / 2 && port % 2 == 1;
                let comb = SrsComb {
                    symbols,
                    first_prb: starts[band],
                    prbs: self.prbs,
                    spacing,
                    offset: (grant.comb_offset + u8::from(moves) * spacing / 2) % spacing,
                    sequence_id: grant.sequence_id,
                    hopping: grant.hopping,
                };
                PortBand {
                    comb,
                    port,
                    shift: (grant.cyclic_shift + all * port / grant.ports) % all,
                }
            })
        })
    }

    /// Each band's symbols of the slot, as bits, and its resource blocks.
    #[cfg(feature = "io")]
    pub(in crate::nr) fn bands(&self) -> impl Iterator<Item = (u16, Range<usize>)> {
        self.port_bands().filter(|band| band.port == 0).map(|PortBand { comb, .. }| {
            (comb.symbols, comb.first_prb.into()..usize::from(comb.first_prb + comb.prbs))
        })
    }

    pub(in crate::nr) fn check_beside(&self, other: &Self) -> Result<(), GrantError> {
        let is_taken = |ours: PortBand| {
            other.port_bands().any(|it| (it.comb, it.shift) == (ours.comb, ours.shift))
        };
        let rule = "two SRS ports on the same elements need different cyclic shifts";
        Reason::Clash { rnti: other.grant.rnti, rule }.unless(!self.port_bands().any(is_taken))
    }

    /// Adds each port to its own antenna's grid, as far as there are antennas.
    #[cfg(any(test, feature = "io"))]
    pub(in crate::nr) fn add_to(
        &self,
        carrier: &Carrier,
        slot: u64,
        grids: &mut [crate::Complex32],
    ) {
        use crate::Complex32;
        let amplitude = f32::from(self.grant.ports).sqrt().recip();
        for PortBand { comb, port, shift } in self.port_bands() {
            for symbol in (0..SYMBOLS).filter(|symbol| comb.symbols >> symbol & 1 == 1) {
                let mut pilots =
                    vec![Complex32::ZERO; usize::from(12 * comb.prbs / u16::from(comb.spacing))];
                comb.sequence(carrier.frame_and_slot(slot).1, symbol).fill(0, &mut pilots);
                let row =
                    (usize::from(port) * SYMBOLS + symbol) * carrier.subcarriers() % grids.len();
                let first = row + 12 * usize::from(comb.first_prb) + usize::from(comb.offset);
                for (n, pilot) in pilots.iter().enumerate() {
                    let turns = (n * usize::from(shift) % usize::from(comb.shifts())) as f32
                        / f32::from(comb.shifts());
                    grids[first + n * usize::from(comb.spacing)] +=
                        pilot * Complex32::from_polar(amplitude, std::f32::consts::TAU * turns);
                }
            }
        }
    }
}

impl SrsComb {
    /// How many cyclic shifts it has.
    pub(super) fn shifts(&self) -> u8 {
        shifts(self.spacing)
    }

    pub(super) fn sequence(&self, slot_in_frame: usize, symbol: usize) -> Sequence {
        let (identity, time) = (u32::from(self.sequence_id), SYMBOLS * slot_in_frame + symbol);
        let length = 12 * u32::from(self.prbs) / u32::from(self.spacing);
        let (group_seed, sequence_seed) = (identity, identity);
        SequenceHopping { hopping: self.hopping, identity, group_seed, sequence_seed }
            .at(time, length)
    }
}

fn shifts(comb: u8) -> u8 {
    if comb == 2 { 8 } else { 12 }
}

/// The first resource block, before the shift, of transmission number `count` (6.4.1.4.3).
fn position(grant: &SrsGrant, count: u16) -> u16 {
    let (widths, mut position, mut above) = (BANDWIDTHS[usize::from(grant.c_srs)], 0, 1);
    for level in 1..=usize::from(grant.b_srs) {
        let (width, branches) = (widths[level], widths[level - 1] / widths[level]);
        let mut index = 4 * u16::from(grant.frequency_position) / width;
        if level > grant.b_hop.into() {
            let within = count % (above * branches);
            index += match branches % 2 {
                0 => branches / 2 * (within / above) + within / (2 * above),
                _ => branches / 2 * (count / above),
            };
            above *= branches;
        }
        position += width * (index % branches);
    }
    position
}
