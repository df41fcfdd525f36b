use std::f64::consts::TAU;

use num_complex::Complex64;

use super::*;
use crate::pipeline::compile_checks::compile_for_jetsons;
use crate::testing::{OperatorCase, assert_tiles_agree, devices, gaussians, relative_error, widen};
use crate::{Device, Target};

type Inputs = (Vec<Complex32>, Vec<f32>, Vec<f32>);

/// The definition, in f64.
fn reference(job: &Response, (gains, delays, frequencies): &Inputs) -> Vec<Complex64> {
    let link_of = |pair: usize| {
        let block = pair / job.transmit_antennas;
        block / job.transmitters / job.receive_antennas * job.transmitters
            + block % job.transmitters
    };
    let (mut out, mut energies) = (Vec::new(), vec![0.0; job.receivers * job.transmitters]);
    for (pair, gains) in widen(gains).chunks(job.paths * job.times).enumerate() {
        let delays = &delays[link_of(pair) * job.paths..][..job.paths];
        for (time, &frequency) in
            (0..job.times).flat_map(|t| frequencies.iter().map(move |f| (t, f)))
        {
            let paths = gains[time..].iter().step_by(job.times).zip(delays);
            let phasor =
                |delay: f32| Complex64::cis(-TAU * f64::from(frequency) * f64::from(delay));
            let value: Complex64 = paths.map(|(gain, &delay)| gain * phasor(delay)).sum();
            energies[link_of(pair)] += value.norm_sqr();
            out.push(value);
        }
    }
    let values = (job.receive_antennas * job.block_len()) as f64;
    for (pair, out) in out.chunks_mut(job.times * job.bins).enumerate() {
        let power = energies[link_of(pair)] / values;
        if job.normalized && power > 0.0 {
            out.iter_mut().for_each(|value| *value /= power.sqrt());
        }
    }
    out
}

fn respond(
    job: &Response,
    device: &Device,
    (gains, delays, frequencies): &Inputs,
) -> Vec<Complex32> {
    let bound = job.bind(device).unwrap().with("gains", gains).with("delays", delays);
    bound.with("frequencies", frequencies).ran().get("response")
}

#[test]
fn the_corpus_passes_on_every_device_and_in_the_reference() {
    for case in OperatorCase::all("cir_to_ofdm_channel") {
        let (shape, gains) = case.array("a");
        let inputs: Inputs = (gains, case.array("tau").1, case.array("frequencies").1);
        let mut sizes: [usize; 6] = shape[1..].try_into().unwrap();
        sizes[0] *= shape[0];
        let job = Response::new(sizes, inputs.2.len());
        for (job, name) in [(job, "h"), (job.normalized(), "h_normalized")] {
            case.check(name, reference(&job, &inputs), "the reference");
            for device in devices() {
                case.check(name, widen(&respond(&job, &device, &inputs)), device.kind());
            }
        }
    }
}

#[test]
fn random_shapes_match_the_reference() {
    let mut rng = fastrand::Rng::with_seed(10);
    for job in [
        Response::new([1, 1, 1, 1, 1, 1], 1),
        Response::new([2, 1, 2, 12, 24, 14], 19),
        Response::new([2, 3, 2, 1, 75, 5], 131).normalized(),
        Response::new([1, 2, 3, 2, 32, 8], 260).normalized(),
    ] {
        let lens: Vec<usize> = job.operands().unwrap().iter().map(Operand::values).collect();
        let mut gains = gaussians(&mut rng, lens[0]);
        if job.normalized && job.receivers > 1 {
            gains[..lens[0] / 2].fill(Complex32::ZERO);
        }
        let delays = (0..lens[1]).map(|_| 3e-6 * rng.f32()).collect();
        let inputs = (gains, delays, (0..lens[2]).map(|_| 1e7 * (rng.f32() - 0.5)).collect());
        let want = reference(&job, &inputs);
        for device in devices() {
            let error = relative_error(&respond(&job, &device, &inputs), &want);
            assert!(error < 1e-5, "{job:?} on {}: {error}", device.kind());
        }
    }
}

#[test]
fn tiles_agree_and_sizes_are_checked() {
    assert_tiles_agree(&Response::new([101, 2, 1, 2, 3, 4], 30).normalized());
    for gains in [[1, 1, 1, 1, 5000, 1], [1, 0, 1, 1, 1, 1], [usize::MAX, 2, 1, 1, 1, 1]] {
        assert!(Response::new(gains, 8).plan(&Target::cpu(1)).is_err());
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| {
        Response::new([2, 4, 2, 2, 24, 14], 512).normalized().plan(target)
    });
}
