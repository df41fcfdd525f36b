//! Demapping one symbol in each lane, for stages to inline.

use fearless_simd::prelude::*;

use super::Modulation;
use crate::device::cpu::Cx;

/// The max-log LLRs of the `BITS` bits on one axis whose levels are ±1, ±3 and so on.
///
/// `gain` is `4 · unit² / noise`. Each bit is the sign of the position after one more fold about the
/// middle of the positive levels, so one formula gives them all.
#[inline(always)]
pub(crate) fn axis_llrs<S: Simd, const BITS: usize>(
    mut position: S::f32s,
    gain: S::f32s,
) -> [S::f32s; BITS] {
    let mut llrs = [gain; BITS];
    for (bit, llr) in llrs.iter_mut().enumerate() {
        let positive_levels = 1_u8 << (BITS - 1 - bit);
        let distance = position.abs();
        *llr *= match positive_levels {
            1 => position,
            2 => distance.max(distance.mul_sub(2.0, 2.0)).copysign(position),
            4 => {
                let inner = distance.max(distance.mul_sub(2.0, 2.0));
                let outer = distance.mul_sub(3.0, 6.0).max(distance.mul_sub(4.0, 12.0));
                inner.max(outer).copysign(position)
            }
            _ => {
                let nearest = (distance * 0.5).floor().min(f32::from(positive_levels - 1));
                let offset = distance - nearest;
                nearest.mul_add(offset, offset).copysign(position)
            }
        };
        position = -distance + f32::from(positive_levels);
    }
    llrs
}

/// The max-log LLRs of `symbol`, first bit first, positive for 0, in the first `modulation.bits()`
/// vectors. `precision` is the reciprocal of the noise variance.
#[inline(always)]
pub(crate) fn max_log<S: Simd>(
    modulation: Modulation,
    symbol: Cx<S>,
    precision: S::f32s,
) -> [S::f32s; 8] {
    let unit = modulation.unit();
    let position = Cx::<S>::new(symbol.re * unit.recip(), symbol.im * unit.recip());
    let gain = precision * (4.0 * unit * unit);
    match modulation {
        Modulation::Bpsk => [(position.re + position.im) * gain; 8],
        Modulation::Qpsk => both_axes::<S, 1>(position, gain),
        Modulation::Qam16 => both_axes::<S, 2>(position, gain),
        Modulation::Qam64 => both_axes::<S, 3>(position, gain),
        Modulation::Qam256 => both_axes::<S, 4>(position, gain),
    }
}

#[inline(always)]
fn both_axes<S: Simd, const BITS: usize>(position: Cx<S>, gain: S::f32s) -> [S::f32s; 8] {
    let re = axis_llrs::<S, BITS>(position.re, gain);
    let im = axis_llrs::<S, BITS>(position.im, gain);
    let mut llrs = [gain; 8];
    for bit in 0..BITS {
        llrs[2 * bit] = re[bit];
        llrs[2 * bit + 1] = im[bit];
    }
    llrs
}

/// The constellation point nearest to `symbol`.
#[inline(always)]
pub(crate) fn nearest<S: Simd>(modulation: Modulation, symbol: Cx<S>) -> Cx<S> {
    if modulation == Modulation::Bpsk {
        let level = nearest_level::<S>(Modulation::Qpsk, symbol.re + symbol.im);
        return Cx::new(level, level);
    }
    Cx::new(nearest_level::<S>(modulation, symbol.re), nearest_level::<S>(modulation, symbol.im))
}

#[inline(always)]
fn nearest_level<S: Simd>(modulation: Modulation, part: S::f32s) -> S::f32s {
    let unit = modulation.unit();
    let outermost = f32::from((1_u8 << (modulation.bits() / 2 - 1)) - 1);
    let index = (part.abs() * (0.5 / unit)).floor().min(outermost);
    index.mul_add(2.0 * unit, unit).copysign(part)
}
