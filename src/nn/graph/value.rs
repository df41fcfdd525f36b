//! A tensor while a model is lowered: a formula that is only stored when something needs that.

use std::cell::OnceCell;
use std::ops::{Add, Div, Mul, Sub};
use std::rc::Rc;

use super::{Binary, Builder, Expr, Reduce, Role, Softmax, Term, Unary, View, Work, identity};
use crate::error::{Result, invalid};
use crate::nn::Element;
use crate::nn::onnx::{RANK_MAX, element_count};

/// A reduction that is longer than this is done in two steps, so that the first runs in parallel.
const REDUCTION_SPLIT: usize = 8192;

#[derive(Clone)]
pub(crate) struct Value<'g> {
    pub builder: &'g Builder,
    pub shape: Vec<usize>,
    pub element: Element,
    pub(super) form: Form<'g>,
    /// The nodes whose work is in the formula.
    pub nodes: Vec<usize>,
    pub softmax: Option<Rc<Softmax>>,
}

#[derive(Clone)]
pub(super) enum Form<'g> {
    Formula(Expr),
    Joined(Rc<Joined<'g>>),
}

/// A concatenation. A convolution reads its parts where they lie.
pub(super) struct Joined<'g> {
    pub axis: usize,
    pub parts: Vec<Value<'g>>,
    pub stored: OnceCell<Expr>,
}

pub(crate) fn broadcast_shape(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut all = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (size, &given) in all.iter_mut().rev().zip(shape.iter().rev()) {
            if *size == 1 {
                *size = given;
            } else if given != 1 && given != *size {
                return Err(invalid!("the shapes {shapes:?} do not broadcast"));
            }
        }
    }
    Ok(all)
}

impl<'g> Value<'g> {
    pub(crate) fn new(builder: &'g Builder, shape: &[usize], element: Element, expr: Expr) -> Self {
        let count = element_count(shape).filter(|_| shape.len() <= 2 * RANK_MAX);
        let mut shape = shape.to_vec();
        if count.is_none() {
            builder.fail(invalid!("a tensor of shape {shape:?} is too large"));
            shape.fill(0);
        }
        let expr = if count.unwrap_or(0) == 0 { Expr::of(Term::Literal(0.0)) } else { expr };
        Self {
            builder,
            shape,
            element,
            form: Form::Formula(expr),
            nodes: Vec::new(),
            softmax: None,
        }
    }

    /// Another formula for the same nodes' work.
    pub(super) fn derived(&self, shape: &[usize], expr: Expr) -> Self {
        Self { nodes: self.nodes.clone(), ..Self::new(self.builder, shape, self.element, expr) }
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn expr(&self) -> &Expr {
        match &self.form {
            Form::Formula(expr) => expr,
            Form::Joined(joined) => joined.stored.get_or_init(|| self.store_parts(joined)),
        }
    }

    pub(crate) fn is_constant(&self) -> bool {
        match &self.form {
            Form::Formula(expr) => self.builder.graph().is_constant(expr),
            Form::Joined(joined) => joined.parts.iter().all(Self::is_constant),
        }
    }

    /// Whether each reader would have to compute it again.
    pub(crate) fn is_pending(&self) -> bool {
        matches!(&self.form, Form::Formula(expr) if !expr.is_plain())
    }

    /// The elements of a constant.
    pub(crate) fn values(&self) -> Result<Vec<f64>> {
        let (expr, mut values) = (self.expr(), Vec::new());
        self.builder.may_fold(self.len(), Element::F64);
        self.builder.check()?;
        self.builder.graph().evaluate(expr, self.len(), &mut |value| values.push(value))?;
        Ok(values)
    }

    /// A scalar of the same type.
    pub(crate) fn scalar(&self, value: f64) -> Self {
        self.builder.filled(&[], self.element, value)
    }

    /// The same numbers, called another type.
    pub(crate) fn retyped(&self, element: Element) -> Self {
        Self { element, ..self.clone() }
    }

    /// A copy in row-major order.
    pub(crate) fn copied(&self) -> View {
        let (copies, expr) = (&self.builder.copies, self.expr());
        let is_it = |(other, element, view): &&(Expr, Element, View)| {
            other == expr && *element == self.element && view.len() == self.len()
        };
        let known = copies.borrow().iter().find(is_it).map(|copy| copy.2.clone());
        known.unwrap_or_else(|| {
            let view = self.new_copy();
            copies.borrow_mut().write((expr.clone(), self.element, view.clone()));
            view
        })
    }

    fn new_copy(&self) -> View {
        let (builder, expr, len) = (self.builder, self.expr(), self.len());
        if self.is_constant() {
            let fill = &mut |take: &mut dyn FnMut(f64)| builder.graph().evaluate(expr, len, take);
            if let Some(tensor) = builder.fold(len, self.element, fill) {
                return View::dense(builder.buffer(len, self.element, Role::Constant(tensor)), len);
            }
        }
        let view = View::dense(builder.buffer(len, self.element, Role::Work), len);
        builder.emit(Work::Map(expr.clone()), view.clone(), &self.nodes);
        view
    }

    /// A buffer that holds just this, in row-major order.
    pub(crate) fn dense(&self) -> View {
        let whole = |view: &&View| {
            **view == View::dense(view.buffer, self.builder.graph().buffers[view.buffer].len)
        };
        self.expr().as_load().filter(whole).cloned().unwrap_or_else(|| self.copied())
    }

    pub(crate) fn loading(&self, view: View) -> Self {
        Self::new(self.builder, &self.shape, self.element, Expr::of(Term::Load(view)))
    }

    /// The same, computed once and laid out as its operands are.
    pub(crate) fn stored(&self) -> Self {
        if self.expr().is_plain() { self.clone() } else { self.stored_as(&self.natural_order()) }
    }

    /// Applies `term` to the places of `operands`, which are broadcast to one shape.
    pub(crate) fn combine(
        operands: &[&Self],
        element: Element,
        term: &dyn Fn(&[usize]) -> Term,
    ) -> Self {
        let builder = operands[0].builder;
        let shapes: Vec<&[usize]> = operands.iter().map(|operand| &operand.shape[..]).collect();
        let shape = match broadcast_shape(&shapes) {
            Ok(shape) => shape,
            Err(error) => {
                builder.fail(error);
                return builder.filled(shapes[0], element, 0.0);
            }
        };
        let mut operands: Vec<Self> = operands.iter().map(|one| one.broadcast(&shape)).collect();
        let (all, result) = loop {
            let mut all = Expr::default();
            let places: Vec<usize> = operands.iter().map(|one| all.append(one.expr())).collect();
            if all.terms.len() < Expr::TERMS_MAX {
                let result = simplified(&mut all, term(&places));
                break (all, result);
            }
            let longest = operands.iter_mut().max_by_key(|one| one.expr().terms.len());
            let longest = longest.expect("a term has operands");
            *longest = longest.stored();
        };
        let mut value = Self::new(builder, &shape, element, all.rooted_at(result));
        if value.is_pending() {
            value.nodes = operands.iter().flat_map(|one| &one.nodes).copied().collect();
            value.nodes.push(builder.node.get());
            value.nodes.sort_unstable();
            value.nodes.dedup();
        }
        if value.is_pending() && value.is_constant() { value.folded() } else { value }
    }

    fn folded(&self) -> Self {
        if self.len() > 1 && self.expr().views().next().is_some() {
            return self.loading(self.copied());
        }
        let mut only = 0.0;
        let done = self.builder.graph().evaluate(self.expr(), 1, &mut |value| only = value);
        done.unwrap_or_else(|error| self.builder.fail(error));
        self.builder.filled(&self.shape, self.element, self.element.round(only))
    }

    pub(crate) fn unary(&self, op: Unary) -> Self {
        Self::combine(&[self], self.element, &|at| Term::Unary(op, at[0]))
    }

    pub(crate) fn binary(&self, op: Binary, other: &Self) -> Self {
        let compares = matches!(op, Binary::Equal | Binary::Less | Binary::LessOrEqual);
        let element = if compares { Element::Bool } else { self.element };
        Self::combine(&[self, other], element, &|at| Term::Binary(op, at[0], at[1]))
    }

    pub(crate) fn with(&self, op: Binary, number: f64) -> Self {
        self.binary(op, &self.scalar(number))
    }

    /// `yes` where this is not 0, and else `no`.
    pub(crate) fn select(&self, yes: &Self, no: &Self) -> Self {
        Self::combine(&[self, yes, no], yes.element, &|at| Term::Select(at[0], at[1], at[2]))
    }

    pub(crate) fn not(&self) -> Self {
        self.with(Binary::Equal, 0.0)
    }

    pub(crate) fn is_nan(&self) -> Self {
        self.binary(Binary::Equal, self).not()
    }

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
        if self.is_constant() && builder.may_fold(self.len(), Element::U8) {
            let fill = &mut |take: &mut dyn FnMut(f64)| {
                let (mut sums, mut position) = (vec![identity(combine); results], 0);
                builder.graph().evaluate(expr, self.len(), &mut |value| {
                    let sum = &mut sums[if across { position % results } else { position / len }];
                    (*sum, position) = (combine.apply(*sum, value), position + 1);
                })?;
                sums.into_iter().for_each(take);
                Ok(())
            };
            if let Some(tensor) = builder.fold(results, self.element, fill) {
                return builder.constant(tensor);
            }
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
        self.reduce(Binary::Add, axes) / count as f64
    }
}

/// Adds `term`, or finds what it comes to. `x − x` and `0 × x` are 0 even if `x` is not finite.
fn simplified(expr: &mut Expr, term: Term) -> usize {
    let is = |place: usize, number: f64| expr.terms[place] == Term::Literal(number);
    match term {
        Term::Binary(Binary::Sub, a, b) if a == b => expr.push(Term::Literal(0.0)),
        Term::Binary(Binary::Add | Binary::Sub, a, b) if is(b, 0.0) => a,
        Term::Binary(Binary::Add, a, b) if is(a, 0.0) => b,
        Term::Binary(Binary::Mul, a, b) if is(a, 0.0) || is(b, 1.0) => a,
        Term::Binary(Binary::Mul, a, b) if is(b, 0.0) || is(a, 1.0) => b,
        Term::Binary(Binary::Div | Binary::Pow, a, b) if is(b, 1.0) => a,
        Term::Binary(Binary::Pow, a, b) if is(b, 2.0) => expr.push(Term::Binary(Binary::Mul, a, a)),
        Term::Select(test, yes, _) if is(test, 1.0) => yes,
        Term::Select(test, _, no) if is(test, 0.0) => no,
        term => expr.push(term),
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),*) => {$(
        impl<'g> $name<&Value<'g>> for Value<'g> {
            type Output = Self;
            fn $method(self, other: &Self) -> Self {
                self.binary(Binary::$name, other)
            }
        }

        impl $name<f64> for Value<'_> {
            type Output = Self;
            fn $method(self, number: f64) -> Self {
                self.with(Binary::$name, number)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
