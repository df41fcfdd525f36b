use super::*;
use crate::SampleFormat;
use crate::pipeline::Program;
use crate::testing::{devices, gaussians, widen};

#[test]
fn every_position_matches_the_direct_sum() {
    let mut rng = fastrand::Rng::with_seed(4);
    for (antennas, template_len, positions) in [(1, 64, 1), (3, 37, 1100), (8, 130, 1000)] {
        let input = Input { format: SampleFormat::Cf32, antennas, sample_rate: None };
        let filter = PreambleSearch::new(input, template_len, positions);
        assert!(filter.positions() >= positions);
        let template = gaussians(&mut rng, template_len);
        let samples = gaussians(&mut rng, filter.samples() * antennas);
        let offsets = gaussians(&mut rng, antennas);
        let level = |dc| Level { dc, gain: 0.2 + 0.5 * rng.f32() };
        let levels: Vec<_> = offsets.into_iter().map(level).collect();
        let levelled = samples.iter().zip(levels.iter().cycle());
        let levelled: Vec<_> = levelled.map(|(sample, it)| (sample - it.dc) * it.gain).collect();
        let (wide_samples, wide_template) = (widen(&levelled), widen(&template));
        let want: Vec<_> = (0..filter.positions())
            .map(|position| reference::at(&wide_samples, antennas, &wide_template, position))
            .collect();
        for device in devices() {
            let mut planner = Planner::new(&device.target());
            let raw = planner.input_buf("raw", samples.len() * 8);
            let levels_in = planner.input_buf("levels", antennas);
            let matches = filter.add_to(&mut planner, template.clone(), raw, levels_in);
            let mut pipeline = planner.finish().unwrap().reserve(&device).unwrap();
            pipeline.write(0, raw).copy_from_slice(bytemuck::cast_slice(&samples));
            pipeline.write(0, levels_in).copy_from_slice(&levels);
            pipeline.run(0, Program::FIRST).unwrap();
            for (got, want) in pipeline.read(0, matches).iter().zip(&want) {
                let errors = [f64::from(got.matched) - want[0], f64::from(got.power) - want[1]];
                assert!(
                    errors.iter().all(|error| error.abs() < 1e-4),
                    "{got:?} {want:?} {device:?}"
                );
            }
        }
    }
}

#[test]
fn a_stream_in_blocks_correlates_as_it_does_whole() {
    use crate::testing::{relative_error, streamed, widen};
    let mut rng = fastrand::Rng::with_seed(9);
    for (len, block) in [(1, 16), (139, 2500), (300, 50), (64, 961)] {
        let template = gaussians(&mut rng, len);
        let (streams, wide) = ([(); 2].map(|()| gaussians(&mut rng, 3 * block)), widen(&template));
        let job = Correlate::new(&template, block).with_batch(2);
        for device in devices() {
            for (got, stream) in streamed(&job, &device, &streams).iter().zip(&streams) {
                let stream = widen(stream);
                let ending_at = |at: usize| {
                    stream[..=at]
                        .iter()
                        .rev()
                        .zip(wide.iter().rev())
                        .map(|(x, t)| x * t.conj())
                        .sum()
                };
                let error = relative_error(got, &Vec::from_iter((0..stream.len()).map(ending_at)));
                assert!(error < 1e-5, "{len} samples on {device:?}: {error}");
            }
        }
    }
}
