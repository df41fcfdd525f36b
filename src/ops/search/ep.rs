//! Expectation propagation (Céspedes, Olmos, Sánchez-Fernández and Pérez-Cruz, 2014).
//!
//! Real dimension `2 s + a` is axis `a` of stream `s`. Each has a Gaussian *site* that stands in for
//! its constellation, and a *cavity*: what the samples and all other sites say of it.

// Triangular loops read better with indices.
#![allow(clippy::needless_range_loop)]

use fearless_simd::prelude::*;

use super::settings::STREAMS_MAX;
use super::system::{Axis, LEVELS_MAX, Llrs, System};
use crate::device::cpu::math::exp;
use crate::ops::equalize::simd::POWER_MIN;

const DIMENSIONS_MAX: usize = 2 * STREAMS_MAX;
const VARIANCE_MIN: f32 = 1e-7;

type Row<S> = [<S as Simd>::f32s; DIMENSIONS_MAX];
type Beliefs<S> = [Gaussian<S>; DIMENSIONS_MAX];

#[derive(Clone, Copy)]
struct Gaussian<S: Simd> {
    precision: S::f32s,
    /// The mean times the precision.
    shift: S::f32s,
}

struct Solver<S: Simd> {
    dimensions: usize,
    /// The precision and the shift that the samples give.
    coupling: [Row<S>; DIMENSIONS_MAX],
    evidence: Row<S>,
    /// Only the diagonal and what is below it are used.
    matrix: [Row<S>; DIMENSIONS_MAX],
}

#[inline(always)]
pub(super) fn propagate<S: Simd>(
    system: &System<S>,
    iterations: usize,
    damping: f32,
    llrs: &mut Llrs<S>,
) {
    let (zero, dimensions) = (system.splat(0.0), 2 * system.streams);
    let row = [zero; DIMENSIONS_MAX];
    let square = [row; DIMENSIONS_MAX];
    let mut solver = Solver::<S> { dimensions, coupling: square, evidence: row, matrix: square };
    let mut sites = [Gaussian::<S> { precision: zero, shift: zero }; DIMENSIONS_MAX];
    for i in 0..dimensions {
        let matched = system.matched[i / 2];
        solver.evidence[i] = [matched.re, matched.im][i % 2] * 2.0;
        for j in 0..dimensions {
            let entry = system.gram[i / 2][j / 2];
            solver.coupling[i][j] =
                [entry.re, -entry.im, entry.im, entry.re][i % 2 * 2 + j % 2] * 2.0;
        }
        // The levels' sample variance, as in Sionna.
        let levels = system.axis(i / 2, i % 2).levels() as f32;
        let variance = if levels > 1.0 { levels * (levels + 1.0) / 3.0 } else { VARIANCE_MIN };
        sites[i].precision = system.splat(variance.recip());
    }
    let mut cavities = sites;
    for iteration in 1..=iterations {
        solver.find_cavities(&sites, &mut cavities);
        for i in (0..dimensions).filter(|_| iteration < iterations) {
            match_moments(system.axis(i / 2, i % 2), cavities[i], damping, &mut sites[i]);
        }
    }
    let mut costs = [zero; LEVELS_MAX];
    for i in 0..dimensions {
        let axis = system.axis(i / 2, i % 2);
        for level in 0..axis.levels() {
            let value = axis.value(level);
            costs[level] = (cavities[i].precision * (0.5 * value) - cavities[i].shift) * value;
        }
        axis.write_llrs::<S>(&costs, false, &mut llrs[i / 2]);
    }
}

impl<S: Simd> Solver<S> {
    #[inline(always)]
    fn find_cavities(&mut self, sites: &Beliefs<S>, cavities: &mut Beliefs<S>) {
        let Self { dimensions, coupling, evidence, matrix } = self;
        let (count, mut means, mut pivot_row) = (*dimensions, *evidence, *evidence);
        assert!(count <= DIMENSIONS_MAX);
        for i in 0..count {
            for j in 0..i {
                matrix[i][j] = coupling[i][j];
            }
            matrix[i][i] = coupling[i][i] + sites[i].precision;
            means[i] += sites[i].shift;
        }
        // Sweeping every pivot leaves minus the covariance, and the means.
        for k in 0..count {
            let (inverse, mean) = (matrix[k][k].max(sites[k].precision).recip(), means[k]);
            for i in 0..count {
                pivot_row[i] = matrix[i.max(k)][i.min(k)];
            }
            for i in (0..count).filter(|&i| i != k) {
                let multiple = pivot_row[i] * inverse;
                for j in 0..i + 1 {
                    matrix[i][j] = (-multiple).mul_add(pivot_row[j], matrix[i][j]);
                }
                means[i] -= multiple * mean;
                matrix[i.max(k)][i.min(k)] = multiple;
            }
            (matrix[k][k], means[k]) = (-inverse, mean * inverse);
        }
        // Taking a sharp site out by subtraction would cancel; the sums give the same without.
        for i in 0..count {
            let (variance, site) = (-matrix[i][i], sites[i]);
            let (mut share, mut residual) = (variance * 0.0, evidence[i]);
            for j in 0..count {
                share -= coupling[i][j] * matrix[i.max(j)][i.min(j)];
                residual -= coupling[i][j] * means[j];
            }
            let own = site.precision * variance;
            let blunt = own.simd_lt(0.5);
            let precision = (blunt.select(-own + 1.0, share) / variance).max(0.0);
            let residual = blunt.select(site.precision * means[i] - site.shift, residual);
            cavities[i] = Gaussian { precision, shift: precision.mul_add(means[i], residual) };
        }
    }
}

/// Moves the site towards the one that gives the moments of the cavity on the constellation, unless
/// that would have a negative precision.
#[inline(always)]
fn match_moments<S: Simd>(axis: Axis, cavity: Gaussian<S>, damping: f32, site: &mut Gaussian<S>) {
    let Gaussian { precision, shift } = cavity;
    let position = (-shift / precision.max(POWER_MIN) + axis.last()) * 0.5;
    let nearest = position.max(0.0).min(axis.last()).round_ties_even() * -2.0 + axis.last();
    // Moments about the likeliest level do not cancel.
    let slope = shift - precision * nearest;
    let [mut sum, mut first, mut second] = [S::f32s::splat(shift.token(), 0.0); 3];
    for level in 0..axis.levels() {
        let offset = -nearest + axis.value(level);
        let weight = exp::<S>((offset * (slope - precision * offset * 0.5)).min(0.0));
        sum += weight;
        first += weight * offset;
        second += weight * offset * offset;
    }
    let mean = first / sum;
    let tilted = (second / sum - mean * mean).max(VARIANCE_MIN).recip();
    let moves = tilted.simd_ge(precision);
    for (old, new) in [
        (&mut site.precision, tilted - precision),
        (&mut site.shift, (nearest + mean) * tilted - shift),
    ] {
        *old = moves.select(*old * damping + new * (1.0 - damping), *old);
    }
}
