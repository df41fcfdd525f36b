use num_complex::Complex32;

use super::*;
use crate::Target;
use crate::pipeline::compile_checks::compile_for_jetsons;
use crate::testing::{assert_tiles_agree, devices, gaussians, widen};

/// The definition, in f64: each value is added to its own mean.
fn reference(job: &MeanPower, values: &[Complex32]) -> Vec<f64> {
    let terms: usize = job.axes.iter().map(|&axis| job.shape[axis]).product();
    let mut means = vec![0.0; values.len() / terms];
    for (at, value) in widen(values).iter().enumerate() {
        let (mut mean, mut span) = (0, values.len());
        for (axis, &size) in job.shape.iter().enumerate() {
            span /= size;
            if !job.axes.contains(&axis) {
                mean = mean * size + at / span % size;
            }
        }
        means[mean] += value.norm_sqr() / terms as f64;
    }
    means
}

#[test]
fn every_choice_of_axes_matches_the_reference() {
    let mut rng = fastrand::Rng::with_seed(12);
    let choice = |bits: usize| Vec::from_iter((0..4).filter(|axis| bits >> axis & 1 == 1));
    let mut jobs =
        Vec::from_iter((0..16).map(|bits| MeanPower::new(&[5, 3, 7, 37], &choice(bits))));
    jobs.push(MeanPower::new(&[1], &[0]));
    jobs.push(MeanPower::new(&[40_000], &[0]));
    jobs.push(MeanPower::new(&[100, 1, 301], &[1, 0]));
    for job in jobs {
        let values = gaussians(&mut rng, job.shape.iter().product());
        let want = reference(&job, &values);
        for device in devices() {
            let got: Vec<f32> =
                job.bind(&device).unwrap().with("values", &values).ran().get("power");
            assert_eq!(got.len(), want.len());
            let close = |(&got, want): (&f32, &f64)| (f64::from(got) / want - 1.0).abs() < 3e-6;
            assert!(got.iter().zip(&want).all(close), "{job:?} on {}", device.kind());
        }
    }
}

#[test]
fn tiles_agree_and_axes_are_checked() {
    for axes in [&[0][..], &[1, 2], &[0, 1, 2], &[2]] {
        assert_tiles_agree(&MeanPower::new(&[7, 53, 41], axes));
    }
    for (axes, message) in [(&[2][..], "no axis 2"), (&[1, 1], "given twice")] {
        let error = MeanPower::new(&[2, 2], axes).plan(&Target::cpu(1)).unwrap_err();
        assert!(error.to_string().contains(message));
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| MeanPower::new(&[2, 300, 3, 400], &[1, 3]).plan(target));
}
