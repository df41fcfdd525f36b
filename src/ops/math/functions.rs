//! Each function of real and complex numbers, as operations on their parts.

use std::f32::consts::LOG10_E;

use super::formula::{Formula, Op, Parts, Term};
use super::node::Function;
use crate::pipeline::DType;

impl Parts {
    pub(super) fn real(re: usize) -> Self {
        Self { re, im: None }
    }

    fn complex(re: usize, im: usize) -> Self {
        Self { re, im: Some(im) }
    }
}

impl Formula {
    pub(super) fn call(&mut self, function: Function, operands: &[Parts]) -> Parts {
        let [a, b, c] = std::array::from_fn(|at| operands[at.min(operands.len() - 1)]);
        let real = |formula: &mut Self, op, of: &[usize]| Parts::real(formula.apply(op, of));
        match function {
            Function::Neg => self.each(Op::Neg, a, a.re),
            Function::Round => self.each(Op::Round, a, a.re),
            Function::Conj => Parts { im: a.im.map(|im| self.apply(Op::Neg, &[im])), ..a },
            Function::Re => Parts::real(a.re),
            Function::Im => Parts::real(self.imaginary(a)),
            Function::Complex => Parts::complex(a.re, b.re),
            Function::Abs => Parts::real(self.magnitude(a)),
            Function::Arg => Parts::real(self.phase(a)),
            Function::NormSqr => match a.im {
                Some(im) => real(self, Op::AddProducts, &[a.re, a.re, im, im]),
                None => real(self, Op::Mul, &[a.re, a.re]),
            },
            Function::Exp => {
                let size = self.apply(Op::Exp, &[a.re]);
                a.im.map_or(Parts::real(size), |angle| self.polar(size, angle))
            }
            Function::Ln if a.im.is_none() => real(self, Op::Ln, &[a.re]),
            Function::Ln => {
                let size = self.magnitude(a);
                Parts::complex(self.apply(Op::Ln, &[size]), self.phase(a))
            }
            Function::Log10 => {
                let (natural, factor) = (self.call(Function::Ln, &[a]), self.literal(LOG10_E));
                self.each(Op::Mul, natural, factor)
            }
            Function::Sqrt => {
                let half = self.literal(0.5);
                self.power(a, half)
            }
            Function::Power => self.power(a, b.re),
            Function::Sin => real(self, Op::Sin, &[a.re]),
            Function::Cos => real(self, Op::Cos, &[a.re]),
            Function::Phasor => self.phasor(a.re),
            Function::Add => self.paired(a, b, |it, a, b| it.apply(Op::Add, &[a, b])),
            Function::Sub => self.paired(a, b, |it, a, b| it.apply(Op::Sub, &[a, b])),
            Function::Mul => self.product(a, b),
            Function::Div => self.quotient(a, b),
            Function::Minimum => real(self, Op::Min, &[a.re, b.re]),
            Function::Maximum => real(self, Op::Max, &[a.re, b.re]),
            Function::Less => real(self, Op::Less, &[a.re, b.re]),
            Function::LessEqual => real(self, Op::LessEqual, &[a.re, b.re]),
            Function::Greater => real(self, Op::Less, &[b.re, a.re]),
            Function::GreaterEqual => real(self, Op::LessEqual, &[b.re, a.re]),
            Function::Equal => {
                let same = self.paired(a, b, |it, a, b| it.apply(Op::Equal, &[a, b]));
                same.im.map_or(same, |im| real(self, Op::Mul, &[same.re, im]))
            }
            Function::NotEqual => {
                let (one, same) = (self.literal(1.0), self.call(Function::Equal, &[a, b]));
                real(self, Op::Sub, &[one, same.re])
            }
            Function::Select => {
                self.paired(b, c, |it, yes, no| it.apply(Op::Select, &[a.re, yes, no]))
            }
        }
    }

    /// What `value` would be if it were stored as `dtype`, and read again.
    pub(super) fn cast(&mut self, value: Parts, dtype: DType) -> Parts {
        let value = Parts { im: dtype.is_complex().then(|| self.imaginary(value)), ..value };
        let zero = self.literal(0.0);
        let bits = 8 * dtype.bytes() as i32 / if dtype.is_complex() { 2 } else { 1 };
        let (least, end) = match dtype {
            DType::F32 | DType::F64 | DType::Cf32 => return value,
            DType::Bool => return self.call(Function::NotEqual, &[value, Parts::real(zero)]),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 | DType::Cu8 => (0.0, 2f32.powi(bits)),
            _ => (-(2f32.powi(bits - 1)), 2f32.powi(bits - 1)),
        };
        let (least, most) = (self.literal(least), self.literal(end - 1.0));
        self.paired(value, value, |it, part, _| {
            let is_number = it.apply(Op::Equal, &[part, part]);
            let raised = it.apply(Op::Max, &[part, least]);
            let held = it.apply(Op::Min, &[raised, most]);
            let whole = it.apply(Op::Round, &[held]);
            // An integer has no negative zero, and adding 0 takes that away.
            let whole = it.apply(Op::Add, &[whole, zero]);
            it.apply(Op::Select, &[is_number, whole, zero])
        })
    }

    pub(super) fn imaginary(&mut self, value: Parts) -> usize {
        value.im.unwrap_or_else(|| self.literal(0.0))
    }

    /// `op` of each part, with `other` as its second operand if it takes one.
    pub(super) fn each(&mut self, op: Op, value: Parts, other: usize) -> Parts {
        let re = self.apply(op, &[value.re, other]);
        Parts { re, im: value.im.map(|im| self.apply(op, &[im, other])) }
    }

    /// Joins the real parts, and the imaginary parts if either has one.
    fn paired(
        &mut self,
        a: Parts,
        b: Parts,
        join: impl Fn(&mut Self, usize, usize) -> usize,
    ) -> Parts {
        let re = join(self, a.re, b.re);
        let im = a.im.or(b.im).map(|_| {
            let (a, b) = (self.imaginary(a), self.imaginary(b));
            join(self, a, b)
        });
        Parts { re, im }
    }

    fn magnitude(&mut self, value: Parts) -> usize {
        match value.im {
            Some(im) => self.apply(Op::Hypot, &[value.re, im]),
            None => self.apply(Op::Abs, &[value.re]),
        }
    }

    fn phase(&mut self, value: Parts) -> usize {
        let im = self.imaginary(value);
        self.apply(Op::Atan2, &[im, value.re])
    }

    fn phasor(&mut self, angle: usize) -> Parts {
        Parts::complex(self.apply(Op::Cos, &[angle]), self.apply(Op::Sin, &[angle]))
    }

    fn polar(&mut self, size: usize, angle: usize) -> Parts {
        let direction = self.phasor(angle);
        self.each(Op::Mul, direction, size)
    }

    fn power(&mut self, base: Parts, exponent: usize) -> Parts {
        let is = |value: f32| self.terms[exponent] == Term::Literal(value.to_bits());
        if is(2.0) {
            return self.product(base, base);
        }
        let op = if is(0.5) { Op::Sqrt } else { Op::Power };
        if base.im.is_none() {
            return Parts::real(self.apply(op, &[base.re, exponent]));
        }
        let (size, phase) = (self.magnitude(base), self.phase(base));
        let (size, phase) =
            (self.apply(op, &[size, exponent]), self.apply(Op::Mul, &[phase, exponent]));
        self.polar(size, phase)
    }

    fn product(&mut self, a: Parts, b: Parts) -> Parts {
        match (a.im, b.im) {
            (Some(a_im), Some(b_im)) => Parts::complex(
                self.apply(Op::SubProducts, &[a.re, b.re, a_im, b_im]),
                self.apply(Op::AddProducts, &[a.re, b_im, a_im, b.re]),
            ),
            (_, None) => self.each(Op::Mul, a, b.re),
            (None, _) => self.each(Op::Mul, b, a.re),
        }
    }

    fn quotient(&mut self, a: Parts, b: Parts) -> Parts {
        let Some(b_im) = b.im else { return self.each(Op::Div, a, b.re) };
        // The divisor is scaled to about 1, so that its square stays in range.
        let sizes = [b.re, b_im].map(|part| self.apply(Op::Abs, &[part]));
        let size = self.apply(Op::Max, &sizes);
        let [re, im] = [b.re, b_im].map(|part| self.apply(Op::Div, &[part, size]));
        let divisor = self.apply(Op::AddProducts, &[re, b.re, im, b_im]);
        let conjugate = Parts::complex(re, self.apply(Op::Neg, &[im]));
        let turned = self.product(a, conjugate);
        self.each(Op::Div, turned, divisor)
    }
}
