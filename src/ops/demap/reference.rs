//! The definition of an LLR, in f64, over every point of the constellation.

use num_complex::Complex64;

use super::{Method, Modulation};
use crate::testing::widen;

pub(super) fn llrs(
    modulation: Modulation,
    method: Method,
    symbol: Complex64,
    variance: f64,
) -> Vec<f64> {
    let bits = modulation.bits();
    let points: Vec<_> = (0..1_u16 << bits).map(|label| modulation.point(label as u8)).collect();
    let metrics: Vec<f64> =
        widen(&points).iter().map(|point| -(symbol - point).norm_sqr() / variance).collect();
    let likelihood = |bit: usize, value: usize| {
        let labelled = metrics.iter().enumerate();
        let chosen = labelled.filter(|(label, _)| label >> (bits - 1 - bit) & 1 == value);
        let best = chosen.clone().map(|(_, &metric)| metric).fold(f64::MIN, f64::max);
        match method {
            Method::MaxLog => best,
            Method::Exact => {
                best + chosen.map(|(_, metric)| (metric - best).exp()).sum::<f64>().ln()
            }
        }
    };
    (0..bits).map(|bit| likelihood(bit, 0) - likelihood(bit, 1)).collect()
}
