use num_complex::Complex64;

use super::*;
use crate::ops::equalize::reference::{Matrix, adjoint, matrix, product};
use crate::pipeline::compile_checks::compile_for_jetsons;
use crate::testing::{OperatorCase, assert_tiles_agree, devices, gaussians, relative_error, widen};
use crate::{Device, Target};

/// The definition, in f64.
fn reference(job: &Covariance, values: &[Complex32]) -> Vec<Complex64> {
    let one = |values: &[Complex32]| {
        let x: Matrix = values.chunks(job.columns).map(widen).collect();
        let outer = product(&x, &adjoint(&x));
        let loading = |i, j| if i == j { f64::from(job.loading) } else { 0.0 };
        matrix(job.rows, job.rows, |i, j| outer[i][j] * f64::from(job.scale) + loading(i, j))
            .concat()
    };
    values.chunks(job.rows * job.columns).flat_map(one).collect()
}

fn compute(job: &Covariance, device: &Device, values: &[Complex32]) -> Vec<Complex32> {
    job.bind(device).unwrap().with("values", values).ran().get("covariance")
}

#[test]
fn the_corpus_passes_on_every_device_and_in_the_reference() {
    for case in ["receive_covariance", "sample_covariance"].into_iter().flat_map(OperatorCase::all)
    {
        let noise = case.description["parameters"]["noise_variance"].as_f64();
        let (shape, values) = case.array(if noise.is_some() { "h" } else { "y" });
        let job = match noise {
            Some(noise) => Covariance::of_channels(shape[0], shape[1], shape[2], noise as f32),
            None => Covariance::of_samples(shape[0], shape[1], shape[2]),
        };
        case.check("r", reference(&job, &values), "the reference");
        for device in devices() {
            case.check("r", widen(&compute(&job, &device, &values)), device.kind());
        }
    }
}

#[test]
fn random_shapes_match_the_reference_and_are_hermitian() {
    let mut rng = fastrand::Rng::with_seed(11);
    for (batch, rows, columns) in [(1, 1, 1), (133, 3, 2), (17, 5, 31), (2, 70, 3), (3, 4, 1001)] {
        let job = Covariance { scale: 0.5, ..Covariance::of_channels(batch, rows, columns, 0.3) };
        let values = gaussians(&mut rng, batch * rows * columns);
        for device in devices() {
            let got = compute(&job, &device, &values);
            assert!(relative_error(&got, &reference(&job, &values)) < 1e-6, "{job:?}");
            assert!((0..rows * rows).all(|at| got[at] == got[at % rows * rows + at / rows].conj()));
        }
    }
}

#[test]
fn tiles_agree_and_sizes_are_checked() {
    assert_tiles_agree(&Covariance::of_samples(203, 3, 40));
    assert!(Covariance::of_samples(1, 4, 0).plan(&Target::cpu(1)).is_err());
    assert!(Covariance::of_channels(1, 4, 2, f32::NAN).plan(&Target::cpu(1)).is_err());
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Covariance::of_samples(10, 8, 144).plan(target));
}
