//! ML and K-best: walks through the tree of hypotheses, from the weakest stream to the strongest.
//!
//! With `gram = L D Lᴴ`, the cost is `Σₖ Dₖ |xₖ − cₖ|²`, where the centre `cₖ` depends only on the
//! later places.

// Triangular loops read better with indices.
#![allow(clippy::needless_range_loop)]

use std::cmp::Ordering;

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::Search;
use super::settings::{STREAMS_MAX, SURVIVORS_MAX};
use super::system::{Axis, FAR, LEVELS_MAX, Llrs, System, either};
use crate::device::cpu::Cx;
use crate::ops::equalize::simd::{PIVOT_MIN, POWER_MIN};

/// A bit that every survivor agrees on gets this LLR, and none gets more.
const CLIP: f32 = 20.0;

struct Tree<S: Simd> {
    /// The streams by decreasing constellation and then power, with `L` below the diagonal and the
    /// centres in `matched`. A place thus has the same constellation in every lane, and a walk starts
    /// with those that bear the most noise.
    sorted: System<S>,
    pivots: [S::f32s; STREAMS_MAX],
    /// The stream in each place.
    order: [S::f32s; STREAMS_MAX],
}

#[inline(always)]
pub(super) fn search<S: Simd>(
    system: &System<S>,
    settings: &Search,
    whole: bool,
    llrs: &mut Llrs<S>,
) {
    let mut tree = Tree::sorted(system);
    tree.factor();
    let mut by_place = *llrs;
    if whole {
        tree.enumerate(settings.exact, &mut by_place);
    } else {
        tree.descend(settings.survivors, &mut by_place);
    }
    for place in 0..system.streams {
        for stream in 0..system.streams {
            let here = tree.order[place].simd_eq(stream as f32);
            for (llr, found) in llrs[stream].iter_mut().zip(&by_place[place]) {
                *llr = here.select(*found, *llr);
            }
        }
    }
}

#[inline(always)]
fn exchanged<S: Simd>(lanes: S::mask32s, a: Cx<S>, b: Cx<S>) -> (Cx<S>, Cx<S>) {
    (
        Cx::new(lanes.select(b.re, a.re), lanes.select(b.im, a.im)),
        Cx::new(lanes.select(a.re, b.re), lanes.select(a.im, b.im)),
    )
}

impl<S: Simd> Tree<S> {
    #[inline(always)]
    fn sorted(system: &System<S>) -> Self {
        let zeros = [system.splat(0.0); STREAMS_MAX];
        let mut tree = Self { sorted: *system, pivots: zeros, order: zeros };
        let Self { sorted: System { gram, matched, modulations, .. }, order, .. } = &mut tree;
        for end in 1..system.streams {
            order[end] = system.splat(end as f32);
            for a in (0..end).rev() {
                let b = a + 1;
                let swap = match modulations[b].bits().cmp(&modulations[a].bits()) {
                    Ordering::Equal => gram[b][b].re.simd_gt(gram[a][a].re),
                    Ordering::Less => break,
                    Ordering::Greater => S::mask32s::splat(system.simd, true),
                };
                modulations.swap(a, b);
                for j in 0..system.streams {
                    (gram[a][j], gram[b][j]) = exchanged(swap, gram[a][j], gram[b][j]);
                }
                for row in &mut gram[..system.streams] {
                    (row[a], row[b]) = exchanged(swap, row[a], row[b]);
                }
                (matched[a], matched[b]) = exchanged(swap, matched[a], matched[b]);
                (order[a], order[b]) =
                    (swap.select(order[b], order[a]), swap.select(order[a], order[b]));
            }
        }
        tree
    }

    /// A pivot that is only rounding error becomes zero: that place then costs nothing.
    #[inline(always)]
    fn factor(&mut self) {
        let zero = self.sorted.splat(0.0);
        let Self { sorted: System { gram, matched, streams, .. }, pivots, .. } = self;
        for k in 0..*streams {
            pivots[k] = gram[k][k].re;
        }
        for k in 0..*streams {
            let sound = pivots[k].simd_gt((gram[k][k].re * PIVOT_MIN).max(POWER_MIN));
            let inverse = sound.select(pivots[k].recip(), zero);
            pivots[k] = sound.select(pivots[k], zero);
            for i in (k + 1..*streams).rev() {
                let multiple = gram[i][k].scale(inverse);
                pivots[i] -= multiple.mul_conj(gram[i][k]).re;
                matched[i] = (-multiple).mul_add(matched[k], matched[i]);
                for j in k + 1..i {
                    gram[i][j] = (-multiple).mul_conj_add(gram[j][k], gram[i][j]);
                }
                gram[i][k] = multiple;
            }
            matched[k] = matched[k].scale(inverse);
        }
    }

    #[inline(always)]
    fn centre(&self, points: &[Cx<S>; STREAMS_MAX], k: usize) -> Cx<S> {
        let mut sum = self.sorted.matched[k];
        for i in k + 1..self.sorted.streams {
            sum = (-points[i]).mul_conj_add(self.sorted.gram[i][k], sum);
        }
        sum
    }

    /// Tries every hypothesis for the later places. Given those, the two axes of place 0 are
    /// independent, which saves a factor of the constellation's size.
    #[inline(always)]
    fn enumerate(&self, exact: bool, llrs: &mut Llrs<S>) {
        let System { simd, streams, modulations, .. } = self.sorted;
        let (axes, far) = (self.sorted.axes(), self.sorted.splat(FAR));
        let mut totals = [[[far; LEVELS_MAX]; 2]; STREAMS_MAX];
        let mut own = totals[0];
        let (mut points, mut levels) = ([Cx::zero(simd); STREAMS_MAX], [[0; 2]; STREAMS_MAX]);
        let bits: usize = (1..streams).map(|k| modulations[k].bits()).sum();
        for hypothesis in 0..1_usize << bits {
            let (mut cost, mut shift) = (self.sorted.splat(0.0), bits);
            for k in (1..streams).rev() {
                shift -= modulations[k].bits();
                let (digits, axes) = (hypothesis >> shift, axes[k]);
                levels[k] =
                    [digits % axes[0].levels(), (digits >> axes[0].bits) % axes[1].levels()];
                let point =
                    Complex32::new(axes[0].value(levels[k][0]), axes[1].value(levels[k][1]));
                points[k] = Cx::splat(simd, point);
                cost += self.pivots[k] * (self.centre(&points, k) - points[k]).norm_sqr();
            }
            let (centre, mut best) = (self.centre(&points, 0), [far; 2]);
            for (axis, part) in [centre.re, centre.im].into_iter().enumerate() {
                for level in 0..axes[0][axis].levels() {
                    let offset = part - axes[0][axis].value(level);
                    own[axis][level] = self.pivots[0] * offset * offset;
                    best[axis] = either::<S>(best[axis], own[axis][level], exact);
                }
            }
            for axis in 0..2 {
                let rest = cost + best[1 - axis];
                for level in 0..axes[0][axis].levels() {
                    let total = &mut totals[0][axis][level];
                    *total = either::<S>(*total, rest + own[axis][level], exact);
                }
                for place in 1..streams {
                    let total = &mut totals[place][axis][levels[place][axis]];
                    *total = either::<S>(*total, rest + best[axis], exact);
                }
            }
        }
        for place in 0..streams {
            for axis in 0..2 {
                axes[place][axis].write_llrs::<S>(&totals[place][axis], exact, &mut llrs[place]);
            }
        }
    }

    /// Keeps the same paths as expanding every child would, but visits each parent's children from
    /// the nearest outwards and stops at the first that no lane wants.
    #[inline(always)]
    fn descend(&self, survivors: usize, llrs: &mut Llrs<S>) {
        let System { simd, streams, .. } = self.sorted;
        let axes = self.sorted.axes();
        let far = self.sorted.splat(FAR);
        let unseen = Path::<S> { cost: far, levels: [S::u32s::splat(simd, 0); 2] };
        let mut lists = [[unseen; SURVIVORS_MAX]; 2];
        let [parents, children] = &mut lists;
        let (mut parents, mut children) = (&mut parents[..survivors], &mut children[..survivors]);
        parents[0].cost = self.sorted.splat(0.0);
        let mut points = [Cx::zero(simd); STREAMS_MAX];
        for k in (0..streams).rev() {
            children.fill(unseen);
            let [re_axis, im_axis] = axes[k];
            let (weight, branches) = (self.pivots[k] * 4.0, self.sorted.present(k));
            for parent in parents.iter() {
                if parent.cost.simd_lt(children[survivors - 1].cost).all_false() {
                    break;
                }
                for i in k + 1..streams {
                    let re: S::f32s = parent.level(i, 0).to_float();
                    let im: S::f32s = parent.level(i, 1).to_float();
                    points[i] =
                        Cx::new(re * -2.0 + axes[i][0].last(), im * -2.0 + axes[i][1].last());
                }
                let centre = self.centre(&points, k);
                let mut re = Zigzag::<S>::new(centre.re, re_axis);
                let first_im = Zigzag::<S>::new(centre.im, im_axis);
                'parent: for row in 0..re_axis.levels() {
                    let mut im = first_im;
                    for column in 0..im_axis.levels() {
                        let mut child = *parent;
                        child.cost += weight * (re.distance() + im.distance());
                        if row + column > 0 {
                            child.cost = branches.select(child.cost, far);
                        }
                        let levels: S::u32s = im.level.mul_add(16.0, re.level).to_int();
                        child.levels[k / 4] |= levels << (8 * (k as u32 % 4));
                        match child.insert(children) {
                            true => im.next(),
                            false if column == 0 => break 'parent,
                            false => break,
                        }
                    }
                    re.next();
                }
            }
            std::mem::swap(&mut parents, &mut children);
        }
        for place in 0..streams {
            for (index, axis) in axes[place].into_iter().enumerate() {
                for shift in 0..axis.bits {
                    let (mut zero, mut one) = (far, far);
                    for path in parents.iter() {
                        let level = path.level(place, index);
                        let label = level ^ (level >> 1) ^ axis.flipped() as u32;
                        let clear = (label & (1 << shift)).simd_eq(0);
                        zero = zero.min(clear.select(path.cost, far));
                        one = one.min(clear.select(far, path.cost));
                    }
                    llrs[place][axis.position(shift)] = (one - zero).max(-CLIP).min(CLIP);
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Path<S: Simd> {
    cost: S::f32s,
    /// Four bits for each axis of each place.
    levels: [S::u32s; 2],
}

impl<S: Simd> Path<S> {
    #[inline(always)]
    fn level(&self, place: usize, axis: usize) -> S::u32s {
        (self.levels[place / 4] >> (8 * (place % 4) + 4 * axis) as u32) & 15
    }

    #[inline(always)]
    fn replace(&mut self, lanes: S::mask32s, other: &Self) {
        self.cost = lanes.select(other.cost, self.cost);
        for (word, new) in self.levels.iter_mut().zip(other.levels) {
            *word = lanes.select(new, *word);
        }
    }

    /// Adds itself to a sorted list in place of the worst, and says whether any lane took it.
    #[inline(always)]
    fn insert(&self, list: &mut [Self]) -> bool {
        let mut hole = list.len() - 1;
        let mut moving = self.cost.simd_lt(list[hole].cost);
        let taken = moving.any_true();
        while moving.any_true() {
            let mut entry = *self;
            let mut further = S::mask32s::splat(self.cost.token(), false);
            if hole > 0 {
                further = self.cost.simd_lt(list[hole - 1].cost);
                entry.replace(further, &list[hole - 1]);
            }
            list[hole].replace(moving, &entry);
            (moving, hole) = (further, hole.wrapping_sub(1));
        }
        taken
    }
}

/// One axis's levels, from the nearest to a position outwards.
#[derive(Clone, Copy)]
struct Zigzag<S: Simd> {
    position: S::f32s,
    level: S::f32s,
    low: S::f32s,
    high: S::f32s,
    last: f32,
}

impl<S: Simd> Zigzag<S> {
    #[inline(always)]
    fn new(centre: S::f32s, axis: Axis) -> Self {
        let position = (-centre + axis.last()) * 0.5;
        let level = position.max(0.0).min(axis.last()).round_ties_even();
        Self { position, level, low: level, high: level, last: axis.last() }
    }

    #[inline(always)]
    fn distance(&self) -> S::f32s {
        (self.position - self.level) * (self.position - self.level)
    }

    #[inline(always)]
    fn next(&mut self) {
        let nearer_below = (self.low + self.high).simd_gt(self.position * 2.0);
        let down = self.high.simd_ge(self.last) | (self.low.simd_gt(0.0) & nearer_below);
        self.level = down.select(self.low - 1.0, self.high + 1.0);
        (self.low, self.high) = (self.low.min(self.level), self.high.max(self.level));
    }
}
