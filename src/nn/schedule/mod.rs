//! From a graph to the planner's buffers and stages.

mod chain;
mod fourier;
mod integer;
mod rebase;
mod storage;
mod weights;

pub(super) use self::chain::{Chain, Scaling, TILE_SIDE, tiled_axes};
pub(super) use self::storage::{Placed, SLACK, Scheduler};
pub(super) use self::weights::Packing;
use super::fault::{FAULT_ROWS, Sign};
use super::graph::{Buffer, Graph, Role, State, View, Work};
use super::{Cause, Fault, Options, Port, Precision, cpu, cuda};
use crate::error::{Result, invalid};
use crate::memory::Known;
use crate::pipeline::{BoundPlan, Buf, Planner};

/// What a fused operation and its stage take from the heap, for good.
const OP_BYTES: usize = 8 << 10;

/// A kernel that moves no more than this takes less time than its start, so a GPU runs neighbours of
/// that kind side by side. They cannot share their scratch, which the second limit bounds.
const SMALL_BYTES: usize = 192 << 10;
const BRANCHED_BYTES_MAX: usize = 1 << 20;
/// Ordering branches takes memory with the square of a program's stages.
const BRANCHED_STAGES_MAX: usize = 512;

/// Who reaches a model's inputs and outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ports {
    Host,
    /// The host, which can also read every operation's result after a run.
    Traced,
    /// Other stages of the same program, as f32.
    Stages,
    /// Other stages, in the model's own types.
    Tensors,
}

/// A model in a pipeline.
pub(crate) struct Network {
    /// Each with its values as f32.
    pub inputs: Vec<(Port, Buf<f32>)>,
    pub outputs: Vec<(Port, Buf<f32>)>,
    /// For each of those that the host exchanges in another type, the values that the stages use.
    /// Its f32 are then a copy.
    pub(super) typed_inputs: Vec<Option<Buf<u8>>>,
    pub(super) typed_outputs: Vec<Option<Buf<u8>>>,
    /// The length of each output that [varies](Port::varying_axis), in their order.
    pub lengths: Vec<Buf<i64>>,
    /// Each in its own type.
    pub(super) states: Vec<(Port, Buf<u8>)>,
    pub weight_bytes: usize,
    /// The node and the operator that each operation is known by.
    pub labels: Vec<(String, String)>,
    /// A word for each operation, in which it reports a [`Cause`]; then the rows of [`Sign`].
    pub(super) faults: Buf<u32>,
    /// Where each operation's result stays, if it is traced.
    pub(super) traces: Vec<(Placed, View)>,
    precision: Precision,
    /// For each operation, whether f16 can be to blame for a divisor of 0.
    follows_f16: Vec<bool>,
    /// Whether small operations may run side by side.
    may_branch: bool,
    /// The graph and its storage, which are held only until the stages are added.
    pending: Option<Box<(Graph, storage::Assignment)>>,
}

impl Network {
    pub(super) fn new(
        planner: &mut Planner,
        mut graph: Graph,
        options: &Options,
        ports: Ports,
    ) -> Result<Self> {
        if !planner.is_cuda() && ports != Ports::Traced {
            graph.slice_channels();
        }
        let mut assignment = storage::Assignment::new(&graph, options, ports == Ports::Traced)?;
        // Ports lie side by side, so that a GPU copies them all at once.
        let mut side =
            |all: &[(Port, usize)], name, for_host: fn(&mut Planner, _, _) -> Buf<f32>| {
                let bytes = |buffer: usize, len: usize| len * graph.buffers[buffer].element.bytes();
                let room = |(port, buffer): &(Port, usize)| {
                    bytes(*buffer, port.len() + SLACK).next_multiple_of(256) / size_of::<f32>()
                };
                let len = all.iter().map(room).sum();
                let mut rest = match ports {
                    Ports::Host => for_host(planner, name, len),
                    Ports::Traced => planner.mapped(name, len),
                    Ports::Stages | Ports::Tensors => planner.scratch_buf(name, len),
                };
                let place = |entry: &(Port, usize)| {
                    let (own, (port, buffer)) = (rest.slice(0..room(entry)), entry);
                    rest = rest.slice(room(entry)..rest.len());
                    let exact = Some(graph.buffers[*buffer].element).filter(|it| it.is_exact());
                    assignment.places[*buffer] = Some(Placed { exact, ..Placed::f32(own) });
                    if exact.is_none() {
                        return ((port.clone(), own.slice(0..port.len())), None);
                    }
                    let typed = own.cast::<u8>().slice(0..bytes(*buffer, port.len()));
                    let floats = if ports == Ports::Tensors { 0 } else { port.len() };
                    ((port.clone(), planner.host("model ports as f32", floats)), Some(typed))
                };
                all.iter().map(place).unzip()
            };
        let (inputs, typed_inputs) = side(&graph.inputs, "model inputs", Planner::reread_input_buf);
        let (outputs, typed_outputs) = side(&graph.outputs, "model outputs", Planner::output_buf);
        let mut own = |buffers: &[usize], reserve: &mut dyn FnMut(usize) -> Buf<u8>| {
            let Buffer { len, element, .. } = graph.buffers[buffers[0]];
            let buf = reserve(((len + SLACK) * element.bytes()).next_multiple_of(4));
            let exact = element.is_exact().then_some(element);
            let placed = Placed { exact, ..Placed::floats(buf, Precision::F32) };
            buffers.iter().for_each(|&buffer| assignment.provide(buffer, placed));
            buf.slice(0..len * element.bytes())
        };
        // The host reads a length in place, wherever the outputs go.
        let length = |buffer: &usize| {
            let buf = own(&[*buffer], &mut |bytes| match ports {
                Ports::Host | Ports::Traced => planner.mapped("model lengths", bytes),
                Ports::Stages | Ports::Tensors => planner.scratch_buf("model lengths", bytes),
            });
            buf.cast()
        };
        let lengths = graph.lengths.iter().map(length).collect();
        let state = |State { port, buffers }: &State| {
            (port.clone(), own(buffers, &mut |bytes| planner.persistent_buf("model state", bytes)))
        };
        let states = graph.states.iter().map(state).collect();
        Ok(Self {
            lengths,
            states,
            inputs,
            outputs,
            typed_inputs,
            typed_outputs,
            weight_bytes: 0,
            labels: graph.ops.iter().map(|op| graph.nodes[op.nodes[0]].clone()).collect(),
            faults: planner.mapped("model faults", FAULT_ROWS * graph.ops.len().max(1)),
            traces: Vec::new(),
            precision: options.precision,
            follows_f16: assignment.follows_f16(&graph),
            may_branch: planner.is_cuda() && matches!(ports, Ports::Host | Ports::Tensors),
            pending: Some(Box::new((graph, assignment))),
        })
    }

    pub(crate) fn input(&self, name: &str) -> Result<Buf<f32>> {
        Ok(self.inputs[find(&self.inputs, "input", name)?].1)
    }

    /// Has the operations report in `words`, which is on the device, where stages can read them.
    pub(in crate::nn) fn report_in(&mut self, words: Buf<u32>) {
        self.faults = words;
    }

    /// Says where a [parameter](Role::Parameter) lies, before the stages are added.
    pub(in crate::nn) fn provide(&mut self, buffer: usize, placed: Placed) {
        self.pending.as_mut().expect("no stage was added yet").1.provide(buffer, placed);
    }

    /// Adds the model to the latest program.
    pub(crate) fn add_stages(&mut self, planner: &mut Planner) {
        let (mut graph, assignment) = *self.pending.take().expect("stages are added once");
        let is_traced = assignment.is_traced;
        let is_trained = graph.buffers.iter().any(|buffer| matches!(buffer.role, Role::Parameter));
        let chains = chain::chains(&graph, planner.target(), !is_traced && !is_trained);
        let rebases = planner.is_cuda() && !is_traced && !is_trained;
        let bases =
            Vec::from_iter(chains.iter().map(|chain| match rebases && chain.ops.len() == 1 {
                true => rebase::rebase(&mut graph, chain.ops.start),
                false => rebase::Bases::new(),
            }));
        let mut scheduler = Scheduler::new(planner, &graph, assignment, self.faults);
        let may_branch = self.may_branch && !is_trained && chains.len() <= BRANCHED_STAGES_MAX;
        let mut branched_bytes = 0;
        for (chain, bases) in chains.iter().zip(bases) {
            scheduler.bases = bases;
            let add = if scheduler.planner.is_cuda() { cuda::stage } else { cpu::stage };
            let ops = &graph.ops[chain.ops.clone()];
            let (first, last) = (&ops[0], &ops[ops.len() - 1]);
            if graph.recomputing.binary_search(&chain.ops.start).is_ok() {
                scheduler.release(last.output.buffer);
            }
            let moved = first.reads().into_iter().chain([last.output.buffer]);
            let bytes = moved.map(|buffer| scheduler.bytes(buffer)).sum();
            let flops = ops.iter().fold(0, |sum, op| op.flops().saturating_add(sum));
            let stage = scheduler.fourier(first).unwrap_or_else(|| add(&mut scheduler, chain));
            let mut stage = stage.cost(flops, bytes);
            if let Some(count) = cuda::tensor_instructions(&scheduler, chain.ops.start, flops) {
                stage = stage.instructions(count, count);
            }
            let is_small =
                matches!(first.work, Work::Map(_) | Work::Reduce(_)) && bytes <= SMALL_BYTES;
            branched_bytes += bytes;
            let name = &self.labels[chain.ops.start].0;
            let add = |planner: &mut Planner| planner.model_stage(stage, name, ops.len());
            if may_branch && is_small && branched_bytes <= BRANCHED_BYTES_MAX {
                scheduler.planner.side_by_side(Some(self.faults), add);
            } else {
                add(scheduler.planner);
                branched_bytes = 0;
            }
            if is_traced {
                self.traces.push((scheduler.place(last.output.buffer), last.output.clone()));
            }
        }
        self.weight_bytes = scheduler.weight_bytes;
        // Weights are read one tensor at a time.
        let read = graph.ops.iter().flat_map(|op| op.reads());
        let tensors = read.filter_map(|buffer| graph.constant(buffer));
        let reading = tensors.map(|tensor| tensor.bytes_to_read()).max().unwrap_or(0);
        planner.account("model: loading", reading + graph.folded_bytes, Known::Bounded);
        planner.account("model: graph", graph.ops.len() * OP_BYTES, Known::Bounded);
    }

    /// The first fault of the lane's latest run, which must be over.
    pub(crate) fn fault(&self, pipeline: &BoundPlan, lane: usize) -> Option<Fault<'_>> {
        self.fault_in(pipeline.read(lane, self.faults))
    }

    /// Has a pipeline fail each unit in which this has a fault.
    pub(in crate::nn) fn check_each_unit(self, planner: &mut Planner) {
        planner.check_each_unit(self.faults, move |words| {
            self.fault_in(words).map_or(Ok(()), |fault| Err(fault.into()))
        });
    }

    fn fault_in(&self, words: &[u32]) -> Option<Fault<'_>> {
        let row = |index: usize| &words[index * (words.len() / FAULT_ROWS)..][..self.labels.len()];
        let reported = row(0).iter().zip(0..).find_map(|(&word, op)| Cause::of(word).zip(Some(op)));
        let (cause, op) = reported.or_else(|| {
            row(Sign::UnboundedResult as usize).iter().find(|word| **word != 0)?;
            let mut divisors = row(Sign::ZeroDivisor as usize).iter().zip(&self.follows_f16);
            let op = divisors.position(|(&word, &follows_f16)| word != 0 && follows_f16)?;
            Some((Cause::Underflow, op))
        })?;
        let (node, operator) = &self.labels[op];
        Some(Fault { slot: None, sample: None, node, operator, cause, precision: self.precision })
    }

    /// Comes before each run, since operations only ever set their words.
    pub(crate) fn forget_faults(&self, pipeline: &mut BoundPlan, lane: usize) {
        pipeline.write(lane, self.faults).fill(0);
    }
}

/// The place of a port among those of its kind.
pub(super) fn find(ports: &[(Port, Buf<f32>)], kind: &str, name: &str) -> Result<usize> {
    ports.iter().position(|(port, _)| port.name == name).ok_or_else(|| {
        let names: Vec<&String> = ports.iter().map(|(port, _)| &port.name).collect();
        invalid!("the model has no {kind} {name:?}: it has {names:?}")
    })
}
