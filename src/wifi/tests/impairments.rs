//! What real radios and busy channels do.

use std::f64::consts::TAU;

use super::*;
use crate::ops::resample::Resample;
use crate::testing::{devices, gaussians};

fn mixed_traffic(seed: u64) -> Scene {
    let mut scene = Scene::new(seed);
    for traffic in [legacy(6.0, 40), legacy(54.0, 400), ht(0, 30), ht(7, 400), legacy(24.0, 14)] {
        scene.send(traffic, 700);
    }
    scene
}

fn with_tone(samples: &[Complex32], amplitude: f32, hertz: f64) -> Vec<Complex32> {
    let tone = |at: usize| {
        Complex32::from_polar(amplitude, (TAU * (at as f64 * hertz / 20e6).fract()) as f32)
    };
    samples.iter().enumerate().map(|(at, sample)| sample + tone(at)).collect()
}

#[test]
fn gain_dc_and_offsets_to_500_khz_do_not_matter() {
    let scene = mixed_traffic(1);
    let mut receiver = Receiver::new(&config(1), &Device::cpu()).unwrap();
    for khz in [-500.0, -312.5, -156.25, -20.0, 0.0, 3.0, 80.0, 312.5, 500.0] {
        let clean = scene.through(awgn(1, 27.0).with_frequency_offset(khz / 20e3));
        for (gain, dc) in [(1e-9, 0.0), (1e9, 0.0), (1.0, 0.3), (1e-3, 10.0)] {
            let samples: Vec<_> = with_tone(&clean, dc, 0.0).iter().map(|x| x * gain).collect();
            scene
                .assert_heard(&play(&mut receiver, [&samples[..]]), &format!("{khz} kHz, DC {dc}"));
        }
    }
}

#[test]
fn noise_dc_and_tones_are_no_frames() {
    let noise = gaussians(&mut fastrand::Rng::with_seed(2), 100_000);
    let mut receiver = Receiver::new(&config(1), &Device::cpu()).unwrap();
    let silence = vec![Complex32::ZERO; 5000];
    for (amplitude, hertz) in [(0.0, 0.0), (100.0, 0.0), (1.0, 1.25e6), (300.0, -3.3e6)] {
        for floor in [&noise, &silence] {
            assert_eq!(play(&mut receiver, [&with_tone(floor, amplitude, hertz)[..]]), []);
        }
    }
    assert_eq!(receiver.skipped_frames(), Some(Skipped::default()));
}

#[test]
fn frames_are_found_beside_a_steady_tone() {
    let mut scene = Scene::new(3);
    (0..6).for_each(|index| scene.send([legacy(6.0, 100), ht(1, 100)][index % 2], 900));
    let clean = scene.through(awgn(1, 30.0).with_frequency_offset(1e-3));
    let mut receiver = Receiver::new(&config(1), &Device::cpu()).unwrap();
    for hertz in [0.4e6, 1.25e6, -2.2e6, 3.3e6, -5.16e6, 6.5625e6, 9.5e6] {
        let heard = play(&mut receiver, [&with_tone(&clean, 0.3, hertz)[..]]);
        scene.assert_heard(&heard, &format!("tone at {hertz} Hz"));
    }
    assert_eq!(receiver.skipped_frames(), Some(Skipped::default()));
}

#[test]
fn a_clock_100_ppm_off_is_followed_through_a_long_frame() {
    let mut scene = Scene::new(4);
    scene.send(Traffic { short_gi: true, ..ht(6, 40_000) }, 100);
    for ppm in [-100.0, 100.0] {
        let shape = Resample::new(20e6, 20e6 + 20.0 * ppm, 1, scene.len());
        let drifted = shape.bind(&Device::cpu()).unwrap().run(&scene.streams[0]).unwrap().to_vec();
        let samples = Air::new(Channel::Awgn, 1, 1, 1).with_snr_db(28.0).carry(&drifted);
        for device in std::iter::once(Device::cpu()).chain(crate::testing::gpu()) {
            scene.assert_heard(&receive(&config(1), &device, &samples).0, &format!("{ppm} ppm"));
        }
    }
}

#[test]
fn phase_noise_and_a_sagging_gain_are_followed() {
    let mut scene = Scene::new(5);
    (0..4).for_each(|_| scene.send(legacy(54.0, 4000), 0));
    let (mut samples, frame) = (scene.through(awgn(1, 30.0)), scene.len() / 4);
    let mut phase = 0.0;
    for (at, (sample, draw)) in
        samples.iter_mut().zip(gaussians(&mut scene.rng, 4 * frame)).enumerate()
    {
        phase += 0.008 * draw.re;
        *sample *= Complex32::from_polar(1.0 - 0.15 * (at % frame) as f32 / frame as f32, phase);
    }
    for device in devices() {
        scene.assert_heard(&receive(&config(1), &device, &samples).0, "phase noise");
    }
}

#[test]
fn a_strong_frame_takes_over_from_a_weak_one() {
    let mut receiver = Receiver::new(&config(1), &Device::cpu()).unwrap();
    for delay in [40, 150, 290, 430, 700, 3001] {
        let mut scene = Scene::new(6);
        scene.send_at(100, 0.2, legacy(6.0, 500));
        scene.sent.clear();
        scene.send_at(100 + delay, 1.0, legacy(12.0, 100));
        let heard = play(&mut receiver, [&scene.through(awgn(1, 30.0))[..]]);
        scene.assert_heard(&heard, &format!("{delay} samples in"));
    }
}

#[test]
fn a_header_with_no_frame_behind_it_hides_nothing() {
    let mut scene = Scene::new(7);
    let liar = legacy(9.0, 4095).send(&mut scene.rng).streams[0][..400].to_vec();
    scene.put(0, 5.0, &[liar]);
    scene.pause(200);
    (0..3).for_each(|_| scene.send(legacy(18.0, 60), 300));
    let (heard, skipped) = receive(&config(1), &Device::cpu(), &scene.through(awgn(1, 20.0)));
    scene.assert_heard(&heard, "after a false header");
    assert_eq!((heard.len(), skipped.cut_short), (3, 1));
}

#[test]
fn a_dead_antenna_and_bad_samples_cost_nothing_else() {
    let mut scene = mixed_traffic(8);
    let samples = scene.through(awgn(1, 30.0));
    let mut samples: Vec<_> = samples.iter().flat_map(|&x| [Complex32::ZERO, x]).collect();
    let (spoiled, _) = scene.sent.remove(1);
    for (index, sample) in samples[2 * (spoiled + 300)..][..900].iter_mut().enumerate() {
        *sample = [f32::NAN, f32::INFINITY, 9e11][index % 3].into();
    }
    for device in devices() {
        scene.assert_heard(&receive(&config(2), &device, &samples).0, "dead antenna");
    }
}

#[test]
fn other_rates_and_offsets_are_resampled_in_any_chunking() {
    let mut scene = mixed_traffic(9);
    let starts: Vec<_> = scene.sent.iter().map(|&(at, _)| at).collect();
    for (rate, offset) in [(25e6, 2e6), (30.72e6, -5e6), (40e6, 10e6), (61_111_111.0, 0.0)] {
        let mut raise = Resample::new(20e6, rate, 1, scene.len()).bind(&Device::cpu()).unwrap();
        let air = Air::new(Channel::Awgn, 1, 2, 1).with_snr_db(28.0);
        let samples =
            air.with_frequency_offset(offset / rate).carry(raise.run(&scene.streams[0]).unwrap());
        let mut config = config(2);
        (config.input.sample_rate, config.input.offset_hz) = (Some(rate), Some(offset));
        let mut receiver = Receiver::new(&config, &Device::cpu()).unwrap();
        let whole = play(&mut receiver, [&samples[..]]);
        scene
            .sent
            .iter_mut()
            .zip(&starts)
            .for_each(|(sent, &at)| sent.0 = (at as f64 * rate / 20e6) as usize);
        scene.assert_heard(&whole, &format!("{rate} Hz"));
        assert!(play(&mut receiver, samples.chunks(2 * 77)) == whole);
    }
}

/// `samples` of `live` antennas, with antennas of noise alone put in before them.
fn with_noisy_antennas(samples: &[Complex32], live: usize, noises_db: &[f32]) -> Vec<Complex32> {
    let mut rng = fastrand::Rng::with_seed(10);
    let row = |live: &[Complex32]| {
        let noises = gaussians(&mut rng, noises_db.len()).into_iter().zip(noises_db);
        let noises = noises.map(|(noise, db)| noise * 10f32.powf(db / 20.0));
        noises.chain(live.iter().copied()).collect::<Vec<_>>()
    };
    samples.chunks(live).flat_map(row).collect()
}

#[test]
fn antennas_with_only_noise_cost_nothing_however_loud() {
    let (one, mut two) = (mixed_traffic(10), mixed_traffic(11));
    [ht(8, 100), ht(15, 400)].into_iter().for_each(|traffic| two.send(traffic, 500));
    let cases: [(_, _, &[f32]); 6] = [
        (&one, 1, &[6.0]),
        (&one, 1, &[60.0]),
        (&one, 1, &[30.0, 10.0, 20.0]),
        (&one, 1, &[30.0, -200.0, -40.0]),
        (&two, 2, &[30.0]),
        (&two, 2, &[6.0, 20.0]),
    ];
    for (scene, live, noises_db) in cases {
        let clean = scene.through(awgn(live, 28.0).with_frequency_offset(4e-3));
        let samples = with_noisy_antennas(&clean, live, noises_db);
        for device in devices() {
            let (heard, _) = receive(&config(live + noises_db.len()), &device, &samples);
            scene.assert_heard(&heard, &format!("{live} live beside {noises_db:?} dB"));
        }
    }
}

#[test]
fn a_noisy_antenna_costs_a_weak_link_little() {
    let mut scene = Scene::new(12);
    (0..60).for_each(|_| scene.send(legacy(6.0, 100), 400));
    let alone = scene.through(awgn(1, 1.5).with_frequency_offset(4e-3));
    let good = |antennas, samples: &[Complex32]| {
        let (heard, _) = receive(&config(antennas), &Device::cpu(), samples);
        heard.iter().filter(|frame| frame.fcs_ok).count()
    };
    let (without, with) = (good(1, &alone), good(2, &with_noisy_antennas(&alone, 1, &[20.0])));
    assert!(without >= 54 && with + 5 >= without, "{with} with it, {without} without");
}

#[test]
fn a_dc_offset_hides_no_channel_off_the_centre_from_the_first_sample_or_after_a_gap() {
    let mut scene = mixed_traffic(13);
    let mut raise = Resample::new(20e6, 40e6, 1, scene.len()).bind(&Device::cpu()).unwrap();
    let raised = raise.run(&scene.streams[0]).unwrap();
    scene.sent.iter_mut().for_each(|sent| sent.0 *= 2);
    for offset in [10e6, -3e6] {
        let air = Air::new(Channel::Awgn, 1, 1, 1).with_snr_db(28.0);
        let clean = air.with_frequency_offset(offset / 40e6).carry(raised);
        let mut config = config(1);
        (config.input.sample_rate, config.input.offset_hz) = (Some(40e6), Some(offset));
        for device in devices() {
            let mut receiver = Receiver::new(&config, &device).unwrap();
            let samples = with_tone(&clean, 10.0, 0.0);
            let whole = play(&mut receiver, [&samples[..]]);
            scene.assert_heard(&whole, &format!("{offset} Hz"));
            assert!(play(&mut receiver, samples.chunks(77)) == whole);

            receiver.feed(&[Complex32::new(0.0, -4.0); 9000], |_| Ok(())).unwrap();
            receiver.seek(10_000).unwrap();
            let mut late = play(&mut receiver, [&samples[..]]);
            late.iter_mut().for_each(|frame| frame.sample -= 10_000);
            scene.assert_heard(&late, &format!("{offset} Hz, after a gap"));
        }
    }
}
