//! The constellations of 3GPP TS 38.211, clause 5.1.

use std::fmt;
use std::str::FromStr;

use num_complex::Complex32;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, invalid};

/// A Gray-mapped constellation of unit mean power.
///
/// The even bits of a symbol choose its real part and the odd bits its imaginary part. BPSK lies on
/// the diagonal, at ±(1 + j)/√2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Modulation {
    /// One bit a symbol.
    Bpsk,
    /// Two bits a symbol.
    Qpsk,
    /// Four bits a symbol.
    #[serde(alias = "16qam")]
    Qam16,
    /// Six bits a symbol.
    #[serde(alias = "64qam")]
    Qam64,
    /// Eight bits a symbol.
    #[serde(alias = "256qam")]
    Qam256,
}

impl Modulation {
    pub(crate) const ALL: [Self; 5] =
        [Self::Bpsk, Self::Qpsk, Self::Qam16, Self::Qam64, Self::Qam256];

    /// The bits that one symbol carries.
    #[inline]
    pub const fn bits(self) -> usize {
        match self {
            Self::Bpsk => 1,
            Self::Qpsk => 2,
            Self::Qam16 => 4,
            Self::Qam64 => 6,
            Self::Qam256 => 8,
        }
    }

    /// The constellation that carries `bits` bits a symbol, if there is one.
    pub fn from_bits(bits: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|modulation| modulation.bits() == bits)
    }

    /// The name used in configs and on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bpsk => "bpsk",
            Self::Qpsk => "qpsk",
            Self::Qam16 => "qam16",
            Self::Qam64 => "qam64",
            Self::Qam256 => "qam256",
        }
    }

    /// The levels on each axis are the odd multiples of this.
    #[inline]
    pub(crate) const fn unit(self) -> f32 {
        match self {
            Self::Bpsk | Self::Qpsk => std::f32::consts::FRAC_1_SQRT_2,
            Self::Qam16 => 0.316_227_76,
            Self::Qam64 => 0.154_303_35,
            Self::Qam256 => 0.076_696_5,
        }
    }

    /// The point for the low [`bits`](Self::bits) bits of `label`, of which the highest is sent
    /// first.
    #[inline]
    pub fn point(self, label: u8) -> Complex32 {
        let level = |lowest_bit: usize| {
            (0..self.bits().div_ceil(2)).fold(0.0, |inner: f32, depth| {
                let magnitude = f32::from(1_u8 << depth) - inner;
                if label >> (2 * depth + lowest_bit) & 1 == 0 { magnitude } else { -magnitude }
            })
        };
        Complex32::new(level(usize::from(self != Self::Bpsk)), level(0)) * self.unit()
    }

    /// The label of the point nearest to `symbol`: the inverse of [`point`](Self::point).
    #[inline]
    pub fn label(self, symbol: Complex32) -> u8 {
        if self == Self::Bpsk {
            return u8::from(symbol.re + symbol.im < 0.0);
        }
        let mut axes = [symbol.re, symbol.im].map(|part| part / self.unit());
        let mut label = 0;
        for depth in (0..self.bits() / 2).rev() {
            for axis in &mut axes {
                label = label << 1 | u8::from(*axis < 0.0);
                *axis = f32::from(1_u8 << depth) - axis.abs();
            }
        }
        label
    }
}

impl fmt::Display for Modulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Modulation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase();
        let name = name.strip_suffix("qam").map_or(name.clone(), |points| format!("qam{points}"));
        let named = |modulation: &Self| modulation.name() == name;
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            invalid!("unknown modulation `{text}`; use bpsk, qpsk, qam16, qam64 or qam256")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_follow_the_standard() {
        let cases = [
            (Modulation::Bpsk, 0b1, (-1.0, -1.0), 2.0_f32),
            (Modulation::Qpsk, 0b01, (1.0, -1.0), 2.0),
            (Modulation::Qam16, 0b1001, (-1.0, 3.0), 10.0),
            (Modulation::Qam64, 0b00_1011, (7.0, 1.0), 42.0),
            (Modulation::Qam256, 0b0110_1010, (15.0, -5.0), 170.0),
        ];
        for (modulation, label, (re, im), power) in cases {
            let want = Complex32::new(re, im) / power.sqrt();
            assert!((modulation.point(label) - want).norm() < 1e-6, "{modulation}");
        }
    }

    #[test]
    fn labels_invert_points_of_unit_power() {
        for modulation in Modulation::ALL {
            let count = 1_u16 << modulation.bits();
            let mut power = 0.0;
            for label in (0..count).map(|label| label as u8) {
                let point = modulation.point(label);
                let nudge = Complex32::new(0.9, -0.9) * modulation.unit();
                assert_eq!(modulation.label(point + nudge), label);
                power += point.norm_sqr();
            }
            assert!((power / f32::from(count) - 1.0).abs() < 1e-5, "{modulation}");
        }
    }
}
