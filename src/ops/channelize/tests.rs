use std::f64::consts::TAU;

use num_complex::Complex64;

use super::*;
use crate::pipeline::compile_checks::compile_for_jetsons;
use crate::testing::{devices, gaussians, relative_error, streamed, widen};

#[test]
fn each_channel_is_the_stream_mixed_filtered_and_decimated() {
    let mut rng = fastrand::Rng::with_seed(2);
    for (channels, oversampling, len, block) in
        [(64, 1, 300, 4224), (6, 2, 31, 12), (20, 4, 20, 100), (2, 1, 1, 2)]
    {
        let taps = Vec::from_iter((0..len).map(|_| rng.f32() - 0.5));
        let stream = gaussians(&mut rng, 3 * block);
        let (wide, hop) = (widen(&stream), channels / oversampling);
        let output = |at: usize| {
            let (time, frequency) =
                (at / channels * hop + hop - 1, (at % channels) as f64 / channels as f64);
            let mixed =
                (0..=time).rev().map(|n| wide[n] * Complex64::cis(-TAU * frequency * n as f64));
            taps.iter().zip(mixed).map(|(&tap, sample)| sample * f64::from(tap)).sum()
        };
        let want = Vec::from_iter((0..stream.len() * oversampling).map(output));
        let job = Channelize::new(channels, block).with_taps(&taps).with_oversampling(oversampling);
        for device in devices() {
            let error =
                relative_error(&streamed(&job, &device, std::slice::from_ref(&stream))[0], &want);
            assert!(error < 2e-6, "{channels} channels on {device:?}: {error}");
        }
    }
}

#[test]
fn the_default_filter_keeps_a_tone_out_of_the_other_channels() {
    let tone = Vec::from_iter(
        (0..1024).map(|n| Complex32::cis(std::f32::consts::TAU * (n as f32 * 5.25 / 16.0).fract())),
    );
    let steps: Vec<Complex32> =
        streamed(&Channelize::new(16, 1024), &crate::Device::cpu(), &[tone]).remove(0);
    for (channel, value) in steps[1024 - 16..].iter().enumerate() {
        assert!((value.norm() - f32::from(channel == 5)).abs() < 1e-3, "{channel}: {value}");
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Channelize::new(64, 4096).plan(target));
}
