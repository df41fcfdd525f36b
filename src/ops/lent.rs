//! Operators that work in the caller's own memory.

use super::operator::Operand;
use crate::Device;
use crate::error::{Result, ensure};
use crate::pipeline::{Buf, Pipeline, Planner};

/// What kernels' vector loads need.
const GPU_ALIGNMENT: usize = 16;

/// An operator that holds only its scratch. Its operands are the caller's, on the same device, and
/// are never copied.
pub struct Lent {
    pub(crate) pipeline: Pipeline,
    operands: Vec<Operand>,
    buffers: Vec<Buf<u8>>,
    alignment: usize,
}

impl Lent {
    /// `stages` gets a buffer for each operand.
    pub(crate) fn new<T>(
        operands: Vec<Operand>,
        device: &Device,
        stages: impl FnOnce(&mut Planner, &[Buf<u8>]) -> Result<T>,
    ) -> Result<(Self, T)> {
        let mut planner = Planner::new(&device.target(), 1);
        let buffers = Vec::from_iter(operands.iter().map(|it| planner.lent(it.name, it.bytes())));
        let made = stages(&mut planner, &buffers)?;
        let alignment = if planner.is_cuda() { GPU_ALIGNMENT } else { align_of::<f32>() };
        Ok((Self { pipeline: planner.finish()?.bind(device)?, operands, buffers, alignment }, made))
    }

    /// Its inputs, and then its outputs.
    pub fn operands(&self) -> &[Operand] {
        &self.operands
    }

    /// Runs on the operands at `addresses`, in their order. A GPU queues the work on `stream`, a
    /// `CUstream` of its context or 0, and returns at once.
    ///
    /// # Safety
    /// Each address must hold its whole operand in the device's memory. Until the work is done,
    /// they and the stream must stay alive, nothing else may use an output, and nothing may write
    /// an input.
    pub unsafe fn run(&mut self, addresses: &[usize], stream: usize) -> Result<()> {
        let (given, count) = (addresses.len(), self.operands.len());
        ensure!(given == count, "got {given} addresses for {count} operands");
        let placed = || self.operands.iter().zip(addresses.iter().copied());
        for (operand, start) in placed() {
            let (name, alignment) = (operand.name, self.alignment);
            ensure!(
                start != 0 && start.is_multiple_of(alignment),
                "`{name}` is not aligned to {alignment} bytes: pass a copy of it"
            );
            for (other, other_start) in placed().filter(|(it, _)| it.is_output && it.name != name) {
                let apart = start.abs_diff(other_start)
                    >= if start < other_start { operand } else { other }.bytes();
                ensure!(apart, "`{}` overlaps `{name}`: give it memory of its own", other.name);
            }
        }
        let loans = self.buffers.iter().copied().zip(addresses.iter().copied());
        // SAFETY: the caller's promise.
        unsafe { self.pipeline.submit_lent(loans, stream) }
    }

    /// Waits for the runs that were started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait(0)
    }
}
