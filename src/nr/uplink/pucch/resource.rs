//! A PUCCH grant that has been checked, with all that follows from it.

use std::ops::Range;

use super::grant::PucchGrant;
use crate::nr::carrier::Carrier;
use crate::nr::carrier::low_papr::SequenceHopping;
use crate::nr::grant_error::Reason;
use crate::nr::math::is_product_of;
use crate::nr::shared_channel::dmrs::Sequence;
use crate::nr::uplink::uci::part::{Part, with_crc};
use crate::nr::{GrantError, PucchUci, SYMBOLS};
use crate::ops::scramble::Gold;

/// The most coded bits of a PUCCH: those of format 3 on 16 resource blocks.
pub(in crate::nr) const CODED_BITS_MAX: usize = 2 * 12 * 12 * 16;

/// A checked PUCCH grant. Its methods count symbols from the PUCCH's first.
#[derive(Clone, Copy, Debug)]
pub(in crate::nr) struct Resource {
    pub grant: PucchGrant,
    /// On formats 2 to 4: HARQ-ACK, SR and CSI part 1 together, and then CSI part 2.
    pub parts: [Part; 2],
}

impl Resource {
    pub(in crate::nr) fn new(grant: &PucchGrant, carrier: &Carrier) -> Result<Self, GrantError> {
        let format = grant.format;
        GrantError::range("format", format, 0..=4)?;
        let symbols = if format == 0 || format == 2 { 1..=2 } else { 4..=SYMBOLS };
        GrantError::range("with this format, symbols", grant.symbols, symbols)?;
        let last_start = SYMBOLS - usize::from(grant.symbols);
        GrantError::range(
            "with so many symbols, first_symbol",
            grant.first_symbol,
            0..=last_start,
        )?;
        let prbs_max = if format == 2 || format == 3 { 16 } else { 1 };
        GrantError::range("with this format, prbs", grant.prbs, 1..=prbs_max)?;
        let end = |first: u16| usize::from(first) + usize::from(grant.prbs);
        GrantError::range("first_prb + prbs", end(grant.first_prb), 1..=carrier.prbs)?;
        if let Some(second) = grant.second_hop_prb {
            GrantError::range("second_hop_prb + prbs", end(second), 1..=carrier.prbs)?;
            GrantError::rule(grant.symbols > 1, "second_hop_prb needs two symbols or more")?;
        }
        GrantError::rule(
            format == 2 || grant.hopping_id.is_some(),
            "this format needs a hopping_id",
        )?;
        GrantError::range("hopping_id", grant.hopping_id.unwrap_or(0), 0..=1023)?;
        let mut resource = Self { grant: *grant, parts: Default::default() };
        match format {
            0 | 1 => resource.check_sequence()?,
            _ => resource.parts = resource.checked_parts()?,
        }
        Ok(resource)
    }

    fn check_sequence(&self) -> Result<(), GrantError> {
        let PucchUci { harq_ack_bits, sr_bits, csi1_bits, csi2_bits } = self.grant.uci;
        GrantError::rule(
            harq_ack_bits <= 2
                && sr_bits <= 1
                && harq_ack_bits + sr_bits > 0
                && csi1_bits | csi2_bits == 0,
            "formats 0 and 1 carry 1 or 2 uci.harq_ack_bits, uci.sr_bits = 1 or both, and no CSI",
        )?;
        GrantError::range("cyclic_shift", self.grant.cyclic_shift, 0..=11)?;
        // The first hop has the fewest symbols with data.
        let covers = if self.grant.format == 1 { self.hop_symbols(0).len() / 2 } else { 1 };
        GrantError::range("with these symbols, occ_index", self.grant.occ_index, 0..=covers - 1)
    }

    /// TS 38.212 6.3.1.4.
    fn checked_parts(&self) -> Result<[Part; 2], GrantError> {
        let (grant, uci) = (&self.grant, self.grant.uci);
        GrantError::rule(grant.scrambling_id.is_some(), "formats 2 to 4 need a scrambling_id")?;
        GrantError::range("scrambling_id", grant.scrambling_id.unwrap_or(0), 0..=1023)?;
        GrantError::rule(
            grant.format > 2 || !grant.pi2_bpsk && !grant.additional_dmrs && uci.csi2_bits == 0,
            "pi2_bpsk, additional_dmrs and uci.csi2_bits need format 3 or 4",
        )?;
        GrantError::rule(
            grant.format != 3 || is_product_of(&[2, 3, 5], grant.prbs.into()),
            "with format 3, prbs must be a product of 2, 3 and 5",
        )?;
        GrantError::rule(
            grant.format != 4 || matches!(grant.occ_length, Some(2 | 4)),
            "format 4 needs an occ_length of 2 or 4",
        )?;
        GrantError::range("occ_index", grant.occ_index, 0..=self.spreading() - 1)?;
        let bits = [uci.harq_ack_bits, uci.sr_bits, uci.csi1_bits].map(usize::from).iter().sum();
        GrantError::rule(bits > 2, "formats 2 to 4 carry 3 bits or more, besides CSI part 2")?;
        let symbols = usize::from(grant.symbols) - self.dmrs_symbols().count_ones() as usize;
        let total = symbols * self.points() * self.bits_per_point();
        if uci.csi2_bits == 0 {
            return Ok([Part::new(bits, total)?, Part::default()]);
        }
        let rate = grant.max_code_rate.map_or(0, |rate| usize::from(rate.0));
        GrantError::rule(rate > 0, "uci.csi2_bits needs a max_code_rate, such as 0.35")?;
        let first = (100 * with_crc(bits)).div_ceil(rate).next_multiple_of(self.bits_per_point());
        let first = first.min(total);
        Ok([Part::new(bits, first)?, Part::new(usize::from(uci.csi2_bits).max(3), total - first)?])
    }

    pub(super) fn hops(&self) -> usize {
        1 + usize::from(self.grant.second_hop_prb.is_some())
    }

    pub(super) fn hop_symbols(&self, hop: usize) -> Range<usize> {
        let symbols = usize::from(self.grant.symbols);
        if hop == 0 { 0..symbols / self.hops() } else { symbols / self.hops()..symbols }
    }

    pub(super) fn hop_of(&self, symbol: usize) -> usize {
        usize::from(symbol >= self.hop_symbols(0).end)
    }

    pub(super) fn first_prb(&self, hop: usize) -> usize {
        self.grant.second_hop_prb.filter(|_| hop == 1).unwrap_or(self.grant.first_prb).into()
    }

    /// Each hop's symbols of the slot, as bits, and its resource blocks.
    #[cfg(feature = "io")]
    pub(in crate::nr) fn bands(&self) -> impl Iterator<Item = (u16, Range<usize>)> {
        (0..self.hops()).map(|hop| {
            let symbols: u16 = self.hop_symbols(hop).map(|symbol| 1 << symbol).sum();
            let first = self.first_prb(hop);
            (symbols << self.grant.first_symbol, first..first + usize::from(self.grant.prbs))
        })
    }

    /// How many users format 4 can spread over a resource block.
    pub(super) fn spreading(&self) -> usize {
        self.grant.occ_length.filter(|_| self.grant.format == 4).map_or(1, usize::from)
    }

    /// The modulation symbols on one OFDM symbol of data.
    pub(super) fn points(&self) -> usize {
        usize::from(self.grant.prbs)
            * if self.grant.format == 2 { 8 } else { 12 / self.spreading() }
    }

    pub(super) fn bits_per_point(&self) -> usize {
        if self.grant.pi2_bpsk { 1 } else { 2 }
    }

    /// The symbols that hold nothing but DMRS, as bits (TS 38.211 table 6.4.1.3.3.2-1).
    pub(super) fn dmrs_symbols(&self) -> u32 {
        let grant = &self.grant;
        let symbols: &[u8] = match (grant.format, grant.symbols, grant.additional_dmrs) {
            (0 | 2, ..) => &[],
            (1, symbols, _) => return 0x1555 & ((1 << symbols) - 1),
            (_, 4, _) if self.hops() == 1 => &[1],
            (_, 4, _) => &[0, 2],
            (_, 5, _) => &[0, 3],
            (_, 6 | 7, _) => &[1, 4],
            (_, 8, _) => &[1, 5],
            (_, 9, _) => &[1, 6],
            (_, 10 | 11, false) => &[2, 7],
            (_, 12, false) => &[2, 8],
            (_, 13, false) => &[2, 9],
            (_, _, false) => &[3, 10],
            (_, 10, true) => &[1, 3, 6, 8],
            (_, 11, true) => &[1, 3, 6, 9],
            (_, 12, true) => &[1, 4, 7, 10],
            (_, 13, true) => &[1, 4, 7, 11],
            (_, _, true) => &[1, 5, 8, 12],
        };
        symbols.iter().map(|symbol| 1 << symbol).sum()
    }

    /// How many of each symbol's points belong to the first part, which takes the symbols nearest
    /// to the DMRS first (TS 38.212 6.3.1.6).
    pub(super) fn first_part_points(&self) -> [usize; SYMBOLS] {
        let (mut points, all) = ([0; SYMBOLS], (1 << self.grant.symbols) - 1);
        let (mut taken, mut left) =
            (self.dmrs_symbols(), self.parts[0].coded_bits() / self.bits_per_point());
        for distance in 1..=3 {
            let set = if distance == 3 { all } else { taken << 1 | taken >> 1 } & all & !taken;
            let count = set.count_ones() as usize;
            let share = left.min(count * self.points());
            for (index, symbol) in (0..SYMBOLS).filter(|symbol| set >> symbol & 1 == 1).enumerate()
            {
                points[symbol] = share / count + usize::from(index < share % count);
            }
            (taken, left) = (taken | set, left - share);
        }
        points
    }

    /// The low-PAPR sequence of a hop (TS 38.211 6.3.2.2.1).
    pub(super) fn base_sequence(&self, slot_in_frame: usize, hop: usize) -> Sequence {
        let (identity, time) = (self.hopping_id(), 2 * slot_in_frame + hop);
        let length = 12 * u32::from(self.grant.prbs);
        let (group_seed, sequence_seed) = (identity / 30, 32 * (identity / 30) + identity % 30);
        SequenceHopping { hopping: self.grant.hopping, identity, group_seed, sequence_seed }
            .at(time, length)
    }

    /// The cell's cyclic shift on each symbol, in twelfths (TS 38.211 6.3.2.2.2).
    pub(super) fn cell_shifts(&self, slot_in_frame: usize) -> [u32; SYMBOLS] {
        let first = SYMBOLS * slot_in_frame + usize::from(self.grant.first_symbol);
        let mut gold = Gold::at(self.hopping_id(), 8 * first);
        let words: [u32; 4] = std::array::from_fn(|_| gold.next_u32());
        std::array::from_fn(|symbol| (words[symbol / 4] >> (8 * (symbol % 4)) & 0xff) % 12)
    }

    fn hopping_id(&self) -> u32 {
        self.grant.hopping_id.unwrap_or(0).into()
    }

    /// Whether the two send the same sequences on the same elements, and differ only in their cyclic
    /// shifts and cover codes.
    pub(super) fn shares_block(&self, other: &Self) -> bool {
        let block = |Self { grant, .. }: &Self| {
            let place = (grant.first_prb, grant.second_hop_prb, grant.first_symbol, grant.symbols);
            (grant.format, place, grant.hopping_id, grant.hopping)
        };
        block(self) == block(other)
    }

    pub(in crate::nr) fn check_beside(&self, other: &Self) -> Result<(), GrantError> {
        let code = |Self { grant, .. }: &Self| {
            (grant.occ_index, if grant.format < 2 { grant.cyclic_shift } else { 0 })
        };
        let rule = "two PUCCHs on the same elements need different cyclic shifts or cover codes";
        Reason::Clash { rnti: other.grant.rnti, rule }
            .unless(!self.shares_block(other) || code(self) != code(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::nr_table as table;

    fn numbers(cell: &str) -> impl Iterator<Item = usize> {
        cell.split_whitespace().map(|number| number.parse().unwrap())
    }

    fn format_3(symbols: &str, hops: bool, additional_dmrs: bool) -> Resource {
        let mut grant = PucchGrant::new(1, 3, 1, 0, 0..symbols.parse().unwrap());
        (grant.second_hop_prb, grant.additional_dmrs) = (hops.then_some(1), additional_dmrs);
        Resource { grant, parts: Default::default() }
    }

    #[test]
    fn the_dmrs_and_the_first_part_lie_where_the_corpus_says() {
        for row in table("ul_pucch34_dmrs") {
            let got = format_3(&row[0], row[1] == "1", row[2] == "1").dmrs_symbols();
            assert_eq!(got, numbers(&row[3]).map(|symbol| 1 << symbol).sum::<u32>(), "{row:?}");
        }
        for row in table("ul_pucch34_uci_sets") {
            let (mut resource, mut want) =
                (format_3(&row[0], row[1] != "1", row[1] == "4"), [0; SYMBOLS]);
            for set in &row[2..] {
                numbers(set).for_each(|symbol| want[symbol] = 12);
                resource.parts[0] = Part::new(3, 2 * want.iter().sum::<usize>()).unwrap();
                assert_eq!(resource.first_part_points(), want, "{row:?}");
            }
        }
    }
}
