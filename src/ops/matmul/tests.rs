use num_complex::Complex64;

use super::*;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::{OperatorCase, devices, gaussians, relative_error, widen};
use crate::{Device, Target};

type Array = (Vec<usize>, Vec<Complex32>);

fn multiply(device: &Device, left: &Array, right: &Array) -> Vec<Complex32> {
    let job = Matmul::new(&left.0, &right.0).unwrap();
    job.bind(device).unwrap().with("left", &left.1).with("right", &right.1).ran().get("product")
}

fn reference(left: &Array, right: &Array) -> Vec<Complex64> {
    let padded = |shape: &[usize]| [&vec![1; RANK_MAX - shape.len()], shape].concat();
    reference::matmul((&padded(&left.0), &widen(&left.1)), (&padded(&right.0), &widen(&right.1)))
}

#[test]
fn the_corpus_passes_on_every_device_and_in_the_reference() {
    for case in OperatorCase::all("effective_channel_") {
        let (left, right) = (case.array("h"), case.array("g"));
        case.check("h_eff", reference(&left, &right), "the reference");
        for device in devices() {
            case.check("h_eff", widen(&multiply(&device, &left, &right)), device.kind());
        }
    }
}

#[test]
fn random_broadcasts_match_the_reference() {
    let mut rng = fastrand::Rng::with_seed(6);
    let mut shapes = vec![
        (vec![1, 1], vec![1, 1]),
        (vec![200, 8, 8], vec![200, 8, 8]),
        (vec![70, 45], vec![3, 45, 37]),
        (vec![35, 7, 1, 9], vec![7, 9, 50]),
        (vec![9, 3, 50, 1, 12], vec![3, 50, 12, 10]),
    ];
    for _ in 0..10 {
        let inner = rng.usize(1..22);
        let (mut left, mut right) = (vec![rng.usize(1..6), inner], vec![inner, rng.usize(1..20)]);
        for _ in 0..rng.usize(1..6) {
            let size = rng.usize(1..5);
            let sizes = [(size, size), (1, size), (size, 1)][rng.usize(0..3)];
            left.insert(0, sizes.0);
            right.insert(0, sizes.1);
        }
        shapes.push((left, right));
    }
    for (left, right) in shapes {
        let [left, right] = [left, right].map(|shape| {
            let values = gaussians(&mut rng, shape.iter().product());
            (shape, values)
        });
        let want = reference(&left, &right);
        for device in devices() {
            let error = relative_error(&multiply(&device, &left, &right), &want);
            assert!(error < 1e-6, "{:?} by {:?}: {error}", left.0, right.0);
        }
    }
}

#[test]
fn a_broadcast_costs_no_memory() {
    let plan = Matmul::new(&[4096, 1, 1, 32], &[1, 1024, 32, 1]).unwrap().plan(&Target::cpu(4));
    assert_eq!(plan.unwrap().arena_bytes(), 8 * (4096 * 32 + 1024 * 32 + 4096 * 1024));
}

#[test]
fn shapes_are_checked() {
    let cases: [(&[usize], &[usize], &str); 6] = [
        (&[4], &[4, 4], "2 to 10 dimensions"),
        (&[2, 3], &[4, 2], "3 columns do not meet 4 rows"),
        (&[2, 1, 1], &[3, 1, 1], "2 and 3 differ"),
        (&[0, 1], &[1, 1], "cannot hold"),
        (&[usize::MAX, 2], &[2, 1], "cannot hold"),
        (&[1 << 20, 1], &[1, 1 << 20], "cannot hold"),
    ];
    for (left, right, message) in cases {
        assert!(Matmul::new(left, right).unwrap_err().to_string().contains(message), "{message}");
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Matmul::new(&[5, 1, 31, 9, 12], &[7, 31, 12, 10])?.plan(target));
    compile_variant(|target| Matmul::new(&[100, 33], &[33, 5])?.plan(target));
}
