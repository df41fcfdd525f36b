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

/// One thing that a process holds besides our own buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Overhead {
    pub bytes: u64,
    pub known: Known,
}

/// NVRTC is not among them: it is gone again before the context, which is larger, is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Overheads {
    /// Code, libc, the main stack, and the heap that set-up uses.
    pub program: Overhead,
    pub context_host: Overhead,
    pub context_device: Overhead,
    /// The library and its plans, on the host and the device.
    pub cufft: Overhead,
    /// Loaded kernels, streams and graphs, and the driver's rounding of the arena.
    pub kernels: Overhead,
}

impl Overheads {
    /// From an H100. A context grows with the multiprocessors that it serves.
    pub(crate) const fn estimate(multiprocessors: usize) -> Self {
        const fn mib(count: u64) -> Overhead {
            Overhead { bytes: count << 20, known: Known::Estimated }
        }
        Self {
            program: mib(18),
            context_host: mib(96),
            context_device: mib(160 + multiprocessors as u64),
            cufft: mib(64),
            kernels: mib(16),
        }
    }
}

/// The machine that a plan is made for, and its budget.
///
/// [`Device::target`](crate::Device::target) describes the machine at hand.
///
/// ```
/// use arenaphy::memory::{ByteSize, Known};
/// use arenaphy::{Receiver, Target};
///
/// let (config, alone) = ("[wifi]".parse()?, Target::cpu(1));
/// let shared = alone.clone().with_item("our radio's driver", ByteSize::mib(5), Known::Estimated);
/// let [alone, shared] = [Receiver::plan(&config, &alone)?, Receiver::plan(&config, &shared)?];
/// assert_eq!(shared.planned_bytes() - alone.planned_bytes(), 5 << 20);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// `None` plans for the CPU.
    pub(crate) gpu: Option<Gpu>,
    pub(crate) threads: usize,
    /// Whether kernels read input and write output in pinned memory, in place of copies.
    pub(crate) mapped: bool,
    pub(crate) overheads: Overheads,
    pub(crate) budget: Option<Budget>,
    /// What no budget can pass.
    pub(crate) ceiling: Option<Budget>,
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
            ceiling: None,
            extras: Sheet::default(),
        }
    }

    pub(crate) fn cuda(gpu: Gpu) -> Self {
        let overheads = Overheads::estimate(gpu.multiprocessors);
        // Before compute capability 7.2 the CPU does not cache pinned memory.
        let mapped = gpu.integrated && gpu.architecture >= 72;
        Self { gpu: Some(gpu), mapped, overheads, ..Self::cpu(1) }
    }

    /// Sets the limit on the whole process. A board's can rise only to what it has with no desktop.
    #[must_use]
    pub fn with_budget(mut self, budget: Budget) -> Self {
        self.budget =
            self.ceiling.clone().filter(|most| most.bytes < budget.bytes).or(Some(budget));
        self
    }

    /// Sets the CPU threads (1 to 256), the caller's among them. A GPU's plans use one.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: if self.is_cuda() { 1 } else { threads.clamp(1, THREADS_MAX) }, ..self }
    }

    /// As [`Device::with_mapped_memory`](crate::Device::with_mapped_memory).
    #[must_use]
    pub fn with_mapped_memory(self, mapped: bool) -> Self {
        Self { mapped: mapped && self.is_cuda(), ..self }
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
