//! Reductions on a CPU. The work is cut by its size alone, so results do not depend on the threads.

use std::ops::Range;

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::super::map::TASK_LEN;
use super::super::reduce::{Fold, Reduce};
use super::super::traffic::Traffic;
use super::block::{BLOCK, Planes, Register, blocks};
use super::{Memory, Routine};
use crate::device::cpu::transpose::load_some;
use crate::device::cpu::{DisjointSlice, Isa, lanes, with_simd};
use crate::pipeline::{Planner, Stage};

/// With fewer tasks than this, the values of each output are cut into slices too.
const TASKS_WANTED: usize = 64;

/// The pair of numbers of each output in a group, so far. Long sums need the extra digits.
struct Totals {
    is_sum: bool,
    first: [f64; BLOCK],
    second: [f64; BLOCK],
}

struct Reducer {
    before: Routine,
    after: Routine,
    is_sum: bool,
    is_across: bool,
    count: usize,
    outputs: usize,
}

/// Gives the stage its CPU form.
pub(in super::super) fn with_reduction(
    stage: Stage,
    reduce: &Reduce,
    traffic: Traffic,
    planner: &mut Planner,
) -> Stage {
    let (count, outputs, is_across) = (reduce.count, reduce.outputs(), reduce.is_across);
    let [before, after] =
        [&reduce.before, &reduce.after.formula].map(|it| Routine::new(it, &traffic));
    let group = if is_across { BLOCK } else { (TASK_LEN / count).clamp(1, BLOCK) }.min(outputs);
    let groups = outputs.div_ceil(group);
    let slice_len =
        count.div_ceil((TASKS_WANTED / groups).min(group * count / TASK_LEN).clamp(1, count));
    let slices = count.div_ceil(slice_len);

    let (each, threads) =
        (before.registers.max(after.registers), planner.threads().min(groups * slices));
    let registers = planner.scratch_buf("arithmetic scratch", each * threads);
    let partials = if slices > 1 { slices * outputs } else { 1 };
    let partials = planner.scratch_buf::<Complex32>("partial reductions", partials);
    let reducer =
        Reducer { before, after, is_sum: reduce.fold == Fold::Sum, is_across, count, outputs };
    stage.writes(registers).writes(partials).cpu(move |scope| {
        let (memory, registers) = (Memory::new(scope, &traffic), scope.write(registers));
        let partials = scope.write(partials);
        let members = |at: usize| at * group..outputs.min((at + 1) * group);
        let shared = DisjointSlice::new(&mut *partials);
        scope.for_each_with(
            registers.chunks_exact_mut(each),
            0..groups * slices,
            |registers, task| {
                let (members, slice) = (members(task % groups), task / groups);
                let places = slice * slice_len..count.min((slice + 1) * slice_len);
                let totals = reducer.fold(&memory, members.clone(), places, registers);
                // SAFETY: no other task has this slice of these outputs.
                unsafe {
                    if slices == 1 {
                        reducer.finish(&memory, members, &totals, registers);
                    } else {
                        totals.round(shared.part(slice * outputs + members.start, members.len()));
                    }
                }
            },
        );
        let (partials, unfinished) = (&*partials, if slices > 1 { groups } else { 0 });
        scope.for_each_with(registers.chunks_exact_mut(each), 0..unfinished, |registers, task| {
            let mut totals = Totals::new(reducer.is_sum, 0);
            for slice in partials.chunks_exact(outputs) {
                for (member, pair) in slice[members(task)].iter().enumerate() {
                    totals.add(member, pair.re.into(), pair.im.into());
                }
            }
            // SAFETY: no other task has these outputs.
            unsafe { reducer.finish(&memory, members(task), &totals, registers) };
        });
    })
}

impl Reducer {
    /// Folds the values at `places` for each of `members`.
    fn fold(
        &self,
        memory: &Memory<'_>,
        members: Range<usize>,
        places: Range<usize>,
        registers: &mut [Register],
    ) -> Totals {
        let mut totals = Totals::new(self.is_sum, places.start);
        if self.is_across {
            for place in places {
                let block =
                    place * self.outputs + members.start..place * self.outputs + members.end;
                // SAFETY: a reduction has no input in its output.
                let planes = unsafe { self.before.run(memory, block, &[], registers) };
                totals.add_across(memory.isa, planes, place);
            }
            return totals;
        }
        // There is one member, or else each has all its places.
        let first = members.start * self.count + places.start;
        let (mut member, mut place) = (0, places.start);
        for block in blocks(first..(members.end - 1) * self.count + places.end) {
            // SAFETY: a reduction has no input in its output.
            let (re, im) = unsafe { self.before.run(memory, block, &[], registers) };
            let mut start = 0;
            while start < re.len() {
                let run = start..re.len().min(start + self.count - place);
                let planes = (&re[run.clone()], im.map(|im| &im[run.clone()]));
                with_simd!(memory.isa, simd => totals.add_along(simd, member, planes, place));
                (start, place) = (run.end, place + run.len());
                if place == self.count {
                    (member, place) = (member + 1, 0);
                }
            }
        }
        totals
    }

    /// # Safety
    /// Nothing else may use these outputs.
    unsafe fn finish(
        &self,
        memory: &Memory<'_>,
        members: Range<usize>,
        totals: &Totals,
        registers: &mut [Register],
    ) {
        let mut pairs = [Complex32::ZERO; BLOCK];
        totals.round(&mut pairs[..members.len()]);
        // SAFETY: the caller's promise.
        unsafe { self.after.write(memory, members, &pairs, registers) };
    }
}

impl Totals {
    fn new(is_sum: bool, first_place: usize) -> Self {
        let (first, second) =
            if is_sum { (0.0, 0.0) } else { (f64::NEG_INFINITY, first_place as f64) };
        Self { is_sum, first: [first; BLOCK], second: [second; BLOCK] }
    }

    fn round(&self, pairs: &mut [Complex32]) {
        for ((pair, &first), &second) in pairs.iter_mut().zip(&self.first).zip(&self.second) {
            *pair = Complex32::new(first as f32, second as f32);
        }
    }

    /// Takes in a later pair.
    #[inline(always)]
    fn add(&mut self, member: usize, first: f64, second: f64) {
        let (own_first, own_second) = (&mut self.first[member], &mut self.second[member]);
        if self.is_sum {
            (*own_first, *own_second) = (*own_first + first, *own_second + second);
        } else if beats(first, *own_first) {
            (*own_first, *own_second) = (first, second);
        }
    }

    /// Takes in each member's value at one place.
    fn add_across(&mut self, isa: Isa, planes: Planes<'_>, place: usize) {
        with_simd!(isa, _simd => if self.is_sum {
            let parts = [(&mut self.first, planes.0), (&mut self.second, planes.1.unwrap_or(&[]))];
            for (sums, values) in parts {
                for (sum, &value) in sums.iter_mut().zip(values) {
                    *sum += f64::from(value);
                }
            }
        } else {
            for ((most, at), &value) in self.first.iter_mut().zip(&mut self.second).zip(planes.0) {
                let wins = beats(value.into(), *most);
                *most = if wins { value.into() } else { *most };
                *at = if wins { place as f64 } else { *at };
            }
        });
    }

    /// Takes in one member's values from `place` on.
    #[inline(always)]
    fn add_along<S: Simd>(&mut self, simd: S, member: usize, planes: Planes<'_>, place: usize) {
        if self.is_sum {
            return self.add(member, sum(simd, planes.0), sum(simd, planes.1.unwrap_or(&[])));
        }
        for (vector, values) in planes.0.chunks(lanes::<S>()).enumerate() {
            if load_some(simd, values).simd_le(self.first[member] as f32).all_true() {
                continue;
            }
            for (at, &value) in (place + vector * lanes::<S>()..).zip(values) {
                self.add(member, value.into(), at as f64);
            }
        }
    }
}

#[inline(always)]
fn beats(value: f64, most: f64) -> bool {
    (value > most) | (value.is_nan() & !most.is_nan())
}

#[inline(always)]
fn sum<S: Simd>(simd: S, values: &[f32]) -> f64 {
    // Two sums, so that each addition need not wait for the one before.
    let (mut ahead, mut behind) = (S::f32s::splat(simd, 0.0), S::f32s::splat(simd, 0.0));
    for vector in values.chunks(lanes::<S>()) {
        (ahead, behind) = (behind + load_some(simd, vector), ahead);
    }
    (ahead + behind).reduce_sum().into()
}
