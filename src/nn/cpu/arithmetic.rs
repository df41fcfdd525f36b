//! Operators with several operands, over slices.

use fearless_simd::prelude::*;

use crate::device::cpu::{Isa, lanes, with_simd};
use crate::nn::graph::{Binary, identity};

/// A whole number of vectors on any processor.
const CHUNK: usize = Isa::LANES_MAX;

/// Has `$body` compiled for each cheap binary operator, with `$apply` as that function of two
/// `f32`, so that its loops vectorise.
macro_rules! with_operator {
    ($isa:expr, $op:expr, $apply:ident => $body:expr) => {
        with_operator!($isa, $op, $apply => $body; a, b;
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => a / b,
            Binary::Min => if (a < b) | a.is_nan() { a } else { b },
            Binary::Max => if (a > b) | a.is_nan() { a } else { b },
            Binary::Less => f32::from(a < b),
            Binary::Equal => f32::from(a == b),
            _ => $op.apply(a.into(), b.into()) as f32
        )
    };
    ($isa:expr, $op:expr, $apply:ident => $body:expr; $a:ident, $b:ident; $($case:pat => $value:expr),*) => {
        with_simd!($isa, _simd => match $op {
            $($case => {
                let $apply = |$a: f32, $b: f32| $value;
                $body
            })*
        })
    };
}

/// Replaces each of `values` by `op` of it and its partner in `others`.
pub(super) fn binary(isa: Isa, op: Binary, values: &mut [f32], others: &[f32]) {
    accumulate(isa, op, values, others, [1, 0]);
}

/// The same for `count` rows of partners, which are `stride` apart.
pub(super) fn accumulate(
    isa: Isa,
    op: Binary,
    values: &mut [f32],
    others: &[f32],
    [count, stride]: [usize; 2],
) {
    #[inline(always)]
    fn row(values: &mut [f32], others: &[f32], apply: impl Fn(f32, f32) -> f32) {
        for at in 0..values.len().min(others.len()) {
            values[at] = apply(values[at], others[at]);
        }
    }
    with_operator!(isa, op, apply => for index in 0..count {
        row(values, &others[index * stride..], apply);
    });
}

/// Fills `results`, which are whole chunks, with `op` of two operands.
pub(super) fn combined(isa: Isa, op: Binary, operands: [Operand<'_>; 2], results: &mut [f32]) {
    #[inline(always)]
    fn chunks([a, b]: [Operand<'_>; 2], results: &mut [f32], apply: impl Fn(f32, f32) -> f32) {
        let results = results.as_chunks_mut::<CHUNK>().0;
        let Some(last) = results.len().checked_sub(1) else { return };
        assert!(last * a.step < a.chunks.len() && last * b.step < b.chunks.len());
        let (mut first, mut second) = (a.chunks.as_ptr(), b.chunks.as_ptr());
        for result in results {
            // SAFETY: the last chunk of each was just checked.
            let (x, y) = unsafe { (first.read(), second.read()) };
            for lane in 0..CHUNK {
                result[lane] = apply(x[lane], y[lane]);
            }
            (first, second) = (first.wrapping_add(a.step), second.wrapping_add(b.step));
            // Without this, compilers vectorise across the chunks, with gathers.
            std::hint::black_box(());
        }
    }
    with_operator!(isa, op, apply => chunks(operands, results, apply));
}

/// Fills `results`, which are whole chunks, with `yes` where `test` is not 0, and else `no`.
pub(super) fn select(isa: Isa, [test, yes, no]: [Operand<'_>; 3], results: &mut [f32]) {
    with_simd!(isa, _simd => {
        for (index, result) in results.as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
            let (test, yes, no) = (test.chunk(index), yes.chunk(index), no.chunk(index));
            for lane in 0..CHUNK {
                result[lane] = std::hint::select_unpredictable(test[lane] != 0.0, yes[lane], no[lane]);
            }
        }
    });
}

/// Cuts `values` into a run for each result, and combines each run's values by `op`.
pub(super) fn fold(isa: Isa, op: Binary, values: &[f32], results: &mut [f32]) {
    let len = values.len() / results.len();
    if op == Binary::Add {
        return with_simd!(isa, simd => sum_runs(simd, values, len, results));
    }
    let start = identity(op) as f32;
    with_operator!(isa, op, apply => for (runs, results) in
        values.chunks(CHUNK * len).zip(results.chunks_mut(CHUNK))
    {
        fold_runs(runs, start, apply, results);
    });
}

/// Up to a chunk of runs. Their lanes are combined together, which fills the vectors.
#[inline(always)]
fn fold_runs(runs: &[f32], start: f32, apply: impl Fn(f32, f32) -> f32, results: &mut [f32]) {
    let (len, mut lanes) = (runs.len() / results.len(), [start; CHUNK * CHUNK]);
    for (run, own) in runs.chunks_exact(len).zip(lanes.as_chunks_mut::<CHUNK>().0) {
        // A comparison takes long, so four chains of them run side by side.
        let (fours, rest) = run.as_chunks::<{ 4 * CHUNK }>();
        if !fours.is_empty() {
            let mut chains = [start; 4 * CHUNK];
            fold_chunks(fours, &apply, &mut chains);
            fold_chunks(chains.as_chunks().0, &apply, own);
        }
        let (chunks, rest) = rest.as_chunks();
        fold_chunks(chunks, &apply, own);
        own[0] = rest.iter().fold(own[0], |so_far, &value| apply(so_far, value));
    }
    let mut halves = [start; CHUNK * CHUNK / 2];
    for count in [CHUNK / 2, CHUNK / 8] {
        halve(&lanes, &apply, &mut halves[..count * CHUNK]);
        halve(&halves, &apply, &mut lanes[..count * CHUNK / 2]);
    }
    results.copy_from_slice(&lanes[..results.len()]);
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn fold_chunks<const N: usize>(
    chunks: &[[f32; N]],
    apply: impl Fn(f32, f32) -> f32,
    lanes: &mut [f32; N],
) {
    for chunk in chunks {
        for lane in 0..N {
            lanes[lane] = apply(lanes[lane], chunk[lane]);
        }
    }
}

#[inline(always)]
fn halve(values: &[f32], apply: impl Fn(f32, f32) -> f32, halves: &mut [f32]) {
    for (half, pair) in halves.iter_mut().zip(values.as_chunks::<2>().0) {
        *half = apply(pair[0], pair[1]);
    }
}

#[inline(always)]
fn sum_runs<S: Simd>(simd: S, values: &[f32], len: usize, results: &mut [f32]) {
    for (run, result) in values.chunks_exact(len).zip(results) {
        let (mut sum, vectors) = (S::f32s::splat(simd, 0.0), run.chunks_exact(lanes::<S>()));
        let rest: f32 = vectors.remainder().iter().sum();
        for vector in vectors {
            sum += S::f32s::from_slice(simd, vector);
        }
        *result = sum.reduce_sum() + rest;
    }
}

/// A term's values in whole chunks, or one chunk that stands for all of them.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    chunks: &'a [[f32; CHUNK]],
    step: usize,
}

impl<'a> Operand<'a> {
    #[inline]
    pub(super) fn each(values: &'a [f32]) -> Self {
        Self { chunks: values.as_chunks().0, step: 1 }
    }

    #[inline]
    pub(super) fn all(value: f32, room: &'a mut [f32]) -> Self {
        room[..CHUNK].copy_from_slice(&[value; CHUNK]);
        Self { chunks: room.as_chunks().0, step: 0 }
    }

    #[inline(always)]
    fn chunk(self, index: usize) -> [f32; CHUNK] {
        self.chunks[index * self.step]
    }

    #[inline]
    pub(super) fn at(self, position: usize) -> f32 {
        self.chunks[position / CHUNK * self.step][position % CHUNK]
    }

    pub(super) fn copy_to(self, values: &mut [f32]) {
        match self.step {
            0 => values.fill(self.at(0)),
            _ => values.copy_from_slice(self.chunks.as_flattened()),
        }
    }
}
