//! FIR filters with decimation, over an endless stream that comes in blocks.
//!
//! ```
//! use arenaphy::ops::{Operator, fir::Fir};
//! use arenaphy::Device;
//!
//! let average = Fir::<f32>::new(&[0.5, 0.5], 4).with_decimation(2);
//! let (mut bound, mut filtered) = (average.bind(&Device::cpu())?, [0.0_f32; 2]);
//! bound.write("samples", &[2.0_f32, 4.0, 6.0, 8.0])?;
//! for expected in [[1.0, 5.0], [5.0, 5.0]] {
//!     bound.run()?;
//!     bound.read("filtered", &mut filtered)?;
//!     assert_eq!(filtered, expected);
//! }
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod cpu;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;

use num_complex::Complex32;

use super::check_size;
use crate::error::{Result, ensure};
use crate::pipeline::{
    DType, Launch, Operand, Operator, Planner, Stage, Tensor, Value, kernel_source,
};

const TAPS_MAX: usize = 1 << 16;
/// This many outputs go to a CPU thread at a time.
const TASK_OUTPUTS: usize = 2048;

/// `y[n] = Σ h[k] x[n D − k]`, for samples of `f32` or [`Complex32`].
///
/// `samples` is any view `[batch, block]`, and `filtered` is `[batch, block / D]`. Each row is a stream
/// of its own, and the filter remembers the end of each block. Past a few hundred taps for each
/// sample that is kept, [`Correlate`](super::correlate::Correlate) does less work.
#[derive(Clone, Debug, PartialEq)]
pub struct Fir<T = Complex32> {
    taps: Vec<Complex32>,
    batch: usize,
    block: usize,
    decimation: usize,
    sample: PhantomData<T>,
}

impl<T> Fir<T> {
    /// 1 to 65,536 real taps, for one stream in blocks of `block` samples.
    pub fn new(taps: &[f32], block: usize) -> Self {
        let taps = taps.iter().map(Complex32::from).collect();
        Self { taps, batch: 1, block, decimation: 1, sample: PhantomData }
    }

    /// Keeps every `decimation`th output, and computes no others. It must divide the block.
    #[must_use]
    pub fn with_decimation(self, decimation: usize) -> Self {
        Self { decimation, ..self }
    }

    /// This many streams, such as one for each antenna.
    #[must_use]
    pub fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }
}

impl Fir<Complex32> {
    /// As [`new`](Self::new), with complex taps.
    pub fn complex(taps: &[Complex32], block: usize) -> Self {
        Self { taps: taps.to_vec(), ..Self::new(&[], block) }
    }
}

impl<T: Value> Operator for Fir<T> {
    type Inputs = Tensor<T>;
    type Outputs = Tensor<T>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let (&Self { batch, block, decimation, .. }, taps) = (self, self.taps.len());
        ensure!(
            matches!(T::DTYPE, DType::F32 | DType::Cf32),
            "a filter takes f32 or cf32, not {}",
            T::DTYPE
        );
        ensure!((1..=TAPS_MAX).contains(&taps), "a filter has 1 to {TAPS_MAX} taps, not {taps}");
        ensure!(self.taps.iter().all(|tap| tap.is_finite()), "a filter's taps must be finite");
        check_size(&[batch, block])?;
        ensure!(
            block.is_multiple_of(decimation),
            "a block of {block} samples cannot be decimated by {decimation}: make it a multiple"
        );
        Ok(vec![
            Operand::new("samples", T::DTYPE, &[batch, block]).strided(),
            Operand::new("filtered", T::DTYPE, &[batch, block / decimation]).output(),
        ])
    }

    fn build(&self, planner: &mut Planner, samples: Tensor<T>, filtered: Tensor<T>) -> Result<()> {
        let (len, decimation, outputs) = (self.taps.len(), self.decimation, filtered.shape()[1]);
        let joined = planner.with_history(samples, 1, len - 1)?;
        let (row_len, parts) = (joined.shape()[1], size_of::<T>() / 4);
        let has_complex_taps = self.taps.iter().any(|tap| tap.im != 0.0);
        let flops = 2 * parts * len * filtered.values() * (1 + usize::from(has_complex_taps));
        let stage = Stage::new("fir").cost(flops, joined.bytes() + filtered.bytes());
        let reversed = Vec::from_iter(self.taps.iter().rev().copied());
        if planner.is_cuda() {
            let entry = match (parts, has_complex_taps) {
                (1, _) => "fir_real",
                (_, false) => "fir_real_taps",
                (_, true) => "fir_complex",
            };
            let launch =
                Launch::new(kernel_source!("ops/fir.cu"), entry).threads(filtered.values());
            let launch =
                launch.reads(joined).reads(planner.table("taps", reversed)).writes(filtered);
            let sizes = [filtered.values(), outputs, row_len, len, decimation];
            return planner.add_stage(
                stage.cuda(sizes.into_iter().fold(launch, |it, size| it.value(size as u32))),
            );
        }
        let filter = cpu::Filter { parts, decimation, has_complex_taps };
        let table = planner.table("taps", filter.table(&reversed));
        let (joined, filtered) = (joined.flat_as::<f32>(), filtered.flat_as::<f32>());
        planner.add_stage(stage.reads(joined).reads(table).writes(filtered).cpu(move |scope| {
            let (isa, table) = (scope.isa(), scope.read(table));
            let rows = scope
                .read(joined)
                .chunks(parts * row_len)
                .zip(scope.write(filtered).chunks_mut(parts * outputs));
            let tasks = rows.flat_map(|(samples, filtered)| {
                let starts = (0..).step_by(parts * TASK_OUTPUTS * decimation);
                filtered
                    .chunks_mut(parts * TASK_OUTPUTS)
                    .zip(starts)
                    .map(|(filtered, start)| (&samples[start..], filtered))
            });
            scope.for_each(tasks, |(samples, filtered)| filter.run(isa, table, samples, filtered));
        }))
    }
}
