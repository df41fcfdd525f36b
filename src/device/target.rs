//! What a plan is made for: plain data, so that a laptop can plan for a board.

use crate::memory::{Budget, ByteSize, Known, Sheet};

/// The most threads in a pool.
pub(crate) const THREADS_MAX: usize = 256;

/// What planning needs to know of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gpu {
    /// Ten times the compute capability: 87 for an Orin.
    pub architecture: u32,
    pub multiprocessors: usize,
    /// Whether it shares the system's RAM.
    pub integrated: bool,
}

/// What a process holds besides our own buffers, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Overheads {
    /// Code, libc, the main stack, and the heap that set-up uses.
    pub program: u64,
    pub context_host: u64,
    pub context_device: u64,
    /// The library and its plans, on the host and the device.
    pub cufft: u64,
    /// Loaded only when the kernel cache misses.
    pub nvrtc: u64,
    pub known: Known,
}

impl Overheads {
    /// From an H100. A context grows with the multiprocessors that it serves.
    pub(crate) const fn estimate(multiprocessors: usize) -> Self {
        Self {
            program: 14 << 20,
            context_host: 96 << 20,
            context_device: (160 + multiprocessors as u64) << 20,
            cufft: 64 << 20,
            nvrtc: 96 << 20,
            known: Known::Estimated,
        }
    }
}

/// The machine that a plan is made for, and its budget.
///
/// [`Device::target`](crate::Device::target) describes the machine at hand.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// `None` plans for the CPU.
    pub(crate) gpu: Option<Gpu>,
    pub(crate) threads: usize,
    /// Whether kernels read input and write output in pinned memory, in place of copies.
    pub(crate) mapped: bool,
    pub(crate) overheads: Overheads,
    pub(crate) budget: Option<Budget>,
    /// What the host program holds.
    pub(crate) extras: Sheet,
}

impl Target {
    /// Any CPU, with this many threads (1 to 256) and no budget.
    pub fn cpu(threads: usize) -> Self {
        Self {
            gpu: None,
            threads: threads.clamp(1, THREADS_MAX),
            mapped: false,
            overheads: Overheads::estimate(0),
            budget: None,
            extras: Sheet::default(),
        }
    }

    pub(crate) fn cuda(gpu: Gpu) -> Self {
        let overheads = Overheads::estimate(gpu.multiprocessors);
        Self { gpu: Some(gpu), overheads, ..Self::cpu(1) }
    }

    /// Sets the limit on the whole process.
    #[must_use]
    pub fn with_budget(mut self, budget: Budget) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Puts memory of your own on the sheet, so that the budget covers it.
    #[must_use]
    pub fn with_item(mut self, name: &str, size: ByteSize, known: Known) -> Self {
        self.extras.add(name, size.0, known);
        self
    }

    /// Whether plans for this target run on a GPU.
    pub fn is_cuda(&self) -> bool {
        self.gpu.is_some()
    }
}
