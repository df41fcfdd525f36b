//! A plan with its memory: what runs.

mod access;
mod accounting;
mod bind;
#[cfg(feature = "cuda")]
mod direct;
mod external;
mod timing;

use self::accounting::Outline;
pub(crate) use self::bind::BindOptions;
use super::Program;
use super::cpu::CpuExecutor;
#[cfg(feature = "cuda")]
use super::cuda::CudaExecutor;
use super::scope::HostMap;
#[cfg(feature = "cuda")]
use super::trace::{self, Activity};
use crate::device::cpu::{HostSlab, Isa, Pool};
use crate::error::{Result, ensure};
use crate::memory::{Ledger, Sheet};
use crate::target::Share;

#[allow(clippy::large_enum_variant, reason = "a pipeline has only one")]
enum Executor {
    Cpu(CpuExecutor),
    #[cfg(feature = "cuda")]
    Cuda(CudaExecutor),
}

/// Nothing here allocates after [`bind`](Self::bind), except an error and the trace.
pub(crate) struct BoundPlan {
    executor: Executor,
    pub(super) map: HostMap,
    /// For each buffer, whether a run can write it.
    written: Vec<bool>,
    /// The buffers that are the caller's.
    external: Vec<usize>,
    #[cfg(feature = "cuda")]
    direct: direct::Direct,
    /// For each lane, whether it was submitted and not yet waited for.
    running: Vec<bool>,
    outlines: Vec<Outline>,
    ledger: Box<Ledger>,
    sheet: Sheet,
    pool: Pool,
    isa: Isa,
    _host: HostSlab,
    /// Last, so that the budget gets the memory back only once that is free.
    share: Share,
}

impl BoundPlan {
    pub(crate) fn lanes(&self) -> usize {
        self.running.len()
    }

    pub(crate) fn sheet(&self) -> &Sheet {
        &self.sheet
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    /// Starts a program, after whatever the lane is running. On the CPU it is done on return.
    pub(crate) fn submit(&mut self, lane: usize, program: Program) -> Result<()> {
        ensure!(
            self.external.is_empty(),
            "this pipeline has external tensors: give their addresses to `submit_external`"
        );
        #[cfg(feature = "cuda")]
        if self.submit_direct(lane, program)? {
            return Ok(());
        }
        // SAFETY: it uses nothing outside the arena.
        unsafe { self.start(lane, program) }
    }

    pub(super) fn programs(&self) -> usize {
        self.outlines.len()
    }

    /// # Safety
    /// External buffers must have been given addresses for this run.
    unsafe fn start(&mut self, lane: usize, program: Program) -> Result<()> {
        self.running[lane] = true;
        self.book(program);
        match &mut self.executor {
            Executor::Cpu(cpu) => {
                // SAFETY: every loan of the arena borrows `self`.
                unsafe { cpu.run(program, &self.map, &self.pool, self.isa) };
                self.running[lane] = false;
                Ok(())
            }
            #[cfg(feature = "cuda")]
            // SAFETY: while the lane is marked as running, the host may only read what no run writes.
            Executor::Cuda(cuda) => trace::timed(Activity::Launch, "launch", || unsafe {
                cuda.submit(lane, program, &self.outlines[program.0].costs)
            }),
        }
    }

    pub(crate) fn wait(&mut self, lane: usize) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let (Executor::Cuda(cuda), true) = (&mut self.executor, self.running[lane]) {
            trace::timed(Activity::Wait, "wait for the GPU", || cuda.wait(lane))?;
            self.running[lane] = false;
            cuda.conclude(lane)?;
        }
        self.running[lane] = false;
        Ok(())
    }

    /// Whether the lane is done. If so, there is no need to [`wait`](Self::wait).
    pub(crate) fn is_done(&mut self, lane: usize) -> Result<bool> {
        #[cfg(feature = "cuda")]
        if let (Executor::Cuda(cuda), true) = (&mut self.executor, self.running[lane]) {
            self.running[lane] = !cuda.is_idle(lane)?;
            if !self.running[lane] {
                cuda.conclude(lane)?;
            }
        }
        Ok(!self.running[lane])
    }

    pub(crate) fn run(&mut self, lane: usize, program: Program) -> Result<()> {
        self.submit(lane, program)?;
        self.wait(lane)
    }
}
