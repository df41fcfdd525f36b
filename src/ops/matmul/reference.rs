//! The definition, in f64, by recursion over the leading dimension.

use num_complex::Complex64;

/// The two shapes have the same rank.
pub(super) fn matmul(
    (left_shape, left): (&[usize], &[Complex64]),
    (right_shape, right): (&[usize], &[Complex64]),
) -> Vec<Complex64> {
    if let [inner, columns] = *right_shape {
        let entry =
            |row: &[Complex64], j: usize| (0..inner).map(|k| row[k] * right[k * columns + j]).sum();
        return left
            .chunks(inner)
            .flat_map(|row| (0..columns).map(move |j| entry(row, j)))
            .collect();
    }
    let lefts = left.chunks(left.len() / left_shape[0]).cycle();
    let rights = right.chunks(right.len() / right_shape[0]).cycle();
    let pairs = lefts.zip(rights).take(left_shape[0].max(right_shape[0]));
    pairs
        .flat_map(|(left, right)| matmul((&left_shape[1..], left), (&right_shape[1..], right)))
        .collect()
}
