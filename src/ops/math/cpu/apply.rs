//! One operation over a block.

use fearless_simd::prelude::*;

use super::block::{BLOCK, Register, Source};
use crate::device::cpu::{Isa, elementary, lanes, with_simd};
use crate::ops::math::formula::Op;

/// A register, and the mask that keeps a literal's reads at its first vector.
type Operand<'a> = (&'a Register, usize);

/// Sets at least `len` values of the register `to`, which is none of the sources.
pub(super) fn apply(
    isa: Isa,
    op: Op,
    sources: &[Source; 4],
    registers: &mut [Register],
    to: usize,
    len: usize,
) {
    let (below, rest) = registers.split_at_mut(to);
    let (output, above) = rest.split_first_mut().expect("the routine counted its registers");
    let operands = sources.map(|source| {
        let values = below.get(source.register).unwrap_or_else(|| &above[source.register - to - 1]);
        (values, if source.is_literal { 0 } else { usize::MAX })
    });
    with_simd!(isa, simd => vectors(simd, op, operands, output, len));
}

#[inline(always)]
fn load<S: Simd>(simd: S, operand: Operand<'_>, at: usize) -> S::f32s {
    // The second mask changes nothing, but spares a check of the bounds.
    let at = at & operand.1 & (BLOCK - lanes::<S>());
    S::f32s::from_slice(simd, &operand.0[at..at + lanes::<S>()])
}

#[inline(always)]
fn vectors<S: Simd>(
    simd: S,
    op: Op,
    operands: [Operand<'_>; 4],
    output: &mut Register,
    len: usize,
) {
    let (zero, one) = (S::f32s::splat(simd, 0.0), S::f32s::splat(simd, 1.0));
    let output = &mut output[..len.next_multiple_of(lanes::<S>())];
    macro_rules! each {
        ($($name:ident $place:literal),* => $value:expr) => {
            for (vector, output) in output.chunks_exact_mut(lanes::<S>()).enumerate() {
                $(let $name = load(simd, operands[$place], vector * lanes::<S>());)*
                let value: S::f32s = $value;
                value.store_slice(output);
            }
        };
    }
    match op {
        Op::Neg => each!(a 0 => -a),
        Op::Abs => each!(a 0 => a.abs()),
        Op::Sqrt => each!(a 0 => a.sqrt()),
        Op::Exp => each!(a 0 => elementary::exp(simd, a)),
        Op::Ln => each!(a 0 => elementary::log(simd, a)),
        Op::Sin => each!(a 0 => elementary::sin(simd, a)),
        Op::Cos => each!(a 0 => elementary::cos(simd, a)),
        Op::Round => each!(a 0 => a.round_ties_even()),
        Op::Add => each!(a 0, b 1 => a + b),
        Op::Sub => each!(a 0, b 1 => a - b),
        Op::Mul => each!(a 0, b 1 => a * b),
        Op::Div => each!(a 0, b 1 => a / b),
        Op::Min => each!(a 0, b 1 => (a.simd_lt(b) | a.is_nan()).select(a, b)),
        Op::Max => each!(a 0, b 1 => (a.simd_gt(b) | a.is_nan()).select(a, b)),
        Op::Power => each!(a 0, b 1 => elementary::power(simd, a, b)),
        Op::Atan2 => each!(a 0, b 1 => elementary::atan2(simd, a, b)),
        Op::Hypot => each!(a 0, b 1 => elementary::hypot(simd, a, b)),
        Op::Less => each!(a 0, b 1 => a.simd_lt(b).select(one, zero)),
        Op::LessEqual => each!(a 0, b 1 => a.simd_le(b).select(one, zero)),
        Op::Equal => each!(a 0, b 1 => a.simd_eq(b).select(one, zero)),
        Op::Select => each!(a 0, b 1, c 2 => a.simd_eq(zero).select(c, b)),
        Op::AddProducts => each!(a 0, b 1, c 2, d 3 => a.mul_add(b, c * d)),
        Op::SubProducts => each!(a 0, b 1, c 2, d 3 => a.mul_sub(b, c * d)),
    }
}
