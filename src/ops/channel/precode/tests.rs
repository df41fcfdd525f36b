use num_complex::Complex64;

use super::*;
use crate::ops::equalize::reference::{Matrix, adjoint, inverse, matrix, product};
use crate::ops::matmul::Matmul;
use crate::pipeline::compile_checks::compile_for_jetsons;
use crate::testing::{OperatorCase, assert_tiles_agree, devices, gaussians, relative_error, widen};
use crate::{Device, Target};

/// The definition, in f64.
fn reference(job: &Precode, channels: &[Complex32]) -> Vec<Complex64> {
    let one = |channel: &[Complex32]| {
        let h: Matrix = channel.chunks(job.antennas).map(widen).collect();
        let outer = product(&h, &adjoint(&h));
        let loading = |i, j| if i == j { f64::from(job.regularization) } else { 0.0 };
        let loaded = matrix(job.layers, job.layers, |i, j| outer[i][j] + loading(i, j));
        let g = product(&adjoint(&h), &inverse(&loaded));
        let norm = |j: usize| g.iter().map(|row| row[j].norm_sqr()).sum::<f64>().sqrt();
        matrix(job.antennas, job.layers, |i, j| g[i][j] / norm(j)).concat()
    };
    channels.chunks(job.layers * job.antennas).flat_map(one).collect()
}

fn precode(job: &Precode, device: &Device, channels: &[Complex32]) -> Vec<Complex32> {
    job.bind(device).unwrap().with("channels", channels).ran().get("precoders")
}

#[test]
fn the_corpus_passes_on_every_device_and_in_the_reference() {
    for case in OperatorCase::all("rzf_") {
        let ((shape, channels), (_, symbols)) = (case.array("h"), case.array::<Complex32>("x"));
        let alpha = case.description["parameters"]["alpha"].as_f64().unwrap() as f32;
        let job = Precode::new(shape[0], shape[1], shape[2]).with_regularization(alpha);
        let apply = Matmul::new(&[shape[0], shape[2], shape[1]], &[shape[0], shape[1], 1]).unwrap();
        case.check("g", reference(&job, &channels), "the reference");
        for device in devices() {
            let precoders = precode(&job, &device, &channels);
            case.check("g", widen(&precoders), device.kind());
            let bound =
                apply.bind(&device).unwrap().with("left", &precoders).with("right", &symbols);
            case.check("x_precoded", widen(&bound.ran().get("product")), device.kind());
        }
    }
}

#[test]
fn random_shapes_match_the_reference_and_a_singular_channel_gives_zeros() {
    let mut rng = fastrand::Rng::with_seed(13);
    for (layers, antennas, regularization) in [(1, 1, 0.0), (3, 7, 0.0), (6, 4, 0.3), (16, 64, 0.0)]
    {
        let job = Precode::new(70, layers, antennas).with_regularization(regularization);
        let (len, mut channels) = (layers * antennas, gaussians(&mut rng, 70 * layers * antennas));
        channels[0].re = f32::NAN;
        channels[len..2 * len].fill(if layers > 1 && regularization == 0.0 {
            Complex32::I
        } else {
            Complex32::ZERO
        });
        let want = reference(&job, &channels[2 * len..]);
        for device in devices() {
            let got = precode(&job, &device, &channels);
            assert!(got[..2 * len].iter().all(|&weight| weight == Complex32::ZERO), "{job:?}");
            assert!(relative_error(&got[2 * len..], &want) < 1e-5, "{job:?} on {}", device.kind());
        }
    }
}

#[test]
fn tiles_agree_and_sizes_are_checked() {
    assert_tiles_agree(&Precode::new(2003, 2, 4).with_regularization(0.1));
    for job in [
        Precode::new(1, 3, 2),
        Precode::new(1, 17, 64),
        Precode::new(1, 1, 1).with_regularization(-1.0),
    ] {
        assert!(job.plan(&Target::cpu(1)).is_err(), "{job:?}");
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Precode::new(100, 4, 16).plan(target));
}
