use num_complex::Complex32;

use super::*;
use crate::Device;
use crate::ops::demap::Modulation;
use crate::ops::equalize::Detector;
use crate::pipeline::Planner;
use crate::sim::{Air, Channel};
use crate::testing::{corpus, devices, gaussians, read_npy};
use crate::waveform::{BuiltIn, WaveformStream};

#[derive(Clone, Debug, PartialEq)]
struct Found {
    sample: u64,
    cfo: f32,
    snr_db: f32,
    payload: Vec<u8>,
    symbols: Vec<Complex32>,
    llrs: Vec<f32>,
}

struct Rig {
    stream: super::stream::BurstStream,
    antennas: usize,
    found: Vec<Found>,
}

impl Rig {
    fn new(config: &Config, antennas: usize, detector: Detector, device: &Device) -> Self {
        let mut whole = crate::Config::from(config.clone());
        (whole.input.antennas, whole.detector.kind) = (Some(antennas), detector);
        (whole.output.symbols, whole.output.llrs, whole.output.channels) = (true, true, true);
        let setup = whole.setup().unwrap();
        let mut planner = Planner::new(&device.target()).with_units_in_flight(setup.in_flight);
        let start = config.plan(&mut planner, &setup).unwrap();
        let stream = start(planner.finish().unwrap().reserve(device).unwrap());
        Self { stream, antennas, found: Vec::new() }
    }

    fn drain(&mut self) {
        while self.stream.advance(true).unwrap() {
            let burst = Config::current(&self.stream);
            self.found.push(Found {
                sample: burst.sample,
                cfo: burst.cfo_subcarriers,
                snr_db: burst.snr_db,
                payload: burst.payload.to_vec(),
                symbols: burst.symbols.to_vec(),
                llrs: burst.llrs.to_vec(),
            });
        }
    }

    fn feed(&mut self, samples: &[Complex32], chunk: usize) {
        let mut bytes: &[u8] = bytemuck::cast_slice(samples);
        while !bytes.is_empty() {
            let room = self.stream.room_bytes().unwrap();
            let count = room.len().min(bytes.len()).min(chunk * 8 * self.antennas);
            room[..count].copy_from_slice(&bytes[..count]);
            bytes = &bytes[count..];
            match count {
                0 => self.drain(),
                _ => self.stream.commit(count / 8 / self.antennas).unwrap(),
            }
        }
    }

    fn receive(&mut self, samples: &[Complex32], chunk: usize) -> Vec<Found> {
        self.feed(samples, chunk);
        self.stream.finish().unwrap();
        self.drain();
        std::mem::take(&mut self.found)
    }
}

/// Bursts after the given silences: the samples, and each burst's start and payload.
fn send(
    config: &Config,
    air: &mut Air,
    silences: &[usize],
) -> (Vec<Complex32>, Vec<(u64, Vec<u8>)>) {
    let transmitter = Transmitter::new(config).unwrap();
    let mut rng = fastrand::Rng::with_seed(5);
    let (mut samples, mut sent, mut position) = (Vec::new(), Vec::new(), 0);
    for &silence in silences {
        let payload = transmitter.random_payload(&mut rng);
        samples.extend(air.carry(&vec![Complex32::ZERO; silence * config.streams]));
        samples.extend(air.carry(&transmitter.burst(&payload)));
        sent.push(((position + silence) as u64, payload));
        position += silence + config.burst_samples();
    }
    (samples, sent)
}

fn payloads(found: &[Found]) -> Vec<(u64, Vec<u8>)> {
    found.iter().map(|burst| (burst.sample, burst.payload.clone())).collect()
}

fn shifted(samples: &[Complex32], antennas: usize, turns: f64) -> Vec<Complex32> {
    let turn =
        |index: usize| (turns * (index / antennas) as f64).fract() as f32 * std::f32::consts::TAU;
    samples.iter().enumerate().map(|(index, sample)| sample * Complex32::cis(turn(index))).collect()
}

#[test]
fn real_recordings_beat_zero_forcing_wherever_the_burst_is() {
    let Some(root) = corpus("mimo-ofdm") else { return };
    let cases: Vec<_> = root.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    for device in devices() {
        let (mut ours, mut plain) = (0.0, 0.0);
        for case in cases.iter().filter(|case| case.is_dir()) {
            let json = |name| -> serde_json::Value {
                serde_json::from_slice(&std::fs::read(case.join(name)).unwrap()).unwrap()
            };
            let config = crate::Config::load(case.join("receiver.toml")).unwrap().ofdm.unwrap();
            let antennas =
                json("rx.sigmf-meta")["global"]["core:num_channels"].as_u64().unwrap() as usize;
            let recorded: Vec<Complex32> = std::fs::read(case.join("rx.sigmf-data"))
                .unwrap()
                .chunks(8)
                .map(bytemuck::pod_read_unaligned)
                .collect();
            let sent = read_npy::<Complex32>(&case.join("tx_symbols.npy")).1;
            let (reference, mut samples, mut starts) =
                (json("reference.json"), Vec::new(), Vec::new());
            for (silence, subcarriers) in [(0, 0.0), (1777, 0.25), (9001, -0.25), (3, 0.4)] {
                samples.resize(samples.len() + silence * antennas, Complex32::ZERO);
                starts.push(
                    (samples.len() / antennas) as u64 + reference["burst_start"].as_u64().unwrap(),
                );
                samples.extend(shifted(&recorded, antennas, subcarriers / 64.0));
            }
            let found =
                Rig::new(&config, antennas, Detector::Mmse, &device).receive(&samples, 1000);
            assert_eq!(found.len(), starts.len(), "{case:?}");
            for (burst, start) in found.iter().zip(starts) {
                assert!(burst.sample.abs_diff(start) <= 2, "{case:?}: {} {start}", burst.sample);
                let each = sent.len() / config.streams;
                for (stream, (got, sent)) in
                    burst.symbols.chunks(each).zip(sent.chunks(each)).enumerate()
                {
                    let label = |symbol: &Complex32| config.modulation.label(*symbol);
                    let wrong = got
                        .iter()
                        .zip(sent)
                        .filter(|(got, sent)| label(got) != label(sent))
                        .count();
                    let (rate, limit) =
                        (wrong as f64 / each as f64, reference["zf_ser"][stream].as_f64().unwrap());
                    assert!(
                        rate <= limit + 1e-6,
                        "{case:?} at {start}: {rate} > {limit} on {device:?}"
                    );
                    ours += rate / config.streams as f64;
                    plain += limit / config.streams as f64;
                }
            }
        }
        eprintln!(
            "{} {}: {:.4} of zero forcing's errors",
            device.kind(),
            device.simd(),
            ours / plain
        );
        assert!(ours < 0.52 * plain, "{ours} {plain}");
    }
}

fn random_config(rng: &mut fastrand::Rng, streams: usize, modulation: Modulation) -> Config {
    let fft_size = rng.choice([48, 64, 100, 128, 257]).unwrap();
    let mut bins: Vec<usize> = (0..fft_size).collect();
    rng.shuffle(&mut bins);
    bins.truncate(fft_size * rng.usize(70..=100) / 100);
    let pilot_bins = bins.split_off(bins.len() - rng.choice([0, 3, 7]).unwrap());
    let mut config = Config::new(streams, rng.usize(1..12), modulation);
    let mut phases =
        |count| (0..count).map(|_| Complex32::cis(rng.f32() * 6.3)).collect::<Vec<_>>();
    (config.pilot_values, config.training.values) = (phases(pilot_bins.len()), phases(fft_size));
    (config.fft_size, config.data_bins, config.pilot_bins) = (fft_size, bins, pilot_bins);
    config.cyclic_prefix = rng.usize(12..=fft_size / 4);
    config.training.prefix = rng.usize(12..=fft_size / 2);
    config.training.repeats = rng.usize(1..=3);
    config.refinements = rng.usize(..3);
    config
}

#[test]
fn random_layouts_come_through_whole() {
    let mut rng = fastrand::Rng::with_seed(6);
    for (round, streams) in [1, 2, 3, 4, 5, 8, 1, 2, 2, 3].into_iter().enumerate() {
        let config = random_config(&mut rng, streams, Modulation::ALL[round % 5]);
        let (antennas, cfo) = (2 * streams + rng.usize(1..4), rng.f32() * 0.6 - 0.3);
        let detector =
            if streams == 1 { Detector::Mf } else { [Detector::Zf, Detector::Mmse][round % 2] };
        let mut air = Air::new(Channel::Multipath, streams, antennas, round as u64)
            .with_snr_db(45.0)
            .with_frequency_offset(f64::from(cfo) / config.fft_size as f64);
        let (samples, sent) = send(&config, &mut air, &[0, 0, rng.usize(..9000), 1]);
        for device in devices() {
            let found = Rig::new(&config, antennas, detector, &device).receive(&samples, 777);
            assert_eq!(found.len(), sent.len(), "round {round} on {device:?}");
            for (burst, (start, payload)) in found.iter().zip(&sent) {
                assert!(
                    burst.sample.abs_diff(*start) <= 2 && (burst.cfo - cfo).abs() < 0.01,
                    "round {round}"
                );
                assert!(&burst.payload == payload, "round {round} on {device:?}");
                let bit = |index: usize| payload[index / 8] >> (7 - index % 8) & 1 == 1;
                assert_eq!(burst.llrs.len(), config.burst_bits());
                assert!(
                    burst.llrs.iter().enumerate().all(|(index, llr)| (*llr < 0.0) == bit(index))
                );
            }
        }
    }
}

#[test]
fn chunking_gain_bad_samples_and_gaps_cost_only_what_they_touch() {
    let config = Config::new(2, 6, Modulation::Qam16);
    let mut air = Air::new(Channel::Awgn, 2, 3, 1).with_snr_db(30.0);
    let (samples, sent) = send(&config, &mut air, &[500, 20, 20, 12_000]);
    for device in devices() {
        let mut rig = Rig::new(&config, 3, Detector::Mmse, &device);
        let whole = rig.receive(&samples, usize::MAX / 64);
        assert_eq!(payloads(&whole), sent);
        assert!(rig.receive(&samples, 1) == whole);
        for gain in [1e-7, 3e4] {
            let scaled: Vec<_> = samples.iter().map(|sample| sample * gain).collect();
            assert_eq!(payloads(&rig.receive(&scaled, 999)), sent);
        }

        let second = 3 * sent[1].0 as usize;
        let mut spoilt = samples.clone();
        spoilt[second + 1200..second + 1500].fill(Complex32::new(f32::NAN, f32::INFINITY));
        spoilt[second - 30] = Complex32::new(f32::MAX, f32::NAN);
        let mut found = rig.receive(&spoilt, 999);
        assert!(found.remove(1).llrs.iter().all(|llr| llr.is_finite()));
        let others = [&sent[..1], &sent[2..]].concat();
        assert_eq!(payloads(&found), others);

        rig.feed(&samples[..second + 1200], 999);
        rig.drain();
        rig.stream.gap(100).unwrap();
        assert_eq!(payloads(&rig.receive(&samples[second + 1500..], 999)), others);
        assert_eq!(payloads(&rig.receive(&samples[..samples.len() - 300], 999)), sent[..3]);
    }
}

#[test]
fn noise_silence_tones_and_data_alone_are_no_burst() {
    let mut rng = fastrand::Rng::with_seed(7);
    let config = Config::new(1, 2000, Modulation::Qpsk);
    let (burst, _) = send(&config, &mut Air::new(Channel::Multipath, 1, 1, 2), &[0]);
    let mut rig = Rig::new(&Config { symbols: 2, ..config }, 1, Detector::Mmse, &Device::cpu());
    let constant = vec![Complex32::ONE; 20_000];
    let tone = shifted(&constant, 1, 5.0 / 64.0);
    for samples in [
        &gaussians(&mut rng, 1_000_000),
        &[Complex32::ZERO; 9000][..],
        &constant,
        &tone,
        &burst[160..],
    ] {
        assert_eq!(rig.receive(samples, 5000).len(), 0);
    }
}

#[test]
fn errors_llrs_and_snr_agree_with_theory_in_noise() {
    let config = Config::new(1, 400, Modulation::Qpsk);
    let band_db = 10.0 * (52.0_f32 / 64.0).log10();
    let mut air = Air::new(Channel::Awgn, 1, 1, 3).with_snr_db(8.0 + band_db);
    let (samples, sent) = send(&config, &mut air, &[300]);
    for device in devices() {
        let burst = Rig::new(&config, 1, Detector::Mmse, &device).receive(&samples, 5000).remove(0);
        let wrong: u32 =
            burst.payload.iter().zip(&sent[0].1).map(|(a, b)| (a ^ b).count_ones()).sum();
        let foretold: f32 = burst.llrs.iter().map(|llr| 1.0 / (1.0 + llr.abs().exp())).sum();
        // Q(√6.31), for QPSK at 8 dB.
        let theory = 6.0e-3 * config.burst_bits() as f32;
        assert!((0.8..1.3).contains(&(wrong as f32 / theory)), "{wrong} {theory}");
        assert!((0.8..1.2).contains(&(foretold / theory)), "{foretold} {theory}");
        assert!((burst.snr_db - 8.0).abs() < 0.3, "{}", burst.snr_db);
    }
}

#[test]
fn a_sampling_clock_that_is_off_is_followed() {
    let config = Config::new(1, 500, Modulation::Qam64);
    let transmitter = Transmitter::new(&config).unwrap();
    let payload = transmitter.random_payload(&mut fastrand::Rng::with_seed(8));
    let mut samples = transmitter.burst(&payload);
    // 40 ppm: each symbol is cyclically delayed by what the clock has lost by then.
    let fft = |inverse| rustfft::FftPlanner::new().plan_fft(64, inverse);
    let (forward, inverse) =
        (fft(rustfft::FftDirection::Forward), fft(rustfft::FftDirection::Inverse));
    for (index, symbol) in samples[160..].chunks_mut(80).enumerate() {
        let body = &mut symbol[16..];
        forward.process(body);
        for (bin, value) in body.iter_mut().enumerate() {
            let turns = ((bin + 32) % 64) as f32 / 64.0 - 0.5;
            *value *=
                Complex32::cis(-std::f32::consts::TAU * turns * index as f32 * 80.0 * 40e-6) / 64.0;
        }
        inverse.process(body);
        symbol.copy_within(64.., 0);
    }
    for device in devices() {
        let found = Rig::new(&config, 1, Detector::Mmse, &device).receive(&samples, 5000);
        assert!(payloads(&found) == [(0, payload.clone())], "{device:?}");
    }
}

#[test]
fn searching_detectors_beat_the_linear_one_where_antennas_are_few() {
    let config = Config::new(3, 30, Modulation::Qpsk);
    let mut air =
        Air::new(Channel::Multipath, 3, 3, 4).with_snr_db(12.0).with_frequency_offset(1e-3);
    let (samples, sent) = send(&config, &mut air, &[100]);
    for device in devices() {
        let errors = |detector| -> u32 {
            let burst = Rig::new(&config, 3, detector, &device).receive(&samples, 5000).remove(0);
            burst.payload.iter().zip(&sent[0].1).map(|(a, b)| (a ^ b).count_ones()).sum()
        };
        let linear = errors(Detector::Mmse);
        for name in ["ml", "kbest", "ep"] {
            let searched = errors(name.parse().unwrap());
            assert!(searched < linear * 2 / 3, "{name}: {searched} against {linear} on {device:?}");
        }
    }
}

#[test]
fn a_strong_dc_offset_costs_nothing_at_any_frequency_offset() {
    let config = Config::new(2, 6, Modulation::Qam16);
    for cfo in [0.0, 0.004, -0.05, 0.3] {
        let air = Air::new(Channel::Awgn, 2, 2, 1).with_snr_db(27.0);
        let (clean, sent) =
            send(&config, &mut air.with_frequency_offset(cfo / 64.0), &[0, 3000, 0]);
        for device in devices() {
            let mut rig = Rig::new(&config, 2, Detector::Mmse, &device);
            for size in [0.2, 3.0, 100.0] {
                let offsets = [Complex32::new(size, 0.0), Complex32::new(-0.3 * size, size)];
                let samples: Vec<_> =
                    clean.iter().zip(offsets.iter().cycle()).map(|(x, dc)| x + dc).collect();
                let found = rig.receive(&samples, 999);
                assert!(payloads(&found) == sent, "DC {size} at {cfo} on {device:?}");
                assert!(found.iter().all(|burst| (f64::from(burst.cfo) - cfo).abs() < 0.003));
            }
        }
    }
}

#[test]
fn antennas_that_are_noisy_or_dead_cost_nothing() {
    let mut rng = fastrand::Rng::with_seed(9);
    let cases: [(usize, &[f32]); 4] =
        [(1, &[2.0]), (1, &[30.0, 3.0, 10.0]), (2, &[1000.0]), (1, &[0.0, 1e-3, 1e-3, 1e-3, 1e-3])];
    for (streams, noises) in cases {
        let config = Config::new(streams, 6, Modulation::Qam16);
        let air = Air::new(Channel::Awgn, streams, streams, 1).with_snr_db(27.0);
        let (clean, sent) = send(&config, &mut air.with_frequency_offset(2e-3), &[700, 0, 4000]);
        let row = |live: &[Complex32]| {
            let others = gaussians(&mut rng, noises.len()).into_iter().zip(noises);
            others.map(|(noise, size)| noise * size).chain(live.iter().copied()).collect::<Vec<_>>()
        };
        let samples: Vec<_> = clean.chunks(streams).flat_map(row).collect();
        for device in devices() {
            let mut rig = Rig::new(&config, streams + noises.len(), Detector::Mmse, &device);
            let found = rig.receive(&samples, 999);
            assert!(payloads(&found) == sent, "beside {noises:?} on {device:?}");
        }
    }
}
