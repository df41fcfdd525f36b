//! The CPU form of each operation.

mod arithmetic;
mod attention;
mod depthwise;
mod exact;
mod formula;
mod gemm;
mod input;
mod layer;
mod math;
mod memory;
mod narrow;
mod recurrent;
mod unfold;
mod winograd;

use self::formula::{BLOCK, Formula, registers_len};
use self::memory::{Claims, Memory};
use super::graph::{Reduce, Work};
use super::schedule::{Chain, Placed, Scheduler};
use crate::device::cpu::Isa;
use crate::pipeline::Stage;

/// Elements in one item of a parallel loop.
const SHARE: usize = 16 * BLOCK;

type Routine = Box<dyn Fn(&Memory<'_>, &mut [f32], usize) + Send + Sync>;

pub(super) fn stage(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Stage {
    let op = &scheduler.graph.ops[chain.ops.start];
    match &op.work {
        _ if scheduler.graph.is_exact(op) => exact::stage(scheduler, chain),
        Work::Map(_) => map(scheduler, chain),
        Work::Reduce(described) => reduce(scheduler, chain, described.clone()),
        Work::Layer(_) => layer::stage(scheduler, chain),
        Work::Attention(described) => attention::stage(scheduler, chain, described),
        Work::Recurrent(described) => recurrent::stage(scheduler, chain, described),
    }
}

fn map(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Stage {
    let (index, op) = (chain.ops.start, scheduler.graph.ops[chain.ops.start].clone());
    let (len, expr) = (op.output.len(), op.expr().expect("a map has a formula").clone());
    let (draft, lens) = (Draft::reading_all(scheduler, chain), [registers_len(&expr)]);
    draft.finish(
        scheduler,
        "element-wise",
        &lens,
        len.div_ceil(SHARE),
        move |memory, registers, item| {
            let mut formula = Formula { memory, op: index, expr: &expr, registers };
            for first in (item * SHARE..len.min((item + 1) * SHARE)).step_by(BLOCK) {
                // SAFETY: this thread alone has the item.
                unsafe { formula.map(&op, first, BLOCK.min(len - first)) };
            }
        },
    )
}

fn reduce(scheduler: &mut Scheduler<'_>, chain: &Chain, reduce: Reduce) -> Stage {
    let (op, output) = (chain.ops.start, scheduler.graph.ops[chain.ops.start].output.clone());
    let (all, each) =
        (output.len(), if reduce.across { BLOCK } else { (SHARE / reduce.len).clamp(1, BLOCK) });
    let lens = [BLOCK, registers_len(&reduce.expr)];
    let draft = Draft::reading_all(scheduler, chain);
    draft.finish(scheduler, "reduce", &lens, all.div_ceil(each), move |memory, scratch, item| {
        let ([results, registers], first) = (carve(scratch, lens), item * each);
        let results = &mut results[..each.min(all - first)];
        Formula { memory, op, expr: &reduce.expr, registers }.reduce(
            &reduce,
            [first, all],
            results,
        );
        // SAFETY: this thread alone has the item.
        unsafe { memory.scatter(op, &output, first, results) };
    })
}

/// A stage whose claims are being collected.
struct Draft(Claims);

impl Draft {
    fn new(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Self {
        let output = scheduler.place(scheduler.graph.ops[chain.ops.end - 1].output.buffer);
        Self(Claims { reads: Vec::new(), output, faults: scheduler.faults })
    }

    fn reading_all(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Self {
        let mut draft = Self::new(scheduler, chain);
        for buffer in scheduler.graph.ops[chain.ops.start].reads() {
            draft.reads(scheduler, buffer);
        }
        draft
    }

    fn reads(&mut self, scheduler: &mut Scheduler<'_>, buffer: usize) {
        if self.0.reads.iter().all(|(id, _)| *id != buffer) {
            self.0.reads.push((buffer, scheduler.place(buffer)));
        }
    }

    /// Claims what is not in the graph, and gives it a number that no buffer there has.
    fn reads_own(&mut self, placed: Placed) -> usize {
        let id = usize::MAX - self.0.reads.len();
        self.0.reads.push((id, placed));
        id
    }

    /// `routine` runs once for each item, with scratch that [`carve`] cuts into `lens`.
    fn finish(
        self,
        scheduler: &mut Scheduler<'_>,
        name: &'static str,
        lens: &[usize],
        items: usize,
        routine: impl Fn(&Memory<'_>, &mut [f32], usize) + Send + Sync + 'static,
    ) -> Stage {
        self.finish_boxed(scheduler, name, lens, items, Box::new(routine))
    }

    fn finish_boxed(
        self,
        scheduler: &mut Scheduler<'_>,
        name: &'static str,
        lens: &[usize],
        items: usize,
        routine: Routine,
    ) -> Stage {
        let (claims, len) =
            (self.0, lens.iter().map(|len| len.next_multiple_of(Isa::LANES_MAX)).sum());
        let threads = scheduler.planner.threads().min(items);
        let scratch = scheduler.planner.scratch_buf::<f32>("scratch", threads * len);
        let stage =
            Stage::new(name).writes(scratch).writes(claims.output.buf).writes(claims.faults);
        claims.reads.iter().fold(stage, |stage, (_, placed)| stage.reads(placed.buf)).cpu(
            move |scope| {
                let (memory, rooms) =
                    (Memory::open(scope, &claims), scope.write(scratch).chunks_exact_mut(len));
                scope.for_each_with(rooms, 0..items, |room, item| routine(&memory, room, item));
            },
        )
    }
}

/// Slices of these lengths, each aligned for any vector.
fn carve<const N: usize>(mut scratch: &mut [f32], lens: [usize; N]) -> [&mut [f32]; N] {
    lens.map(|len| {
        let part = scratch.split_off_mut(..len.next_multiple_of(Isa::LANES_MAX));
        &mut part.expect("the scratch was sized from these lengths")[..len]
    })
}
