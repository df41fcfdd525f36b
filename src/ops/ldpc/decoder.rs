//! The decoder as an operator of its own.

use super::{
    Code, ITERATIONS_DEFAULT, Outcome, Rows, Task, check_batch, check_iterations, cpu, cuda,
};
use crate::error::{Result, ensure};
use crate::ops::check_len;
use crate::pipeline::{BoundPlan, Buf, Launch, Planner, Program, Stage, kernel_source};
use crate::{Device, Plan, Target};

/// Decodes a batch of codewords from 8-bit LLRs.
///
/// A codeword's LLRs start at its bit 2 Z, the first that is ever sent. They are in steps of
/// 1 / [`LLR_SCALE`](super::LLR_SCALE) nats, and positive for a 0. Give 127 for filler, and 0 for a
/// bit that was not received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoder {
    code: Code,
    llrs: usize,
    batch: usize,
    iterations: usize,
    stop_early: bool,
}

#[derive(Clone, Copy)]
struct Buffers {
    llrs: Buf<i8>,
    messages: Buf<u8>,
    outcomes: Buf<Outcome>,
}

impl Decoder {
    /// One codeword of `llrs` LLRs: at most 66 Z or 50 Z. The fewer, the quicker.
    pub const fn new(code: Code, llrs: usize) -> Self {
        Self { code, llrs, batch: 1, iterations: ITERATIONS_DEFAULT, stop_early: true }
    }

    /// This many codewords, one after the other: at most 2²⁰.
    #[must_use]
    pub const fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// The most iterations, from 1 to 255. It is 20 unless set.
    #[must_use]
    pub const fn with_iterations(self, iterations: usize) -> Self {
        Self { iterations, ..self }
    }

    /// Whether a codeword is left as soon as its checks hold, as it is unless set.
    #[must_use]
    pub const fn with_early_stop(self, stop_early: bool) -> Self {
        Self { stop_early, ..self }
    }

    /// The bytes of one decoded message, whose bits are packed most significant first.
    pub fn message_bytes(&self) -> usize {
        self.code.message_bits().div_ceil(8)
    }

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundDecoder> {
        let (plan, buffers) = self.describe(&device.target())?;
        Ok(BoundDecoder { pipeline: plan.reserve(device)?, buffers })
    }

    fn describe(&self, target: &Target) -> Result<(Plan, Buffers)> {
        let Self { code, llrs, batch, iterations, stop_early } = *self;
        check_batch(batch)?;
        check_iterations(iterations)?;
        ensure!(
            (1..=code.sendable_bits()).contains(&llrs),
            "a codeword of this code cannot have {llrs} LLRs: give 1 to {}",
            code.sendable_bits()
        );
        let mut planner = Planner::new(target);
        let buffers = Buffers {
            llrs: planner.per_lane_buf("LLRs", batch * llrs),
            messages: planner.per_lane_buf("messages", batch * self.message_bytes()),
            outcomes: planner.per_lane_buf("outcomes", batch),
        };
        let task = Task { code, rows: Rows::touching(code, 0..llrs), iterations, stop_early };
        let stage = Stage::new("ldpc decode")
            .cost(batch * task.operations(), buffers.llrs.len() + buffers.messages.len());
        let stage = if planner.is_cuda() {
            stage.cuda(self.launch(&mut planner, task, buffers))
        } else {
            self.on_cpu(stage, &mut planner, task, buffers)
        };
        planner.stage(stage);
        Ok((planner.finish()?, buffers))
    }

    fn launch(&self, planner: &mut Planner, task: Task, buffers: Buffers) -> Launch {
        let blocks = self.batch.min(cuda::resident_blocks(planner));
        let spill_bytes = cuda::spill_bytes(task.code, task.rows);
        Launch::new(kernel_source!("ldpc.cu"), "ldpc_decode")
            .grid([blocks])
            .block([cuda::THREADS])
            .reads(buffers.llrs)
            .writes(buffers.messages)
            .writes(buffers.outcomes)
            .reads(cuda::graph_tables(planner))
            .writes(planner.scratch_buf::<u8>("LDPC scratch", blocks * spill_bytes))
            .value(spill_bytes as u32)
            .value(task.code.to_word())
            .value(self.llrs as u32)
            .value(self.batch as u32)
            .value(task.iterations as u32)
            .value(u32::from(task.stop_early))
    }

    fn on_cpu(&self, stage: Stage, planner: &mut Planner, task: Task, buffers: Buffers) -> Stage {
        let workers = planner.threads().min(self.batch);
        let scratch = planner.scratch_buf::<cpu::Scratch>("LDPC scratch", workers);
        let (sent, message_bytes) = (self.llrs, self.message_bytes());
        let read = task.rows.spans(task.code).map(|span| span.end).max().unwrap_or(sent);
        let Buffers { llrs, messages, outcomes } = buffers;
        stage.reads(llrs).writes(messages).writes(outcomes).writes(scratch).cpu(move |scope| {
            let isa = scope.isa();
            let results =
                scope.write(messages).chunks_mut(message_bytes).zip(scope.write(outcomes));
            let items = scope.read(llrs).chunks(sent).zip(results);
            let workers = scope.write(scratch).iter_mut();
            scope.for_each_with(workers, items, |scratch, (llrs, (message, outcome))| {
                scratch.soft[..sent].copy_from_slice(llrs);
                scratch.soft[sent..read].fill(0);
                *outcome = cpu::decode(isa, &task, None, scratch, message);
            });
        })
    }
}

/// A [`Decoder`] with its memory. The data stays on the device between calls.
pub struct BoundDecoder {
    pipeline: BoundPlan,
    buffers: Buffers,
}

impl BoundDecoder {
    /// Sets the LLRs of the whole batch.
    pub fn write(&mut self, llrs: &[i8]) -> Result<()> {
        check_len("LLRs", llrs.len(), self.buffers.llrs.len())?;
        self.pipeline.upload(0, self.buffers.llrs, llrs)
    }

    /// Starts decoding. A GPU returns at once, and keeps calls in order.
    pub fn run(&mut self) -> Result<()> {
        self.pipeline.submit(0, Program::FIRST)
    }

    /// Waits for the decoding that was started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait(0)
    }

    /// Waits, and gets [`Decoder::message_bytes`] and an outcome for each codeword.
    pub fn read(&mut self, messages: &mut [u8], outcomes: &mut [Outcome]) -> Result<()> {
        check_len("message bytes", messages.len(), self.buffers.messages.len())?;
        check_len("outcomes", outcomes.len(), self.buffers.outcomes.len())?;
        self.pipeline.download(0, self.buffers.messages, messages)?;
        self.pipeline.download(0, self.buffers.outcomes, outcomes)
    }
}
