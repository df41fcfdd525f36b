//! The SIMD mixer and filter, on plain slices.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::{Design, periodic};
use crate::device::cpu::{Cx, Isa, lanes, phasors, with_simd};

/// Mixes one antenna's samples in place. `first` is the number of the first in the stream.
pub(crate) fn mix(isa: Isa, design: &Design, first: u32, samples: &mut [Complex32]) {
    #[inline(always)]
    fn body<S: Simd>(simd: S, step: u32, first: u32, samples: &mut [Complex32]) {
        let starts: [i32; Isa::LANES_MAX] =
            std::array::from_fn(|lane| first.wrapping_add(lane as u32).wrapping_mul(step) as i32);
        let mut angles = S::i32s::from_slice(simd, &starts[..lanes::<S>()]);
        for chunk in samples.chunks_mut(lanes::<S>()) {
            let turn = phasors::<S>(angles.to_float::<S::f32s>() * 2f32.powi(-32));
            (Cx::load_partial(simd, chunk) * turn).store_partial(chunk);
            angles += step.wrapping_mul(lanes::<S>() as u32) as i32;
        }
    }
    if design.mixer_step != 0 {
        with_simd!(isa, simd => body(simd, design.mixer_step, first, samples));
    }
}

/// Fills `output`, which is `[samples][antennas]`, from a plane for each antenna. `first` is the
/// position of the first output's first tap.
pub(crate) fn filter(
    isa: Isa,
    design: &Design,
    table: &[f32],
    planes: &[Complex32],
    antennas: usize,
    first: u64,
    output: &mut [Complex32],
) {
    for (antenna, samples) in planes.chunks(planes.len() / antennas).enumerate() {
        let plane = Plane { samples, first, antenna, antennas };
        if let Some(periods) = periodic::periods_max(design) {
            with_simd!(isa, simd => periodic::filter_plane(simd, design, table, periods, plane, output));
            continue;
        }
        let mut walk = Walk::new(design, first);
        with_simd!(isa, simd => filter_plane(simd, &mut walk, table, plane, output));
    }
}

/// One antenna's input, and its place in the interleaved output.
#[derive(Clone, Copy)]
pub(super) struct Plane<'a> {
    pub samples: &'a [Complex32],
    /// The position of the first output's first tap.
    pub first: u64,
    pub antenna: usize,
    pub antennas: usize,
}

/// Steps from output to output without dividing.
pub(super) struct Walk {
    input: usize,
    part: u64,
    whole_step: usize,
    part_step: u64,
    unit: u64,
    phases_per_part: f64,
    row_len: usize,
}

impl Walk {
    pub(super) fn new(design: &Design, first: u64) -> Self {
        let Design { step, unit, taps, phases, .. } = *design;
        Self {
            input: (first / unit) as usize,
            part: first % unit,
            whole_step: (step / unit) as usize,
            part_step: step % unit,
            unit,
            phases_per_part: phases as f64 / unit as f64,
            row_len: 2 * taps,
        }
    }

    /// The next output's first input, and its taps.
    #[inline(always)]
    pub(super) fn next<'a>(&mut self, table: &'a [f32]) -> (usize, &'a [f32]) {
        let phase = (self.part as i64 as f64 * self.phases_per_part + 0.5) as i32 as usize;
        let input = self.input;
        self.part += self.part_step;
        let carries = self.part >= self.unit;
        self.part -= self.unit * u64::from(carries);
        self.input += self.whole_step + usize::from(carries);
        (input, &table[phase * self.row_len..][..self.row_len])
    }
}

/// For any rates: each output is one product of vectors.
#[inline(always)]
fn filter_plane<S: Simd>(
    simd: S,
    walk: &mut Walk,
    table: &[f32],
    plane: Plane<'_>,
    output: &mut [Complex32],
) {
    let Plane { samples, antenna, antennas, .. } = plane;
    let plane: &[f32] = bytemuck::cast_slice(samples);
    let zero = S::f32s::splat(simd, 0.0);
    for group in output.chunks_mut(lanes::<S>() * antennas) {
        let mut sums = [zero; Isa::LANES_MAX];
        for sum in &mut sums[..group.len() / antennas] {
            let (input, taps) = walk.next(table);
            let samples = &plane[2 * input..][..taps.len()];
            for (x, h) in samples.chunks_exact(lanes::<S>()).zip(taps.chunks_exact(lanes::<S>())) {
                *sum = S::f32s::from_slice(simd, x).mul_add(S::f32s::from_slice(simd, h), *sum);
            }
        }
        // Parting real from imaginary, then adding neighbours in a tree, puts sum `i` in lane `i`.
        let mut width = lanes::<S>() / 2;
        let mut tree = [Cx::zero(simd); Isa::LANES_MAX / 2];
        for pair in 0..width {
            let (re, im) = sums[2 * pair].deinterleave(sums[2 * pair + 1]);
            tree[pair] = Cx::new(re, im);
        }
        while width > 1 {
            width /= 2;
            for pair in 0..width {
                tree[pair] = tree[2 * pair].pair_sums(tree[2 * pair + 1]);
            }
        }
        if antennas == 1 {
            tree[0].store_partial(group);
        } else {
            let mut values = [Complex32::ZERO; Isa::LANES_MAX];
            tree[0].store(&mut values);
            group.chunks_mut(antennas).zip(values).for_each(|(all, value)| all[antenna] = value);
        }
    }
}
