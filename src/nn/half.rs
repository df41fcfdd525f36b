//! f16 and bf16 as bits. Free of branches, so that loops over them vectorise.
//!
//! The `half` crate is slower on these loops: its bf16 takes 1.6 times as long, and its f16 is scalar
//! on the Cortex-A57 of a Nano or a TX2, which lacks the `fp16` feature that it asks for.

/// The least magnitude that rounds to infinity in f16.
pub(crate) const F16_OVERFLOW: f32 = 65_520.0;
/// The same for bf16.
pub(crate) const BF16_OVERFLOW: f32 = f32::from_bits(0x7f7f_8000);

const SIGN: u32 = 0x8000_0000;
const INFINITY: u32 = 0x7f80_0000;
/// From the exponent bias of f16 to that of f32.
const REBIAS: u32 = (127 - 15) << 23;
const F16_LEAST_NORMAL: u32 = REBIAS + (1 << 23);

#[inline(always)]
pub(crate) fn from_f16(bits: u16) -> f32 {
    let magnitude = u32::from(bits & 0x7fff);
    let normal = (magnitude << 13).wrapping_add(REBIAS);
    let subnormal = (magnitude as i32 as f32 * (1.0 / 16_777_216.0)).to_bits();
    let finite = if magnitude < 0x400 { subnormal } else { normal };
    let unsigned = if magnitude >= 0x7c00 { normal | INFINITY } else { finite };
    f32::from_bits(unsigned | u32::from(bits & 0x8000) << 16)
}

/// Rounds to nearest, ties to even.
#[inline(always)]
pub(crate) fn to_f16(value: f32) -> u16 {
    let magnitude = value.to_bits() & !SIGN;
    let half_step = 0xfff_u32.wrapping_add(magnitude >> 13 & 1);
    let normal = magnitude.wrapping_sub(REBIAS).wrapping_add(half_step) >> 13;
    // The last place of 0.5 is that of a subnormal f16, so the addition does the rounding.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let number = if magnitude < F16_LEAST_NORMAL { subnormal } else { normal.min(0x7c00) };
    let unsigned = if magnitude > INFINITY { 0x7e00 } else { number };
    (unsigned | (value.to_bits() & SIGN) >> 16) as u16
}

#[inline(always)]
pub(crate) fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Rounds to nearest, ties to even.
#[inline(always)]
pub(crate) fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff_u32.wrapping_add(bits >> 16 & 1));
    if value.is_nan() { 0x7fc0 } else { (rounded >> 16) as u16 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_has_its_defined_value_and_ties_go_to_even() {
        let defined = |bits: u16| match (i32::from(bits >> 10), f32::from(bits & 0x3ff)) {
            (0, fraction) => fraction * 2f32.powi(-24),
            (exponent, fraction) => (1024.0 + fraction) * 2f32.powi(exponent - 25),
        };
        for bits in 0..0x7c00 {
            let value = defined(bits);
            assert_eq!((from_f16(bits), from_f16(bits | 0x8000)), (value, -value));
            let tie = (value + defined(bits + 1)) / 2.0;
            let rounded = [value, tie.next_down(), tie, tie.next_up()].map(to_f16);
            assert_eq!(rounded, [bits, bits, bits + bits % 2, bits + 1]);
        }
        assert_eq!(from_f16(to_f16(-F16_OVERFLOW)), f32::NEG_INFINITY);
        assert!(from_f16(to_f16(f32::NAN)).is_nan());
    }

    #[test]
    fn bf16_rounds_to_even_and_keeps_nan() {
        assert_eq!([257.0, 259.0].map(|value| from_bf16(to_bf16(value))), [256.0, 260.0]);
        assert!(from_bf16(to_bf16(BF16_OVERFLOW)).is_infinite());
        assert!(from_bf16(to_bf16(BF16_OVERFLOW.next_down())).is_finite());
        assert!(from_bf16(to_bf16(f32::from_bits(u32::MAX))).is_nan());
    }
}
