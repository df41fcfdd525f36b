//! A mixer and a polyphase resampler, between any two rates.
//!
//! The band is flat to 0.445 of the lower rate each side of the centre, and what could fold into
//! that is 70 dB down. There is no delay: output `n` is the input at time `n / to_hz`.
//!
//! ```
//! use arenaphy::{Complex32, Device, ops::resample::Resample};
//!
//! // The channel 5 MHz above the centre of a 30.72 MS/s recording, at 20 MS/s.
//! let shape = Resample::new(30.72e6, 20e6, 1, 4096).with_offset(5e6);
//! let mut resampler = shape.bind(&Device::cpu())?;
//! let output = resampler.run(&[Complex32::ONE; 3072])?;
//! assert!((1950..=2000).contains(&output.len()));
//! # Ok::<(), arenaphy::Error>(())
//! ```

pub(crate) mod cpu;
mod design;
mod periodic;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use num_complex::Complex32;

pub(crate) use self::design::{Clock, Design};
use crate::error::{Result, ensure};
use crate::pipeline::{
    BoundPlan, Buf, Launch, Operand, Operator, Planner, Program, Stage, Tensor, kernel_source,
    record,
};
use crate::{Device, Plan, Target};

const BLOCK_MAX: usize = 1 << 22;
const ANTENNAS_MAX: usize = 64;
const THREADS: usize = 128;

/// A resampler for an endless stream that comes in blocks of `[samples][antennas]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resample {
    from_hz: f64,
    to_hz: f64,
    offset_hz: f64,
    antennas: usize,
    block: usize,
}

record! {
    /// What differs from run to run.
    struct Run {
        first: u64,
        outputs: u32,
        first_input: u32,
    }
}

#[derive(Clone, Copy)]
struct Buffers {
    run: Buf<Run>,
    /// What the filter still needs of earlier blocks, then this one: `[samples][antennas]`.
    input: Buf<Complex32>,
    output: Buf<Complex32>,
}

impl Resample {
    /// Rates count to the nearest hertz, from 1 kHz, and may differ by a factor of up to 64. A block
    /// has up to `block` samples (at most 2²²) of up to 64 antennas.
    pub const fn new(from_hz: f64, to_hz: f64, antennas: usize, block: usize) -> Self {
        Self { from_hz, to_hz, offset_hz: 0.0, antennas, block }
    }

    /// Brings this frequency of the input to the centre of the output.
    #[must_use]
    pub const fn with_offset(self, offset_hz: f64) -> Self {
        Self { offset_hz, ..self }
    }

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundResample> {
        let (plan, design, buffers) = self.describe(&device.target())?;
        Ok(BoundResample {
            pipeline: plan.reserve(device)?,
            buffers,
            clock: Clock::at(design, 0),
            shape: *self,
        })
    }

    /// How many input samples the output lags by in a pipeline, where every run gives as many.
    pub fn delay(&self) -> Result<usize> {
        Ok(self.design()?.taps / 2 + 1)
    }

    fn design(&self) -> Result<Design> {
        let Self { antennas, block, .. } = *self;
        let design = Design::new(self.from_hz, self.to_hz, self.offset_hz)?;
        ensure!(
            (1..=BLOCK_MAX).contains(&block) && (1..=ANTENNAS_MAX).contains(&antennas),
            "cannot resample blocks of {block} samples of {antennas} antennas: use 1 to 2^22 \
             samples and 1 to {ANTENNAS_MAX} antennas"
        );
        Ok(design)
    }

    fn describe(&self, target: &Target) -> Result<(Plan, Design, Buffers)> {
        let (Self { antennas, block, .. }, design) = (*self, self.design()?);
        let (len, outputs) =
            (design.taps + block, design.outputs_before(block as u64) as usize + 1);
        let mut planner = Planner::new(target);
        let buffers = Buffers {
            run: planner.input_buf("resampler position", 1),
            input: planner.input_buf("input samples", len * antennas),
            output: planner.output_buf("output samples", outputs * antennas),
        };
        buffers.add_stages(&mut planner, design, antennas);
        Ok((planner.finish()?, design, buffers))
    }
}

/// In a pipeline, `samples` is `[block, antennas]` and `resampled` is `[outputs, antennas]`, both
/// complex. A block must last a whole number of output samples. See also [`Resample::delay`].
impl Operator for Resample {
    type Inputs = Tensor<Complex32>;
    type Outputs = Tensor<Complex32>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let (Self { antennas, block, .. }, design) = (*self, self.design()?);
        ensure!(
            (block as u64).is_multiple_of(design.step),
            "{block} samples at {} Hz are no whole number at {} Hz: use a multiple of {}",
            self.from_hz,
            self.to_hz,
            design.step
        );
        let outputs = design.outputs_before(block as u64) as usize;
        Ok(vec![
            Operand::complex("samples", &[block, antennas]).strided(),
            Operand::complex("resampled", &[outputs, antennas]).output(),
        ])
    }

    fn build(
        &self,
        planner: &mut Planner,
        samples: Self::Inputs,
        output: Self::Outputs,
    ) -> Result<()> {
        let design = self.design()?;
        let input = planner.with_history(samples, 0, design.taps)?.flat();
        let position = planner.persistent_buf::<u32>("mixer position", 1);
        let run = planner.scratch_buf::<Run>("resampler position", 1);
        let [block, taps, outputs] =
            [self.block, design.taps, output.shape()[0]].map(|it| it as u32);
        let launch = kernel("advance").writes(position).writes(run);
        let stage = Stage::new("advance the mixer").writes(position).writes(run);
        planner.stage(stage.cuda(launch.value(block).value(taps).value(outputs)).cpu(
            move |scope| {
                let position = &mut scope.write(position)[0];
                scope.write(run)[0] =
                    Run { first: 0, outputs, first_input: position.wrapping_sub(taps) };
                *position = position.wrapping_add(block);
            },
        ));
        Buffers { run, input, output: output.flat() }.add_stages(planner, design, self.antennas);
        Ok(())
    }
}

fn kernel(entry: &'static str) -> Launch {
    Launch::new(kernel_source!("ops/resample.cu"), entry).declare::<Run>()
}

impl Buffers {
    fn add_stages(self, planner: &mut Planner, design: Design, antennas: usize) {
        let Self { run, input, output } = self;
        let (len, outputs) = (input.len() / antennas, output.len() / antennas);
        let mixed = planner.scratch_buf::<Complex32>("mixed samples", len * antennas);
        let table =
            planner.constant_buf("filter", design.table_len(), move |table| design.fill(table));
        let launch = |entry, samples: usize| {
            let grid = [samples.div_ceil(THREADS), antennas];
            kernel(entry).grid(grid).block([THREADS]).reads(run)
        };

        let on_gpu = launch("mix", len).reads(input).writes(mixed).value(len as u32);
        let stage = Stage::new("mix").cost(30 * input.len(), 16 * input.len());
        let stage = stage.reads(run).reads(input).writes(mixed);
        planner.stage(stage.cuda(on_gpu.value(design.mixer_step)).cpu(move |scope| {
            let (isa, first, input) =
                (scope.isa(), scope.read(run)[0].first_input, scope.read(input));
            scope.for_each(scope.write(mixed).chunks_mut(len).enumerate(), |(antenna, plane)| {
                plane.iter_mut().zip(input.chunks(antennas)).for_each(|(x, all)| *x = all[antenna]);
                cpu::mix(isa, &design, first, plane);
            });
        }));

        let on_gpu = launch("filter", outputs).reads(mixed).value(len as u32).reads(table);
        let on_gpu = on_gpu.value(design.taps as u32).value(design.phases as u64);
        let on_gpu = on_gpu.value(design.step).value(design.unit).writes(output);
        let bytes = 8 * (input.len() + output.len());
        let stage = Stage::new("resample").cost(4 * design.taps * output.len(), bytes);
        let stage = stage.reads(run).reads(mixed).reads(table).writes(output);
        planner.stage(stage.cuda(on_gpu).cpu(move |scope| {
            const TASK: usize = 8000;
            let (isa, Run { first, outputs, .. }) = (scope.isa(), scope.read(run)[0]);
            let (table, mixed) = (scope.read(table), scope.read(mixed));
            let output = &mut scope.write(output)[..outputs as usize * antennas];
            scope.for_each(output.chunks_mut(TASK * antennas).enumerate(), |(task, output)| {
                let first = first + (task * TASK) as u64 * design.step;
                cpu::filter(isa, &design, table, mixed, antennas, first, output);
            });
        }));
    }
}

/// A [`Resample`] with its memory and its place in the stream.
pub struct BoundResample {
    pipeline: BoundPlan,
    buffers: Buffers,
    clock: Clock,
    shape: Resample,
}

impl BoundResample {
    /// Takes the next samples, and lends the output that they complete. Any division of the input
    /// into blocks gives the same output. The last 20 samples or so, at the lower rate, are held
    /// until more follow: zeros bring them out.
    pub fn run(&mut self, samples: &[Complex32]) -> Result<&[Complex32]> {
        let Resample { antennas, block, .. } = self.shape;
        ensure!(
            samples.len().is_multiple_of(antennas) && samples.len() <= block * antennas,
            "got {} values: give {antennas} for each of up to {block} samples",
            samples.len()
        );
        let Buffers { run, input, output } = self.buffers;
        let at = self.clock.held * antennas;
        self.pipeline.write(0, input)[at..at + samples.len()].copy_from_slice(samples);
        self.clock.held += samples.len() / antennas;
        let (outputs, Clock { first, first_input, held, .. }) = (self.clock.ready(), self.clock);
        self.pipeline.write(0, run)[0] = Run { first, outputs: outputs as u32, first_input };
        self.pipeline.run(0, Program::FIRST)?;
        self.clock.pass(outputs);
        let unused = self.clock.forget();
        self.pipeline.write(0, input).copy_within(unused * antennas..held * antennas, 0);
        Ok(&self.pipeline.read(0, output)[..outputs * antennas])
    }

    /// Begins a new stream.
    pub fn reset(&mut self) {
        self.clock = Clock::at(self.clock.design, 0);
        self.pipeline.write(0, self.buffers.input).fill(Complex32::ZERO);
    }
}
