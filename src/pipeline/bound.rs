//! A plan with its memory: what runs.

use std::ops::Range;
use std::time::Duration;

use bytemuck::Pod;

use super::cpu::CpuExecutor;
#[cfg(feature = "cuda")]
use super::cuda::CudaExecutor;
use super::placement::lifetime;
use super::planner::{Fill, Life};
use super::scope::{HostMap, slice, slice_mut};
#[cfg(feature = "cuda")]
use super::trace::{self, Activity};
use super::{Buf, Plan, Program, Scope, StageCost};
use crate::board::Machine;
use crate::device::Device;
use crate::device::cpu::{HostSlab, Isa, Pool};
use crate::error::{Error, Result, ensure};
use crate::memory::arena::{Addresses, Span};
use crate::memory::{ByteSize, Entry, Ledger, Region, Sheet};

#[derive(Default)]
pub(crate) struct BindOptions {
    /// Holds the host region, in place of a new mapping.
    pub host_storage: Option<&'static mut [u8]>,
}

#[allow(clippy::large_enum_variant, reason = "a pipeline has only one")]
enum Executor {
    Cpu(CpuExecutor),
    #[cfg(feature = "cuda")]
    Cuda(CudaExecutor),
}

/// What the books need to know of a program.
struct Outline {
    costs: Vec<StageCost>,
    /// Its transients, each with the stages during which it is live.
    transients: Vec<(usize, Range<usize>)>,
}

/// Nothing here allocates after [`bind`](Self::bind), except an error and `time_stages`.
pub(crate) struct Pipeline {
    executor: Executor,
    map: HostMap,
    /// For each buffer, whether a run can write it.
    written: Vec<bool>,
    /// For each lane, whether it was submitted and not yet waited for.
    running: Vec<bool>,
    outlines: Vec<Outline>,
    ledger: Box<Ledger>,
    sheet: Sheet,
    pool: Pool,
    isa: Isa,
    _host: HostSlab,
}

impl Pipeline {
    pub(crate) fn bind(plan: Plan, device: &Device, options: BindOptions) -> Result<Self> {
        let (planned, arena) = (ByteSize(plan.planned_bytes()), ByteSize(plan.arena_bytes()));
        Self::reserve(plan, device, options).map_err(|error| match error {
            Error::Device(why) if why.ends_with("out of memory") => {
                let free = Machine::here().free().map_or(0, |free| free.bytes);
                Error::Device(format!(
                    "{why} at start-up: the plan needs {planned}, of which {arena} is the arena, \
                     and the system has {} free: free some memory, or plan for a smaller budget",
                    ByteSize(free)
                ))
            }
            other => other,
        })
    }

    fn reserve(mut plan: Plan, device: &Device, options: BindOptions) -> Result<Self> {
        plan.check()?;
        ensure!(
            plan.parts.is_cuda() == device.gpu.is_some(),
            "this plan was not made for {}: plan again with the device's own target",
            device.kind()
        );
        plan.check_free_memory(device)?;
        let lanes = plan.parts.lanes;
        let host_bytes = plan.region_bytes(Region::Host) as usize;
        let host = match options.host_storage {
            Some(storage) => HostSlab::within(storage, host_bytes)?,
            None => HostSlab::map(host_bytes)?,
        };
        if device.locks_memory {
            host.lock()?;
        }
        let mut addresses = Addresses::default();
        addresses
            .set(Region::Host, plan.placement.extent(Region::Host).bases(lanes, host.address()));

        let outlines = outlines(&plan);
        let mut written = vec![false; plan.parts.buffers.len()];
        for claim in plan.parts.programs.iter().flatten().flat_map(|stage| &stage.uses) {
            written[claim.span.buffer] |= claim.writes;
        }
        // A stage that trusts a dead buffer then fails its test.
        let poisons = cfg!(debug_assertions) && std::env::var_os("ARENAPHY_NO_POISON").is_none();
        let places = plan.placement.places.clone();
        let poisoned = |program: usize, stage: usize| -> Vec<Span> {
            let born = outlines[program].transients.iter().filter(|(_, live)| live.start == stage);
            let span =
                |buffer: usize| Span { buffer, start: 0, bytes: places[buffer].bytes as usize };
            born.filter(|_| poisons).map(|&(buffer, _)| span(buffer)).collect()
        };
        let executor = match &device.gpu {
            #[cfg(feature = "cuda")]
            Some(gpu) => {
                Executor::Cuda(CudaExecutor::new(&plan, (device, gpu), &mut addresses, poisoned)?)
            }
            _ => {
                Executor::Cpu(CpuExecutor::new(std::mem::take(&mut plan.parts.programs), poisoned)?)
            }
        };
        let mut pipeline = Self {
            executor,
            written,
            running: vec![false; lanes],
            outlines,
            ledger: open_books(&plan),
            sheet: plan.sheet().clone(),
            pool: Pool::new(plan.parts.target.threads)?,
            isa: device.isa,
            map: HostMap { buffers: plan.parts.buffers, places, addresses },
            _host: host,
        };
        pipeline.warm_up(plan.parts.constants, device)?;
        Ok(pipeline)
    }

    /// Runs everything, so that whatever loads lazily has loaded, and leaves buffers as promised.
    fn warm_up(&mut self, constants: Vec<(Span, Fill)>, _device: &Device) -> Result<()> {
        let mut lasting: Vec<bool> = self
            .map
            .buffers
            .iter()
            .map(|buffer| matches!(buffer.life, Life::Kept | Life::Shared))
            .collect();
        for (span, fill) in constants.into_iter().filter(|(span, _)| span.bytes > 0) {
            lasting[span.buffer] = false;
            if self.map.region(span) == Region::Host {
                fill(self.write(0, Buf::new(span)))?;
            } else {
                let mut staging = vec![0u128; span.bytes.div_ceil(16)];
                let staging = &mut bytemuck::cast_slice_mut(&mut staging)[..span.bytes];
                fill(staging)?;
                self.upload(0, Buf::<u8>::new(span), staging)?;
            }
        }
        if self.map.places.iter().any(|place| place.is_lent) {
            return Ok(());
        }
        self.run_everything()?;
        #[cfg(feature = "cuda")]
        if let Executor::Cuda(cuda) = &mut self.executor {
            cuda.record(_device)?;
            self.run_everything()?;
        }
        for buffer in (0..lasting.len()).filter(|&buffer| lasting[buffer]) {
            let span = Span { buffer, start: 0, bytes: self.map.places[buffer].bytes as usize };
            (0..self.lanes()).try_for_each(|lane| self.zero(lane, Buf::<u8>::new(span)))?;
        }
        Ok(())
    }

    fn run_everything(&mut self) -> Result<()> {
        for lane in 0..self.lanes() {
            (0..self.outlines.len()).try_for_each(|program| self.submit(lane, Program(program)))?;
            // Asking and waiting each look up a driver function, which allocates the first time.
            self.is_done(lane)?;
            self.running[lane] = true;
            self.wait(lane)?;
        }
        Ok(())
    }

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
        self.running[lane] = true;
        self.book(program);
        match &mut self.executor {
            Executor::Cpu(cpu) => {
                // SAFETY: every loan of the arena borrows `self`.
                unsafe { cpu.run(program, (&self.map, &self.pool, self.isa), &mut []) };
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

    /// Starts the program with each lent buffer at its address. A GPU queues it on `_stream`.
    ///
    /// # Safety
    /// Every lent buffer must be given. They and the stream are the run's until it is done.
    pub(crate) unsafe fn submit_lent(
        &mut self,
        loans: impl Iterator<Item = (Buf<u8>, usize)>,
        _stream: usize,
    ) -> Result<()> {
        for (buf, address) in loans {
            self.map.places[buf.span().buffer].offset = address as u64;
        }
        #[cfg(feature = "cuda")]
        if let Executor::Cuda(cuda) = &mut self.executor {
            self.running[0] = true;
            // SAFETY: the caller's promise, and the lane is marked as running.
            return unsafe { cuda.submit_lent(&self.map.places, _stream) };
        }
        self.submit(0, Program::FIRST)
    }

    pub(crate) fn wait(&mut self, lane: usize) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let (Executor::Cuda(cuda), true) = (&mut self.executor, self.running[lane]) {
            trace::timed(Activity::Wait, "wait for the GPU", || cuda.wait(lane))?;
            if trace::is_on() {
                cuda.collect(lane)?;
            }
        }
        self.running[lane] = false;
        Ok(())
    }

    /// Whether the lane is done. If so, there is no need to [`wait`](Self::wait).
    pub(crate) fn is_done(&mut self, lane: usize) -> Result<bool> {
        #[cfg(feature = "cuda")]
        if let (Executor::Cuda(cuda), true) = (&mut self.executor, self.running[lane]) {
            self.running[lane] = !cuda.is_idle(lane)?;
            if !self.running[lane] && trace::is_on() {
                cuda.collect(lane)?;
            }
        }
        Ok(!self.running[lane])
    }

    pub(crate) fn run(&mut self, lane: usize, program: Program) -> Result<()> {
        self.submit(lane, program)?;
        self.wait(lane)
    }

    /// A buffer that the host can reach. While the lane runs, only one that no stage writes.
    pub(crate) fn read<T: Pod>(&self, lane: usize, buf: Buf<T>) -> &[T] {
        let range = self.host_range(lane, buf.span(), false);
        // SAFETY: `host_range` has checked the GPU, and the host writes only through `&mut self`.
        unsafe { slice(range) }
    }

    /// A buffer that the host can reach. While the lane runs, only one of [`Planner::host`].
    ///
    /// [`Planner::host`]: super::Planner::host
    pub(crate) fn write<T: Pod>(&mut self, lane: usize, buf: Buf<T>) -> &mut [T] {
        let range = self.host_range(lane, buf.span(), true);
        // SAFETY: `host_range` has checked the GPU, and every other loan borrows `self`.
        unsafe { slice_mut(range) }
    }

    /// Copies between buffers that the host can reach, which may overlap or be in different lanes.
    pub(crate) fn copy<T: Pod>(&mut self, from: (usize, Buf<T>), to: (usize, Buf<T>)) {
        let source = self.host_range(from.0, from.1.span(), false);
        let destination = self.host_range(to.0, to.1.span(), true);
        assert_eq!(source.len(), destination.len());
        let source = std::ptr::with_exposed_provenance::<u8>(source.start);
        let start = std::ptr::with_exposed_provenance_mut::<u8>(destination.start);
        // SAFETY: `host_range` has checked both, and every loan borrows `self`.
        unsafe { start.copy_from(source, destination.len()) };
    }

    /// Several of an idle lane's buffers at once.
    pub(crate) fn view(&mut self, lane: usize) -> Scope<'_> {
        assert!(!self.running[lane], "lane {lane} is running");
        // SAFETY: the lane is idle, a GPU never touches the host region, and `self` is borrowed.
        unsafe { Scope::new(&self.map, lane, None, &self.pool, self.isa) }
    }

    /// Waits for the lane, and sets the start of a lasting buffer in any region.
    pub(crate) fn upload<T: Pod>(&mut self, lane: usize, buf: Buf<T>, values: &[T]) -> Result<()> {
        let buf = buf.slice(0..values.len());
        self.wait(lane)?;
        #[cfg(feature = "cuda")]
        if let Some(cuda) = self.holder_of(buf.span()) {
            return cuda.upload(lane, buf.span(), bytemuck::cast_slice(values));
        }
        self.write(lane, buf).copy_from_slice(values);
        Ok(())
    }

    /// Waits for the lane, and gets the start of a lasting buffer in any region.
    pub(crate) fn download<T: Pod>(
        &mut self,
        lane: usize,
        buf: Buf<T>,
        values: &mut [T],
    ) -> Result<()> {
        let buf = buf.slice(0..values.len());
        self.wait(lane)?;
        #[cfg(feature = "cuda")]
        if let Some(cuda) = self.holder_of(buf.span()) {
            return cuda.download(lane, buf.span(), bytemuck::cast_slice_mut(values));
        }
        values.copy_from_slice(self.read(lane, buf));
        Ok(())
    }

    /// Waits for the lane, and zeroes a lasting buffer in any region.
    pub(crate) fn zero<T: Pod>(&mut self, lane: usize, buf: Buf<T>) -> Result<()> {
        self.wait(lane)?;
        #[cfg(feature = "cuda")]
        if let Some(cuda) = self.holder_of(buf.span()) {
            return cuda.zero(lane, buf.span());
        }
        self.write(lane, buf.cast::<u8>()).fill(0);
        Ok(())
    }

    /// Runs a program `repeats` times on lane 0, and gives each stage's mean time.
    pub(crate) fn time_stages(
        &mut self,
        program: Program,
        repeats: u32,
    ) -> Result<Vec<(StageCost, Duration)>> {
        (0..self.lanes()).try_for_each(|lane| self.wait(lane))?;
        let costs = &self.outlines[program.0].costs;
        let mut times = vec![Duration::ZERO; costs.len()];
        for _ in 0..repeats {
            // SAFETY: no lane is running, and every loan of the arena borrows `self`.
            unsafe {
                match &mut self.executor {
                    Executor::Cpu(cpu) => {
                        cpu.run(program, (&self.map, &self.pool, self.isa), &mut times)
                    }
                    #[cfg(feature = "cuda")]
                    Executor::Cuda(cuda) => cuda.time(program, &mut times)?,
                }
            }
        }
        Ok(costs.iter().copied().zip(times.iter().map(|&time| time / repeats.max(1))).collect())
    }

    #[cfg(feature = "cuda")]
    fn holder_of(&self, span: Span) -> Option<&CudaExecutor> {
        match &self.executor {
            Executor::Cuda(cuda) if self.map.region(span) == Region::Device => Some(cuda),
            _ => None,
        }
    }

    fn host_range(&self, lane: usize, span: Span, writes: bool) -> Range<usize> {
        let contested = writes || self.written[self.map.host_side(span.buffer)];
        assert!(
            !(self.running[lane] && contested && self.map.region(span) == Region::Pinned),
            "`{}` is in use: wait for lane {lane} first",
            self.map.buffers[span.buffer].name
        );
        self.map.range(lane, span)
    }

    /// Enters a run's transients in the ledger, as if all running lanes were at the same stage.
    fn book(&mut self, program: Program) {
        let running = self.running.iter().filter(|&&running| running).count() as u64;
        let Outline { costs, transients } = &self.outlines[program.0];
        let entry = |&(buffer, _): &(usize, Range<usize>)| {
            let buffer = &self.map.buffers[buffer];
            Entry { owner: buffer.name, region: buffer.region, bytes: buffer.bytes * running }
        };
        for stage in 0..costs.len() {
            for born in transients.iter().filter(|(_, live)| live.start == stage) {
                self.ledger.acquire(entry(born));
            }
            for dead in transients.iter().filter(|(_, live)| live.end == stage + 1) {
                self.ledger.release(entry(dead));
            }
        }
    }
}

fn outlines(plan: &Plan) -> Vec<Outline> {
    let buffers = plan.parts.buffers.iter().enumerate();
    let transients = buffers.filter(|(_, buffer)| buffer.life == Life::Transient);
    let outline = |stages: &Vec<super::Stage>| Outline {
        costs: stages.iter().map(|stage| stage.cost).collect(),
        transients: transients
            .clone()
            .filter_map(|(index, _)| Some((index, lifetime(stages, index)?)))
            .collect(),
    };
    plan.parts.programs.iter().map(outline).collect()
}

fn open_books(plan: &Plan) -> Box<Ledger> {
    let mut ledger = Box::<Ledger>::default();
    for region in Region::ALL {
        ledger.reserve(region, plan.region_bytes(region));
    }
    for buffer in plan
        .parts
        .buffers
        .iter()
        .filter(|buffer| matches!(buffer.life, Life::Kept | Life::Shared) && buffer.bytes > 0)
    {
        let copies = if buffer.life == Life::Kept { plan.parts.lanes as u64 } else { 1 };
        ledger.acquire(Entry {
            owner: buffer.name,
            region: buffer.region,
            bytes: buffer.bytes * copies,
        });
    }
    ledger
}
