//! Collects a pipeline's buffers and stages. Reserves nothing.
//!
//! The buffers here are flat and unchecked, for the crate's own use. Tensors are in `compose`.

use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::Pod;

use super::branches::Branch;
use super::buffer::{Buffer, Fill, Life, Roles, Staging};
use super::{Buf, Command, Stage};
use crate::error::Result;
use crate::memory::arena::Span;
use crate::memory::{Known, Region, Sheet};
use crate::target::Target;

/// The most units in flight.
pub const LANES_MAX: usize = 16;

/// Past any machine's memory, and small enough that no sum of sizes overflows.
const BUFFER_BYTES_MAX: usize = 1 << 46;

/// One of a pipeline's lists of stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Program(pub(super) usize);

impl Program {
    /// Where stages go until [`Planner::next_program`].
    pub const FIRST: Self = Self(0);
}

/// Words that stages set when something goes wrong, and what says whether that fails their unit.
pub(super) struct UnitCheck {
    pub words: Buf<u32>,
    pub judge: Box<Judge>,
}

type Judge = dyn Fn(&[u32]) -> Result<()> + Send;

/// Collects tensors and stages, in the order in which they will run. It reserves nothing and needs
/// no GPU, so a laptop can plan for a board. The [module](super) has an example that also runs.
///
/// ```
/// use arenaphy::board::Board;
/// use arenaphy::ops::fft::Fft;
/// use arenaphy::pipeline::Planner;
/// use arenaphy::{Complex32, DeviceChoice};
///
/// let mut planner = Planner::new(&Board::load("orin-nano-8gb")?.target(DeviceChoice::Auto)?);
/// let samples = planner.input::<Complex32>("samples", &[8, 4096])?;
/// let spectra = planner.add(Fft::new(4096).with_batch(8), samples)?;
/// planner.output(spectra)?;
/// let plan = planner.finish()?;
/// assert!(plan.is_cuda() && plan.fits());
/// # Ok::<(), arenaphy::Error>(())
/// ```
pub struct Planner {
    /// Marks its handles, so that another planner's are refused.
    pub(super) id: u32,
    pub(super) target: Target,
    pub(super) lanes: usize,
    pub(super) buffers: Vec<Buffer>,
    pub(super) constants: Vec<(Span, Fill)>,
    pub(super) programs: Vec<Vec<Stage>>,
    pub(super) outside: Sheet,
    pub(super) unit_checks: Vec<UnitCheck>,
    /// What a model calls each of its stages.
    pub(super) nodes: Vec<String>,
}

impl Planner {
    /// Buffers of this name have their own line on the sheet.
    pub(crate) const WEIGHTS: &str = "weights";

    /// An empty pipeline for `target`, with one unit of work in flight.
    pub fn new(target: &Target) -> Self {
        static PLANNERS: AtomicU32 = AtomicU32::new(0);
        Self {
            id: PLANNERS.fetch_add(1, Ordering::Relaxed),
            target: target.clone(),
            lanes: 1,
            buffers: Vec::new(),
            constants: Vec::new(),
            programs: vec![Vec::new()],
            outside: Sheet::default(),
            unit_checks: Vec::new(),
            nodes: Vec::new(),
        }
    }

    /// Lets 1 to 16 units overlap on a GPU, each with its own inputs, outputs and scratch. A CPU
    /// runs one at a time.
    #[must_use]
    pub fn with_units_in_flight(self, units: usize) -> Self {
        Self { lanes: if self.is_cuda() { units.clamp(1, LANES_MAX) } else { 1 }, ..self }
    }

    /// For a waveform whose host decides each run from the one before. Call it before any buffer.
    pub(crate) fn run_one_unit_at_a_time(&mut self) {
        self.lanes = 1;
    }

    /// What it plans for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Whether its stages will run on a GPU.
    pub fn is_cuda(&self) -> bool {
        self.target.is_cuda()
    }

    /// The threads that share a stage's loops: scratch for each thread is this many times as long.
    pub fn threads(&self) -> usize {
        self.target.threads
    }

    pub(crate) fn lanes(&self) -> usize {
        self.lanes
    }

    /// Holds rubbish until a stage writes it, and gives up its bytes after its last use in a run.
    /// One that no stage uses costs nothing.
    pub(crate) fn scratch_buf<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.buffer(name, len, self.working_region(), Life::Scratch)
    }

    /// Starts zeroed, and lasts from run to run. Each lane has its own.
    pub(crate) fn per_lane_buf<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.buffer(name, len, self.working_region(), Life::PerLane)
    }

    /// Starts zeroed, and is the same for all lanes. From the first stage that uses it on, runs
    /// take turns in the order of their submission.
    pub(crate) fn persistent_buf<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.buffer(name, len, self.working_region(), Life::Persistent)
    }

    /// Filled at bind, from zeros, and only read after that.
    pub(crate) fn constant_buf<T: Pod>(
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

    /// A [`constant_buf`](Self::constant_buf) whose filling can fail, and then fails the bind.
    pub(crate) fn loaded<T: Pod>(&mut self, name: &'static str, len: usize, fill: Fill) -> Buf<T> {
        let buf = self.persistent_buf(name, len);
        self.buffers[buf.span().buffer].roles.is_constant = true;
        self.constants.push((buf.span(), fill));
        buf
    }

    /// A [`constant_buf`](Self::constant_buf) that is small enough to be computed while planning.
    pub(crate) fn table<T: Pod + Send>(&mut self, name: &'static str, values: Vec<T>) -> Buf<T> {
        self.constant_buf(name, values.len(), move |table| table.copy_from_slice(&values))
    }

    /// Written by the host before a run, and only read by stages. A GPU that does not map it
    /// uploads the part that the program uses.
    pub(crate) fn input_buf<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.port(name, len, Roles { is_input: true, ..Roles::default() })
    }

    /// An [`input_buf`](Self::input_buf) that kernels read more than once. Every GPU uploads it,
    /// because a Jetson's does not cache pinned memory.
    pub(crate) fn reread_input_buf<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.staged_port(name, len, Roles { is_input: true, ..Roles::default() }, self.is_cuda())
    }

    /// Written by stages, from rubbish, and read by the host after the run. A GPU that does not
    /// map it downloads the part that the program writes.
    pub(crate) fn output_buf<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.port(name, len, Roles { is_output: true, ..Roles::default() })
    }

    /// Reached in place by both the host and the stages, with no copy. For what a kernel reads or
    /// writes once, coalesced, and for results whose length varies. Each lane has its own.
    pub(crate) fn mapped<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        let region = if self.is_cuda() { Region::Pinned } else { Region::Host };
        self.buffer(name, len, region, Life::PerLane)
    }

    /// For the host's own work between runs. Starts zeroed, and is the same for all lanes.
    pub(crate) fn host<T: Pod>(&mut self, name: &'static str, len: usize) -> Buf<T> {
        self.buffer(name, len, Region::Host, Life::Persistent)
    }

    /// Puts memory that is outside the arena on the sheet.
    pub(crate) fn account(&mut self, name: &str, bytes: usize, known: Known) {
        self.outside.add(name, bytes as u64, known);
    }

    /// Adds a stage to the latest program. In a GPU's, one with no CUDA form runs on the host.
    pub(crate) fn stage(&mut self, stage: Stage) {
        let stage = self.adopt(stage);
        self.programs.last_mut().expect("there is always a program").push(stage);
    }

    /// Keeps only the form that will run, and notes what it writes.
    pub(super) fn adopt(&mut self, mut stage: Stage) -> Stage {
        if self.is_cuda() && !stage.cuda.is_empty() {
            stage.uses = stage.cuda.iter().flat_map(Command::uses).collect();
            stage.cpu = None;
        } else {
            assert!(stage.cpu.is_some(), "stage `{}` has no CPU form", stage.cost.name);
            stage.cuda.clear();
        }
        for claim in &stage.uses {
            assert!(claim.span.owner == self.id, "`{}` has another plan's buffer", stage.cost.name);
            self.buffers[claim.span.buffer].roles.is_written |= claim.writes;
        }
        stage
    }

    /// Adds a stage that does `count` of a model's operations, from the one of `node` on.
    #[cfg(any(test, feature = "nn"))]
    pub(crate) fn model_stage(&mut self, mut stage: Stage, node: &str, count: usize) {
        stage.cost.node = Some(self.nodes.len());
        self.nodes.push(if count > 1 { format!("{node} +{}", count - 1) } else { node.into() });
        self.stage(stage);
    }

    /// Lets a GPU run the stages that `add` adds in any order that their claims allow, at the price
    /// that none of their scratch shares bytes. Each may write its own words of `reports`.
    pub(crate) fn side_by_side(&mut self, reports: Option<Buf<u32>>, add: impl FnOnce(&mut Self)) {
        let program = self.programs.len() - 1;
        let first = self.programs[program].len();
        add(self);
        for stage in &mut self.programs[program][first..] {
            stage.branch = Some(Branch { reports: reports.map(|it| it.span().buffer) });
        }
    }

    /// Has a [`Pipeline`](super::Pipeline) give `words` to `judge` after each unit, and then zero them.
    #[cfg(feature = "nn")]
    pub(crate) fn check_each_unit(
        &mut self,
        words: Buf<u32>,
        judge: impl Fn(&[u32]) -> Result<()> + Send + 'static,
    ) {
        self.unit_checks.push(UnitCheck { words, judge: Box::new(judge) });
    }

    /// Starts another list of stages, which runs apart from the others and shares their scratch
    /// memory. The first exists already, and is returned while it is empty.
    pub fn next_program(&mut self) -> Program {
        if self.programs.last().is_some_and(|stages| !stages.is_empty()) {
            self.programs.push(Vec::new());
        }
        Program(self.programs.len() - 1)
    }

    pub(super) fn working_region(&self) -> Region {
        if self.is_cuda() { Region::Device } else { Region::Host }
    }

    fn port<T: Pod>(&mut self, name: &'static str, len: usize, roles: Roles) -> Buf<T> {
        self.staged_port(name, len, roles, self.is_cuda() && !self.target.mapped)
    }

    fn staged_port<T: Pod>(
        &mut self,
        name: &'static str,
        len: usize,
        roles: Roles,
        is_staged: bool,
    ) -> Buf<T> {
        let mut port = self.mapped(name, len);
        if is_staged {
            let (pinned, uploads, downloads) =
                (port.span().buffer, roles.is_input, roles.is_output);
            port = self.scratch_buf(name, len);
            self.buffers[port.span().buffer].staging = Some(Staging { pinned, uploads, downloads });
        }
        self.buffers[port.span().buffer].roles = roles;
        port
    }

    pub(super) fn buffer<T>(
        &mut self,
        name: &'static str,
        len: usize,
        region: Region,
        life: Life,
    ) -> Buf<T> {
        let bytes = len.min(BUFFER_BYTES_MAX / size_of::<T>()) * size_of::<T>();
        self.buffers.push(Buffer {
            name,
            bytes: bytes as u64,
            region,
            life,
            staging: None,
            roles: Roles::default(),
            alignment: 1,
        });
        Buf::new(Span { owner: self.id, buffer: self.buffers.len() - 1, start: 0, bytes })
    }
}
