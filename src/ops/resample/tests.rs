use std::f64::consts::TAU;

use num_complex::Complex64;

use super::*;
use crate::pipeline::compile_checks::compile_for_jetsons;
use crate::testing::{devices, gaussians, relative_error, widen};

#[test]
fn any_blocks_match_the_reference() {
    let mut rng = fastrand::Rng::with_seed(1);
    // More than one period of 30.72 MS/s for each lane.
    const LEN: usize = 3500;
    let cases = [
        (25e6, 0.0, 1, 2e-5),
        (30.72e6, -3.3e6, 2, 2e-5),
        (40e6, 10e6, 3, 2e-5),
        (20e6, 1e5, 1, 2e-5),
        (15.36e6, 0.0, 1, 2e-5),
        (61.44e6, 0.0, 2, 2e-5),
        (22_222_223.0, 1e6, 1, 2e-3),
    ];
    for (from_hz, offset_hz, antennas, tolerance) in cases {
        let input = gaussians(&mut rng, LEN * antennas);
        let design = Design::new(from_hz, 20e6, offset_hz).unwrap();
        let outputs = design.outputs_before(LEN as u64 - design.taps as u64 / 2) as usize;
        let last =
            |all: &[Complex32]| all.chunks(antennas).map(|x| x[antennas - 1]).collect::<Vec<_>>();
        let want = reference::resample(&design, &widen(&last(&input)), outputs);
        for device in devices() {
            let shape = Resample::new(from_hz, 20e6, antennas, LEN).with_offset(offset_hz);
            let mut bound = shape.bind(&device).unwrap();
            let whole = bound.run(&input).unwrap().to_vec();
            let error = relative_error(&last(&whole), &want);
            assert!(error < tolerance, "{from_hz} Hz: {error}");
            bound.reset();
            let (mut rest, mut pieces) = (&input[..], Vec::new());
            while !rest.is_empty() {
                let len = (rng.usize(0..200) * antennas).min(rest.len());
                pieces.extend_from_slice(bound.run(rest.split_off(..len).unwrap()).unwrap());
            }
            assert!(pieces == whole, "{from_hz} Hz");
        }
    }
}

#[test]
fn tones_in_the_band_come_out_exact_and_their_aliases_do_not() {
    let tone = |hertz: f64, rate: f64, at: usize| Complex64::cis(TAU * hertz * at as f64 / rate);
    for from_hz in [25e6, 30.72e6, 40e6] {
        let shape = Resample::new(from_hz, 20e6, 1, 1200).with_offset(1e6);
        let mut bound = shape.bind(&Device::cpu()).unwrap();
        for hertz in [-8.9e6, -3e6, 0.0, 7e6, 8.9e6, 11.1e6, -11.1e6, -13e6_f64] {
            let input = (0..1200).map(|at| tone(hertz + 1e6, from_hz, at));
            let input: Vec<_> = input.map(|x| Complex32::new(x.re as f32, x.im as f32)).collect();
            bound.reset();
            for (at, got) in widen(bound.run(&input).unwrap()).iter().enumerate().skip(50) {
                let want = tone(hertz, 20e6, at) * f64::from(hertz.abs() < 10e6);
                assert!((got - want).norm() < 10f64.powf(-70.0 / 20.0), "{hertz} of {from_hz}");
            }
        }
    }
}

#[test]
fn sizes_and_rates_are_checked() {
    let good = Resample::new(40e6, 20e6, 2, 8);
    for bad in [
        Resample { from_hz: f64::NAN, ..good },
        Resample { to_hz: 1e5, ..good },
        Resample { block: 0, ..good },
        Resample { antennas: 65, ..good },
        good.with_offset(21e6),
    ] {
        assert!(bad.plan(&Target::cpu(1)).is_err(), "{bad:?}");
    }
    let mut bound = good.bind(&Device::cpu()).unwrap();
    assert!(
        bound.run(&[Complex32::ZERO; 3]).is_err() && bound.run(&[Complex32::ZERO; 18]).is_err()
    );
}

#[test]
fn in_a_pipeline_a_tone_comes_out_mixed_and_delayed() {
    use crate::ops::Operator;
    for (from_hz, to_hz, block) in [(30.72e6, 20e6, 384), (1e6, 3e6, 50), (1e6, 1e6, 33)] {
        let job = Resample::new(from_hz, to_hz, 2, block).with_offset(0.125 * from_hz);
        let tone = |hz: f64, seconds: f64| {
            num_complex::Complex64::cis(std::f64::consts::TAU * hz * seconds)
        };
        for device in crate::testing::devices() {
            let (mut bound, mut got) = (Operator::bind(&job, &device).unwrap(), Vec::new());
            for first in (0..5).map(|run| run * block) {
                let samples =
                    (first..first + block).map(|at| tone(0.2 * from_hz, at as f64 / from_hz));
                let samples = samples.map(|it| Complex32::new(it.re as f32, it.im as f32));
                bound =
                    bound.with("samples", &Vec::from_iter(samples.flat_map(|it| [it, -it]))).ran();
                got.extend(bound.get::<Complex32>("resampled"));
            }
            let delay = job.delay().unwrap() as f64 / from_hz;
            let want =
                (0..got.len() / 2).map(|at| tone(0.075 * from_hz, at as f64 / to_hz - delay));
            let (want, settled) = (Vec::from_iter(want.flat_map(|it| [it, -it])), got.len() / 2);
            let error = crate::testing::relative_error(&got[settled..], &want[settled..]);
            assert!(error < 1e-3, "{job:?} on {device:?}: {error}");
        }
    }
    let error = Resample::new(30.72e6, 20e6, 1, 100).operands().unwrap_err().to_string();
    assert!(error.contains("a multiple of 192"), "{error}");
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Operator::plan(&Resample::new(25e6, 20e6, 2, 1000), target));
}
