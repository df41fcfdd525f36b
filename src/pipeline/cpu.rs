//! Running programs on the CPU.

use super::command::Use;
use super::scope::{HostMap, slice_mut};
use super::stage::Routine;
use super::trace::{self, Activity};
use super::{Program, Scope, Stage, StageCost};
use crate::device::cpu::{Isa, Pool};
use crate::error::Result;
use crate::memory::arena::Span;

/// NaN as a float, and -1 as an integer.
pub(super) const POISON: u8 = 0xff;

struct Step {
    cost: StageCost,
    uses: Vec<Use>,
    /// Scratch that becomes live here.
    poisoned: Vec<Span>,
    routine: Routine,
}

pub(super) struct CpuExecutor {
    programs: Vec<Vec<Step>>,
}

impl CpuExecutor {
    /// `poisoned` gives, for a program and a stage, what to fill with rubbish before it.
    pub(super) fn new(
        programs: Vec<Vec<Stage>>,
        poisoned: impl Fn(usize, usize) -> Vec<Span>,
    ) -> Result<Self> {
        let prepare = |(program, stages): (usize, Vec<Stage>)| -> Result<Vec<Step>> {
            let steps = stages.into_iter().enumerate().map(|(index, stage)| {
                let routine = stage.cpu.expect("the planner checked for a CPU form")()?;
                Ok(Step {
                    cost: stage.cost,
                    uses: stage.uses,
                    poisoned: poisoned(program, index),
                    routine,
                })
            });
            steps.collect()
        };
        Ok(Self { programs: programs.into_iter().enumerate().map(prepare).collect::<Result<_>>()? })
    }

    /// # Safety
    /// Nothing else may touch the arena during the call.
    pub(super) unsafe fn run(&self, program: Program, map: &HostMap, pool: &Pool, isa: Isa) {
        for step in &self.programs[program.0] {
            for &span in &step.poisoned {
                // SAFETY: the caller's promise, and no scope is open between stages.
                unsafe { slice_mut::<u8>(map.range(0, span)) }.fill(POISON);
            }
            // SAFETY: the caller's promise. A routine cannot keep a loan past its scope.
            let scope = unsafe { Scope::new(map, 0, Some(&step.uses), pool, isa) };
            trace::timed_stage(Activity::Compute, step.cost, || (step.routine)(&scope));
        }
    }
}
