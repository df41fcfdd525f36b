//! Sums, means and extremes of a value, along some of its axes.

use super::{Binary, Reduce, Value, View, Work, identity};
use crate::nn::Element;

/// A reduction that is longer than this is done in two steps, so that the first runs in parallel.
const REDUCTION_SPLIT: usize = 8192;

impl Value<'_> {
    /// Combines the elements along `axes`, which stay with a length of 1.
    pub(crate) fn reduce(&self, combine: Binary, axes: &[usize]) -> Self {
        let mut shape = self.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        if self.len() == 0 {
            return self.builder.filled(&shape, self.element, identity(combine));
        }
        if shape == self.shape {
            return self.clone();
        }
        let results: usize = shape.iter().product();
        let len = self.len() / results;
        let natural = self.natural_order();
        let innermost = natural.iter().rfind(|&&axis| self.shape[axis] > 1);
        let across =
            results > 1 && (len < 16 || innermost.is_some_and(|axis| !axes.contains(axis)));
        let (reduced, kept): (Vec<usize>, Vec<usize>) =
            natural.iter().partition(|axis| axes.contains(axis));
        let order = if across { [&reduced[..], &kept] } else { [&kept[..], &reduced] }.concat();
        let flat = self.permute(&order).reduce_flat(combine, len, across);
        flat.reshape(&order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>())
            .permute(&super::inverse(&order))
    }

    fn reduce_flat(&self, combine: Binary, len: usize, across: bool) -> Self {
        let (builder, expr, results) = (self.builder, self.expr(), self.len() / len);
        if self.is_constant() {
            let recipe = builder.graph().recipe(self.element, &[(expr, View::dense(0, results))]);
            let reduce = Reduce { expr: expr.clone(), combine, len, across };
            return builder.constant(builder.fold(recipe.reducing(reduce)));
        }
        let longest = if across { REDUCTION_SPLIT / 16 } else { REDUCTION_SPLIT };
        let is_long = len > longest && results < REDUCTION_SPLIT;
        let first = (16..=longest / 4).rev().find(|part| is_long && len.is_multiple_of(*part));
        let step = first.unwrap_or(len);
        let work = Work::Reduce(Reduce { expr: expr.clone(), combine, len: step, across });
        let done = builder.compute(work, &[self.len() / step], self.element, &self.nodes);
        if first.is_some() { done.reduce_flat(combine, len / step, across) } else { done }
    }

    pub(crate) fn mean(&self, axes: &[usize]) -> Self {
        let count: usize = axes.iter().map(|&axis| self.shape[axis]).product();
        if !self.element.is_integer() {
            return self.reduce(Binary::Add, axes) / count as f64;
        }
        // Quotients and remainders are summed apart, since the whole sum could wrap.
        let wide = self.cast(if self.element.is_signed() { Element::I64 } else { Element::U64 });
        let count = count as f64;
        let remainders = wide.with(Binary::Remainder, count).reduce(Binary::Add, axes);
        let quotient = (wide / count).reduce(Binary::Add, axes) + &(remainders.clone() / count);
        let left = remainders.with(Binary::Remainder, count).sign();
        let overshoots = (quotient.sign() * &left).with(Binary::Less, 0.0);
        overshoots.select(&(quotient.clone() + &left), &quotient).cast(self.element)
    }
}
