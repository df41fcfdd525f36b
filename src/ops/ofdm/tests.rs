use super::*;
use crate::Target;
use crate::ops::fft::block_fft_threads;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::{devices, gaussians, relative_error, widen};

#[test]
fn both_directions_match_the_reference() {
    let mut rng = fastrand::Rng::with_seed(7);
    let fused = (1..5000).filter(|&len| block_fft_threads(len).is_some());
    for len in fused.chain([1, 8, 61, 1200]) {
        let prefixes: Vec<usize> = (0..rng.usize(1..4)).map(|_| rng.usize(0..=len)).collect();
        let half = len as i32 / 2;
        let mut bins: Vec<i32> = (-half..len as i32 - half).collect();
        if len > 64 {
            // A block across DC, and some strays in no order.
            let block: Vec<i32> = bins.extract_if(.., |bin| bin.abs() < 20).collect();
            rng.shuffle(&mut bins);
            bins.splice(bins.len().min(60).., block);
        }
        let job =
            Ofdm::modulator(len, &prefixes).with_bins(bins.clone()).with_batch(rng.usize(1..4));
        let (grid, samples) = (
            gaussians(&mut rng, job.symbols() * bins.len()),
            gaussians(&mut rng, job.samples_len()),
        );
        let (mut want_samples, mut want_grid) = (Vec::new(), Vec::new());
        for (row, &prefix) in grid.chunks(bins.len()).zip(prefixes.iter().cycle()) {
            let body = &samples[want_samples.len() + prefix..][..len];
            want_grid.extend(reference::demodulate(&bins, &widen(body)));
            want_samples.extend(reference::modulate(len, prefix, &bins, &widen(row)));
        }
        for device in devices() {
            let got_samples = job.bind(&device).unwrap().with("grid", &grid).ran().get("samples");
            let demodulator = Ofdm { direction: Direction::Forward, ..job.clone() }.bind(&device);
            let got_grid = demodulator.unwrap().with("samples", &samples).ran().get("grid");
            let errors = [
                relative_error(&got_grid, &want_grid),
                relative_error(&got_samples, &want_samples),
            ];
            assert!(
                errors.iter().all(|&error| error < 2e-6),
                "{len} on {}: {errors:?}",
                device.kind()
            );
        }
    }
}

#[test]
fn shapes_are_checked() {
    let cases = [
        (Ofdm::modulator(0, &[0]), "1 to 65536 points"),
        (Ofdm::modulator(8, &[9]), "longer than its symbol"),
        (Ofdm::modulator(8, &[]), "cannot hold"),
        (Ofdm::modulator(8, &[2]).with_batch(usize::MAX), "cannot hold"),
        (Ofdm::modulator(8, &[2]).with_bins([]), "no bins"),
        (Ofdm::modulator(8, &[2]).with_bins([7, -1]), "bin -1 is given twice"),
        (Ofdm::modulator(8, &[2]).with_bins(0..), "bin 8 is outside"),
    ];
    for (job, message) in cases {
        assert!(job.plan(&Target::cpu(1)).unwrap_err().to_string().contains(message), "{message}");
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Ofdm::demodulator(4096, &[288; 14]).plan(target));
    compile_variant(|target| Ofdm::modulator(64, &[16]).plan(target));
    compile_variant(|target| Ofdm::demodulator(100, &[16]).plan(target));
    compile_variant(|target| Ofdm::modulator(100, &[16]).plan(target));
}
