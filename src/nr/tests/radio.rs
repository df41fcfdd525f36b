//! What real radios do to the samples: DC offsets, and antennas that are unequal, noisy or dead.

use num_complex::Complex32;

use super::link::{Heard, Link, Path, right};
use super::{carrier, grant};
use crate::nr::{self, Grant};
use crate::ops::equalize::Detector;
use crate::testing::{devices, gaussians};

const SLOTS: u64 = 4;
const ECHOES: Path = Path { timing: 0.1, cfo: 0.0, spread: 0.15, doppler: 0.0 };

fn amplitude(db: f32) -> f32 {
    10_f32.powf(db / 20.0)
}

/// Adds an offset, `db` above a full carrier, that differs between the antennas and turns by `drift`
/// radians in a slot.
fn with_dc(samples: &[Complex32], antennas: usize, db: f32, drift: f32) -> Vec<Complex32> {
    let step = drift * SLOTS as f32 / samples.len() as f32;
    let offset = |index: usize| {
        let antenna = (index % antennas) as f32;
        Complex32::from_polar(amplitude(db - antenna), 2.0 * antenna + step * index as f32)
    };
    samples.iter().enumerate().map(|(index, sample)| sample + offset(index)).collect()
}

fn mean_snr_db(heard: &[Heard]) -> f32 {
    heard.iter().map(|heard| heard.snr_db).sum::<f32>() / heard.len() as f32
}

/// Every block must decode under each offset, with about the SNR that it has under none.
#[track_caller]
fn check_dc(config: nr::Config, antennas: usize, snr_db: f32, path: Path, drift: f32) {
    let mut link = Link::new(config, antennas, snr_db, 21);
    let (samples, sent) = link.record(SLOTS, &[path]);
    for device in devices() {
        let clean = link.hear(&device, &samples);
        assert_eq!(right(&clean, &sent), sent.len(), "{device:?}: {:?}", link.nr());
        for db in [-35.0, -15.0, 0.0, if drift == 0.0 { 40.0 } else { 15.0 }] {
            let heard = link.hear(&device, &with_dc(&samples, antennas, db, drift));
            let (blocks, loss) = (right(&heard, &sent), mean_snr_db(&clean) - mean_snr_db(&heard));
            assert!(
                blocks == sent.len() && loss < 1.0,
                "{device:?}, {db} dB: {blocks} blocks, {loss} dB lost; {:?}",
                link.nr()
            );
        }
    }
}

#[test]
fn a_dc_offset_costs_no_block() {
    let wide = grant(1, 0..24, (2, 27), &[0]);
    let on_air = nr::Config { carrier_hz: Some(3.51234e9), ..carrier(24, &[wide]) };
    check_dc(on_air.clone(), 1, 32.0, Path::default(), 0.0);
    check_dc(on_air.clone(), 2, 32.0, Path { cfo: 0.02, timing: -0.2, ..Path::default() }, 0.0);
    check_dc(nr::Config { cufft: true, ..on_air }, 2, 36.0, ECHOES, 0.0);
    let spread = Grant { transform_precoding: true, ..grant(1, 9..15, (2, 24), &[1]) };
    check_dc(carrier(25, &[spread]), 1, 30.0, Path::default(), 0.0);
    let users = [grant(1, 0..14, (2, 20), &[0, 1]), grant(2, 10..24, (1, 20), &[2])];
    check_dc(carrier(24, &users), 4, 34.0, ECHOES, 0.0);
}

#[test]
fn a_dc_offset_costs_a_narrow_grant_no_block() {
    // The centre is a resource block's first subcarrier in one carrier, and its seventh in the other.
    for (prbs, kind) in [(24, 1), (25, 1), (24, 2), (25, 2)] {
        for (width, ports) in [(1, &[0][..]), (1, &[1]), (1, &[2]), (2, &[0, 1])] {
            let mut user = grant(1, 12..12 + width, (2, 22), ports);
            user.dmrs.kind = kind;
            let late = Path { timing: 0.1, ..Path::default() };
            check_dc(carrier(prbs, &[user]), 2, 34.0, late, 0.0);
        }
    }
}

#[test]
fn a_drifting_dc_offset_is_followed() {
    let mut user = grant(1, 10..14, (2, 24), &[0]);
    check_dc(carrier(24, &[user]), 2, 30.0, Path::default(), 0.03);
    (user.first_prb, user.prbs, user.mcs, user.dmrs.additional_position) = (0, 24, 16, 0);
    check_dc(carrier(24, &[user]), 2, 22.0, Path::default(), 0.1);
}

/// Replaces one antenna's samples by noise of this amplitude.
fn drown(link: &mut Link, samples: &[Complex32], antenna: usize, level: f32) -> Vec<Complex32> {
    let (antennas, mut samples) = (link.config.antennas(), samples.to_vec());
    let noise = gaussians(&mut link.rng, samples.len() / antennas);
    samples
        .chunks_exact_mut(antennas)
        .zip(noise)
        .for_each(|(all, draw)| all[antenna] = draw * level);
    samples
}

#[test]
fn a_noisy_or_dead_antenna_costs_no_block() {
    for (antennas, prbs, ports) in [(2, 24, &[0][..]), (4, 2, &[0, 1]), (16, 9, &[0, 1, 2])] {
        let mut link =
            Link::new(carrier(24, &[grant(1, 0..prbs, (1, 22), ports)]), antennas, 30.0, 22);
        let path = Path { cfo: 0.015, ..ECHOES };
        let (samples, sent) = link.record(2, &[path]);
        for (case, level) in [0.0, 1e-4, amplitude(10.0), amplitude(40.0)].into_iter().enumerate() {
            let samples = drown(&mut link, &samples, 5 * case % antennas, level);
            for (device, rejects) in devices().iter().flat_map(|one| [(one, true), (one, false)]) {
                link.nr().interference_rejection = rejects;
                let heard = link.hear(device, &samples);
                let case = format!("{device:?}, {antennas} antennas, noise of {level}");
                assert_eq!(right(&heard, &sent), sent.len(), "{case}");
                assert!(mean_snr_db(&heard) > 18.0, "{case}: {}", mean_snr_db(&heard));
                assert!(heard.iter().all(|heard| (heard.cfo_hz - 450.0).abs() < 30.0), "{case}");
            }
        }
    }
}

#[test]
fn every_detector_withstands_a_noisy_antenna() {
    let mut user = grant(1, 0..6, (1, 12), &[0, 1]);
    user.dmrs.additional_position = 0;
    let mut link = Link::new(carrier(6, &[user]), 4, 22.0, 23);
    let (samples, sent) = link.record(2, &[Path { cfo: 0.02, ..ECHOES }]);
    let samples = drown(&mut link, &samples, 3, amplitude(30.0));
    for kind in [Detector::Mmse, Detector::Zf, Detector::Ml, Detector::Kbest, Detector::Ep] {
        link.config.detector.kind = kind;
        for device in devices() {
            assert_eq!(right(&link.hear(&device, &samples), &sent), 2, "{device:?}, {kind}");
        }
    }
}

#[test]
fn unequal_gains_cost_no_block() {
    // Two layers need both antennas.
    for (prbs, db) in [(24, -40.0), (24, 4.0), (2, 30.0), (1, -20.0)] {
        let mut link = Link::new(carrier(24, &[grant(1, 0..prbs, (1, 22), &[0, 1])]), 2, 19.0, 24);
        let (mut samples, sent) = link.record(SLOTS, &[Path::default()]);
        samples.iter_mut().step_by(2).for_each(|sample| *sample *= amplitude(db));
        for (device, rejects) in devices().iter().flat_map(|one| [(one, true), (one, false)]) {
            link.nr().interference_rejection = rejects;
            assert_eq!(right(&link.hear(device, &samples), &sent), sent.len(), "{prbs}, {db} dB");
        }
    }
}
