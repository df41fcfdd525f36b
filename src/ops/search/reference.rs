//! The detectors as their definitions state them, in double precision, for white noise of variance 1.

use num_complex::Complex64;

use super::Search;
use crate::ops::demap::Modulation;
use crate::ops::equalize::Detector;
use crate::ops::equalize::reference::{Matrix, adjoint, inverse, matrix, product};

pub(super) fn detect(search: Search, modulation: Modulation, h: &Matrix, y: &Matrix) -> Vec<f64> {
    if search.kind == Detector::Ep {
        return propagate(search, modulation, h, y);
    }
    let streams = h[0].len();
    let power = |stream: usize| h.iter().map(|row| row[stream].norm_sqr()).sum::<f64>();
    let mut undecided = Vec::from_iter(0..streams);
    undecided.sort_by(|&a, &b| power(b).total_cmp(&power(a)));
    let mut paths = vec![(0.0, vec![None; streams])];
    while let Some(stream) = undecided.pop() {
        // A partial path costs what is left when the undecided streams take any complex value.
        let free = matrix(h.len(), undecided.len(), |a, j| h[a][undecided[j]]);
        let fit = (search.kind == Detector::Kbest && !undecided.is_empty()).then(|| {
            product(&product(&free, &inverse(&product(&adjoint(&free), &free))), &adjoint(&free))
        });
        let child = |labels: &[Option<u8>], label: u8| {
            let mut labels = labels.to_vec();
            labels[stream] = Some(label);
            let sent =
                |j: usize| labels[j].map_or(Complex64::ZERO, |label| point(modulation, label));
            let heard = product(h, &matrix(streams, 1, |j, _| sent(j)));
            let rest = matrix(h.len(), 1, |a, _| y[a][0] - heard[a][0]);
            let energy = |column: &Matrix| column.iter().map(|row| row[0].norm_sqr()).sum::<f64>();
            (energy(&rest) - fit.as_ref().map_or(0.0, |fit| energy(&product(fit, &rest))), labels)
        };
        let children =
            paths.iter().flat_map(|path| labels(modulation).map(|at| child(&path.1, at)));
        paths = children.collect();
        if search.kind == Detector::Kbest {
            paths.sort_by(|a, b| a.0.total_cmp(&b.0));
            paths.truncate(search.survivors);
        }
    }
    let clip = if search.kind == Detector::Kbest { 20.0 } else { f64::MAX };
    let of_stream = |stream: usize| {
        let costs = Vec::from_iter(paths.iter().map(|path| (path.0, path.1[stream].unwrap())));
        llrs(modulation, &costs, search.exact)
    };
    (0..streams).flat_map(of_stream).map(|llr| llr.clamp(-clip, clip)).collect()
}

fn labels(modulation: Modulation) -> impl Iterator<Item = u8> {
    0..=u8::MAX >> (8 - modulation.bits())
}

fn point(modulation: Modulation, label: u8) -> Complex64 {
    let point = modulation.point(label);
    Complex64::new(point.re.into(), point.im.into())
}

fn llrs(modulation: Modulation, costs: &[(f64, u8)], exact: bool) -> Vec<f64> {
    let side = |shift: usize, value: u8| {
        let costs = costs.iter().filter(|(_, label)| label >> shift & 1 == value);
        let least = costs.clone().fold(1e300, |least, (cost, _)| cost.min(least));
        let sum: f64 = costs.map(|(cost, _)| (least - cost).exp()).sum();
        if exact { least - sum.ln() } else { least }
    };
    (0..modulation.bits()).rev().map(|shift| side(shift, 1) - side(shift, 0)).collect()
}

/// BPSK has one real dimension a stream, along the diagonal; the others have two.
fn propagate(search: Search, modulation: Modulation, h: &Matrix, y: &Matrix) -> Vec<f64> {
    let bpsk = modulation == Modulation::Bpsk;
    let axes = if bpsk { vec![point(modulation, 0)] } else { vec![Complex64::ONE, Complex64::I] };
    let count = h[0].len() * axes.len();
    let wide = matrix(h.len(), count, |a, i| h[a][i / axes.len()] * axes[i % axes.len()]);
    let (gram, matched) = (product(&adjoint(&wide), &wide), product(&adjoint(&wide), y));
    let part = |label: u8, i: usize| (point(modulation, label) * axes[i % axes.len()].conj()).re;
    let levels = f64::from(1 << modulation.bits().div_ceil(2));
    let mut sites = vec![(axes.len() as f64 * (levels - 1.0) / levels, 0.0); count];
    let mut cavities = sites.clone();
    let cost = |(precision, shift): (f64, f64), x: f64| x * (0.5 * precision * x - shift);
    for _ in 0..search.iterations {
        let entry = |i: usize, j: usize| 2.0 * gram[i][j].re + f64::from(i == j) * sites[i].0;
        let covariance = inverse(&matrix(count, count, |i, j| entry(i, j).into()));
        let shifts = matrix(count, 1, |i, _| (2.0 * matched[i][0].re + sites[i].1).into());
        let means = product(&covariance, &shifts);
        for (i, site) in sites.iter_mut().enumerate() {
            let variance = covariance[i][i].re;
            let cavity = (1.0 / variance - site.0, means[i][0].re / variance - site.1);
            let values = Vec::from_iter(labels(modulation).map(|label| part(label, i)));
            let least = values.iter().fold(f64::MAX, |least, &x| cost(cavity, x).min(least));
            let sum = |of: &dyn Fn(f64) -> f64| -> f64 {
                values.iter().map(|&x| of(x) * (least - cost(cavity, x)).exp()).sum()
            };
            let mean = sum(&|x| x) / sum(&|_| 1.0);
            let tilted = 1.0 / (sum(&|x| (x - mean).powi(2)) / sum(&|_| 1.0)).max(1e-8);
            if tilted >= cavity.0 {
                let mix = |old: f64, new: f64| new + f64::from(search.damping) * (old - new);
                *site = (mix(site.0, tilted - cavity.0), mix(site.1, mean * tilted - cavity.1));
            }
            cavities[i] = cavity;
        }
    }
    let of_stream = |own: &[(f64, f64)]| {
        let total = |label| own.iter().enumerate().map(|(i, &it)| cost(it, part(label, i))).sum();
        llrs(modulation, &Vec::from_iter(labels(modulation).map(|at| (total(at), at))), false)
    };
    cavities.chunks(axes.len()).flat_map(of_stream).collect()
}
