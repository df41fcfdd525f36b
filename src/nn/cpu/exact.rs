//! Element-wise operations and reductions in integers and float64.

use super::draft::{Draft, SHARE};
use crate::nn::graph::{EXACT_BLOCK, Term, Work};
use crate::nn::schedule::{Chain, Scheduler};
use crate::nn::word::Word;
use crate::pipeline::Stage;

pub(super) fn stage(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Stage {
    let (index, op) = (chain.ops.start, scheduler.graph.ops[chain.ops.start].clone());
    let formula = scheduler.graph.typed(op.expr().expect("an exact operation has a formula"));
    let (name, each) = match &op.work {
        Work::Reduce(reduce) if reduce.across => ("reduce", EXACT_BLOCK),
        Work::Reduce(reduce) => ("reduce", (SHARE / reduce.len).max(1)),
        _ => ("element-wise", SHARE),
    };
    let source =
        |term: &Term| term.view().map(|it| (it.buffer, scheduler.place(it.buffer).element()));
    let sources: Vec<_> = formula.expr.terms.iter().map(source).collect();
    let (all, words) = (op.output.len(), EXACT_BLOCK + formula.registers_len());
    let lens = [words * size_of::<Word>() / size_of::<f32>()];
    let draft = Draft::reading_all(scheduler, chain);
    draft.finish(scheduler, name, &lens, all.div_ceil(each), move |memory, scratch, item| {
        let (totals, registers) = bytemuck::cast_slice_mut(scratch).split_at_mut(EXACT_BLOCK);
        let arrays = |place: usize| {
            let (buffer, element) = sources[place].expect("the term reads a buffer");
            let opened = memory.array(buffer).floats().expect("its operands are never halved");
            (element, bytemuck::cast_slice(opened))
        };
        let end = all.min((item + 1) * each);
        for first in (item * each..end).step_by(EXACT_BLOCK) {
            let len = EXACT_BLOCK.min(end - first);
            let words = match &op.work {
                Work::Reduce(reduce) => formula
                    .reduce(&arrays, reduce, first, all, registers, &mut totals[..len])
                    .map(|()| &totals[..len]),
                _ => formula.evaluate(&arrays, first, len, registers),
            };
            match words {
                // SAFETY: this thread alone has the item.
                Ok(words) => unsafe { memory.scatter_words(&op.output, first, words) },
                Err(cause) => memory.report(index, cause),
            }
        }
    })
}
