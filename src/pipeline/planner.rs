//! Collects a pipeline's buffers and stages. Reserves nothing.

use bytemuck::Pod;

use super::{Buf, Command, Plan, Stage};
use crate::device::Target;
use crate::error::Result;
use crate::memory::arena::Span;
use crate::memory::{Known, Region, Sheet};

/// The most units in flight.
pub(crate) const LANES_MAX: usize = 16;

/// Past any machine's memory, and small enough that no sum of sizes overflows.
const BUFFER_BYTES_MAX: usize = 1 << 46;

/// One of a pipeline's lists of stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Program(pub(super) usize);

impl Program {
    /// Where stages go until [`Planner::next_program`].
    pub(crate) const FIRST: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    /// From the first stage of a run that uses it to the last.
    Transient,
    /// For good, in each lane.
    Kept,
    /// For good, once for all lanes.
    Shared,
    /// The caller's, for one run.
    Lent,
}

/// The pinned buffer that a device buffer is copied from or to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Twin {
    Source(usize),
    Destination(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Buffer {
    pub name: &'static str,
    pub bytes: u64,
    pub region: Region,
    pub life: Life,
    pub twin: Option<Twin>,
}

/// Fills a constant at bind.
pub(crate) type Fill = Box<dyn FnOnce(&mut [u8]) -> Result<()> + Send>;

pub(crate) struct Planner {
    pub(super) target: Target,
    pub(super) lanes: usize,
    pub(super) buffers: Vec<Buffer>,
    pub(super) constants: Vec<(Span, Fill)>,
    pub(super) programs: Vec<Vec<Stage>>,
    pub(super) outside: Sheet,
    /// What a model calls each of its stages.
    #[cfg_attr(
        not(feature = "cli"),
        allow(dead_code, reason = "only the command line shows them")
    )]
    pub(super) nodes: Vec<String>,
}

impl Planner {
    /// Buffers of this name have their own line on the sheet.
    pub(crate) const WEIGHTS: &str = "weights";

    /// A CPU runs one unit at a time, so it gets one lane whatever `lanes` says.
    pub(crate) fn new(target: &Target, lanes: usize) -> Self {
        Self {
            target: target.clone(),
            lanes: if target.is_cuda() { lanes.clamp(1, LANES_MAX) } else { 1 },
            buffers: Vec::new(),
            constants: Vec::new(),
            programs: vec![Vec::new()],
            outside: Sheet::default(),
            nodes: Vec::new(),
        }
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn is_cuda(&self) -> bool {
        self.target.is_cuda()
    }

    pub(crate) fn threads(&self) -> usize {
        self.target.threads
    }

    pub(crate) fn lanes(&self) -> usize {
        self.lanes
    }

    /// Holds rubbish until a stage writes it, and gives up its bytes after its last use in a run.
    /// One that no stage uses costs nothing.
    pub(crate) fn transient<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.add(name, len, self.working_region(), Life::Transient)
    }

    /// Starts zeroed, and lasts from run to run. Each lane has its own.
    pub(crate) fn kept<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.add(name, len, self.working_region(), Life::Kept)
    }

    /// Starts zeroed, and is the same for all lanes. From the first stage that uses it on, runs
    /// take turns in the order of their submission.
    pub(crate) fn shared<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.add(name, len, self.working_region(), Life::Shared)
    }

    /// Outside the arena: each run is told where. Such a pipeline has one lane and one program, and
    /// runs only by [`submit_lent`](super::Pipeline::submit_lent).
    pub(crate) fn lent<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.add(name, len, self.working_region(), Life::Lent)
    }

    /// Filled at bind, from zeros, and only read after that.
    pub(crate) fn constant<T: Pod>(
        &mut self,
        name: &'static str,
        len: usize,
        fill: impl FnOnce(&mut [T]) + Send + 'static,
    ) -> Buf<T> {
        let fill = |bytes: &mut [u8]| {
            fill(bytemuck::cast_slice_mut(bytes));
            Ok(())
        };
        self.loaded(name, len, Box::new(fill))
    }

    /// A [`constant`](Self::constant) whose filling can fail, and then fails the bind.
    pub(crate) fn loaded<T: Pod>(&mut self, name: &'static str, len: usize, fill: Fill) -> Buf<T> {
        let buf = self.shared(name, len);
        self.constants.push((buf.span(), fill));
        buf
    }

    /// A [`constant`](Self::constant) that is small enough to be computed while planning.
    pub(crate) fn table<T: Pod + Send>(&mut self, name: &'static str, values: Vec<T>) -> Buf<T> {
        self.constant(name, values.len(), move |table| table.copy_from_slice(&values))
    }

    /// Written by the host before a run, and only read by stages. A GPU that does not map it
    /// uploads the part that the program uses.
    pub(crate) fn input<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.port(name, len, Twin::Source)
    }

    /// Written by stages, from rubbish, and read by the host after the run. A GPU that does not
    /// map it downloads the part that the program writes.
    pub(crate) fn output<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.port(name, len, Twin::Destination)
    }

    /// Reached in place by both the host and the stages, with no copy. For what a kernel reads or
    /// writes once, coalesced, and for results whose length varies. Each lane has its own.
    pub(crate) fn mapped<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        let region = if self.is_cuda() { Region::Pinned } else { Region::Host };
        self.add(name, len, region, Life::Kept)
    }

    /// For the host's own work between runs. Starts zeroed, and is the same for all lanes.
    pub(crate) fn host<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.add(name, len, Region::Host, Life::Shared)
    }

    /// Puts memory that is outside the arena on the sheet.
    pub(crate) fn account(&mut self, name: &str, bytes: usize, known: Known) {
        self.outside.add(name, bytes as u64, known);
    }

    /// Adds a stage to the latest program.
    pub(crate) fn stage(&mut self, mut stage: Stage) {
        if self.is_cuda() {
            assert!(!stage.cuda.is_empty(), "stage `{}` has no CUDA form", stage.cost.name);
            stage.uses = stage.cuda.iter().flat_map(Command::uses).collect();
            stage.cpu = None;
        } else {
            assert!(stage.cpu.is_some(), "stage `{}` has no CPU form", stage.cost.name);
            stage.cuda.clear();
        }
        self.programs.last_mut().expect("there is always a program").push(stage);
    }

    /// Adds a stage that does `count` of a model's operations, from the one of `node` on.
    #[cfg(any(test, feature = "nn"))]
    pub(crate) fn model_stage(&mut self, mut stage: Stage, node: &str, count: usize) {
        stage.cost.node = Some(self.nodes.len());
        self.nodes.push(if count > 1 { format!("{node} +{}", count - 1) } else { node.into() });
        self.stage(stage);
    }

    /// Starts another program. The first exists already, and is returned while it is empty.
    pub(crate) fn next_program(&mut self) -> Program {
        if self.programs.last().is_some_and(|stages| !stages.is_empty()) {
            self.programs.push(Vec::new());
        }
        Program(self.programs.len() - 1)
    }

    /// Lays the buffers out and draws up the sheet. A plan over its budget is still a plan.
    pub(crate) fn finish(self) -> Result<Plan> {
        Plan::new(self)
    }

    fn working_region(&self) -> Region {
        if self.is_cuda() { Region::Device } else { Region::Host }
    }

    fn port<T: Pod>(&mut self, name: &'static str, len: usize, twin: fn(usize) -> Twin) -> Buf<T> {
        let host_side = self.mapped(name, len);
        if !self.is_cuda() || self.target.mapped {
            return host_side;
        }
        let device_side = self.transient::<T>(name, len);
        self.buffers[device_side.span().buffer].twin = Some(twin(host_side.span().buffer));
        device_side
    }

    fn add<T>(&mut self, name: &'static str, len: usize, region: Region, life: Life) -> Buf<T> {
        let bytes = len.min(BUFFER_BYTES_MAX / size_of::<T>()) * size_of::<T>();
        self.buffers.push(Buffer { name, bytes: bytes as u64, region, life, twin: None });
        Buf::new(Span { buffer: self.buffers.len() - 1, start: 0, bytes })
    }
}
