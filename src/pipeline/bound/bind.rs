//! From a plan to a pipeline: reserving, loading and warming up.

#[cfg(feature = "cuda")]
use super::CudaExecutor;
use super::accounting::{open_ledger, outlines};
use super::{BoundPlan, CpuExecutor, Executor};
use crate::board::Machine;
use crate::device::Device;
use crate::device::cpu::{HostSlab, Pool};
use crate::error::{Error, Result, ensure};
use crate::memory::arena::{Addresses, Span};
use crate::memory::{ByteSize, Region};
use crate::pipeline::buffer::{Buffer, Fill, Life};
use crate::pipeline::scope::HostMap;
use crate::pipeline::{Buf, Plan, Program};

#[derive(Default)]
pub(crate) struct BindOptions {
    /// Holds the host region, in place of a new mapping.
    pub host_storage: Option<&'static mut [u8]>,
}

impl Plan {
    /// As [`bind`](Self::bind), for a caller that keeps its own order among the lanes.
    pub(crate) fn reserve(self, device: &Device) -> Result<BoundPlan> {
        BoundPlan::bind(self, device, BindOptions::default())
    }
}

impl BoundPlan {
    pub(crate) fn bind(plan: Plan, device: &Device, options: BindOptions) -> Result<Self> {
        let (planned, arena) = (ByteSize(plan.planned_bytes()), ByteSize(plan.arena_bytes()));
        Self::reserve(plan, device, options).map_err(|error| match error {
            Error::OutOfMemory(why) => {
                let free = Machine::here().free().map_or(0, |free| free.bytes);
                Error::OutOfMemory(format!(
                    "{why}: the plan needs {planned}, of which {arena} is the arena, \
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
        let share = device.book(plan.sheet(), plan.budget())?;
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
        let (owner, places) = (plan.parts.id, plan.placement.places.clone());
        let poisoned = |program: usize, stage: usize| -> Vec<Span> {
            let born = outlines[program].scratch.iter().filter(|(_, live)| live.start == stage);
            let span = |buffer: usize| Span {
                owner,
                buffer,
                start: 0,
                bytes: places[buffer].bytes as usize,
            };
            born.filter(|_| poisons).map(|&(buffer, _)| span(buffer)).collect()
        };
        let executor = match device.gpu() {
            #[cfg(feature = "cuda")]
            Some(gpu) => {
                Executor::Cuda(CudaExecutor::new(&mut plan, device, gpu, &mut addresses, poisoned)?)
            }
            _ => {
                Executor::Cpu(CpuExecutor::new(std::mem::take(&mut plan.parts.programs), poisoned)?)
            }
        };
        let ledger = open_ledger(&plan);
        let mut pipeline = Self {
            executor,
            written,
            external: (0..places.len()).filter(|&buffer| places[buffer].is_external).collect(),
            #[cfg(feature = "cuda")]
            direct: Default::default(),
            running: vec![false; lanes],
            outlines,
            share: share.with_arena(&ledger),
            ledger,
            sheet: plan.sheet().clone(),
            pool: Pool::new(plan.parts.target.threads)?,
            isa: device.isa,
            map: HostMap { owner, buffers: plan.parts.buffers, places, addresses },
            _host: host,
        };
        pipeline.warm_up(plan.parts.constants, device)?;
        Ok(pipeline)
    }

    /// Runs everything, so that whatever loads lazily has loaded, and leaves buffers as promised.
    fn warm_up(&mut self, constants: Vec<(Span, Fill)>, _device: &Device) -> Result<()> {
        for (span, fill) in constants.into_iter().filter(|(span, _)| span.bytes > 0) {
            if self.map.region(span) == Region::Host {
                fill(self.write(0, Buf::new(span)))?;
            } else {
                let mut staging = crate::resident::passing_zeros::<u128>(span.bytes.div_ceil(16));
                let staging = &mut bytemuck::cast_slice_mut(&mut staging)[..span.bytes];
                fill(staging)?;
                self.upload(0, Buf::<u8>::new(span), staging)?;
            }
        }
        if !self.external.is_empty() {
            return Ok(());
        }
        self.run_everything()?;
        #[cfg(feature = "cuda")]
        if let Executor::Cuda(cuda) = &mut self.executor {
            cuda.record(_device)?;
            self.run_everything()?;
        }
        self.reset()
    }

    /// Waits for every lane, and zeroes all that lasts from run to run, apart from constants.
    pub(crate) fn reset(&mut self) -> Result<()> {
        (0..self.lanes()).try_for_each(|lane| self.wait(lane))?;
        for buffer in 0..self.map.buffers.len() {
            let Buffer { life, roles, bytes, .. } = self.map.buffers[buffer];
            let copies = match life {
                Life::PerLane => self.lanes(),
                Life::Persistent if !roles.is_constant => 1,
                _ => 0,
            };
            let span = Span { owner: self.map.owner, buffer, start: 0, bytes: bytes as usize };
            (0..copies).try_for_each(|lane| self.zero(lane, Buf::<u8>::new(span)))?;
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
}
