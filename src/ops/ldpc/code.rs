//! The codes of TS 38.212 5.3.2: a base graph, lifted.

use super::tables::{Entry, GRAPH_1, GRAPH_2};
use crate::error::{Result, invalid};

/// The largest lifting size.
pub(crate) const LIFTING_MAX: usize = 384;
/// The first rows, which every rate uses. Each later row adds one parity column of its own.
pub(crate) const CORE_ROWS: usize = 4;
/// The first columns, which are never sent.
pub const PUNCTURED_COLUMNS: usize = 2;

/// One of the standard's two base graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaseGraph {
    /// 22 message columns of 68: long blocks and high rates.
    One,
    /// 10 message columns of 52: short blocks and low rates.
    Two,
}

static ROW_STARTS: [[u16; 47]; 2] = [row_starts(&GRAPH_1), row_starts(&GRAPH_2)];

const fn row_starts(entries: &[Entry]) -> [u16; 47] {
    let mut starts = [0; 47];
    let mut index = 0;
    while index < entries.len() {
        starts[entries[index].0 as usize + 1] = index as u16 + 1;
        index += 1;
    }
    starts
}

impl BaseGraph {
    #[inline]
    pub(crate) const fn message_columns(self) -> usize {
        match self {
            Self::One => 22,
            Self::Two => 10,
        }
    }

    pub(crate) const fn rows(self) -> usize {
        match self {
            Self::One => 46,
            Self::Two => 42,
        }
    }

    /// The columns that more than one row touches.
    pub(crate) const fn core_columns(self) -> usize {
        self.message_columns() + CORE_ROWS
    }

    pub(crate) const fn columns(self) -> usize {
        self.message_columns() + self.rows()
    }

    /// The blocks of `row` in the core columns.
    #[inline(always)]
    pub(super) fn core_entries(self, row: usize) -> &'static [Entry] {
        let (entries, starts): (&[Entry], _) = match self {
            Self::One => (&GRAPH_1, &ROW_STARTS[0]),
            Self::Two => (&GRAPH_2, &ROW_STARTS[1]),
        };
        let own_parity = usize::from(row >= CORE_ROWS);
        &entries[usize::from(starts[row])..usize::from(starts[row + 1]) - own_parity]
    }
}

/// An LDPC code of 5G NR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    graph: BaseGraph,
    lifting: u16,
    set: u8,
}

impl Code {
    /// The code of `graph` with lifting size `lifting`, which the standard calls Z.
    pub fn new(graph: BaseGraph, lifting: usize) -> Result<Self> {
        Self::lifted(graph, lifting).ok_or_else(|| {
            let nearest = Self::at_least(graph, lifting).map_or(LIFTING_MAX, Self::lifting);
            invalid!("{lifting} is not one of the 51 lifting sizes of 5G NR; try {nearest}")
        })
    }

    /// Table 5.3.2-1: set `i` holds an odd number, `2i + 1`, times powers of two.
    fn lifted(graph: BaseGraph, lifting: usize) -> Option<Self> {
        let odd =
            (2..=LIFTING_MAX).contains(&lifting).then(|| lifting >> lifting.trailing_zeros())?;
        (odd <= 15).then_some(Self { graph, lifting: lifting as u16, set: (odd / 2) as u8 })
    }

    /// The code with the smallest lifting size that is not under `lifting`.
    pub(crate) fn at_least(graph: BaseGraph, lifting: usize) -> Option<Self> {
        (lifting..=LIFTING_MAX).find_map(|lifting| Self::lifted(graph, lifting))
    }

    pub(crate) const fn longest(graph: BaseGraph) -> Self {
        Self { graph, lifting: LIFTING_MAX as u16, set: 1 }
    }

    /// The 51 codes of `graph`, shortest first.
    pub fn all(graph: BaseGraph) -> impl Iterator<Item = Self> {
        (2..=LIFTING_MAX).filter_map(move |lifting| Self::lifted(graph, lifting))
    }

    /// The base graph.
    #[inline]
    pub fn graph(self) -> BaseGraph {
        self.graph
    }

    /// The lifting size, Z.
    #[inline]
    pub fn lifting(self) -> usize {
        self.lifting.into()
    }

    /// The bits of a message, filler included: 22 Z or 10 Z.
    pub fn message_bits(self) -> usize {
        self.graph.message_columns() * self.lifting()
    }

    /// The bits of a whole codeword, the 2 Z punctured ones included: 68 Z or 52 Z.
    pub fn codeword_bits(self) -> usize {
        self.graph.columns() * self.lifting()
    }

    /// The bits of a codeword that can be sent: 66 Z or 50 Z.
    pub fn sendable_bits(self) -> usize {
        self.codeword_bits() - PUNCTURED_COLUMNS * self.lifting()
    }

    /// Which of an entry's eight shifts applies.
    #[inline]
    pub(super) fn set(self) -> usize {
        self.set.into()
    }

    /// The core columns of `row` with their shifts: check `i` touches bit `(i + shift) mod Z`.
    #[inline(always)]
    pub(super) fn edges(self, row: usize) -> impl Iterator<Item = (usize, usize)> {
        // Shifts are under 512, so this reciprocal divides exactly.
        let reciprocal = (1u32 << 18).div_ceil(self.lifting.into()) as usize;
        self.graph.core_entries(row).iter().map(move |(_, column, shifts)| {
            let shift = usize::from(shifts[self.set() % 8]);
            (usize::from(*column), shift - ((shift * reciprocal) >> 18) * self.lifting())
        })
    }

    /// The code in one word, as descriptors and `kernels/ops/ldpc.cuh` hold it.
    pub(crate) fn to_word(self) -> u32 {
        u32::from(self.lifting) | u32::from(self.set) << 16 | (self.graph as u32) << 24
    }

    pub(crate) fn from_word(word: u32) -> Self {
        let graph = if word >> 24 == 0 { BaseGraph::One } else { BaseGraph::Two };
        Self { graph, lifting: word as u16, set: (word >> 16) as u8 }
    }
}
