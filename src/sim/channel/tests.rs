use std::f64::consts::{PI, TAU};

use num_complex::{Complex32, Complex64};

use super::*;
use crate::Device;
use crate::io::NpyWriter;
use crate::testing::{corpus, devices, gaussians, relative_error, widen};

const PROFILES: [Profile; 5] = [Profile::A, Profile::B, Profile::C, Profile::D, Profile::E];

fn moving(channel: Channel, doppler_hz: f64) -> Model {
    Model { doppler_hz, ..channel.into() }
}

fn draw(channels: &Channels, first: u64, device: &Device) -> (Vec<Complex32>, Vec<f64>) {
    let mut bound = channels.bind(device).unwrap();
    let mut gains = vec![Complex32::ZERO; bound.shape().iter().product()];
    bound.draw(5, first).unwrap();
    bound.read(&mut gains).unwrap();
    (gains, bound.delays().to_vec())
}

/// The mean of `a conj(b)` between two places in each row.
fn correlation(gains: &[Complex32], row_len: usize, a: usize, b: usize) -> Complex64 {
    let rows = gains.chunks(row_len).map(|row| widen(&[row[a] * row[b].conj()])[0]);
    rows.sum::<Complex64>() / (gains.len() / row_len) as f64
}

fn bessel_j0(x: f64) -> f64 {
    (0..200).map(|n| (x * (PI * (f64::from(n) + 0.5) / 200.0).cos()).cos()).sum::<f64>() / 200.0
}

#[test]
fn a_seed_gives_the_same_draws_for_any_batch_thread_count_and_device() {
    for model in [
        Channel::Awgn.into(),
        Model { rx_correlation: 0.9, tx_correlation: 0.3, ..Channel::Multipath.into() },
        moving(Channel::Tdl(Profile::D), 300.0),
        Channel::Cdl(Profile::B).into(),
        Model { cross_polarized: true, ..moving(Channel::Cdl(Profile::E), 100.0) },
    ] {
        let channels = Channels::new(model, 3, 4).with_times(3, 1e3);
        let (whole, _) = draw(&channels.clone().with_batch(7), 1 << 35, &Device::cpu());
        let tail = &whole[whole.len() / 7 * 5..];
        for device in devices() {
            let (part, _) = draw(&channels.clone().with_batch(2), (1 << 35) + 5, &device);
            assert!(relative_error(&part, &widen(tail)) < 1e-5, "{channels:?}");
            assert!(device.gpu().is_some() || part == tail);
        }
    }
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "slow under emulation")]
fn every_profile_has_unit_power_and_the_delay_spread_asked_for() {
    let crossed = |profile| Model { cross_polarized: true, ..Channel::Cdl(profile).into() };
    let models = PROFILES.map(|it| [Channel::Tdl(it).into(), Channel::Cdl(it).into(), crossed(it)]);
    for model in models.into_iter().flatten() {
        let model = Model { delay_spread: Some(300e-9), ..model };
        let (gains, delays) =
            draw(&Channels::new(model.clone(), 2, 2).with_batch(500), 0, &Device::cpu());
        let moment = |order: i32| -> f64 {
            let power = |path| correlation(&gains, delays.len(), path, path).re;
            delays.iter().enumerate().map(|(path, delay)| power(path) * delay.powi(order)).sum()
        };
        let spread = (moment(2) / moment(0) - (moment(1) / moment(0)).powi(2)).sqrt();
        assert!((moment(0) - 1.0).abs() < 0.04, "{model:?}: power {}", moment(0));
        assert!((spread / 300e-9 - 1.0).abs() < 0.04, "{model:?}: spread {spread}");
    }
}

#[test]
fn the_tapped_delay_lines_are_those_of_the_corpus() {
    for (rows, letter) in profiles::TDL.iter().zip('a'..) {
        let Some(path) = corpus(&format!("ops/tdl_taps/tdl_{letter}.csv")) else { return };
        let text = std::fs::read_to_string(path).unwrap();
        let fields = text.lines().skip(1).flat_map(|line| line.split(',').take(2));
        assert_eq!(
            Vec::from_iter(fields.map(|field| field.parse::<f32>().unwrap())),
            rows.concat()
        );
    }
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "slow under emulation")]
fn fading_follows_clarke_and_the_line_of_sight_turns_at_seven_tenths() {
    let channels = Channels::new(moving(Channel::Rayleigh, 100.0), 2, 2).with_times(20, 1e3);
    let (gains, _) = draw(&channels.with_batch(2000), 0, &Device::cpu());
    for lag in 0..20 {
        let want = bessel_j0(TAU * 0.1 * lag as f64);
        assert!((correlation(&gains, 20, lag, 0) - want).norm() < 0.04, "lag {lag}");
    }
    let channels = Channels::new(moving(Channel::Tdl(Profile::D), 100.0), 1, 1).with_times(2, 1e3);
    let (gains, _) = draw(&channels, 0, &Device::cpu());
    assert!((gains[1] / gains[0] - Complex32::cis(0.07 * TAU as f32)).norm() < 1e-5);
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "slow under emulation")]
fn clusters_have_the_correlations_that_their_angles_give() {
    let clusters = &profiles::CDL[Profile::C as usize];
    let channels =
        Channels::new(moving(Channel::Cdl(Profile::C), 100.0), 2, 2).with_times(2, 250.0);
    let (gains, _) = draw(&channels.with_batch(1500), 0, &Device::cpu());
    let link_len = 2 * clusters.rows.len();
    for (path, row) in clusters.rows.iter().enumerate() {
        // The mean over every azimuth and zenith of one end's rays.
        let mean = |end: usize, of: &dyn Fn(f64, f64) -> Complex64| {
            let sines = |k: usize| {
                rays::offsets()
                    .map(|it| f64::from(row[2 + k] + clusters.spreads[k] * it).to_radians().sin())
            };
            sines(end).iter().flat_map(|&a| sines(end + 2).map(|z| of(a, z))).sum::<Complex64>()
                / 400.0
        };
        let steering = |azimuth: f64, zenith: f64| Complex64::cis(PI * azimuth * zenith);
        let measured = |offset| correlation(&gains, 4 * link_len, 2 * path + offset, 2 * path);
        for (offset, want) in [
            (2 * link_len, mean(0, &steering)),
            (link_len, mean(1, &steering)),
            (1, mean(1, &|_, zenith| bessel_j0(TAU * 0.4 * zenith).into())),
        ] {
            assert!((measured(offset) / measured(0) - want).norm() < 0.1, "{path}, {offset}");
        }
    }
}

#[test]
fn correlation_falls_by_its_factor_from_antenna_to_antenna() {
    let model = Model { rx_correlation: 0.9, tx_correlation: 0.5, ..Channel::Rayleigh.into() };
    let (gains, _) = draw(&Channels::new(model, 3, 3).with_batch(20_000), 0, &Device::cpu());
    for (a, b) in (0..81_usize).map(|pair| (pair / 9, pair % 9)) {
        let want = 0.9_f64.powi((a / 3).abs_diff(b / 3) as i32)
            * 0.5_f64.powi((a % 3).abs_diff(b % 3) as i32);
        assert!((correlation(&gains, 9, a, b) - want).norm() < 0.03, "{a}, {b}");
    }
}

#[test]
fn tones_come_out_as_the_path_gains_and_delays_say_however_they_are_cut() {
    let (samples, sample_rate, tones) = (1500, 20e6, [0.41, -0.13]);
    let ends = Ends { antennas: 9, transmitters: 2, sample_rate };
    for model in [moving(Channel::Tdl(Profile::E), 2e3), Channel::Multipath.into()] {
        let channels = Channels::new(model.clone(), 9, 2).with_times(samples, sample_rate);
        let (gains, delays) = draw(&channels, 0, &Device::cpu());
        let gains = widen(&gains);
        let heard = |at: usize| -> Complex64 {
            let (sample, rows) = (at / 9, 2 * delays.len());
            let ray = |row: usize| {
                let late = sample as f64 - delays[row % delays.len()] * sample_rate;
                gains[(at % 9 * rows + row) * samples + sample]
                    * Complex64::cis(TAU * tones[row / delays.len()] * late)
            };
            (0..rows).map(ray).sum()
        };
        let settled = 9 * 60..9 * (samples - 8);
        let want = Vec::from_iter(settled.clone().map(heard));
        for device in devices() {
            let mut air = Air::bind(&model, ends, 300, 5, &device).unwrap();
            let mut got = Vec::new();
            for cut in [0..3, 3..700, 700..701, 701..samples] {
                let tone = |tone: f64| {
                    cut.clone()
                        .map(move |n| Complex32::cis((TAU * (tone * n as f64).fract()) as f32))
                };
                let sent = Vec::from_iter(tones.into_iter().flat_map(tone));
                got.extend(air.pass(&sent, cut.end < samples).unwrap());
            }
            assert_eq!(got.len(), 9 * samples);
            let error = relative_error(&got[settled.clone()], &want);
            assert!(error < 0.01, "{model:?}: {error}");
        }
    }
}

#[test]
fn noise_has_its_level_and_is_the_same_on_every_device() {
    let (ends, silence) =
        (Ends { antennas: 3, transmitters: 1, sample_rate: 1e6 }, [Complex32::ZERO; 5001]);
    let noise = |block, device: &Device| {
        Air::bind(&Model::default(), ends, block, 1, device)
            .unwrap()
            .with_snr_db(20.0)
            .carry(&silence)
    };
    let want = noise(8192, &Device::cpu());
    assert!((correlation(&want, 1, 0, 0).re / 0.01 - 1.0).abs() < 0.03);
    assert!(correlation(&want, 3, 0, 1).norm() < 0.0005);
    for device in devices() {
        assert!(relative_error(&noise(777, &device), &widen(&want)) < 1e-5);
    }
}

#[test]
fn a_file_is_replayed_in_turn_and_a_wrong_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut stored) =
        (folder.path().join("h.npy"), gaussians(&mut fastrand::Rng::with_seed(1), 5 * 12));
    stored[2 * 12].re = f32::NAN;
    let mut writer = NpyWriter::create(&path, &[3, 2, 2]).unwrap();
    writer.append(&stored).unwrap();
    writer.close().unwrap().finish().unwrap();
    let channels =
        |antennas| Channels::new(Channel::Replay(path.clone()).into(), antennas, 1).with_batch(3);
    let want = [48..50, 52..54, 0..2, 4..6, 12..14, 16..18].map(|range| &stored[range]).concat();
    for device in devices() {
        assert_eq!(draw(&channels(2), 9, &device).0, want);
    }
    let bind = |antennas| channels(antennas).bind(&Device::cpu());
    assert!(bind(2).unwrap().draw(0, 0).unwrap_err().to_string().contains("draw 2 holds NaN"));
    assert!(bind(4).err().unwrap().to_string().contains("matrices are 3 × 2"));
    std::fs::File::options().write(true).open(&path).unwrap().set_len(300).unwrap();
    assert!(bind(2).err().unwrap().to_string().contains("ends before"));
}

#[test]
fn a_parameter_that_a_channel_lacks_is_refused() {
    assert_eq!("TDL_C".parse::<Channel>().unwrap(), Channel::Tdl(Profile::C));
    assert!("tdl-f".parse::<Channel>().is_err());
    for model in [
        moving(Channel::Awgn, 5.0),
        moving(Channel::Rayleigh, f64::NAN),
        Model { delay_spread: Some(100.0), ..Channel::Tdl(Profile::A).into() },
        Model { rx_correlation: 0.5, ..Channel::Cdl(Profile::A).into() },
        Model { cross_polarized: true, ..Channel::Rayleigh.into() },
    ] {
        assert!(model.check().is_err(), "{model:?}");
    }
}
