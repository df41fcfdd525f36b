//! What is computed at each position of a pass, as a list of operations on real numbers.

use super::{TENSORS_MAX, TERMS_MAX};
use crate::pipeline::{AnyTensor, DType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    Neg,
    Abs,
    Sqrt,
    Exp,
    Ln,
    Sin,
    Cos,
    Round,
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    Power,
    Atan2,
    Hypot,
    Less,
    LessEqual,
    Equal,
    /// `b` where `a` is not 0, and else `c`.
    Select,
    /// `a b + c d`.
    AddProducts,
    /// `a b − c d`.
    SubProducts,
}

/// Part 0 of a value is real, and part 1 imaginary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Term {
    /// The bits of an `f32`.
    Literal(u32),
    Load {
        load: usize,
        part: usize,
    },
    /// What the FFT or the reduction before the formula gave.
    Previous {
        part: usize,
    },
    /// Of earlier terms. It ignores the operands that it does not take.
    Apply(Op, [usize; 4]),
}

/// The terms that hold a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Parts {
    pub re: usize,
    pub im: Option<usize>,
}

/// Positions are counted row by row, so tensors of different shapes can meet in one formula.
#[derive(Clone, Debug, Default)]
pub(crate) struct Formula {
    pub(super) terms: Vec<Term>,
    /// Each has a value for every position.
    pub(super) loads: Vec<AnyTensor>,
    pub(super) result: Parts,
}

impl Formula {
    /// The values of `tensor`.
    pub(crate) fn of(tensor: AnyTensor) -> Self {
        let mut formula = Self::default();
        formula.result = formula.load(tensor);
        formula
    }

    /// The complex values that came before it, unchanged.
    pub(crate) fn unchanged() -> Self {
        let terms = vec![Term::Previous { part: 0 }, Term::Previous { part: 1 }];
        Self { terms, loads: Vec::new(), result: Parts { re: 0, im: Some(1) } }
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        self.result_terms() == [0, 1].map(|part| Some(Term::Previous { part }))
    }

    /// The tensor of contiguous complex floats that it only passes on, if it does no more.
    pub(crate) fn plain_source(&self) -> Option<AnyTensor> {
        let passes_on =
            self.result_terms() == [0, 1].map(|part| Some(Term::Load { load: 0, part }));
        let source = self.loads.first().copied();
        source.filter(|it| passes_on && it.dtype() == DType::Cf32 && it.is_contiguous())
    }

    fn result_terms(&self) -> [Option<Term>; 2] {
        [Some(self.result.re), self.result.im].map(|term| Some(self.terms[term?]))
    }

    pub(crate) fn loads(&self) -> &[AnyTensor] {
        &self.loads
    }

    pub(crate) fn operations(&self) -> usize {
        self.terms.iter().filter(|term| matches!(term, Term::Apply(..))).count()
    }

    pub(super) fn is_within_limits(&self) -> bool {
        self.operations() <= TERMS_MAX && self.loads.len() <= TENSORS_MAX
    }

    pub(super) fn push(&mut self, term: Term) -> usize {
        place_in(&mut self.terms, term)
    }

    pub(super) fn literal(&mut self, value: f32) -> usize {
        self.push(Term::Literal(value.to_bits()))
    }

    pub(super) fn apply(&mut self, op: Op, operands: &[usize]) -> usize {
        let operands = std::array::from_fn(|at| *operands.get(at).unwrap_or(&operands[0]));
        self.push(Term::Apply(op, operands))
    }

    pub(super) fn load(&mut self, tensor: AnyTensor) -> Parts {
        let load = place_in(&mut self.loads, tensor);
        let re = self.push(Term::Load { load, part: 0 });
        let im = tensor.dtype().is_complex().then(|| self.push(Term::Load { load, part: 1 }));
        Parts { re, im }
    }

    /// Whether it reads any of the buffer that `tensor` is in.
    pub(crate) fn reads(&self, tensor: &AnyTensor) -> bool {
        self.loads.iter().any(|load| shares_buffer(load, tensor))
    }

    /// This formula and then `next`, which gets its result directly and not through `between`.
    /// `None` unless `next` reads each value at the position where it is made.
    pub(crate) fn then(&self, between: &AnyTensor, next: &Self) -> Option<Self> {
        let is_direct =
            |load: &AnyTensor| load.dtype() == between.dtype() && lines_up(load, between);
        if !next.loads.iter().filter(|load| shares_buffer(load, between)).all(is_direct) {
            return None;
        }
        let (mut both, mut places) = (self.clone(), Vec::<usize>::new());
        for &term in &next.terms {
            places.push(match term {
                Term::Load { load, part } => {
                    let load = next.loads[load];
                    let value = if is_direct(&load) { self.result } else { both.load(load) };
                    if part == 0 { value.re } else { value.im? }
                }
                Term::Apply(op, of) => both.push(Term::Apply(op, of.map(|term| places[term]))),
                Term::Literal(_) | Term::Previous { .. } => both.push(term),
            });
        }
        both.result = Parts { re: places[next.result.re], im: next.result.im.map(|im| places[im]) };
        both.is_within_limits().then_some(both)
    }
}

pub(super) fn shares_buffer(a: &AnyTensor, b: &AnyTensor) -> bool {
    (a.span().owner, a.span().buffer) == (b.span().owner, b.span().buffer)
}

/// Whether each position of the one is the same bytes as that position of the other.
pub(super) fn lines_up(a: &AnyTensor, b: &AnyTensor) -> bool {
    a.is_contiguous() && b.is_contiguous() && a.span() == b.span() && a.values() == b.values()
}

/// Where `item` is in `list`, to which it is added if it is new.
pub(super) fn place_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
