//! The trellis in place: each state has a fixed byte of four vectors' 16-byte parts.
//!
//! A state's six bits are a ring of slots, in which each step overwrites the oldest. So the paths
//! into a state come from itself and from the state that differs in that slot, which is one shuffle
//! away or in another vector. Each path carries its last eight bits along, which makes tracing back
//! one look-up a byte.

use std::hint::black_box;

use fearless_simd::prelude::*;

use super::code::{SOFT_MAX, branch_label};

/// The bytes of a vector that one window has, and the most windows in a vector.
pub(super) const PART: usize = 16;
pub(super) const PARTS_MAX: usize = 4;
/// The steps whose decisions share a byte.
pub(super) const BLOCK: usize = 8;
/// The blocks after which the ring of slots is back where it began.
pub(super) const ROUND: usize = 3;

/// The bit of a state's number that each slot is. The top two choose the vector; with slots that
/// are two apart there, the vectors have the most prices in common.
const SLOTS: [u8; 6] = [1, 64, 2, 128, 4, 8];
/// From one vector's states to the next's.
pub(super) const VECTOR: usize = 64;
/// The bits that a state's number leaves free.
pub(super) const SPARE: u8 = 0x30;

/// The widest vector's bytes.
pub(super) type Bytes = [u8; PART * PARTS_MAX];

/// Four records, each of one block of one window: `[vector][record][lane]`. For each last state, a
/// record has the state that its path began the block in, and in the spare bits the first two bits.
pub(super) type Survivors = [u8; 4 * VECTOR];

#[inline(always)]
pub(super) const fn parts<S: Simd>() -> usize {
    <S::u8s as SimdBase<S>>::LEN / PART
}

#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, bytes: &Bytes) -> S::u8s {
    S::u8s::from_slice(simd, &bytes[..PART * parts::<S>()])
}

/// An array that is filled while compiling.
macro_rules! table {
    ($zero:expr, |$index:ident| $value:expr) => {{
        let (mut all, mut $index) = ([$zero; _], 0);
        while $index < all.len() {
            all[$index] = $value;
            $index += 1;
        }
        all
    }};
}
pub(super) use table;

/// A vector's worth of constants, the same in every part.
macro_rules! lanes {
    (|$lane:ident| $value:expr) => {{
        let bytes: Bytes = table!(0, |index| {
            let $lane = (index % PART) as u8;
            $value
        });
        bytes
    }};
}

/// The data bit of `step`, in a state from then until five steps later.
const fn bit_of(state: u8, step: usize) -> u8 {
    (state & SLOTS[step % 6] != 0) as u8
}

/// The label of the branch from a state to itself. That from its partner is the complement.
const fn own_label(state: u8, step: usize) -> u8 {
    let (mut register, mut place) = (0, 1);
    while place < 6 {
        register |= bit_of(state, step + place) << place;
        place += 1;
    }
    branch_label(register)
}

/// A block's bits, first lowest: `[block of the round][last state, with the first two bits]`.
pub(super) static DECODED: [[u8; 256]; ROUND] = table!([0; _], |block| table!(0, |known| {
    let (mut bits, mut step) = ((known as u8 & SPARE) >> 4, 2);
    while step < BLOCK {
        bits |= bit_of(known as u8, BLOCK * block + step) << step;
        step += 1;
    }
    bits
}));

#[repr(align(64))]
struct Shuffles {
    /// Where the first vector's states find a price among four steps': `[step][label's flip]`.
    labels: [[Bytes; 4]; 12],
    /// By slot.
    partners: [Bytes; 6],
}

static SHUFFLES: Shuffles = Shuffles {
    labels: table!([[0; _]; 4], |step| table!([0; _], |flip| lanes!(|state| {
        (step % 4 * 4) as u8 | own_label(state, step) ^ flip as u8
    }))),
    partners: table!([0; _], |slot| lanes!(|state| state ^ SLOTS[slot])),
};

/// What each vector's labels differ from the first's by: `[step][vector]`.
const FLIPS: [[usize; 4]; 6] =
    table!([0; 4], |step| table!(0, |vector| own_label((VECTOR * vector) as u8, step) as usize));

/// A block's first two bits, where survivors have them: `[block of the round][vector]`.
const MARKS: [[Bytes; 4]; ROUND] = table!([[0; _]; 4], |block| table!([0; _], |vector| {
    lanes!(|lane| {
        let state = (VECTOR * vector) as u8 | lane;
        bit_of(state, BLOCK * block) << 4 | bit_of(state, BLOCK * block + 1) << 5
    })
}));

/// The best path into each state.
pub(super) struct Paths<S: Simd> {
    pub costs: [S::u8s; 4],
    bits: [S::u8s; 4],
    shuffles: &'static Shuffles,
}

impl<S: Simd> Paths<S> {
    #[inline(always)]
    pub(super) fn new(costs: [S::u8s; 4]) -> Self {
        // Opaque, or the compiler swaps each one-cycle shuffle for slower ones.
        Self { costs, bits: costs, shuffles: black_box(&SHUFFLES) }
    }

    /// Runs block `INDEX` of a round. After the last, each window's best path costs 0.
    #[inline(always)]
    pub(super) fn block<const INDEX: usize>(
        &mut self,
        [early, late]: [S::u8s; 2],
        survivors: &mut [Survivors],
        round: usize,
    ) {
        let (simd, first) = (early.token(), BLOCK * INDEX);
        let origin = load(simd, &const { lanes!(|state| state) });
        self.bits = [origin, origin | 64, origin | 128, origin | 192];
        self.step(early, first);
        self.step(early, first + 1);
        for (bits, marks) in self.bits.iter_mut().zip(&MARKS[INDEX]) {
            *bits |= load(simd, marks);
        }
        self.step(early, first + 2);
        self.step(early, first + 3);
        if INDEX == 1 {
            self.rebase();
        }
        self.step(late, first + 4);
        self.step(late, first + 5);
        self.step(late, first + 6);
        self.step(late, first + 7);
        if INDEX == 2 {
            self.rebase();
        }
        let record = (ROUND * round + INDEX) * parts::<S>();
        let (survivors, at) = (&mut survivors[record / PARTS_MAX], record % PARTS_MAX * PART);
        for (vector, bits) in self.bits.iter().enumerate() {
            bits.store_slice(&mut survivors[VECTOR * vector + at..][..PART * parts::<S>()]);
        }
    }

    /// Costs saturate, which touches only paths that have long lost.
    #[inline(always)]
    fn step(&mut self, prices: S::u8s, step: usize) {
        let (costs, bits, simd, slot) = (self.costs, self.bits, prices.token(), step % 6);
        let mut by_flip = [prices; 4];
        for (price, labels) in by_flip.iter_mut().zip(&self.shuffles.labels[step % 12]) {
            *price = prices.swizzle_dyn_within_blocks(load(simd, labels));
        }
        for (vector, flip) in FLIPS[slot].into_iter().enumerate() {
            let partner = vector ^ (usize::from(SLOTS[slot]) / VECTOR);
            let (mut other, mut other_bits) = (costs[partner], bits[partner]);
            if partner == vector {
                let lanes = load(simd, &self.shuffles.partners[slot]);
                other = other.swizzle_dyn_within_blocks(lanes);
                other_bits = other_bits.swizzle_dyn_within_blocks(lanes);
            }
            let own = costs[vector].saturating_add(by_flip[flip]);
            let best = own.min(other.saturating_add(by_flip[flip ^ 3]));
            self.bits[vector] = best.simd_eq(own).select(bits[vector], other_bits);
            self.costs[vector] = best;
        }
        // A branch that is never taken keeps the steps apart. Mingled, they spill registers.
        if black_box(false) {
            black_box((self.bits, self.costs));
            unreachable!();
        }
    }

    /// Takes each window's least cost from all of its costs.
    #[inline(always)]
    fn rebase(&mut self) {
        let [a, b, c, d] = self.costs;
        let mut least = a.min(b).min(c.min(d));
        let lane = load(a.token(), &const { lanes!(|lane| lane) });
        for distance in [8, 4, 2, 1] {
            least = least.min(least.swizzle_dyn_within_blocks(lane ^ distance));
        }
        self.costs = [a - least, b - least, c - least, d - least];
    }
}

/// For a block's first four steps and then its last four, a byte for each label: the sum of the
/// soft bits that it contradicts.
#[inline(always)]
pub(super) fn price<S: Simd>(simd: S, soft: S::u8s) -> [S::u8s; 2] {
    let soft = soft.cast_signed().min(SOFT_MAX).max(-SOFT_MAX);
    let as_one = soft.max(0);
    let (as_one, as_zero) = (as_one.cast_unsigned(), (as_one - soft).cast_unsigned());
    // Each half of a part is four steps, so one part has room for both prices of theirs.
    let as_zero = as_zero.slide_within_blocks::<8>(as_zero);
    let is_low = load(simd, &const { lanes!(|lane| lane) }).simd_lt(8);
    let (early, late) = (is_low.select(as_one, as_zero), is_low.select(as_zero, as_one));
    let first = load(simd, &const { lanes!(|at| at / 4 * 2 + (at & 1) * 8) });
    let second = load(simd, &const { lanes!(|at| at / 4 * 2 + 1 + (at & 2) * 4) });
    [
        early.swizzle_dyn_within_blocks(first ^ 8) + early.swizzle_dyn_within_blocks(second ^ 8),
        late.swizzle_dyn_within_blocks(first) + late.swizzle_dyn_within_blocks(second),
    ]
}
