//! Evaluating a formula over a block of positions, one term at a time.

use super::arithmetic::{Operand, accumulate, combined, fold, select};
use super::math::unary;
use super::memory::Memory;
use crate::nn::Cause;
use crate::nn::fault::Sign;
use crate::nn::graph::{Expr, Op, Reduce, Term, Unary, View, identity, runs, wrap_index};
use crate::nn::schedule::SLACK;

/// The most positions at a time: enough to hide the dispatch, and few enough for the first cache.
pub(super) const BLOCK: usize = 512;
/// A register holds a block, with slack so that a short run can be copied in whole vectors.
const REGISTER: usize = BLOCK + SLACK;

pub(super) fn registers_len(expr: &Expr) -> usize {
    expr.terms.len() * REGISTER
}

/// An operation's formula, with room for its terms.
pub(super) struct Formula<'a> {
    pub memory: &'a Memory<'a>,
    pub op: usize,
    pub expr: &'a Expr,
    /// As long as [`registers_len`] says.
    pub registers: &'a mut [f32],
}

impl Formula<'_> {
    /// Its values at up to [`BLOCK`] positions from `first` on, which `product` goes with.
    fn evaluate(&mut self, first: usize, len: usize, product: &[f32]) -> &[f32] {
        let (memory, isa, terms) = (self.memory, self.memory.isa, &self.expr.terms);
        if let Some(values) = self.expr.as_load().and_then(|view| memory.in_place(view, first, len))
        {
            return &values[..len];
        }
        // Terms are computed in whole vectors, and what lies past `len` is never looked at.
        let whole = len.next_multiple_of(SLACK);
        let mut operands = heapless::Vec::<Operand<'_>, { Expr::TERMS_MAX }>::new();
        for (term, register) in terms.iter().zip(self.registers.chunks_exact_mut(REGISTER)) {
            let is_last = operands.len() + 1 == terms.len();
            let in_place = match term {
                Term::Load(view) => memory.in_place(view, first, len),
                Term::Product => Some(product),
                _ => None,
            };
            let operand = match (term, in_place.and_then(|values| values.get(..whole))) {
                (_, Some(values)) if !is_last => Operand::each(values),
                (&Term::Literal(value), _) if !is_last => Operand::all(value as f32, register),
                (Term::Load(view), _) if !is_last && view.dims.iter().all(|it| it.stride == 0) => {
                    memory.gather(view, first, 1, register);
                    Operand::all(register[0], register)
                }
                _ => {
                    match *term {
                        Term::Literal(value) => register[..len].fill(value as f32),
                        Term::Load(ref view) => memory.gather(view, first, len, register),
                        Term::Product => register[..len].copy_from_slice(product),
                        Term::Gather { ref view, index, size, stride } => {
                            let (array, indices) = (memory.array(view.buffer), operands[index]);
                            runs(view, first, len, |start, step, run| {
                                for (at, position) in (0..).zip(run) {
                                    let steps = wrap_index(indices.at(position).into(), size);
                                    let steps = steps.unwrap_or_else(|| {
                                        memory.report(self.op, Cause::Index);
                                        0
                                    });
                                    register[position] =
                                        array.get(start + at * step + steps * stride);
                                }
                            });
                        }
                        Term::Exact(..) | Term::Cast(..) | Term::Exchange(..) => {
                            unreachable!("exact operations have stages of their own")
                        }
                        Term::Unary(op @ (Unary::NoteZero | Unary::NoteUnbounded), a) => {
                            operands[a].copy_to(&mut register[..whole]);
                            note(memory, self.op, op, &register[..len]);
                        }
                        Term::Unary(op, a) => {
                            operands[a].copy_to(&mut register[..whole]);
                            unary(isa, op, &mut register[..whole]);
                        }
                        Term::Binary(op, a, b) => {
                            combined(isa, op, [operands[a], operands[b]], &mut register[..whole]);
                        }
                        Term::Select(test, yes, no) => {
                            let all = [operands[test], operands[yes], operands[no]];
                            select(isa, all, &mut register[..whole]);
                        }
                    }
                    Operand::each(&register[..whole])
                }
            };
            assert!(operands.push(operand).is_ok(), "a formula has a limit on its terms");
        }
        drop(operands);
        &self.registers[(terms.len() - 1) * REGISTER..][..len]
    }

    /// Replaces products, from position `first` on, by what the formula makes of them.
    pub(super) fn finish(&mut self, first: usize, products: &mut [f32]) {
        for (first, block) in (first..).step_by(BLOCK).zip(products.chunks_mut(BLOCK)) {
            let values = self.evaluate(first, block.len(), block);
            block.copy_from_slice(values);
        }
    }

    /// The same, where the results go to the operation's output.
    ///
    /// # Safety
    /// No other thread may write these positions.
    pub(super) unsafe fn finish_and_store(
        &mut self,
        output: &View,
        first: usize,
        products: &[f32],
    ) {
        let (memory, op) = (self.memory, self.op);
        if self.expr.terms == [Term::Product] {
            // SAFETY: the caller's promise.
            return unsafe { memory.scatter(op, output, first, products) };
        }
        for (first, block) in (first..).step_by(BLOCK).zip(products.chunks(BLOCK)) {
            // SAFETY: the caller's promise.
            unsafe { memory.scatter(op, output, first, self.evaluate(first, block.len(), block)) };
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

    /// Fills `results` from result `first` on, of `all`.
    pub(super) fn reduce(
        &mut self,
        reduce: &Reduce,
        [first, all]: [usize; 2],
        results: &mut [f32],
    ) {
        let (isa, combine, len) = (self.memory.isa, reduce.combine, reduce.len);
        if reduce.across {
            results.fill(identity(combine) as f32);
            if let Some(values) =
                self.expr.as_load().and_then(|it| self.memory.in_place(it, 0, len * all))
            {
                return accumulate(isa, combine, results, &values[first..], [len, all]);
            }
            // With all the results in hand, one step's operands follow the last one's.
            let together = if results.len() == all { BLOCK / all } else { 1 };
            for step in (0..len).step_by(together) {
                let (rows, width) = (together.min(len - step), results.len());
                let values = self.evaluate(step * all + first, rows * width, &[]);
                accumulate(isa, combine, results, values, [rows, width]);
            }
        } else if let together @ 1.. = BLOCK / len {
            for (first, results) in (first..).step_by(together).zip(results.chunks_mut(together)) {
                fold(isa, combine, self.evaluate(first * len, results.len() * len, &[]), results);
            }
        } else {
            for (index, result) in (first..).zip(results) {
                let (mut total, mut part) = (identity(combine), [0.0]);
                for done in (0..len).step_by(BLOCK) {
                    let values = self.evaluate(index * len + done, BLOCK.min(len - done), &[]);
                    fold(isa, combine, values, &mut part);
                    total = combine.apply(total, part[0].into());
                }
                *result = total as f32;
            }
        }
    }
}

fn note(memory: &Memory<'_>, op: usize, what: Unary, values: &[f32]) {
    // Without an early exit, these vectorise.
    let (sign, is_seen) = match what {
        Unary::NoteZero => {
            (Sign::ZeroDivisor, values.iter().fold(false, |seen, x| seen | (*x == 0.0)))
        }
        _ => (Sign::UnboundedResult, values.iter().fold(false, |seen, x| seen | !x.is_finite())),
    };
    if is_seen {
        memory.note(op, sign);
    }
}
