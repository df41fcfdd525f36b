//! The CPU form of each operation.

mod activation;
mod algorithm;
mod arithmetic;
mod array;
mod attention;
mod depthwise;
mod draft;
mod exact;
mod formula;
mod gate;
mod gemm;
mod input;
mod integer;
mod layer;
mod lookahead;
mod math;
mod matrix;
mod memory;
mod narrow;
mod patch;
mod planes;
mod pool;
mod recurrent;
mod scaling;
mod through_time;
mod winograd;

use self::draft::{Draft, SHARE, carve};
use self::formula::{BLOCK, Formula, registers_len};
use self::planes::reordered;
use super::graph::{Reduce, Work};
use super::schedule::{Chain, Scheduler};
use crate::pipeline::Stage;

pub(super) fn stage(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Stage {
    let op = &scheduler.graph.ops[chain.ops.start];
    match &op.work {
        _ if scheduler.graph.is_exact(op) => exact::stage(scheduler, chain),
        Work::Map(_) if chain.ops.len() > 1 => layer::stage(scheduler, chain),
        Work::Map(_) => map(scheduler, chain),
        Work::Reduce(described) => reduce(scheduler, chain, described.clone()),
        Work::Layer(layer) if scheduler.graph.is_integer(layer) => integer::stage(scheduler, chain),
        Work::Pool(described) => pool::stage(scheduler, chain, described),
        Work::Layer(layer) if matrix::suits(scheduler.graph, layer) => {
            matrix::stage(scheduler, chain, layer)
        }
        Work::Layer(_) => layer::stage(scheduler, chain),
        Work::Attention(described) => attention::stage(scheduler, chain, described),
        Work::Algorithm(described) => algorithm::stage(scheduler, chain.ops.start, described),
        Work::Recurrent(described) if described.gradient.is_some() => {
            through_time::stage(scheduler, chain, described)
        }
        Work::Recurrent(described) => recurrent::stage(scheduler, chain, described),
    }
}

fn map(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Stage {
    let (index, op) = (chain.ops.start, reordered(&scheduler.graph.ops[chain.ops.start]));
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
