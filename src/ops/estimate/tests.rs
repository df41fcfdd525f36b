use super::*;
use crate::pipeline::compile_checks::compile_for_jetsons;
use crate::testing::{devices, gaussians};

/// Interpolation is exact for a channel that is linear in frequency and in time.
#[test]
fn a_bilinear_channel_is_found_between_the_pilots_and_held_beyond_them() {
    let ([antennas, symbols, bins], mut rng) = ([3, 7, 150], fastrand::Rng::with_seed(3));
    let terms = gaussians(&mut rng, antennas * 2 * 4);
    let channel = |antenna: usize, stream: usize, symbol: f32, bin: usize| {
        let (terms, frequency) = (&terms[4 * (2 * antenna + stream)..], bin as f32 / 100.0);
        terms[0] + terms[1] * frequency + (terms[2] + terms[3] * frequency) * symbol / 7.0
    };
    // Stream 0 has every third bin of symbols 1, 3 and 5; stream 1 has every seventh of symbol 2.
    let places = [1, 3, 5]
        .into_iter()
        .flat_map(|symbol| (2..=149).step_by(3).map(move |bin| (symbol, bin, 0)));
    let places = places.chain((5..=145).step_by(7).map(|bin| (2, bin, 1)));
    let pilot = |(symbol, bin, stream)| Pilot {
        symbol,
        bin,
        stream,
        value: Complex32::from_polar(2.0, 6.0 * rng.f32()),
    };
    let pilots = Vec::from_iter(places.map(pilot));
    let mut grid = vec![Complex32::new(f32::NAN, 0.0); antennas * symbols * bins];
    for (antenna, grid) in grid.chunks_mut(symbols * bins).enumerate() {
        for &Pilot { symbol, bin, stream, value } in &pilots {
            grid[symbol * bins + bin] = value * channel(antenna, stream, symbol as f32, bin);
        }
    }
    let mean = LeastSquares::new([antennas, symbols, bins], pilots);
    for (job, times) in
        [(mean.clone().at_symbols([0, 2, 4, 5, 6]), &[1.0, 2.0, 4.0, 5.0, 5.0][..]), (mean, &[3.0])]
    {
        for device in devices() {
            let got =
                job.bind(&device).unwrap().with("grid", &grid).ran().get::<Complex32>("channels");
            assert_eq!(got.len(), times.len() * bins * antennas * 2);
            for (at, got) in got.iter().enumerate() {
                let (time, bin, antenna) = (at / 6 / bins, at / 6 % bins, at / 2 % 3);
                let want = match at % 2 {
                    0 => channel(antenna, 0, times[time], bin.max(2)),
                    _ => channel(antenna, 1, 2.0, bin.clamp(5, 145)),
                };
                assert!((got - want).norm() < 1e-5, "{at} on {device:?}: {got}, not {want}");
            }
        }
    }
}

#[test]
fn wrong_pilots_are_named() {
    let good = Pilot { symbol: 0, bin: 1, stream: 0, value: Complex32::ONE };
    for (pilots, reason) in [
        (vec![], "give pilots"),
        (vec![Pilot { bin: 4, ..good }], "outside"),
        (vec![Pilot { value: Complex32::ZERO, ..good }], "divided"),
        (vec![Pilot { stream: 1, ..good }], "one before it has none"),
        (vec![good, Pilot { stream: 1, ..good }], "two pilots"),
    ] {
        let error = LeastSquares::new([1, 1, 4], pilots).operands().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn kernels_compile() {
    let pilot = Pilot { symbol: 0, bin: 1, stream: 0, value: Complex32::ONE };
    compile_for_jetsons(|target| LeastSquares::new([2, 3, 4], [pilot]).plan(target));
}
