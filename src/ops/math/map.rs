//! A pass that computes one formula at each position.

use std::any::Any;

use super::cpu::{BLOCK, Memory, Routine};
use super::cuda;
use super::formula::Formula;
use super::traffic::Traffic;
use crate::pipeline::{AnyTensor, DType, Fusible, Launch, Planner, Stage, kernel_source};

const BLOCK_THREADS: usize = 256;
/// The values that a GPU's thread has in flight.
const HELD: usize = 4;
/// This many positions go to a CPU's thread at a time.
pub(super) const TASK_LEN: usize = 16 * BLOCK;

#[derive(Clone)]
pub(crate) struct Map {
    pub name: &'static str,
    pub formula: Formula,
    /// It is contiguous.
    pub output: AnyTensor,
}

impl Map {
    pub(super) fn stage(self, planner: &mut Planner) -> Stage {
        let (traffic, count) =
            (Traffic::in_place(&[&self.formula], self.output), self.output.values());
        let stage = traffic.stage(self.name, self.formula.operations() * count);
        if planner.is_cuda() {
            let launch = Launch::new(kernel_source!("ops/math_map.cu"), "math_map")
                .define("THREADS", BLOCK_THREADS)
                .define("HELD", HELD)
                .define("FORMULA", cuda::statements(&self.formula, &traffic))
                .grid([count.div_ceil(BLOCK_THREADS * HELD)])
                .block([BLOCK_THREADS]);
            return stage
                .cuda(cuda::with_arrays(launch, &traffic).value(count as u32))
                .fusible(self);
        }
        let routine = Routine::new(&self.formula, &traffic);
        let threads = planner.threads().min(count.div_ceil(TASK_LEN));
        let registers = planner.scratch_buf("arithmetic scratch", routine.registers * threads);
        stage.writes(registers).fusible(self).cpu(move |scope| {
            let memory = Memory::new(scope, &traffic);
            let states = scope.write(registers).chunks_exact_mut(routine.registers);
            scope.for_each_with(states, (0..count).step_by(TASK_LEN), |registers, first| {
                let positions = first..count.min(first + TASK_LEN);
                // SAFETY: no other task has these positions.
                unsafe { routine.write(&memory, positions, &[], registers) };
            });
        })
    }

    /// This, and then `next`, without the tensor between them.
    pub(crate) fn then(&self, next: &Self) -> Option<Self> {
        Some(Self { formula: self.feed(&next.formula)?, ..*next })
    }

    /// Moves its work into the formula that reads its output. `None` if that would repeat the work.
    pub(crate) fn feed_one_of(&self, mut formulas: Vec<&mut Formula>) -> Option<()> {
        formulas.retain(|formula| formula.reads(&self.output));
        let [reader] = &mut formulas[..] else { return None };
        **reader = self.feed(reader)?;
        Some(())
    }

    /// A formula that computes what `next` would read of this one's output.
    pub(crate) fn feed(&self, next: &Formula) -> Option<Formula> {
        // Storing any other type would change the values.
        let is_float = matches!(self.output.dtype(), DType::F32 | DType::Cf32);
        self.formula.then(&self.output, next).filter(|_| is_float)
    }
}

impl Fusible for Map {
    fn output(&self) -> AnyTensor {
        self.output
    }

    fn fuse(first: &dyn Any, second: &dyn Any, planner: &mut Planner) -> Option<Stage> {
        Some(first.downcast_ref::<Self>()?.then(second.downcast_ref()?)?.stage(planner))
    }
}
