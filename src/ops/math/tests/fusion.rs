//! What fuses, what must not, and what runs in place.

use num_complex::{Complex, Complex32, Complex64};

use super::table;
use crate::ops::fft::reference::dft;
use crate::ops::fft::{Direction, Fft};
use crate::ops::math::Math;
use crate::pipeline::{Plan, Planner};
use crate::testing::{devices, gaussians, relative_error, widen};
use crate::{Result, Target};

/// The stages that compute.
fn work(plan: &Plan) -> Vec<&'static str> {
    let names = plan.stages().map(|stage| stage.name);
    names.filter(|name| !["upload", "download", "copy"].contains(name)).collect()
}

/// `ifft(fft(row) · conj(response))`.
fn filtered(row: &[Complex64], response: &[Complex64]) -> Vec<Complex64> {
    let bins = dft(row, Direction::Forward).into_iter().zip(response);
    let bins = Vec::from_iter(bins.map(|(bin, gain)| bin * gain.conj() / row.len() as f64));
    dft(&bins, Direction::Inverse)
}

#[test]
fn a_filter_between_two_ffts_is_one_stage_in_place() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(5);
    let cases =
        [(4096, 2, false), (16, 301, true), (384, 11, false), (1024, 3, true), (100, 50, true)];
    for (len, rows, adds_input) in cases {
        let (values, gains) = (gaussians(&mut rng, rows * len), gaussians(&mut rng, len));
        let wide = widen(&values);
        let mut want =
            Vec::from_iter(wide.chunks(len).flat_map(|row| filtered(row, &widen(&gains))));
        want.iter_mut().zip(&wide).filter(|_| adds_input).for_each(|(want, value)| *want += value);
        for device in devices() {
            let mut planner = Planner::new(&device.target());
            let (x, response) =
                (planner.persistent("x", &[rows, len])?, table(&mut planner, &[len], &gains)?);
            let fft = Fft::new(len).with_batch(rows);
            let spectrum = planner.add(fft, x)?;
            let product = planner.eval("product", spectrum * response.conj())?;
            let y = planner.add(fft.inverse(), product)?;
            let y = if adds_input { planner.eval("sum", y + x)? } else { y };
            planner.assign(x, y)?;
            let plan = planner.finish()?;
            if device.gpu().is_none() || len != 100 {
                assert_eq!((work(&plan), plan.copies().count()), (vec!["fused fft"], 0));
            }
            let (mut pipeline, mut got) = (plan.bind(&device)?, values.clone());
            pipeline.write(x, &values)?;
            pipeline.run()?;
            pipeline.read(x, &mut got)?;
            assert!(relative_error(&got, &want) < 3e-6, "{len} points on {device:?}");
        }
    }
    Ok(())
}

#[test]
fn pulse_compression_needs_little_more_than_its_data() -> Result<()> {
    let gpu = crate::target::Gpu { architecture: 87, multiprocessors: 8, integrated: true };
    let own = Fft::new(4096).with_batch(4096);
    for target in [Target::cpu(8), Target::cuda(gpu)] {
        for fft in [own, own.with_cufft()] {
            let mut planner = Planner::new(&target);
            let x = planner.persistent("x", &[4096, 4096])?;
            let spectrum = planner.add(fft, x)?;
            let pulse = planner.persistent("pulse", &[4096])?;
            let response = planner.add(Fft::new(4096), pulse)?;
            let product = planner.eval("product", spectrum * response.conj())?;
            let y = planner.add(fft.inverse(), product)?;
            planner.assign(x, y)?;
            let plan = planner.finish()?;
            assert!(plan.arena_bytes() < 131 << 20 && plan.copies().count() == 0, "{plan}");
            assert!(fft != own || work(&plan) == ["fft", "fused fft"], "{:?}", work(&plan));
        }
    }
    Ok(())
}

#[test]
fn a_spectrogram_of_overlapping_windows_is_one_stage() -> Result<()> {
    let (len, hop, mut rng) = (64, 24, fastrand::Rng::with_seed(6));
    let samples = Vec::from_iter((0..2 * 1000).map(|_| Complex::new(rng.i16(..), rng.i16(..))));
    let weights = Vec::from_iter((0..len).map(|_| rng.f32()));
    let frames = samples.chunks(1000).flat_map(|antenna| antenna.windows(len).step_by(hop));
    let want = Vec::from_iter(frames.flat_map(|frame| {
        let floats = frame.iter().map(|it| Complex64::new(it.re.into(), it.im.into()));
        let tapered = Vec::from_iter(floats.zip(&weights).map(|(it, &by)| it * f64::from(by)));
        dft(&tapered, Direction::Forward).into_iter().map(|bin| bin.norm_sqr().into())
    }));
    for device in devices() {
        let mut planner = Planner::new(&device.target());
        let (x, window) = (
            planner.input::<Complex<i16>>("x", &[2, 1000])?,
            table(&mut planner, &[len], &weights)?,
        );
        let frames = planner.eval("frames", x.windows(1, len, hop)? * window)?;
        let bins = planner.add(Fft::new(len).with_batch(want.len() / len), frames)?;
        let power = planner.eval("power", bins.norm_sqr())?;
        let power = planner.output(power)?;
        let plan = planner.finish()?;
        assert_eq!((work(&plan), plan.copies().count()), (vec!["fused fft"], 0));
        let mut pipeline = plan.bind(&device)?;
        pipeline.input(x)?.copy_from_slice(&samples);
        pipeline.run()?;
        let got = Vec::from_iter(pipeline.output(power)?.iter().map(Complex32::from));
        assert!(relative_error(&got, &want) < 2e-6, "{device:?}");
    }
    Ok(())
}

#[test]
fn arithmetic_joins_the_reduction_next_to_it() -> Result<()> {
    let mut planner = Planner::new(&Target::cpu(1));
    let x = planner.input::<Complex32>("x", &[50, 64])?;
    let power = planner.eval("power", x.norm_sqr())?;
    let mean = planner.eval("mean", power.mean(&[0]))?;
    let level = planner.eval("level", 10.0 * mean.log10())?;
    planner.output(level)?;
    assert_eq!(work(&planner.finish()?), ["level"]);
    Ok(())
}

/// Random programs over a few variables, whatever is fused or overwritten, beside plain numbers.
#[test]
fn fusing_and_overwriting_never_change_a_result() -> Result<()> {
    const SIDE: usize = 16;
    let fft = Fft::new(SIDE).with_batch(SIDE).with_scaling(crate::ops::fft::Scaling::Unitary);
    for device in devices() {
        for seed in 0..if device.gpu().is_some() { 40 } else { 600 } {
            let (mut rng, mut planner) =
                (fastrand::Rng::with_seed(seed), Planner::new(&device.target()));
            let start = gaussians(&mut rng, SIDE * SIDE);
            let state = planner.persistent::<Complex32>("state", &[SIDE, SIDE])?;
            let (mut tensors, mut values, mut outputs) =
                (vec![state], vec![widen(&start)], Vec::new());
            for _ in 0..rng.usize(2..10) {
                let [a, b] =
                    [2, 4].map(|reach| tensors.len() - 1 - rng.usize(..reach.min(tensors.len())));
                let pair = |how: fn(Complex64, Complex64) -> Complex64, at: fn(usize) -> usize| {
                    Vec::from_iter((0..SIDE * SIDE).map(|n| how(values[a][n], values[b][at(n)])))
                };
                let (x, y) = (tensors[a], tensors[b]);
                let (tensor, value) = match rng.u8(..8) {
                    0 => {
                        outputs.push((planner.output(x)?, values[a].clone()));
                        continue;
                    }
                    1 => {
                        let to = if rng.bool() { 0 } else { b };
                        planner.assign(tensors[to], x)?;
                        values[to] = values[a].clone();
                        continue;
                    }
                    2 => {
                        let turned = planner.eval("turned", x + 2.0 * y.permute(&[1, 0])?)?;
                        (turned, pair(|a, b| a + 2.0 * b, |n| n % SIDE * SIDE + n / SIDE))
                    }
                    3 | 4 => {
                        let bins =
                            values[a].chunks(SIDE).flat_map(|row| dft(row, Direction::Forward));
                        (planner.add(fft, x)?, bins.map(|bin| bin / 4.0).collect())
                    }
                    _ => (
                        planner.eval("mixed", x - y.conj() * 0.5)?,
                        pair(|a, b| a - b.conj() * 0.5, |n| n),
                    ),
                };
                tensors.push(tensor);
                values.push(value);
            }
            outputs.push((
                planner.output(tensors[tensors.len() - 1])?,
                values[values.len() - 1].clone(),
            ));
            let (mut pipeline, mut got) = (planner.finish()?.bind(&device)?, start.clone());
            pipeline.write(state, &start)?;
            pipeline.run()?;
            for (tensor, want) in &outputs {
                assert!(relative_error(pipeline.output(*tensor)?, want) < 1e-5, "seed {seed}");
            }
            pipeline.read(state, &mut got)?;
            assert!(relative_error(&got, &values[0]) < 1e-5, "seed {seed}");
        }
    }
    Ok(())
}
