use num_complex::Complex64;

use super::*;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::{devices, gaussians, relative_error, streamed, widen};

fn convolve(taps: &[Complex32], stream: &[Complex32], decimation: usize) -> Vec<Complex64> {
    let (taps, stream) = (widen(taps), widen(stream));
    let output =
        |at: usize| taps.iter().zip(stream[..=at].iter().rev()).map(|(tap, x)| tap * x).sum();
    (0..stream.len()).step_by(decimation).map(output).collect()
}

#[test]
fn blocks_give_the_convolution_of_the_whole_stream() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (len, block, decimation) in
        [(1, 7, 1), (33, 2100, 1), (70, 20, 1), (51, 4200, 2), (128, 96, 12)]
    {
        let (taps, streams) =
            (gaussians(&mut rng, len), [(); 2].map(|()| gaussians(&mut rng, 3 * block)));
        let real = |values: &[Complex32]| Vec::from_iter(values.iter().map(|value| value.re));
        let complex = |values: &[f32]| Vec::from_iter(values.iter().map(Complex32::from));
        for device in devices() {
            let check = |got: &[Complex32], taps: &[Complex32], stream: &[Complex32]| {
                let error = relative_error(got, &convolve(taps, stream, decimation));
                assert!(error < 2e-6, "{len} taps, by {decimation}, on {device:?}: {error}");
            };
            for job in [Fir::complex(&taps, block), Fir::new(&real(&taps), block)] {
                let job = job.with_decimation(decimation).with_batch(2);
                for (got, stream) in streamed(&job, &device, &streams).iter().zip(&streams) {
                    check(got, &job.taps, stream);
                }
            }
            let job = Fir::<f32>::new(&real(&taps), block).with_decimation(decimation);
            let got = streamed::<f32, f32>(&job, &device, &[real(&streams[0])]);
            check(&complex(&got[0]), &job.taps, &complex(&real(&streams[0])));
        }
    }
}

#[test]
fn impossible_filters_say_why() {
    for (job, reason) in [
        (Fir::<f32>::new(&[], 8), "1 to 65536 taps"),
        (Fir::new(&[f32::NAN], 8), "finite"),
        (Fir::new(&[1.0], 8).with_decimation(3), "make it a multiple"),
        (Fir::new(&[1.0], 8).with_decimation(0), "make it a multiple"),
    ] {
        assert!(job.operands().unwrap_err().to_string().contains(reason), "{job:?}");
    }
}

#[test]
fn kernels_compile() {
    let (real, complex) = ([Complex32::ONE; 9], [Complex32::I; 9]);
    compile_for_jetsons(|target| Fir::complex(&complex, 1000).plan(target));
    compile_variant(|target| Fir::complex(&real, 1000).plan(target));
    compile_variant(|target| Fir::<f32>::new(&[1.0; 9], 1000).plan(target));
}
