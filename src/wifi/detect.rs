//! Finding the end of a short training field.
//!
//! That field repeats every 16 samples and what follows it does not. Each block of 16 is correlated
//! with the one before, less their means and over their power, so neither DC nor gain matters. The
//! score is the mean of eight such values less that of the next eight: a steady tone cancels.
//!
//! Each antenna is scored against its own power, and counts by the square of its score. One that
//! has only noise, however loud, so counts for almost nothing.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::planes::Planes;
use super::subcarriers::ANTENNAS_MAX;
use crate::device::cpu::{Cx, Isa, lanes, pair_sums, with_simd};

pub(super) const BLOCK: usize = 16;
/// The most block borders that one call looks at.
pub(super) const TILE: usize = 232;
/// The blocks on each side of a border that make its score.
const SPAN: usize = 2 * QUAD;
const QUAD: usize = 4;
/// A candidate outscores this many borders on each side.
const REACH: usize = 2;
/// The blocks that are read before the first border and after the last.
const BEFORE: usize = SPAN + REACH + 2;
const AFTER: usize = SPAN + REACH + 2 * Isa::LANES_MAX;
pub(super) const SAMPLES_BEFORE: usize = BEFORE * BLOCK;
pub(super) const SAMPLES_AFTER: usize = AFTER * BLOCK;
/// A frame at 0 dB scores 0.5, and noise has a deviation of 0.125.
const SCORE_MIN: f32 = 0.32;

/// Where a long training field may begin.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub border: usize,
    /// In turns a sample.
    pub cfo: f32,
    /// How clearly each antenna has the short training field. They add up to 1.
    pub shares: [f32; ANTENNAS_MAX],
}

pub(super) type Candidates = heapless::Deque<Candidate, { TILE / (REACH + 1) + 1 }>;

/// A complex value for each block.
#[derive(Clone)]
struct Row {
    re: [f32; BEFORE + TILE + AFTER],
    im: [f32; BEFORE + TILE + AFTER],
}

impl Row {
    const ZERO: Self = Self { re: [0.0; _], im: [0.0; _] };

    #[inline(always)]
    fn get<S: Simd>(&self, simd: S, at: usize) -> Cx<S> {
        Cx::load_planar(simd, &self.re[at..], &self.im[at..])
    }

    #[inline(always)]
    fn set<S: Simd>(&mut self, at: usize, value: Cx<S>) {
        value.store_planar(&mut self.re[at..], &mut self.im[at..]);
    }

    /// The mean over a span, in a row of sums over `QUAD` blocks.
    fn span_mean(&self, first: usize) -> Complex32 {
        let sum = |parts: &[f32]| parts[first] + parts[first + QUAD];
        Complex32::new(sum(&self.re), sum(&self.im)) / SPAN as f32
    }
}

/// Looks at `count` borders, a block apart from sample `first` on.
pub(super) fn scan(isa: Isa, planes: Planes, first: usize, count: usize, found: &mut Candidates) {
    let mut likenesses = heapless::Vec::<Row, ANTENNAS_MAX>::new();
    likenesses.resize(planes.antennas, Row::ZERO).expect("the plan has checked the antennas");
    let mut scores = [0.0; BEFORE + TILE + AFTER];
    let borders = BEFORE..BEFORE + count;
    with_simd!(isa, simd => {
        let mut scratch = [Row::ZERO; 3];
        for (antenna, likeness) in likenesses.iter_mut().enumerate() {
            let samples = &planes.antenna(antenna)[first - SAMPLES_BEFORE..];
            compare_blocks(simd, samples, borders.end + REACH + SPAN, &mut scratch, likeness);
        }
        score(simd, &likenesses, borders.end + REACH, &mut scores);
    });
    for at in borders.filter(|&at| scores[at] > SCORE_MIN * SCORE_MIN) {
        let peak = scores[at - REACH..at].iter().all(|&other| other < scores[at])
            && scores[at + 1..=at + REACH].iter().all(|&other| other <= scores[at]);
        if !peak {
            continue;
        }
        let (shares, before, after) = weigh_antennas(&likenesses, at);
        // The field's beginning scores as well as its end.
        if after.norm_sqr() < (4.0 * before.norm_sqr()).max(0.3) {
            let cfo = (before - after).arg() / (std::f32::consts::TAU * BLOCK as f32);
            let candidate = Candidate { border: first + (at - BEFORE) * BLOCK, cfo, shares };
            found.push_back(candidate).expect("peaks are more than REACH apart");
        }
    }
}

/// Each antenna's share at a border, and the likeness before and after it under those shares.
fn weigh_antennas(likenesses: &[Row], at: usize) -> ([f32; ANTENNAS_MAX], Complex32, Complex32) {
    let (mut shares, mut before, mut after) =
        ([0.0_f32; ANTENNAS_MAX], Complex32::ZERO, Complex32::ZERO);
    for (share, likeness) in shares.iter_mut().zip(likenesses) {
        let (own_before, own_after) = (likeness.span_mean(at - SPAN), likeness.span_mean(at));
        *share = (own_before - own_after).norm_sqr();
        before += own_before * *share;
        after += own_after * *share;
    }
    let total: f32 = shares.iter().sum();
    (shares.map(|share| share / total), before / total, after / total)
}

/// One antenna's correlation coefficient of each block from the third on with the one before it.
/// `likeness` gets the sum of that over each block and the `QUAD - 1` after it.
#[inline(always)]
fn compare_blocks<S: Simd>(
    simd: S,
    samples: &[Complex32],
    blocks: usize,
    scratch: &mut [Row; 3],
    likeness: &mut Row,
) {
    // `powers` has the variance, and the power with DC.
    let [sums, products, powers] = scratch;
    let share = S::f32s::splat(simd, 1.0 / BLOCK as f32);
    for at in (1..blocks).step_by(lanes::<S>()) {
        let Sums(sum, product, power) = Sums::of_blocks(simd, &samples[(at - 1) * BLOCK..]);
        sums.set(at, sum);
        products.set(at, product);
        powers.set(at, Cx::<S>::new(power - sum.norm_sqr() * share, power));
    }
    for at in (1..blocks).step_by(lanes::<S>()) {
        let of_means = sums.get(simd, at).mul_conj(sums.get(simd, at - 1)).scale(share);
        let both = powers.get(simd, at) + powers.get(simd, at - 1);
        // The second term outweighs the rounding error that DC leaves in the first.
        let scale = both.re * 0.5 + both.im * 1e-6;
        let value = (products.get(simd, at) - of_means).scale(scale.recip());
        products.set(at, value.masked(value.norm_sqr().simd_lt(2.0)));
    }
    for at in (1..blocks + 1 - QUAD).step_by(lanes::<S>()) {
        let early = products.get(simd, at) + products.get(simd, at + 1);
        likeness.set(at, early + (products.get(simd, at + 2) + products.get(simd, at + 3)));
    }
}

/// A block's sum, its product with the block before it, and its energy, each spread over lanes.
#[derive(Clone, Copy)]
struct Sums<S: Simd>(Cx<S>, Cx<S>, S::f32s);

impl<S: Simd> Sums<S> {
    /// In lane `i`, the totals of block `i + 1`. Adding neighbours in a tree puts them there.
    #[inline(always)]
    fn of_blocks(simd: S, samples: &[Complex32]) -> Self {
        let blocks = &samples.as_chunks().0[..=lanes::<S>()];
        let mut sums = Self::of_four(simd, blocks);
        if lanes::<S>() >= 8 {
            sums = sums.fold(Self::of_four(simd, &blocks[4..]));
        }
        if lanes::<S>() >= 16 {
            sums = sums
                .fold(Self::of_four(simd, &blocks[8..]).fold(Self::of_four(simd, &blocks[12..])));
        }
        sums
    }

    #[inline(always)]
    fn of_four(simd: S, blocks: &[[Complex32; BLOCK]]) -> Self {
        let early = Self::of_one(simd, blocks).fold(Self::of_one(simd, &blocks[1..]));
        early.fold(Self::of_one(simd, &blocks[2..]).fold(Self::of_one(simd, &blocks[3..])))
    }

    #[inline(always)]
    fn of_one(simd: S, blocks: &[[Complex32; BLOCK]]) -> Self {
        let (before, now) = (Cx::load(simd, &blocks[0]), Cx::load(simd, &blocks[1]));
        let mut sums = Self(now, now.mul_conj(before), now.norm_sqr());
        for part in 1..BLOCK / lanes::<S>() {
            let at = part * lanes::<S>();
            let (before, now) =
                (Cx::load(simd, &blocks[0][at..]), Cx::load(simd, &blocks[1][at..]));
            sums = Self(sums.0 + now, now.mul_conj_add(before, sums.1), sums.2 + now.norm_sqr());
        }
        sums
    }

    #[inline(always)]
    fn fold(self, next: Self) -> Self {
        Self(self.0.pair_sums(next.0), self.1.pair_sums(next.1), pair_sums::<S>(self.2, next.2))
    }
}

/// The squared score of each border up to `end`.
#[inline(always)]
fn score<S: Simd>(simd: S, likenesses: &[Row], end: usize, scores: &mut [f32]) {
    for at in (BEFORE - REACH..end).step_by(lanes::<S>()) {
        let (mut weighted, mut total) = (Cx::zero(simd), S::f32s::splat(simd, 1e-12));
        for likeness in likenesses {
            let before = likeness.get(simd, at - SPAN) + likeness.get(simd, at - QUAD);
            let drop = before - (likeness.get(simd, at) + likeness.get(simd, at + QUAD));
            weighted = drop.scale_add(drop.norm_sqr(), weighted);
            total += drop.norm_sqr();
        }
        let squared = weighted.norm_sqr() / (total * total * (SPAN * SPAN) as f32);
        squared.store_slice(&mut scores[at..at + lanes::<S>()]);
    }
}
