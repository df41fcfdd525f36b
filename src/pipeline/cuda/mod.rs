//! Running programs on CUDA: one stream for each lane, and one graph for each program in it.

mod ahead;
mod arena;
mod commands;
mod direct;
mod host;
mod marks;

use std::ops::Range;

pub use self::ahead::CompiledKernels;
use self::arena::GpuArena;
use self::commands::{Commands, Step};
pub(super) use self::direct::Queue;
use self::host::HostStages;
use self::marks::{Label, Marks};
use super::buffer::Life;
use super::cpu::POISON;
use super::{Command, Plan, Program, StageCost, branches, trace};
use crate::device::Device;
use crate::device::cuda::{Branching, Context, Event, Graph, Image, Stream};
use crate::error::Result;
use crate::memory::arena::{Addresses, Place, Span};
use crate::target::GpuProperties;

/// Part of a program, launched with one call.
struct Segment {
    steps: Range<usize>,
    /// A lone kernel starts sooner without a graph.
    graph: Option<Graph>,
    /// Whether it uses a buffer that lanes share and change.
    takes_turns: bool,
}

struct Recording {
    steps: Vec<Step>,
    /// What each step was prepared from, if external buffers give it new addresses in each run.
    commands: Vec<Command>,
    /// The steps of each stage.
    stages: Vec<Range<usize>>,
    /// The stages that each has to wait for, unless all take turns.
    predecessors: Vec<Vec<usize>>,
    segments: Vec<Segment>,
}

impl Recording {
    /// Records some steps, with branches where there are any and the driver can make them.
    fn capture(
        &mut self,
        steps: Range<usize>,
        commands: &Commands,
        stream: &Stream,
    ) -> Result<Graph> {
        stream.capture(|| {
            let Some(branching) = Branching::of(stream).filter(|_| !self.predecessors.is_empty())
            else {
                // SAFETY: a capture runs nothing.
                return unsafe { commands.enqueue(&mut self.steps[steps], stream) };
            };
            let (mut ends, mut start) = (Vec::<Vec<_>>::new(), steps.start);
            let mut follows_kernel = false;
            for (at, (stage, before)) in self.stages.iter().zip(&self.predecessors).enumerate() {
                // A stage's steps start with the fills that poison its scratch.
                let end = stage.end.clamp(start, steps.end);
                if !matches!(before[..], [only] if only + 1 == at) {
                    branching
                        .go_on_from(before.iter().flat_map(|&it| &ends[it]).copied().collect())?;
                    follows_kernel = false;
                }
                let own = &mut self.steps[start..end];
                // SAFETY: a capture runs nothing.
                unsafe { commands.enqueue_after(&mut follows_kernel, own, stream) }?;
                ends.push(branching.ends()?);
                start = end;
            }
            Ok(())
        })
    }
}

struct Lane {
    programs: Vec<Recording>,
    stream: Stream,
    /// The end of its latest turn.
    turn_over: Event,
    marks: Marks,
}

/// Fields drop in order: graphs, then what they use, then the context.
pub(super) struct CudaExecutor {
    lanes: Vec<Lane>,
    commands: Commands,
    arena: GpuArena,
    /// The lane that last took a turn.
    latest_turn: Option<usize>,
    host_stages: HostStages,
    context: Context,
}

impl CudaExecutor {
    /// Also gives the host the pinned region's addresses.
    pub(super) fn new(
        plan: &mut Plan,
        device: &Device,
        gpu: &GpuProperties,
        host: &mut Addresses,
        poisoned: impl Fn(usize, usize) -> Vec<Span>,
    ) -> Result<Self> {
        let has_context = device.adopted.is_some() || Context::is_active(gpu)?;
        let spare_bytes = if has_context { 0 } else { plan.bytes_for_compiling() };
        let images = Image::fetch(&plan.modules(), gpu.gpu().architecture, spare_bytes)?;
        let context = match device.adopted {
            // SAFETY: whoever made the device promised that the context outlives it.
            Some((context, _)) => unsafe { Context::adopt(context) }?,
            None => Context::limited(gpu, device.multiprocessors)?,
        };
        let _entered = context.enter()?;
        if !gpu.integrated {
            plan.check_free_on_card(context.memory_bytes()?.0)?;
        }
        let arena = GpuArena::reserve(&context, &plan.placement, plan.parts.lanes, host)?;
        let commands = Commands::new(&context, images)?;
        let mut executor = Self {
            lanes: Vec::new(),
            commands,
            arena,
            latest_turn: None,
            host_stages: HostStages::new(plan, host, device.isa)?,
            context: context.clone(),
        };
        for lane in 0..plan.parts.lanes {
            let programs = (0..plan.parts.programs.len())
                .map(|program| executor.prepare(plan, lane, program, &poisoned))
                .collect::<Result<_>>()?;
            let stream = Stream::new(&context, device.priority)?;
            executor.lanes.push(Lane {
                programs,
                stream,
                turn_over: Event::new(&context, false)?,
                marks: Marks::default(),
            });
        }
        executor.clear()?;
        Ok(executor)
    }

    fn prepare(
        &mut self,
        plan: &Plan,
        lane: usize,
        program: usize,
        poisoned: &impl Fn(usize, usize) -> Vec<Span>,
    ) -> Result<Recording> {
        let changes = |buffer: usize| {
            let buffer = &plan.parts.buffers[buffer];
            buffer.life == Life::Persistent && buffer.roles.is_written
        };
        let mut commands = Vec::new();
        let (mut steps, mut stages, mut first_turn) = (Vec::new(), Vec::new(), None);
        for (index, stage) in plan.parts.programs[program].iter().enumerate() {
            if plan.parts.lanes > 1 && stage.uses.iter().any(|claim| changes(claim.span.buffer)) {
                first_turn.get_or_insert(steps.len());
            }
            for span in poisoned(program, index) {
                let fill = Command::Fill { span, value: POISON };
                steps.push(self.commands.prepare(&fill, &self.arena, lane)?);
                commands.push(fill);
            }
            let start = steps.len();
            for command in &stage.cuda {
                steps.push(match command {
                    Command::Host => Step::Host(self.host_stages.call(program, index, lane)),
                    _ => self.commands.prepare(command, &self.arena, lane)?,
                });
                commands.push(command.clone());
            }
            stages.push(start..steps.len());
        }
        let split = first_turn.unwrap_or(steps.len());
        let segments = [(0..split, false), (split..steps.len(), true)]
            .into_iter()
            .filter(|(steps, _)| !steps.is_empty())
            .map(|(steps, takes_turns)| Segment { steps, graph: None, takes_turns })
            .collect();
        if !plan.placement.places.iter().any(|place| place.is_external) {
            commands = Vec::new();
        }
        let predecessors = branches::predecessors(&plan.parts.programs[program]);
        Ok(Recording { steps, commands, stages, predecessors, segments })
    }

    /// Records every program. Each has run once by now, so nothing is loaded during a capture.
    pub(super) fn record(&mut self, device: &Device) -> Result<()> {
        let _entered = self.context.enter()?;
        for Lane { programs, stream, .. } in &mut self.lanes {
            for recording in programs {
                for index in 0..recording.segments.len() {
                    let steps = recording.segments[index].steps.clone();
                    if !matches!(recording.steps[steps.clone()], [Step::Launch { .. }]) {
                        let graph = recording.capture(steps, &self.commands, stream)?;
                        recording.segments[index].graph = Some(graph);
                    }
                }
            }
            if let Some((_, lent)) = device.adopted {
                // SAFETY: whoever made the device promised that the stream outlives it.
                *stream = unsafe { Stream::adopt(&self.context, lent) };
            }
        }
        Ok(())
    }

    /// Zeroes the device region.
    fn clear(&self) -> Result<()> {
        self.arena.clear(&self.lanes[0].stream)
    }

    /// # Safety
    /// The host must not touch what the run uses of the lane's pinned memory until it is done.
    pub(super) unsafe fn submit(
        &mut self,
        lane: usize,
        program: Program,
        costs: &[StageCost],
    ) -> Result<()> {
        let _entered = self.context.enter()?;
        for index in 0..self.lanes[lane].programs[program.0].segments.len() {
            let takes_turns = self.lanes[lane].programs[program.0].segments[index].takes_turns;
            if let Some(before) = self.latest_turn.filter(|&before| takes_turns && before != lane) {
                self.lanes[lane].stream.follow(&self.lanes[before].turn_over)?;
            }
            let Lane { programs, stream, turn_over, marks } = &mut self.lanes[lane];
            let Recording { steps, stages, segments, .. } = &mut programs[program.0];
            // SAFETY: the caller's promise, and `drop` waits before the arena goes.
            unsafe {
                match &segments[index].graph {
                    // Events inside a graph cannot be timed before CUDA 11.1, so none is used.
                    _ if trace::is_on() => {
                        marks.mark(&self.context, stream, None)?;
                        segments[index].steps.clone().try_for_each(|step| {
                            self.commands.enqueue(&mut steps[step..=step], stream)?;
                            let label =
                                stages.iter().position(|stage| stage.contains(&step)).map(|at| {
                                    Label {
                                        stage: costs[at],
                                        command: step - stages[at].start,
                                        kind: steps[step].kind(),
                                    }
                                });
                            marks.mark(&self.context, stream, label)
                        })
                    }
                    Some(graph) => stream.launch(graph),
                    None => {
                        self.commands.enqueue(&mut steps[segments[index].steps.clone()], stream)
                    }
                }
            }?;
            if takes_turns {
                stream.record(turn_over)?;
                self.latest_turn = Some(lane);
            }
        }
        Ok(())
    }

    /// Queues a program on the caller's stream, after the run before. The lane then waits for it.
    /// External buffers move from run to run, so there is no graph.
    ///
    /// # Safety
    /// As for `submit`; and the external buffers and the stream must outlive the work.
    pub(super) unsafe fn submit_external(
        &mut self,
        lane: usize,
        program: Program,
        places: &[Place],
        stream: usize,
    ) -> Result<()> {
        let _entered = self.context.enter()?;
        self.arena.places.copy_from_slice(places);
        // SAFETY: the caller's promise.
        let theirs = unsafe { Stream::adopt(&self.context, stream) };
        if let Some(before) = self.latest_turn.replace(lane) {
            theirs.follow(&self.lanes[before].turn_over)?;
        }
        let Lane { programs, stream: ours, turn_over, .. } = &mut self.lanes[lane];
        let Recording { steps, commands, .. } = &mut programs[program.0];
        for (step, command) in steps.iter_mut().zip(commands) {
            step.relocate(command, &self.arena, lane);
        }
        // SAFETY: the caller's promise.
        unsafe { self.commands.enqueue(steps, &theirs) }?;
        theirs.record(turn_over)?;
        ours.follow(turn_over)
    }

    pub(super) fn wait(&self, lane: usize) -> Result<()> {
        let _entered = self.context.enter()?;
        self.lanes[lane].stream.wait()
    }

    /// Passes on the panic of a stage on the host, and moves an idle lane's timings to the trace.
    pub(super) fn conclude(&mut self, lane: usize) -> Result<()> {
        self.host_stages.resume_panic();
        if !trace::is_on() {
            return Ok(());
        }
        let _entered = self.context.enter()?;
        self.lanes[lane].marks.collect(lane)
    }

    pub(super) fn is_idle(&self, lane: usize) -> Result<bool> {
        let _entered = self.context.enter()?;
        self.lanes[lane].stream.is_idle()
    }

    /// Copies to device memory, and waits.
    pub(super) fn upload(&self, lane: usize, span: Span, bytes: &[u8]) -> Result<()> {
        let (_entered, stream) = (self.context.enter()?, &self.lanes[lane].stream);
        let to = self.arena.address(lane, Span { bytes: bytes.len(), ..span });
        // SAFETY: `address` checked the range, and the copy ends before the borrow does.
        unsafe { stream.upload(bytes.as_ptr().expose_provenance() as u64, to, bytes.len()) }?;
        stream.wait()
    }

    /// Copies from device memory, and waits.
    pub(super) fn download(&self, lane: usize, span: Span, bytes: &mut [u8]) -> Result<()> {
        let (_entered, stream) = (self.context.enter()?, &self.lanes[lane].stream);
        let from = self.arena.address(lane, Span { bytes: bytes.len(), ..span });
        // SAFETY: `address` checked the range, and the copy ends before the borrow does.
        unsafe {
            stream.download(from, bytes.as_mut_ptr().expose_provenance() as u64, bytes.len())
        }?;
        stream.wait()
    }

    /// Zeroes device memory, and waits.
    pub(super) fn zero(&self, lane: usize, span: Span) -> Result<()> {
        let (_entered, stream) = (self.context.enter()?, &self.lanes[lane].stream);
        // SAFETY: `address` checked the range.
        unsafe { stream.fill(self.arena.address(lane, span), 0, span.bytes) }?;
        stream.wait()
    }
}

impl Drop for CudaExecutor {
    fn drop(&mut self) {
        for lane in 0..self.lanes.len() {
            let _ = self.wait(lane);
        }
    }
}
