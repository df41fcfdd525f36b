//! A processor of this machine, chosen and ready to bind plans.

use std::ffi::c_void;
use std::sync::Arc;

use super::Peak;
use super::cpu::Isa;
use crate::board::system;
use crate::board::{Board, Machine};
use crate::error::{Error, Result, ensure};
use crate::memory::{Budget, ByteSize, Known, Purpose, Sheet};
use crate::target::{
    Account, DeviceChoice, GpuProperties, Meter, Overheads, Share, THREADS_MAX, Target,
};

/// How a GPU ranks our streams against other work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// The same as work that asks for nothing.
    #[default]
    Normal,
    /// Ahead of it.
    High,
}

/// The CPU or one GPU. Opening one reserves nothing: a CUDA context is made at the first bind.
///
/// ```
/// use arenaphy::Device;
///
/// let device = Device::open("auto".parse()?)?.with_threads(2);
/// match device.gpu() {
///     Some(gpu) => println!("on {}", gpu.name),
///     None => println!("on the CPU, with {}", device.simd()),
/// }
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Device {
    /// Boxed, because optimised code reads the fields of an absent one that is inline and then
    /// discards them, which valgrind reports in the programs of those who link to us.
    pub(crate) gpu: Option<Box<GpuProperties>>,
    pub(crate) isa: Isa,
    pub(crate) priority: Priority,
    /// The host program's `CUcontext` and `CUstream`.
    pub(crate) adopted: Option<(usize, usize)>,
    pub(crate) locks_memory: bool,
    /// How many the kernels are confined to.
    pub(crate) multiprocessors: Option<usize>,
    board: Option<Box<Board>>,
    budget: Option<Box<Budget>>,
    /// What the host program holds.
    extras: Sheet,
    account: Account,
    threads: usize,
    mapped: Option<bool>,
}

/// What [`Device::hold_context`] gives. On the CPU it holds nothing.
pub struct HeldContext {
    #[cfg(feature = "cuda")]
    _context: Option<super::cuda::Context>,
}

impl Device {
    /// The CPU, on the calling thread alone.
    pub fn cpu() -> Self {
        Self {
            gpu: None,
            isa: Isa::widest(),
            priority: Priority::Normal,
            adopted: None,
            locks_memory: false,
            multiprocessors: None,
            board: None,
            budget: None,
            extras: Sheet::default(),
            account: Account::of_process(),
            threads: 1,
            mapped: None,
        }
    }

    /// The device of that choice.
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        let gpu = match choice {
            DeviceChoice::Cpu => None,
            DeviceChoice::Cuda(ordinal) => Some(probe(ordinal)?),
            DeviceChoice::Auto => {
                probe(0).inspect_err(|why| log::warn!("using the CPU: {why}")).ok()
            }
        };
        Ok(Self { gpu: gpu.map(Box::new), ..Self::cpu() })
    }

    /// GPU `ordinal`, through the host program's `CUcontext` and `CUstream`. The context's limits
    /// are left alone, and units of work are queued on the stream, in order with the host's own.
    ///
    /// # Safety
    /// `context` must be a context on that GPU, and `stream` one of its streams or null. Both must
    /// outlive everything that is bound with this device.
    pub unsafe fn adopt(ordinal: usize, context: *mut c_void, stream: *mut c_void) -> Result<Self> {
        ensure!(!context.is_null(), "the CUDA context to adopt is null");
        let adopted = Some((context.expose_provenance(), stream.expose_provenance()));
        Ok(Self { adopted, ..Self::open(DeviceChoice::Cuda(ordinal))? })
    }

    /// Every GPU that the driver shows.
    pub fn gpus() -> Result<Vec<GpuProperties>> {
        #[cfg(feature = "cuda")]
        return super::cuda::gpus();
        #[cfg(not(feature = "cuda"))]
        probe(0).map(|gpu| vec![gpu])
    }

    /// Sets the CPU threads of each pipeline (1 to 256), the caller's among them.
    #[must_use]
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.threads = threads.clamp(1, THREADS_MAX);
        self
    }

    /// Confines the kernels to this many of the GPU's multiprocessors, and leaves the card's settings
    /// alone. Binding then needs CUDA 12.4, and fails for a count that the GPU cannot set apart.
    pub fn with_multiprocessors(mut self, count: usize) -> Result<Self> {
        let all = self.gpu().map_or(0, |gpu| gpu.multiprocessors);
        ensure!(all > 0, "the multiprocessors cannot be limited: the device is not a GPU");
        ensure!(
            self.adopted.is_none(),
            "the multiprocessors of an adopted context are the host's to limit"
        );
        ensure!((1..=all).contains(&count), "cannot use {count} of {all} multiprocessors");
        self.multiprocessors = (count < all).then_some(count);
        Ok(self)
    }

    /// Sets the priority of a GPU's streams.
    #[must_use]
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Has kernels work on input and output in pinned memory (`true`), or on copies (`false`).
    /// Left alone, an integrated GPU maps where the CPU caches pinned memory.
    #[must_use]
    pub fn with_mapped_memory(mut self, mapped: bool) -> Self {
        self.mapped = Some(mapped);
        self
    }

    /// Locks the host arena in RAM, so that it is never swapped. The GPU's regions always are.
    #[must_use]
    pub fn with_locked_memory(mut self, locked: bool) -> Self {
        self.locks_memory = locked;
        self
    }

    /// Takes the overheads from `board`, such as a calibrated one, and keeps within its budget.
    /// Left alone, a Jetson is detected and gets its built-in overheads.
    #[must_use]
    pub fn with_board(mut self, board: Board) -> Self {
        self.board = Some(Box::new(board));
        self
    }

    /// Limits the whole process: whatever is bound with this device is refused unless it fits
    /// beside all that is bound already, with any device. It takes the place of the board's budget.
    ///
    /// ```
    /// use arenaphy::Device;
    /// use arenaphy::memory::{Budget, ByteSize};
    /// use arenaphy::ops::fft::Fft;
    ///
    /// let device = Device::cpu().with_budget(Budget::new(ByteSize::mib(64), "mine"));
    /// let fft = Fft::new(1024).with_batch(4096); // 32 MiB
    /// let first = fft.bind(&device)?;
    /// assert!(fft.bind(&device).is_err());
    /// drop(first);
    /// fft.bind(&device)?;
    /// # Ok::<(), arenaphy::Error>(())
    /// ```
    #[must_use]
    pub fn with_budget(mut self, budget: Budget) -> Self {
        self.budget = Some(Box::new(budget));
        self
    }

    /// Counts what is bound with this device and its clones as if it were a process of its own.
    /// This is for tests of tight budgets, which run side by side in one process.
    #[must_use]
    pub fn isolated(self) -> Self {
        Self { account: Account::default(), ..self }
    }

    /// Puts memory of your own on the sheet of every plan for this device, as
    /// [`Target::with_item`] does for one.
    #[must_use]
    pub fn with_item(mut self, name: &str, size: ByteSize, known: Known) -> Self {
        self.extras.add_for(Purpose::Caller, name, size.0, known);
        self
    }

    /// The GPU, unless this is the CPU.
    pub fn gpu(&self) -> Option<&GpuProperties> {
        self.gpu.as_deref()
    }

    /// `cpu` or `cuda`.
    pub fn kind(&self) -> &'static str {
        if self.gpu.is_some() { "cuda" } else { "cpu" }
    }

    /// The widest instruction set of this processor: `avx512`, `avx2`, `sse2` or `neon`.
    pub fn simd(&self) -> &'static str {
        self.isa.name()
    }

    /// This machine as something to plan for, with what it has free as the budget.
    pub fn target(&self) -> Target {
        let gpu = self.gpu().map(GpuProperties::gpu);
        let mut target = gpu.map_or(Target::cpu(self.threads), Target::cuda);
        target.extras = self.extras.clone();
        target.mapped = gpu.is_some() && self.mapped.unwrap_or(target.mapped);
        if let (Some(gpu), Some(count)) = (&mut target.gpu, self.multiprocessors) {
            gpu.multiprocessors = count;
        }
        let machine = Machine::here();
        if let Some(board) = self.board.as_deref().or(Board::detect_on(&machine).as_ref()) {
            board.set_overheads(&mut target.overheads);
        }
        let card = self.gpu().filter(|gpu| !gpu.integrated);
        // What is bound already is no longer free, but counts against the budget again at bind.
        let mut overheads = Sheet::default();
        target.complete(&mut overheads, false);
        let taken = self.account.holdings(self.ordinal()).beyond(&overheads);
        target.budget = machine.room(&target, taken + card.map_or(0, |gpu| gpu.memory_bytes));
        if let Some(board) = &self.board {
            board.set_limits(&mut target);
        }
        self.budget.as_deref().cloned().into_iter().fold(target, Target::with_budget)
    }

    /// As [`target`](Self::target), but plans have a line for what the process has bound so far.
    /// Such a plan fits only if it could be bound now.
    pub fn target_beside_bound(&self) -> Target {
        let mut target = self.target();
        target.holdings = self.account.holdings(self.ordinal());
        target
    }

    /// [`Error::DoesNotFit`] if there is a CUDA driver, and merely starting it would pass the
    /// budget of [`with_budget`](Self::with_budget). Ask before you open a GPU.
    pub fn check_room_for_driver(&self) -> Result<()> {
        let Some(budget) = &self.budget else { return Ok(()) };
        let (ours, usual) = (self.target().overheads, Overheads::estimate(0));
        let driver_bytes = ours.context_host.bytes.min(usual.context_host.bytes);
        let mut sheet = Sheet::default();
        sheet.add_for(Purpose::Program, "program", ours.program.bytes, ours.program.known);
        sheet.add_for(Purpose::Context, "CUDA driver", driver_bytes, Known::Estimated);
        let Some(mut refusal) = budget.refuse(&sheet).filter(|_| has_driver()) else {
            return Ok(());
        };
        refusal.is_partial = true;
        Err(Error::DoesNotFit(refusal.into()))
    }

    /// Makes the GPU's primary context, and keeps it for as long as the result lives. Otherwise it
    /// goes with the last pipeline, and making it again takes longer than most binds.
    pub fn hold_context(&self) -> Result<HeldContext> {
        Ok(HeldContext {
            #[cfg(feature = "cuda")]
            _context: self.gpu().map(super::cuda::Context::primary).transpose()?,
        })
    }

    /// Counts a sheet as held, unless it passes `budget` beside what is bound already.
    pub(crate) fn book(&self, sheet: &Sheet, budget: Option<&Budget>) -> Result<Share> {
        // Planning, and whatever was bound before, may have left free pages in the heap.
        crate::resident::trim_heap();
        self.account.book(sheet, budget, self.ordinal())
    }

    pub(super) fn meter(&self) -> Arc<Meter> {
        self.account.meter(self.ordinal())
    }

    fn ordinal(&self) -> Option<usize> {
        self.gpu().map(|gpu| gpu.ordinal)
    }

    /// The process's peak: resident memory, plus what the GPU holds for it now.
    pub fn peak(&self) -> Peak {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = &self.gpu {
            return super::cuda::usage::peak(gpu, &self.account);
        }
        Peak::measured(system::peak_bytes(0))
    }

    /// The size of [`peak`](Self::peak).
    pub fn peak_bytes(&self) -> u64 {
        self.peak().bytes
    }

    /// The peak that a board file is to hold, which leaves room for either way of reading a card.
    pub fn peak_for_calibration(&self) -> Peak {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = &self.gpu {
            return super::cuda::usage::peak_for_calibration(gpu, &self.account);
        }
        self.peak()
    }

    /// What the GPU holds for this process now.
    pub fn gpu_held_bytes(&self) -> u64 {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = &self.gpu {
            return super::cuda::usage::held(gpu, &self.account).bytes;
        }
        0
    }
}

#[cfg(feature = "cuda")]
use super::cuda::{driver::is_installed as has_driver, probe};

#[cfg(not(feature = "cuda"))]
fn has_driver() -> bool {
    false
}

#[cfg(not(feature = "cuda"))]
fn probe(_ordinal: usize) -> Result<GpuProperties> {
    Err(Error::Device("this build has no CUDA: build it with the feature `cuda`".into()))
}
