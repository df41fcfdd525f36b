//! One segment of one antenna at a time, so that it never leaves the cache.

use num_complex::Complex32;

use super::{Buffers, Level, Match, PreambleSearch};
use crate::device::cpu::{Cx, Isa, lanes, with_simd};
use crate::ops::convert::cpu::gather;
use crate::ops::fft::{Direction, RowFft, RowPlan};
use crate::pipeline::{Planner, Stage};

pub(super) fn add_stage(filter: PreambleSearch, planner: &mut Planner, buffers: Buffers) {
    let Buffers { raw, levels, spectrum, matches } = buffers;
    let PreambleSearch { input, segment, segments, .. } = filter;
    let scratch_len = 2 * segment + RowPlan::scratch_len(segment);
    let scratch = planner.scratch_buf("matched filter scratch", scratch_len * planner.threads());
    let fft = RowPlan::new(planner, segment, Direction::Forward);
    let flops = (10 * segment.ilog2() as usize + 14) * segment * segments * input.antennas;
    let stage = Stage::new("matched filter").cost(flops, raw.len() + 8 * matches.len());
    let stage = stage.reads(raw).reads(levels).reads(spectrum).writes(scratch).writes(matches);
    planner.stage(stage.cpu_with(
        move || fft.build(),
        move |fft, scope| {
            let (isa, raw, spectrum) = (scope.isa(), scope.read(raw), scope.read(spectrum));
            let levels = scope.read(levels);
            let states = scope.write(scratch).chunks_exact_mut(scratch_len);
            let tasks = scope.write(matches).chunks_exact_mut(filter.step()).enumerate();
            scope.for_each_with(states, tasks, |scratch, (index, matches)| {
                let raw = &raw[index * filter.step() * input.stride()..];
                filter.one_segment(isa, fft, &Operands { raw, levels, spectrum }, scratch, matches);
            });
        },
    ));
}

/// What one segment reads.
struct Operands<'a> {
    raw: &'a [u8],
    levels: &'a [Level],
    spectrum: &'a [Complex32],
}

impl PreambleSearch {
    fn one_segment(
        &self,
        isa: Isa,
        fft: &RowFft,
        operands: &Operands<'_>,
        scratch: &mut [Complex32],
        matches: &mut [Match],
    ) {
        let Operands { raw, levels, spectrum } = *operands;
        let (row, scratch) = scratch.split_at_mut(self.segment);
        let (sums, scratch) = scratch.split_at_mut(self.segment);
        let sums: &mut [f32] = bytemuck::cast_slice_mut(sums);
        sums.fill(0.0);
        let (matched, power) = sums.split_at_mut(self.segment);
        for (antenna, &Level { dc, gain }) in levels.iter().enumerate() {
            gather(isa, self.input.format, raw, self.input.antennas, antenna, row);
            with_simd!(isa, _simd => row.iter_mut().for_each(|it| *it = (*it - dc) * gain));
            add_power(isa, row, power);
            add_matches(isa, fft, spectrum, row, scratch, matched);
        }
        for (slot, (&matched, &power)) in matches.iter_mut().zip(matched.iter().zip(&*power)) {
            *slot = Match { matched, power };
        }
    }
}

/// Adds the filter's power at each position of `row`, which it overwrites, to `matched`.
///
/// The inverse transform has the magnitudes of the conjugate's forward one, so one plan serves.
pub(crate) fn add_matches(
    isa: Isa,
    fft: &RowFft,
    spectrum: &[Complex32],
    row: &mut [Complex32],
    scratch: &mut [Complex32],
    matched: &mut [f32],
) {
    fft.run(row, scratch);
    with_simd!(isa, simd => multiply_conjugates(simd, row, spectrum));
    fft.run(row, scratch);
    add_power(isa, row, matched);
}

fn add_power(isa: Isa, values: &[Complex32], sums: &mut [f32]) {
    with_simd!(isa, _simd => {
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum += value.norm_sqr();
        }
    });
}

#[inline(always)]
fn multiply_conjugates<S: fearless_simd::Simd>(
    simd: S,
    row: &mut [Complex32],
    spectrum: &[Complex32],
) {
    for (bins, template) in
        row.chunks_exact_mut(lanes::<S>()).zip(spectrum.chunks_exact(lanes::<S>()))
    {
        Cx::load(simd, template).mul_conj(Cx::load(simd, bins)).store(bins);
    }
}
