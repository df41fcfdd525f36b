//! Evaluating a formula over a block of positions, one term at a time.

use super::math::{binary, unary};
use super::memory::{Memory, runs};
use crate::nn::Cause;
use crate::nn::graph::{Expr, Op, Reduce, Term, identity, wrap_index};

/// The most positions at a time: enough to hide the dispatch, and few enough for the first cache.
pub(super) const BLOCK: usize = 512;

/// An operation's formula, with room for its terms.
pub(super) struct Formula<'a> {
    pub memory: &'a Memory<'a>,
    pub op: usize,
    pub expr: &'a Expr,
    /// [`BLOCK`] for each term.
    pub registers: &'a mut [f32],
}

impl Formula<'_> {
    /// Its values at up to [`BLOCK`] positions from `first` on, which `product` goes with.
    fn evaluate(&mut self, first: usize, len: usize, product: &[f32]) -> &mut [f32] {
        let (memory, isa) = (self.memory, self.memory.isa);
        for (place, term) in self.expr.terms.iter().enumerate() {
            let (earlier, rest) = self.registers.split_at_mut(place * BLOCK);
            let (result, operand) =
                (&mut rest[..len], |place: usize| &earlier[place * BLOCK..][..len]);
            match *term {
                Term::Literal(value) => result.fill(value as f32),
                Term::Load(ref view) => memory.gather(view, first, result),
                Term::Product => result.copy_from_slice(product),
                Term::Gather { ref view, index, size, stride } => {
                    let (array, indices) = (memory.array(view.buffer), operand(index));
                    runs(view, first, len, |start, step, run| {
                        for (at, position) in (0..).zip(run) {
                            let steps = wrap_index(indices[position].into(), size);
                            let steps = steps.unwrap_or_else(|| {
                                memory.report(self.op, Cause::Index);
                                0
                            });
                            result[position] = array.get(start + at * step + steps * stride);
                        }
                    });
                }
                Term::Unary(op, a) => {
                    result.copy_from_slice(operand(a));
                    unary(isa, op, result);
                }
                Term::Binary(op, a, b) => {
                    result.copy_from_slice(operand(a));
                    binary(isa, op, result, operand(b));
                }
                Term::Select(test, yes, no) => {
                    let choices = operand(test).iter().zip(operand(yes).iter().zip(operand(no)));
                    for (value, (&test, (&yes, &no))) in result.iter_mut().zip(choices) {
                        *value = if test != 0.0 { yes } else { no };
                    }
                }
            }
        }
        &mut self.registers[(self.expr.terms.len() - 1) * BLOCK..][..len]
    }

    /// Replaces products, from position `first` on, by what the formula makes of them.
    pub(super) fn finish(&mut self, first: usize, products: &mut [f32]) {
        for (first, block) in (first..).step_by(BLOCK).zip(products.chunks_mut(BLOCK)) {
            let values = self.evaluate(first, block.len(), block);
            block.copy_from_slice(values);
        }
    }

    /// Computes and writes one block of an element-wise operation.
    ///
    /// # Safety
    /// No other thread may be given the same block.
    pub(super) unsafe fn map(&mut self, op: &Op, first: usize, len: usize) {
        let (memory, index) = (self.memory, self.op);
        // SAFETY: the caller's promise.
        unsafe { memory.scatter(index, &op.output, first, self.evaluate(first, len, &[])) };
    }

    /// Fills `results` from result `first` on, of `all`. `partial` holds a block.
    pub(super) fn reduce(
        &mut self,
        reduce: &Reduce,
        [first, all]: [usize; 2],
        results: &mut [f32],
        partial: &mut [f32],
    ) {
        let (isa, combine, start) =
            (self.memory.isa, reduce.combine, identity(reduce.combine) as f32);
        if reduce.across {
            results.fill(start);
            for step in 0..reduce.len {
                binary(
                    isa,
                    combine,
                    results,
                    self.evaluate(step * all + first, results.len(), &[]),
                );
            }
            return;
        }
        for (index, result) in (first..).zip(results) {
            let mut live = reduce.len.min(BLOCK);
            partial[..live].fill(start);
            for done in (0..reduce.len).step_by(BLOCK) {
                let values =
                    self.evaluate(index * reduce.len + done, BLOCK.min(reduce.len - done), &[]);
                binary(isa, combine, partial, values);
            }
            while live > 8 {
                let (kept, folded) = partial[..live].split_at_mut(live.div_ceil(2));
                binary(isa, combine, kept, folded);
                live = kept.len();
            }
            *result =
                partial[..live].iter().fold(start.into(), |sum, &x| combine.apply(sum, x.into()))
                    as f32;
        }
    }
}
