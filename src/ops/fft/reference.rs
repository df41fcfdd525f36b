//! The definition, in f64.

use std::f64::consts::TAU;

use num_complex::Complex64;

use super::Direction;

/// One unscaled transform.
pub(crate) fn dft(values: &[Complex64], direction: Direction) -> Vec<Complex64> {
    let len = values.len();
    let turn = if direction == Direction::Forward { -TAU } else { TAU } / len as f64;
    let roots: Vec<Complex64> = (0..len).map(|k| Complex64::cis(turn * k as f64)).collect();
    let bin =
        |k: usize| values.iter().enumerate().map(|(n, value)| value * roots[k * n % len]).sum();
    (0..len).map(bin).collect()
}

/// One unscaled transform of a matrix that is stored row by row.
pub(super) fn dft_2d(values: &[Complex64], columns: usize, direction: Direction) -> Vec<Complex64> {
    let mut out: Vec<Complex64> =
        values.chunks(columns).flat_map(|row| dft(row, direction)).collect();
    for column in 0..columns {
        let before: Vec<Complex64> = out[column..].iter().step_by(columns).copied().collect();
        for (slot, after) in out[column..].iter_mut().step_by(columns).zip(dft(&before, direction))
        {
            *slot = after;
        }
    }
    out
}
