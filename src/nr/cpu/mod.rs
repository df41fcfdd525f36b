//! The front end's stages on the CPU. A vector's lanes are subcarriers, pilots or modes.

// Loops over several small arrays at once read better with indices.
#![allow(clippy::needless_range_loop)]

pub(super) mod antennas;
pub(super) mod channel;
mod dc;
pub(super) mod demodulate;
pub(super) mod detect;
pub(super) mod leakage;
mod llr;
pub(super) mod noise;
pub(super) mod offsets;
pub(super) mod second_pass;
mod slip;

use std::iter::StepBy;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::basis::MODES;
use super::front_end::FrontEnd;
use super::slot::{Slot, TILE_PILOTS, Tile};
use crate::device::cpu::{Cx, lanes};
use crate::pipeline::Scope;

/// Complex numbers as all the real parts, then all the imaginary ones.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Planar<const N: usize>([[f32; N]; 2]);

/// One port's pilots on one symbol of a tile, then zeros.
pub(super) type Pilots = Planar<TILE_PILOTS>;
/// One term of the channel from one layer to one antenna.
pub(super) type Modes = Planar<MODES>;

impl<const N: usize> Planar<N> {
    const ZERO: Self = Self([[0.0; N]; 2]);

    #[inline(always)]
    fn get(&self, index: usize) -> Complex32 {
        Complex32::new(self.0[0][index], self.0[1][index])
    }

    #[inline(always)]
    fn set(&mut self, index: usize, value: Complex32) {
        (self.0[0][index], self.0[1][index]) = (value.re, value.im);
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, at: usize) -> Cx<S> {
        Cx::load_planar(simd, &self.0[0][at..], &self.0[1][at..])
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, at: usize, value: Cx<S>) {
        let [re, im] = &mut self.0;
        value.store_planar(&mut re[at..], &mut im[at..]);
    }
}

/// Where the vectors that cover `len` values start.
#[inline(always)]
fn vectors<S: Simd>(len: usize) -> StepBy<Range<usize>> {
    (0..len).step_by(lanes::<S>())
}

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32], at: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[at..at + lanes::<S>()])
}

/// `value / divisor`, or 0 where there is nothing to divide by.
fn ratio(value: f32, divisor: f32) -> f32 {
    if divisor > 1e-37 { value / divisor } else { 0.0 }
}

/// `exp(2πj · turns)`.
fn phasor(turns: f32) -> Complex32 {
    Complex32::cis(std::f32::consts::TAU * turns)
}

/// The resource grid: `[symbol][antenna][subcarrier]`, then a vector's worth of padding.
#[derive(Clone, Copy)]
struct Grid<'a> {
    values: &'a [Complex32],
    antennas: usize,
    subcarriers: usize,
}

impl<'a> Grid<'a> {
    fn read(front: &FrontEnd, scope: &Scope<'a>) -> Self {
        let subcarriers = front.carrier.subcarriers();
        Self { values: scope.read(front.grid), antennas: front.antennas, subcarriers }
    }

    /// The values from one element on.
    #[inline(always)]
    fn from(&self, symbol: usize, antenna: usize, subcarrier: usize) -> &'a [Complex32] {
        &self.values[(symbol * self.antennas + antenna) * self.subcarriers + subcarrier..]
    }

    /// What one antenna received of the CDM group at `offset`.
    #[inline(always)]
    fn pilots<S: Simd>(
        &self,
        simd: S,
        tile: &Tile<'_>,
        offset: u32,
        symbol: u32,
        antenna: usize,
    ) -> Pilots {
        let row = self.from(symbol as usize, antenna, tile.start + offset as usize);
        let row = &row[..tile.segment.window as usize];
        let mut pilots = Pilots::ZERO;
        if tile.segment.pitch == 4 && row.len() == 2 * TILE_PILOTS {
            for at in vectors::<S>(TILE_PILOTS) {
                let (low, high) =
                    (Cx::load(simd, &row[2 * at..]), Cx::load(simd, &row[2 * at + lanes::<S>()..]));
                pilots
                    .store(at, Cx::<S>::new(low.re.unzip_low(high.re), low.im.unzip_low(high.im)));
            }
        } else if tile.segment.pitch == 4 {
            for (index, pair) in row.chunks_exact(2).take(TILE_PILOTS).enumerate() {
                pilots.set(index, pair[0]);
            }
        } else {
            for (index, six) in row.chunks_exact(6).take(TILE_PILOTS / 3).enumerate() {
                pilots.set(2 * index, six[0]);
                pilots.set(2 * index + 1, six[1]);
            }
        }
        pilots
    }
}

impl FrontEnd {
    pub(super) fn slot<'a>(&self, scope: &Scope<'a>) -> Slot<'a> {
        self.layout.read(scope.read(self.descriptor))
    }
}
