//! A detector that searches runs on every grant that it admits.

use super::link::{Link, Path, right};
use super::{carrier, grant};
use crate::nr::Grant;
use crate::ops::equalize::Detector;
use crate::testing::devices;
use crate::{Device, Receiver};

/// Three layers on two antennas, which no filter can separate. Each user has its own offsets.
#[track_caller]
fn check_search(users: &[Grant], snr_db: f32, cfo: f32) {
    let mut link = Link::new(carrier(8, users), 2, snr_db, 9);
    let path = |sign: f32| Path { timing: 0.2 * sign, cfo: cfo * sign, spread: 0.3, doppler: 0.0 };
    let (samples, sent) = link.record(4, &[path(1.0), path(-1.0)]);
    for device in devices() {
        let kinds = [Detector::Mmse, Detector::Ml, Detector::Kbest, Detector::Ep];
        let [mmse, ml, kbest, ep] = kinds.map(|kind| {
            link.config.detector.kind = kind;
            right(&link.hear(&device, &samples), &sent)
        });
        assert!(
            ml == sent.len() && kbest == sent.len() && ep > mmse,
            "{device:?}: {mmse}, {ml}, {kbest} and {ep} of {}",
            sent.len()
        );
    }
}

#[test]
fn searches_decode_what_mmse_cannot() {
    check_search(&[grant(1, 0..4, (1, 7), &[0, 1]), grant(2, 0..4, (1, 7), &[2])], 20.0, -0.02);
}

#[test]
fn searches_take_mixed_constellations() {
    check_search(&[grant(1, 0..8, (1, 7), &[0, 1]), grant(2, 2..8, (1, 14), &[2])], 28.0, 0.005);
    check_search(&[grant(1, 0..8, (1, 19), &[2]), grant(2, 0..8, (1, 7), &[0, 1])], 34.0, 0.0);
}

#[test]
fn searches_take_one_dmrs_occasion() {
    let mut users = [grant(1, 0..8, (1, 9), &[0, 1]), grant(2, 0..8, (1, 9), &[2])];
    users.iter_mut().for_each(|user| user.dmrs.additional_position = 0);
    check_search(&users, 22.0, 0.0);
}

#[test]
fn a_search_uses_the_frequency_offset_that_the_data_shows() {
    // The first needs no second pass, and the second does.
    for cfo in [0.008, -0.025] {
        let mut users = [grant(1, 0..10, (1, 24), &[0, 1]), grant(2, 10..12, (1, 10), &[0])];
        (users[0].dmrs.additional_position, users[1].transform_precoding) = (0, true);
        let mut link = Link::new(carrier(12, &users), 2, 22.0, 13);
        link.config.detector.kind = Detector::Kbest;
        let (samples, sent) = link.record(2, &[Path { cfo, ..Path::default() }]);
        for device in devices() {
            assert_eq!(right(&link.hear(&device, &samples), &sent), sent.len(), "{cfo}");
        }
    }
}

#[test]
fn a_search_refuses_to_separate_users_with_transform_precoding() {
    let spread = Grant { transform_precoding: true, ..grant(1, 0..4, (1, 7), &[0]) };
    let other = grant(2, 2..6, (1, 7), &[2]);
    let mut link = Link::new(carrier(8, &[spread, other]), 2, 20.0, 0);
    link.config.detector.kind = Detector::Ep;
    let error = Receiver::new(&link.config, &Device::cpu()).err().unwrap().to_string();
    assert!(error.contains("transform precoding") && error.contains("mmse"), "{error}");

    link.nr().pusch.clear();
    let mut receiver = link.receiver(&Device::cpu());
    receiver.schedule(0, &spread).unwrap();
    let error = receiver.schedule(0, &other).unwrap_err().to_string();
    assert!(error.contains("transform precoding"), "{error}");
}
