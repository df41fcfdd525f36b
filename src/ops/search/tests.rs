use fearless_simd::prelude::*;

use super::*;
use crate::device::cpu::{Cx, Isa, with_simd};
use crate::ops::equalize::reference::{Matrix, adjoint, matrix, product};
use crate::ops::equalize::simd::{Gram, add_matched};
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::{OperatorCase, devices, gaussians, widen};
use crate::{Device, Target};

struct Problem {
    job: Detect,
    channels: Vec<Complex32>,
    received: Vec<Complex32>,
    variances: Vec<f32>,
}

fn as_matrix(values: &[Complex32], columns: usize) -> Matrix {
    values.chunks(columns).map(widen).collect()
}

fn narrow(matrix: Matrix) -> impl Iterator<Item = Complex32> {
    matrix.into_iter().flatten().map(|entry| Complex32::new(entry.re as f32, entry.im as f32))
}

impl Problem {
    fn random(rng: &mut fastrand::Rng, job: Detect) -> Self {
        let Detect { batch, antennas, streams, modulation, .. } = job;
        let channels = gaussians(rng, batch * antennas * streams);
        let level = 4.0 / (1 << modulation.bits()) as f32;
        let variances = Vec::from_iter((0..batch).map(|_| level * (0.5 + rng.f32())));
        let mut received = gaussians(rng, batch * antennas);
        for (item, samples) in received.chunks_mut(antennas).enumerate() {
            let sent = Vec::from_iter((0..streams).map(|_| modulation.point(rng.u8(..))));
            for (sample, row) in
                samples.iter_mut().zip(channels.chunks(streams).skip(item * antennas))
            {
                let signal: Complex32 = row.iter().zip(&sent).map(|(h, x)| h * x).sum();
                *sample = *sample * variances[item].sqrt() + signal;
            }
        }
        Self { job: job.with_noise(Noise::PerItem), channels, received, variances }
    }

    fn solve(&self, device: &Device, covariances: &[Complex32]) -> Vec<f32> {
        let bound = self.job.bind(device).unwrap().with("channels", &self.channels);
        let bound = match self.job.noise {
            Noise::Covariance => bound.with("noise", covariances),
            _ => bound.with("noise", &self.variances),
        };
        bound.with("received", &self.received).ran().get("llrs")
    }

    fn reference(&self) -> Vec<f64> {
        let Detect { search, batch, antennas, streams, modulation, .. } = self.job;
        let of_item = |item: usize| {
            let scale = f64::from(self.variances[item % self.variances.len()]).sqrt().recip();
            let part = |values: &[Complex32], columns: usize| {
                let own = widen(&values[item * antennas * columns..][..antennas * columns]);
                matrix(antennas, columns, |a, j| own[a * columns + j] * scale)
            };
            reference::detect(
                search,
                modulation,
                &part(&self.channels, streams),
                &part(&self.received, 1),
            )
        };
        (0..batch).flat_map(of_item).collect()
    }
}

fn assert_close(got: &[f32], want: &[f64], job: &Detect) {
    assert_eq!(got.len(), want.len());
    for (at, (&got, want)) in got.iter().zip(want).enumerate() {
        let close = (f64::from(got) - want).abs() < 0.02 * (1.0 + want.abs());
        assert!(close, "{job:?}: LLR {at} is {got}, not {want}");
    }
}

#[test]
fn the_corpus_passes_on_every_device_and_in_the_reference() {
    for case in ["ml_", "kbest_", "ep_"].into_iter().flat_map(OperatorCase::all) {
        let number = |key: &str| case.description["parameters"][key].as_f64().unwrap();
        let searches = match case.description["op"].as_str().unwrap() {
            "ml" => vec![("llr_exact", Search::ml(true)), ("llr_maxlog", Search::ml(false))],
            "kbest" => vec![("llr", Search::kbest(number("k") as usize))],
            _ => vec![("llr", Search::ep(number("iterations") as usize, number("beta") as f32))],
        };
        let modulation = Modulation::from_bits(number("bits_per_symbol") as usize).unwrap();
        for (name, search) in searches {
            let (shape, channels) = case.array("h");
            let job = Detect::new(search, shape[0], shape[1], shape[2], modulation);
            let variances = vec![number("noise_variance") as f32];
            let problem = Problem { job, channels, received: case.array("y").1, variances };
            case.check(name, problem.reference().into_iter().map(|llr| -llr), "reference");
            for device in devices() {
                let llrs = problem.solve(&device, &[]).into_iter().map(|llr| -f64::from(llr));
                case.check(name, llrs, &format!("{} {}", device.kind(), device.simd()));
            }
        }
    }
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "slow under emulation")]
fn odd_shapes_and_every_constellation_match_the_reference() {
    use Modulation::*;
    let mut rng = fastrand::Rng::with_seed(1);
    for (search, antennas, streams, modulation) in [
        (Search::ml(true), 1, 1, Qam256),
        (Search::ml(true), 3, 8, Bpsk),
        (Search::ml(false), 2, 3, Qpsk),
        (Search::kbest(1), 3, 2, Qam64),
        (Search::kbest(7), 7, 5, Qam256),
        (Search::kbest(64), 9, 8, Qpsk),
        (Search::kbest(16), 3, 3, Bpsk),
        (Search::ep(1, 0.9), 5, 3, Qam256),
        (Search::ep(4, 0.8), 6, 5, Bpsk),
        (Search::ep(10, 0.9), 3, 2, Qpsk),
    ] {
        let problem =
            Problem::random(&mut rng, Detect::new(search, 67, antennas, streams, modulation));
        let want = problem.reference();
        for device in devices() {
            assert_close(&problem.solve(&device, &[]), &want, &problem.job);
        }
    }
}

#[test]
fn streams_of_different_constellations_match_a_sum_over_every_hypothesis() {
    use Modulation::*;
    let (modulations, variance) = ([Qpsk, Qam64, Qam16], 0.05);
    let mut rng = fastrand::Rng::with_seed(4);
    let (channels, noise) = (gaussians(&mut rng, 3 * 4), gaussians(&mut rng, 4));
    // A hypothesis is the three labels side by side, the first stream's highest.
    let signal = |labels: usize, antenna: usize| -> Complex32 {
        let points = modulations.iter().zip([10, 4, 0]);
        let points = points.map(|(modulation, shift)| modulation.point((labels >> shift) as u8));
        points.zip(&channels[3 * antenna..]).map(|(point, channel)| point * channel).sum()
    };
    let received =
        Vec::from_iter((0..4).map(|a| signal(0x9c6, a) + noise[a] * f32::sqrt(variance)));
    let likelihood = |labels: usize| {
        let distance: f32 = (0..4).map(|a| (received[a] - signal(labels, a)).norm_sqr()).sum();
        f64::from(-distance / variance).exp()
    };
    let want = Vec::from_iter((0..12).rev().map(|shift| {
        let side = |bit| (0..1 << 12).filter(move |labels| labels >> shift & 1 == bit);
        (side(0).map(likelihood).sum::<f64>() / side(1).map(likelihood).sum::<f64>()).ln()
    }));

    fn llrs<S: Simd>(simd: S, search: Search, rows: &[[Complex32; 4]], variance: f32) -> Vec<f32> {
        let (mut gram, mut matched) = (Gram::zero(simd), [Cx::zero(simd); 3]);
        for row in rows {
            let [links @ .., received] = row.map(|value| Cx::splat(simd, value));
            gram.add(&links);
            add_matched(&mut matched, &links, received);
        }
        let (modulations, noise) = ([Qpsk, Qam64, Qam16], S::f32s::splat(simd, variance));
        let found = search.run(simd, &modulations, &gram, &matched, noise);
        let own = found.iter().zip(modulations).flat_map(|(llrs, own)| &llrs[..own.bits()]);
        own.map(|llr| llr.as_slice()[0]).collect()
    }
    let row = |a: usize| [channels[3 * a], channels[3 * a + 1], channels[3 * a + 2], received[a]];
    let (rows, isa) = ([0, 1, 2, 3].map(row), Isa::widest());
    for search in [Search::ml(true), Search::kbest(16), Search::ep(10, 0.9)] {
        let got = with_simd!(isa, simd => llrs(simd, search, &rows, variance));
        for (&got, want) in got.iter().zip(&want) {
            let is_close = (f64::from(got) - want).abs() < 0.02 * (1.0 + want.abs());
            let agrees = want.abs() < 3.0 || (got > 0.0) == (*want > 0.0);
            assert!(if search.exact { is_close } else { agrees }, "{search:?}: {got}, not {want}");
        }
    }
}

#[test]
fn mixing_the_antennas_changes_nothing_when_the_covariance_says_so() {
    let mut rng = fastrand::Rng::with_seed(2);
    for search in [Search::ml(true), Search::kbest(8), Search::ep(5, 0.9)] {
        let mut problem =
            Problem::random(&mut rng, Detect::new(search, 19, 5, 2, Modulation::Qam16));
        let (want, mut covariances) = (problem.reference(), Vec::new());
        for (item, variance) in problem.variances.iter().enumerate() {
            let draws = widen(&gaussians(&mut rng, 25));
            let mixing = matrix(5, 5, |i, j| draws[5 * i + j] + 3.0 * f64::from(i == j));
            for (values, columns) in [(&mut problem.channels, 2), (&mut problem.received, 1)] {
                let own = &mut values[item * 5 * columns..][..5 * columns];
                own.copy_from_slice(&Vec::from_iter(narrow(product(
                    &mixing,
                    &as_matrix(own, columns),
                ))));
            }
            covariances.extend(narrow(product(&mixing, &adjoint(&mixing))).map(|it| it * variance));
        }
        problem.job.noise = Noise::Covariance;
        for device in devices() {
            assert_close(&problem.solve(&device, &covariances), &want, &problem.job);
        }
    }
}

#[test]
fn degenerate_items_give_finite_llrs_and_absent_streams_none() {
    let mut rng = fastrand::Rng::with_seed(3);
    for search in [Search::ml(true), Search::kbest(16), Search::ep(10, 0.9)] {
        let mut problem =
            Problem::random(&mut rng, Detect::new(search, 7, 2, 2, Modulation::Qam16));
        problem.channels[0].re = f32::NAN;
        problem.received[2].im = f32::INFINITY;
        problem.channels[8..12].fill(Complex32::ZERO);
        problem.variances[3] = f32::NAN;
        (problem.channels[16], problem.channels[18]) = (Complex32::ZERO, Complex32::ZERO);
        problem.channels[20..24].fill(Complex32::ONE);
        (problem.variances[5], problem.variances[6]) = (0.0, 0.0);
        for device in devices() {
            let llrs = problem.solve(&device, &[]);
            assert!(llrs.iter().all(|llr| llr.is_finite()), "{search:?}: {llrs:?}");
            assert!(llrs[..36].iter().all(|&llr| llr == 0.0), "{search:?}: {llrs:?}");
            assert!(llrs[36..40].iter().chain(&llrs[48..]).all(|&llr| llr != 0.0), "{search:?}");
        }
    }
}

#[test]
fn a_search_that_is_too_large_is_refused_with_the_fix() {
    let refusal = |search, streams| {
        let job = Detect::new(search, 1, 4, streams, Modulation::Qam64);
        job.plan(&Target::cpu(1)).unwrap_err().to_string()
    };
    assert!(refusal(Search::ml(false), 4).contains("2^24 hypotheses"));
    assert!(refusal(Search::kbest(65), 4).contains("use 1 to 64"));
    assert!(refusal(Search::ep(10, f32::NAN), 4).contains("damping"));
    assert!(refusal(Search::kbest(16), 9).contains("use mmse"));
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| {
        Detect::new(Search::kbest(16), 1000, 4, 4, Modulation::Qam16).plan(target)
    });
    // The largest need the most registers.
    for (search, modulation) in [
        (Search::ml(true), Modulation::Qpsk),
        (Search::kbest(64), Modulation::Qam256),
        (Search::ep(10, 0.9), Modulation::Qam256),
    ] {
        let job = Detect::new(search, 1000, 64, 8, modulation).with_noise(Noise::Covariance);
        compile_variant(|target| job.plan(target));
    }
}
