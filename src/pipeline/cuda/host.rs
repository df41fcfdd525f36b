//! Stages with no CUDA form: the driver calls their closures from inside the graph.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};

use crate::device::cpu::{Isa, Pool};
use crate::device::cuda::Stream;
use crate::error::Result;
use crate::lock::lock;
use crate::memory::arena::Addresses;
use crate::pipeline::command::Use;
use crate::pipeline::scope::HostMap;
use crate::pipeline::stage::Routine;
use crate::pipeline::{Plan, Scope};

/// What all of a pipeline's calls have in common.
struct Common {
    map: HostMap,
    pool: Pool,
    isa: Isa,
    /// A panic must not unwind into the driver, so it is kept for the thread that waits.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

struct HostStage {
    /// Locked, because the driver may make two lanes' calls at once.
    routine: Mutex<Routine>,
    uses: Vec<Use>,
}

#[derive(Default)]
pub(super) struct HostStages {
    common: Option<Arc<Common>>,
    /// By their program and their place in it.
    stages: HashMap<(usize, usize), Arc<HostStage>>,
}

/// One stage in one lane.
pub(in crate::pipeline) struct HostCall {
    common: Arc<Common>,
    stage: Arc<HostStage>,
    lane: usize,
}

impl HostStages {
    /// Takes the closures out of the plan.
    pub(super) fn new(plan: &mut Plan, addresses: &Addresses, isa: Isa) -> Result<Self> {
        let mut stages = HashMap::new();
        for (program, steps) in plan.parts.programs.iter_mut().enumerate() {
            for (index, stage) in steps.iter_mut().enumerate() {
                let Some(prepare) = stage.cpu.take() else { continue };
                let stage = HostStage { routine: prepare()?.into(), uses: stage.uses.clone() };
                stages.insert((program, index), Arc::new(stage));
            }
        }
        if stages.is_empty() {
            return Ok(Self::default());
        }
        let map = HostMap {
            owner: plan.parts.id,
            buffers: plan.parts.buffers.clone(),
            places: plan.placement.places.clone(),
            addresses: addresses.clone(),
        };
        let common = Common { map, pool: Pool::new(1)?, isa, panic: Mutex::default() };
        Ok(Self { common: Some(common.into()), stages })
    }

    pub(super) fn call(&self, program: usize, index: usize, lane: usize) -> Box<HostCall> {
        let common = self.common.clone().expect("there is a stage on the host");
        Box::new(HostCall { common, stage: self.stages[&(program, index)].clone(), lane })
    }

    pub(super) fn resume_panic(&self) {
        if let Some(panic) = self.common.as_ref().and_then(|common| lock(&common.panic).take()) {
            resume_unwind(panic);
        }
    }
}

impl HostCall {
    /// # Safety
    /// `self` and the arena must outlive the work, and the host must leave the lane's pinned memory
    /// alone until it is done.
    pub(super) unsafe fn enqueue(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise is what `run` needs.
        unsafe { stream.call(Self::run, std::ptr::from_ref(self).cast_mut().cast()) }
    }

    /// # Safety
    /// `call` must point to a `HostCall`, as `enqueue` requires it.
    unsafe extern "C" fn run(call: *mut c_void) {
        // SAFETY: the caller's promise.
        let Self { common, stage, lane } = unsafe { &*call.cast::<Self>() };
        let Common { map, pool, isa, panic } = &**common;
        // SAFETY: the stage's buffers are its lane's pinned memory, and that lane's stream waits.
        let scope = unsafe { Scope::new(map, *lane, Some(&stage.uses), pool, *isa) };
        if let Err(cause) = catch_unwind(AssertUnwindSafe(|| lock(&stage.routine)(&scope))) {
            lock(panic).get_or_insert(cause);
        }
    }
}
