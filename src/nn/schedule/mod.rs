//! From a graph to the planner's buffers and stages.

mod chain;
mod storage;
mod weights;

pub(super) use self::chain::{Chain, TILE_SIDE, has_tiles};
pub(super) use self::storage::{Placed, SLACK, Scheduler};
pub(super) use self::weights::Packing;
use super::graph::{Graph, View};
use super::{Cause, Fault, Options, Port, Precision, cpu, cuda};
use crate::error::{Result, invalid};
use crate::memory::Known;
use crate::pipeline::{BoundPlan, Buf, Planner};

/// What a fused operation and its stage take from the heap, for good.
const OP_BYTES: usize = 8 << 10;

/// Who reaches a model's inputs and outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ports {
    Host,
    /// The host, which can also read every operation's result after a run.
    Traced,
    /// Other stages of the same program.
    Stages,
}

/// A model in a pipeline.
pub(crate) struct Network {
    pub inputs: Vec<(Port, Buf<f32>)>,
    pub outputs: Vec<(Port, Buf<f32>)>,
    pub weight_bytes: usize,
    /// The node and the operator that each operation is known by.
    pub labels: Vec<(String, String)>,
    /// A word for each operation, in which it reports a [`Cause`].
    pub(super) faults: Buf<u32>,
    /// Where each operation's result stays, if it is traced.
    pub(super) traces: Vec<(Placed, View)>,
    precision: Precision,
    /// Until the stages are added.
    pending: Option<Box<(Graph, storage::Assignment)>>,
}

impl Network {
    pub(super) fn new(
        planner: &mut Planner,
        graph: Graph,
        options: &Options,
        ports: Ports,
    ) -> Result<Self> {
        let mut assignment = storage::Assignment::new(&graph, options, ports == Ports::Traced)?;
        // Ports lie side by side, so that a GPU copies them all at once.
        let mut side =
            |all: &[(Port, usize)], name, for_host: fn(&mut Planner, _, _) -> Buf<f32>| {
                let room = |port: &Port| (port.len() + SLACK).next_multiple_of(64);
                let len = all.iter().map(|(port, _)| room(port)).sum();
                let mut rest = match ports {
                    Ports::Host => for_host(planner, name, len),
                    Ports::Traced => planner.mapped(name, len),
                    Ports::Stages => planner.scratch_buf(name, len),
                };
                let place = |(port, buffer): &(Port, usize)| {
                    let own = rest.slice(0..room(port));
                    rest = rest.slice(room(port)..rest.len());
                    assignment.places[*buffer] = Some(Placed::f32(own, port.element));
                    (port.clone(), own.slice(0..port.len()))
                };
                all.iter().map(place).collect()
            };
        Ok(Self {
            inputs: side(&graph.inputs, "model inputs", Planner::input_buf),
            outputs: side(&graph.outputs, "model outputs", Planner::output_buf),
            weight_bytes: 0,
            labels: graph.ops.iter().map(|op| graph.nodes[op.nodes[0]].clone()).collect(),
            faults: planner.mapped("model faults", graph.ops.len().max(1)),
            traces: Vec::new(),
            precision: options.precision,
            pending: Some(Box::new((graph, assignment))),
        })
    }

    pub(crate) fn input(&self, name: &str) -> Result<Buf<f32>> {
        find(&self.inputs, "input", name)
    }

    pub(crate) fn output(&self, name: &str) -> Result<Buf<f32>> {
        find(&self.outputs, "output", name)
    }

    /// Adds the model to the latest program.
    pub(crate) fn add_stages(&mut self, planner: &mut Planner) {
        let (graph, assignment) = *self.pending.take().expect("stages are added once");
        let is_traced = assignment.is_traced;
        let chains = chain::chains(&graph, planner.target(), !is_traced);
        let mut scheduler = Scheduler::new(planner, &graph, assignment, self.faults);
        for chain in &chains {
            let add = if scheduler.planner.is_cuda() { cuda::stage } else { cpu::stage };
            let ops = &graph.ops[chain.ops.clone()];
            let (first, last) = (&ops[0], &ops[ops.len() - 1]);
            let moved = first.reads().into_iter().chain([last.output.buffer]);
            let bytes = moved.map(|buffer| scheduler.bytes(buffer)).sum();
            let flops = ops.iter().fold(0, |sum, op| op.flops().saturating_add(sum));
            let stage = add(&mut scheduler, chain).cost(flops, bytes);
            scheduler.planner.model_stage(stage, &self.labels[chain.ops.start].0, ops.len());
            if is_traced {
                self.traces.push((scheduler.place(last.output.buffer), last.output.clone()));
            }
        }
        self.weight_bytes = scheduler.weight_bytes;
        // Weights are read one tensor at a time.
        let tensors = (0..graph.buffers.len()).filter_map(|buffer| graph.constant(buffer));
        let reading = tensors.map(|tensor| tensor.bytes_to_read()).max().unwrap_or(0);
        planner.account("model: loading", reading + graph.folded_bytes, Known::Bounded);
        planner.account("model: graph", graph.ops.len() * OP_BYTES, Known::Bounded);
    }

    /// The first fault of the lane's latest run, which must be over.
    pub(crate) fn fault(&self, pipeline: &BoundPlan, lane: usize) -> Option<Fault<'_>> {
        let mut ops = pipeline.read(lane, self.faults).iter().zip(&self.labels);
        let (cause, (node, operator)) =
            ops.find_map(|(&word, op)| Cause::of(word).zip(Some(op)))?;
        Some(Fault { slot: None, sample: None, node, operator, cause, precision: self.precision })
    }

    /// Comes before each run, since operations only ever set their words.
    pub(crate) fn forget_faults(&self, pipeline: &mut BoundPlan, lane: usize) {
        pipeline.write(lane, self.faults).fill(0);
    }
}

fn find(ports: &[(Port, Buf<f32>)], kind: &str, name: &str) -> Result<Buf<f32>> {
    ports.iter().find(|(port, _)| port.name == name).map(|found| found.1).ok_or_else(|| {
        let names: Vec<&String> = ports.iter().map(|(port, _)| &port.name).collect();
        invalid!("the model has no {kind} {name:?}: it has {names:?}")
    })
}
