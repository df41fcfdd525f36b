//! Keeping a pipeline's ledger.

use std::ops::Range;

use super::BoundPlan;
use crate::memory::{Entry, Ledger, Region};
use crate::pipeline::buffer::Life;
use crate::pipeline::placement::lifetimes;
use crate::pipeline::{Plan, Program, Stage, StageCost};

/// What the ledger needs to know of a program.
pub(super) struct Outline {
    pub costs: Vec<StageCost>,
    /// Over all stages. A stage on the CPU counts as one.
    pub commands: usize,
    /// Its scratch, each with the stages during which it is live.
    pub scratch: Vec<(usize, Range<usize>)>,
}

impl BoundPlan {
    /// Enters a run's scratch in the ledger, as if all running lanes were at the same stage.
    pub(super) fn book(&mut self, program: Program) {
        let running = self.running.iter().filter(|&&running| running).count() as u64;
        let Outline { costs, scratch, .. } = &self.outlines[program.0];
        let entry = |&(buffer, _): &(usize, Range<usize>)| {
            let buffer = &self.map.buffers[buffer];
            Entry { owner: buffer.name, region: buffer.region, bytes: buffer.bytes * running }
        };
        let lasting = Region::ALL.map(|region| self.ledger.usage(region).allocated_bytes);
        for stage in 0..costs.len() {
            for born in scratch.iter().filter(|(_, live)| live.start == stage).map(entry) {
                self.ledger.acquire(born);
                let in_use = self.ledger.usage(born.region).allocated_bytes;
                self.share.meter.note_scratch(born.region, in_use - lasting[born.region as usize]);
            }
            for dead in scratch.iter().filter(|(_, live)| live.end == stage + 1) {
                self.ledger.release(entry(dead));
            }
        }
    }
}

pub(super) fn outlines(plan: &Plan) -> Vec<Outline> {
    let buffers = plan.parts.buffers.iter().enumerate();
    let scratch = buffers.filter(|(_, buffer)| buffer.life == Life::Scratch);
    let outline = |stages: &Vec<Stage>| Outline {
        costs: stages.iter().map(|stage| stage.cost).collect(),
        commands: stages.iter().map(|stage| stage.cuda.len().max(1)).sum(),
        scratch: {
            let mut lifetimes = lifetimes(plan.parts.buffers.len(), stages);
            scratch.clone().filter_map(|(at, _)| Some((at, lifetimes[at].take()?))).collect()
        },
    };
    plan.parts.programs.iter().map(outline).collect()
}

pub(super) fn open_ledger(plan: &Plan) -> Box<Ledger> {
    let mut ledger = Box::<Ledger>::default();
    for region in Region::ALL {
        ledger.reserve(region, plan.region_bytes(region));
    }
    for buffer in plan.parts.buffers.iter().filter(|buffer| {
        matches!(buffer.life, Life::PerLane | Life::Persistent) && buffer.bytes > 0
    }) {
        let copies = if buffer.life == Life::PerLane { plan.parts.lanes as u64 } else { 1 };
        ledger.acquire(Entry {
            owner: buffer.name,
            region: buffer.region,
            bytes: buffer.bytes * copies,
        });
    }
    ledger
}
