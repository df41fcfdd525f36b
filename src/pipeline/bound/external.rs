//! Running on tensors that are in the caller's own memory.

use super::BoundPlan;
use crate::error::{Result, ensure};
use crate::pipeline::Program;

/// What kernels' vector loads need.
const GPU_ALIGNMENT: usize = 16;

impl BoundPlan {
    pub(crate) fn writes_external(&self) -> impl Iterator<Item = bool> {
        self.external.iter().map(|&buffer| self.written[buffer])
    }

    /// Starts a program with the external buffers at `addresses`, in the order in which they were
    /// planned. A GPU queues it on `_stream`.
    ///
    /// # Safety
    /// Each address must hold its whole buffer. They and the stream are the run's until it is done.
    pub(crate) unsafe fn submit_external(
        &mut self,
        lane: usize,
        program: Program,
        addresses: &[usize],
        _stream: usize,
    ) -> Result<()> {
        self.check_addresses(addresses)?;
        for (&buffer, &address) in self.external.iter().zip(addresses) {
            self.map.places[buffer].offset = address as u64;
        }
        #[cfg(feature = "cuda")]
        if matches!(self.executor, super::Executor::Cuda(_)) {
            self.running[lane] = true;
            self.book(program);
        }
        #[cfg(feature = "cuda")]
        if let super::Executor::Cuda(cuda) = &mut self.executor {
            // SAFETY: the caller's promise, and the lane is marked as running.
            return unsafe { cuda.submit_external(lane, program, &self.map.places, _stream) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.start(lane, program) }
    }

    fn check_addresses(&self, addresses: &[usize]) -> Result<()> {
        let (given, count) = (addresses.len(), self.external.len());
        ensure!(given == count, "got {given} addresses for {count} external tensors");
        let is_on_cpu = matches!(self.executor, super::Executor::Cpu(_));
        let placed = || self.external.iter().copied().zip(addresses.iter().copied());
        for (index, start) in placed() {
            let buffer = &self.map.buffers[index];
            let alignment = if is_on_cpu { buffer.alignment } else { GPU_ALIGNMENT };
            ensure!(
                start != 0 && start.is_multiple_of(alignment),
                "`{}` is not aligned to {alignment} bytes: pass a copy of it",
                buffer.name
            );
            for (other, other_start) in placed().filter(|it| it.0 != index && self.written[it.0]) {
                let other = &self.map.buffers[other];
                let lower = if start < other_start { buffer } else { other };
                ensure!(
                    start.abs_diff(other_start) as u64 >= lower.bytes,
                    "`{}` overlaps `{}`: give it memory of its own",
                    other.name,
                    buffer.name
                );
            }
        }
        Ok(())
    }
}
