use num_complex::Complex64;

use super::reference::{self, Matrix, adjoint, matrix, product};
use super::*;
use crate::ops::Bound;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::target::Gpu;
use crate::testing::{OperatorCase, devices, gaussians, widen};
use crate::{Device, Target};

struct Problem {
    job: Equalize,
    channels: Vec<Complex32>,
    received: Vec<Complex32>,
    variances: Vec<f32>,
    covariances: Vec<Complex32>,
}

fn as_matrix(values: &[Complex32], columns: usize) -> Matrix {
    values.chunks(columns).map(widen).collect()
}

impl Problem {
    fn random(rng: &mut fastrand::Rng, job: Equalize) -> Self {
        let Equalize { batch, antennas, streams, .. } = job;
        let mut covariances = Vec::new();
        while covariances.len() < job.covariances_len() {
            let jammers = as_matrix(&gaussians(rng, antennas * 2), 2);
            let power = product(&jammers, &adjoint(&jammers));
            let loaded = matrix(antennas, antennas, |i, j| 0.1 * (power[i][j] + f64::from(i == j)));
            let entries = loaded.into_iter().flatten();
            covariances
                .extend(entries.map(|entry| Complex32::new(entry.re as f32, entry.im as f32)));
        }
        Self {
            job,
            channels: gaussians(rng, batch * antennas * streams),
            received: gaussians(rng, batch * antennas),
            variances: (0..job.variances_len()).map(|_| 0.05 + rng.f32()).collect(),
            covariances,
        }
    }

    fn run(&self, job: impl Operator, device: &Device) -> Bound {
        let mut bound = job.bind(device).unwrap().with("channels", &self.channels);
        if bound.operands().len() > 3 {
            bound = bound.with("received", &self.received);
        }
        match self.job.noise {
            Noise::Covariance => bound.with("noise", &self.covariances).ran(),
            _ => bound.with("noise", &self.variances).ran(),
        }
    }

    fn solve(&self, device: &Device) -> (Vec<Complex32>, Vec<f32>) {
        let mut bound = self.run(self.job, device);
        (bound.get("symbols"), bound.get("variances"))
    }

    fn reference(&self, item: usize) -> Vec<(Complex64, f64)> {
        let Equalize { antennas, streams, .. } = self.job;
        let part = |values: &[Complex32], columns: usize| {
            as_matrix(&values[item * antennas * columns..][..antennas * columns], columns)
        };
        let covariance = match self.variances.get(item).or(self.variances.first()) {
            Some(&variance) => {
                matrix(antennas, antennas, |i, j| (f64::from(variance) * f64::from(i == j)).into())
            }
            None => part(&self.covariances, antennas),
        };
        let received = part(&self.received, 1).concat();
        reference::equalize(
            self.job.detector,
            &part(&self.channels, streams),
            &received,
            &covariance,
        )
    }

    fn references(&self) -> Vec<(Complex64, f64)> {
        (0..self.job.batch).flat_map(|item| self.reference(item)).collect()
    }
}

fn assert_close(got: (Complex32, f32), want: (Complex64, f64), job: &Equalize) {
    let symbol_error = (widen(&[got.0])[0] - want.0).norm() / (want.0.norm() + want.1.sqrt());
    let noise_error = (f64::from(got.1) / want.1 - 1.0).abs();
    assert!(symbol_error < 1e-3 && noise_error < 1e-3, "{job:?}: {got:?}, not {want:?}");
}

#[test]
fn the_corpus_passes_on_every_device_and_in_the_reference() {
    for case in OperatorCase::all("equalize_") {
        let (shape, channels) = case.array("h");
        let variance = case.description["parameters"]["noise_variance"].as_f64();
        let noise = if variance.is_some() { Noise::Shared } else { Noise::Covariance };
        let mut problem = Problem {
            job: Equalize::new(shape[0], shape[1], shape[2]).with_noise(noise),
            channels,
            received: case.array("y").1,
            variances: variance.iter().map(|&variance| variance as f32).collect(),
            covariances: if variance.is_some() { Vec::new() } else { case.array("s").1 },
        };
        for (detector, name) in Detector::LINEAR.into_iter().zip(["mf", "zf", "lmmse"]) {
            problem.job.detector = detector;
            let check = |(symbols, noise): (Vec<Complex64>, Vec<f64>), who: &str| {
                case.check(&format!("{name}_x"), symbols, who);
                case.check(&format!("{name}_noise"), noise, who);
            };
            check(problem.references().into_iter().unzip(), "the reference");
            for device in devices() {
                let (symbols, noise) = problem.solve(&device);
                check((widen(&symbols), noise.into_iter().map(f64::from).collect()), device.kind());
            }
        }
    }
}

#[test]
fn random_shapes_match_the_reference() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut shapes =
        vec![(1, 1, 1), (530, 2, 1), (300, 16, 4), (19, 64, 16), (33, 2, 5), (5, 61, 3)];
    shapes.extend((1..=16).map(|streams| (rng.usize(1..40), streams + rng.usize(2..20), streams)));
    for (index, (batch, antennas, streams)) in shapes.into_iter().enumerate() {
        let noise = [Noise::Shared, Noise::PerItem, Noise::Covariance][(index + index / 3) % 3];
        let detector =
            if antennas < streams { Detector::Mmse } else { Detector::LINEAR[index % 3] };
        let job = Equalize::new(batch, antennas, streams).with_detector(detector).with_noise(noise);
        let problem = Problem::random(&mut rng, job);
        let want = problem.references();
        for device in devices() {
            let (symbols, noise) = problem.solve(&device);
            for (got, &want) in symbols.into_iter().zip(noise).zip(&want) {
                assert_close(got, want, &job);
            }
        }
    }
}

#[test]
fn a_bad_item_has_no_confidence_and_harms_no_other() {
    let mut rng = fastrand::Rng::with_seed(3);
    for (streams, noise) in [(2, Noise::PerItem), (6, Noise::PerItem), (3, Noise::Covariance)] {
        for detector in Detector::LINEAR {
            let job = Equalize::new(7, 8, streams).with_detector(detector).with_noise(noise);
            let mut problem = Problem::random(&mut rng, job);
            let entries = 8 * streams;
            problem.channels[..entries].fill(Complex32::ZERO);
            problem.channels[entries + 3].re = f32::NAN;
            problem.received[2 * 8].im = f32::INFINITY;
            match noise {
                Noise::Covariance => problem.covariances[3 * 64].re = f32::NAN,
                _ => problem.variances[3] = -1.0,
            }
            // Item 4 has two equal columns, and item 5 has lost its first stream.
            for row in problem.channels[4 * entries..][..entries].chunks_mut(streams) {
                row[1] = row[0];
            }
            problem.channels[5 * entries..][..entries]
                .iter_mut()
                .step_by(streams)
                .for_each(|h| *h *= 0.0);
            let lost = if detector == Detector::Zf { 5 } else { 4 };
            for device in devices() {
                let (symbols, noise) = problem.solve(&device);
                for (at, got) in symbols.into_iter().zip(noise).enumerate() {
                    let (item, stream) = (at / streams, at % streams);
                    if item < lost || at == 5 * streams {
                        assert_eq!(got, (Complex32::ZERO, f32::INFINITY), "{job:?} at {at}");
                    } else if item == 5 && detector == Detector::Zf {
                        assert!(got.0.is_finite() && got.1 < 10.0, "{job:?}: {got:?}");
                    } else {
                        assert_close(got, problem.reference(item)[stream], &job);
                    }
                }
            }
        }
    }
}

#[test]
fn the_constant_figures_are_the_plans() {
    let gpu = Target::cuda(Gpu { architecture: 87, multiprocessors: 8, integrated: true });
    for noise in [Noise::Shared, Noise::PerItem, Noise::Covariance] {
        let job = Equalize::new(1001, 17, 5).with_noise(noise);
        assert_eq!(job.plan(&gpu).unwrap().arena_bytes(), job.cuda_arena_bytes());
        assert_eq!(job.plan(&Target::cpu(3)).unwrap().arena_bytes(), job.cpu_arena_bytes(3));
    }
}

#[test]
fn sizes_are_checked() {
    let wide = Equalize::new(1, 2, 3).with_detector(Detector::Zf);
    let huge = Equalize::new(usize::MAX, usize::MAX, usize::MAX);
    for job in
        [Equalize::new(0, 1, 1), Equalize::new(1, 65, 1), Equalize::new(1, 64, 17), wide, huge]
    {
        assert!(job.plan(&Target::cpu(1)).is_err(), "{job:?}");
    }
    assert_eq!(huge.cpu_arena_bytes(1), u64::MAX);
}

#[test]
fn the_sinr_is_the_reciprocal_of_the_reference_noise() {
    let mut rng = fastrand::Rng::with_seed(8);
    for (streams, noise) in [(3, Noise::Shared), (7, Noise::PerItem), (2, Noise::Covariance)] {
        let problem = Problem::random(&mut rng, Equalize::new(700, 8, streams).with_noise(noise));
        let want = problem.references();
        for device in devices() {
            let got: Vec<f32> = problem.run(problem.job.sinr(), &device).get("sinr");
            assert!(
                got.iter()
                    .zip(&want)
                    .all(|(&got, want)| (f64::from(got) * want.1 - 1.0).abs() < 1e-3)
            );
        }
    }
}

#[test]
fn many_symbols_through_one_channel_match_the_reference_in_any_layout() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(12);
    let cases = [
        (Equalize::new(301, 8, 4), true),
        (Equalize::new(37, 16, 3).with_noise(Noise::PerItem).with_detector(Detector::Zf), false),
        (Equalize::new(1, 2, 1).with_detector(Detector::Mf), true),
        (Equalize::new(19, 5, 2), false),
        (Equalize::new(21, 9, 5), true),
        (Equalize::new(9, 3, 1).with_noise(Noise::Covariance), false),
    ];
    for (job, is_grid) in cases {
        let (mut problem, mut want) = (Problem::random(&mut rng, job), Vec::new());
        let mut samples = gaussians(&mut rng, 5 * job.batch * job.antennas);
        for received in samples.chunks(job.batch * job.antennas) {
            problem.received = received.to_vec();
            want.extend(problem.references());
        }
        samples[0].re = f32::NAN;
        for device in devices() {
            let mut planner = Planner::new(&device.target());
            let operands = job.with_symbols(5).operands()?;
            let given =
                operands[..3].iter().map(|it| planner.input_of(it.name, it.dtype, &it.shape));
            let inputs = given.collect::<Result<Vec<_>>>()?;
            let mut received = inputs[1].typed()?;
            if is_grid {
                received =
                    planner.contiguous(received.permute(&[2, 0, 1])?)?.permute(&[1, 2, 0])?;
            }
            let outputs =
                planner.add(job.with_symbols(5), (inputs[0].typed()?, received, inputs[2]))?;
            let (symbols, variances) = planner.output(outputs)?;
            let mut pipeline = planner.finish()?.bind(&device)?;
            let noise = [
                bytemuck::cast_slice(&problem.variances),
                bytemuck::cast_slice::<_, u8>(&problem.covariances),
            ];
            pipeline.input(inputs[0].typed()?)?.copy_from_slice(&problem.channels);
            pipeline.input(inputs[1].typed()?)?.copy_from_slice(&samples);
            pipeline.input(inputs[2])?.copy_from_slice(&noise.concat());
            pipeline.run()?;
            let (symbols, variances) = (pipeline.output(symbols)?, pipeline.output(variances)?);
            assert_eq!((symbols[0], variances[0]), (Complex32::ZERO, f32::INFINITY));
            for at in job.streams..want.len() {
                assert_close((symbols[at], variances[at]), want[at], &job);
            }
        }
    }
    Ok(())
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Equalize::new(1000, 16, 4).plan(target));
    compile_for_jetsons(|target| Equalize::new(1000, 8, 4).with_symbols(13).plan(target));
    compile_variant(|target| Equalize::new(1000, 4, 3).sinr().plan(target));
    compile_variant(|target| Equalize::new(1000, 64, 3).with_symbols(13).plan(target));
    // The largest need the most registers.
    let coloured = Equalize::new(1000, 64, 16).with_noise(Noise::Covariance);
    for job in [
        Equalize::new(1000, 64, 4),
        Equalize::new(1000, 64, 16),
        coloured,
        coloured.with_detector(Detector::Zf),
    ] {
        compile_variant(|target| job.plan(target));
    }
}
