//! FFTs along rows, and the arithmetic before, between and after them, in one pass over memory.

use std::any::Any;
use std::ops::Range;

use num_complex::Complex32;

use super::block::ROW_BLOCK_THREADS;
use super::cpu::finish_rows;
use super::{Direction, Fft, RowFft, RowPlan, block_fft_threads};
use crate::error::Result;
use crate::ops::math::cpu::{Memory, Register, Routine};
use crate::ops::math::cuda::{literal, statements, with_arrays};
use crate::ops::math::formula::Formula;
use crate::ops::math::map::Map;
use crate::ops::math::traffic::Traffic;
use crate::pipeline::{AnyTensor, DType, Fusible, Launch, Planner, Stage, Tensor, kernel_source};

/// A longer row does not stay in a CPU's cache, so its arithmetic is better shared among threads.
const FUSED_LEN_MAX: usize = 1 << 16;
/// A kernel repeats each formula for all the values that a thread holds, so these bound its size.
const TRANSFORMS_MAX: usize = 4;
const OPERATIONS_MAX: usize = 64;
const LOADS_MAX: usize = 8;
/// About this many values go to a CPU's thread at a time.
const TASK_LEN: usize = 2048;

#[derive(Clone)]
struct Transform {
    plan: RowPlan,
    direction: Direction,
    factor: f32,
}

#[derive(Clone)]
pub(super) struct Chain {
    len: usize,
    /// Each transform, with the formula that comes before it.
    links: Vec<(Formula, Transform)>,
    last: Map,
}

impl Chain {
    /// A lone transform of one dimension. On a GPU it must have a kernel of our own.
    pub(super) fn new(
        fft: &Fft,
        planner: &mut Planner,
        input: Tensor<Complex32>,
        output: Tensor<Complex32>,
    ) -> Self {
        let (len, direction) = (fft.columns, fft.direction);
        let plan = RowPlan::new(planner, len, direction);
        let transform = Transform { plan, direction, factor: fft.factor(direction) };
        let last = Map { name: "fft", formula: Formula::unchanged(), output: output.into() };
        Self { len, links: vec![(Formula::of(input.into()), transform)], last }
    }

    fn formulas(&self) -> Vec<&Formula> {
        self.links.iter().map(|link| &link.0).chain([&self.last.formula]).collect()
    }

    fn operations(&self) -> usize {
        self.formulas().into_iter().map(Formula::operations).sum()
    }

    pub(super) fn stage(self, planner: &mut Planner) -> Stage {
        let traffic = Traffic::in_place(&self.formulas(), self.last.output);
        let passes = self.len.next_power_of_two().ilog2() as usize * self.links.len();
        let flops = (5 * passes + self.operations()) * self.last.output.values();
        let stage = traffic.stage(self.last.name, flops);
        let stage = match planner.is_cuda() {
            true => stage.cuda(self.launch(&traffic)),
            false => self.with_routine(stage, traffic, planner),
        };
        stage.fusible(self)
    }

    fn launch(&self, traffic: &Traffic) -> Launch {
        let mut steps = String::new();
        for (formula, transform) in &self.links {
            let way = if transform.direction == Direction::Forward { "forward" } else { "inverse" };
            let (formula, factor) = (statements(formula, traffic), literal(transform.factor));
            steps += &format!("APPLY({formula}) TRANSFORM({way}, {factor}) ");
        }
        steps += &format!("APPLY({})", statements(&self.last.formula, traffic));
        let threads = block_fft_threads(self.len).expect("only such lengths make a chain");
        let (together, rows) =
            (ROW_BLOCK_THREADS.div_ceil(threads), self.last.output.values() / self.len);
        let launch = Launch::new(kernel_source!("ops/fft_chain.cu"), "fft_chain")
            .define("POINTS", self.len)
            .define("TOGETHER", together)
            .define("STEPS", steps)
            .grid([rows.div_ceil(together)])
            .block([threads, together]);
        with_arrays(launch, traffic).value(rows as u32)
    }

    fn with_routine(&self, stage: Stage, traffic: Traffic, planner: &mut Planner) -> Stage {
        let (formulas, count) = (self.formulas(), self.last.output.values());
        let mut later_loads = formulas[1..].iter().flat_map(|formula| formula.loads());
        let works_in_output = self.last.output.dtype() == DType::Cf32
            && !later_loads.any(|load| traffic.may_replace(load));
        let routine =
            |formula: &Formula| (!formula.is_unchanged()).then(|| Routine::new(formula, &traffic));
        let rows = Rows {
            len: self.len,
            first: Routine::new(formulas[0], &traffic),
            later: formulas[1..].iter().map(|formula| routine(formula)).collect(),
            copy: Routine::new(&Formula::unchanged(), &traffic),
            factors: self.links.iter().map(|link| link.1.factor).collect(),
        };
        let task_len = count.min(TASK_LEN.div_ceil(self.len) * self.len);
        let threads = planner.threads().min(count.div_ceil(task_len));
        let aside_len = if works_in_output { 0 } else { task_len };
        let room_len = aside_len + RowPlan::scratch_len(self.len);
        let routines = rows.later.iter().flatten().chain([&rows.first]);
        let each = routines.fold(rows.copy.registers, |most, routine| most.max(routine.registers));
        let rooms = planner.scratch_buf::<Complex32>("FFT scratch", room_len * threads);
        let registers = planner.scratch_buf::<Register>("arithmetic scratch", each * threads);

        let plans = Vec::from_iter(self.links.iter().map(|link| link.1.plan.clone()));
        let prepare = move || plans.iter().map(RowPlan::build).collect::<Result<Vec<_>>>();
        stage.writes(rooms).writes(registers).cpu_with(prepare, move |ffts, scope| {
            let memory = Memory::new(scope, &traffic);
            let rooms = scope.write(rooms).chunks_exact_mut(room_len);
            let states = rooms.zip(scope.write(registers).chunks_exact_mut(each));
            scope.for_each_with(states, (0..count).step_by(task_len), |state, first| {
                let (aside, scratch) = state.0.split_at_mut(aside_len);
                let positions = first..count.min(first + task_len);
                // SAFETY: no other task has these rows, and `works_in_output` allows for `aside`.
                unsafe { rows.run(ffts, &memory, positions, aside, scratch, state.1) };
            });
        })
    }

    /// This chain and then `next`, if only the first formula of that reads what this one makes.
    fn then(&self, next: &Self) -> Option<Self> {
        let is_read_later = next.formulas()[1..].iter().any(|it| it.reads(&self.last.output));
        if self.len != next.len || is_read_later {
            return None;
        }
        let mut both = next.clone();
        both.links[0].0 = self.last.feed(&next.links[0].0)?;
        both.links.splice(..0, self.links.iter().cloned());
        Some(both)
    }
}

impl Fusible for Chain {
    fn output(&self) -> AnyTensor {
        self.last.output
    }

    fn fuse(first: &dyn Any, second: &dyn Any, planner: &mut Planner) -> Option<Stage> {
        let mut both = match (first.downcast_ref::<Self>(), second.downcast_ref::<Self>()) {
            (Some(first), Some(second)) => first.then(second)?,
            (Some(chain), None) => {
                Self { last: chain.last.then(second.downcast_ref()?)?, ..chain.clone() }
            }
            (None, chain) => {
                let (map, mut chain) = (first.downcast_ref::<Map>()?, chain?.clone());
                let formulas = chain.links.iter_mut().map(|link| &mut link.0);
                map.feed_one_of(formulas.chain([&mut chain.last.formula]).collect())?;
                chain
            }
        };
        both.last.name = "fused fft";
        let loads: usize = both.formulas().iter().map(|formula| formula.loads().len()).sum();
        let fits = both.len <= FUSED_LEN_MAX
            && both.links.len() <= TRANSFORMS_MAX
            && both.operations() <= OPERATIONS_MAX
            && loads <= LOADS_MAX;
        fits.then(|| both.stage(planner))
    }
}

/// A chain, ready for a CPU.
struct Rows {
    len: usize,
    first: Routine,
    /// What follows each transform, unless that is nothing.
    later: Vec<Option<Routine>>,
    copy: Routine,
    factors: Vec<f32>,
}

impl Rows {
    /// Computes whole rows in `aside`, or in the output itself if that is empty.
    ///
    /// # Safety
    /// Nothing else may use these positions of the output. With nothing aside, the output must be
    /// complex floats, and only the first formula may have an input there.
    unsafe fn run(
        &self,
        ffts: &[RowFft],
        memory: &Memory<'_>,
        positions: Range<usize>,
        aside: &mut [Complex32],
        scratch: &mut [Complex32],
        registers: &mut [Register],
    ) {
        let works_in_output = aside.is_empty();
        // SAFETY: the caller's promise. The output is taken only once the first formula is done.
        unsafe {
            let rows: &mut [Complex32] = if works_in_output {
                self.first.write(memory, positions.clone(), &[], registers);
                bytemuck::cast_slice_mut(memory.output(positions.clone()))
            } else {
                let rows = &mut aside[..positions.len()];
                self.first.update(memory, positions.start, rows, registers);
                rows
            };
            for (link, fft) in ffts.iter().enumerate() {
                fft.run(rows, scratch);
                finish_rows(memory.isa, rows, self.len, Direction::Forward, self.factors[link]);
                let routine = self.later[link].as_ref();
                if link + 1 == ffts.len() && !works_in_output {
                    routine.unwrap_or(&self.copy).write(memory, positions.clone(), rows, registers);
                } else if let Some(routine) = routine {
                    routine.update(memory, positions.start, rows, registers);
                }
            }
        }
    }
}
