//! Evaluating formulas over constants, in f64, while a model is planned.

use super::{Expr, Graph, Term, wrap_index};
use crate::error::{Result, invalid};

impl Graph {
    pub(crate) fn is_constant(&self, expr: &Expr) -> bool {
        expr.views().all(|view| self.constant(view.buffer).is_some())
    }

    /// Calls `take` with each of the first `len` elements of a constant formula.
    pub(crate) fn evaluate(
        &self,
        expr: &Expr,
        len: usize,
        take: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let tensors = expr.terms.iter().map(|term| self.constant(term.view()?.buffer));
        let arrays = tensors.map(|tensor| tensor.map(|t| Ok((t.element, t.bytes()?))).transpose());
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let mut values = vec![0.0; expr.terms.len()];
        for position in 0..len {
            for (place, term) in expr.terms.iter().enumerate() {
                let read = |at: isize| {
                    let (element, bytes) = arrays[place].as_ref().expect("the formula is constant");
                    element.read(bytes, at as usize)
                };
                values[place] = match *term {
                    Term::Literal(value) => value,
                    Term::Load(ref view) => read(view.at(position)),
                    Term::Gather { ref view, index, size, stride } => {
                        let index = values[index];
                        let steps = wrap_index(index, size).ok_or_else(|| {
                            invalid!("index {index} is outside an axis of {size}")
                        })?;
                        read(view.at(position) + steps * stride)
                    }
                    Term::Product => unreachable!("products are fused after folding"),
                    Term::Unary(op, a) => op.apply(values[a]),
                    Term::Binary(op, a, b) => op.apply(values[a], values[b]),
                    Term::Select(test, a, b) => values[if values[test] != 0.0 { a } else { b }],
                };
            }
            take(values[values.len() - 1]);
        }
        Ok(())
    }
}
