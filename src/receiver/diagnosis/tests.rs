use num_complex::Complex32;

use super::{Cause, Diagnosis};
use crate::testing::{devices, gaussians};
use crate::wifi::{Mode, Traffic};
use crate::{Config, Device, Receiver, SampleFormat, SampleType, nr, ofdm};

const CELL: &str = "[nr]\nsubcarrier_spacing_khz = 30\nprbs = 12\nfft_size = 256\n";
const GRANT: &str = "[[nr.pusch]]\nrnti = 1\nscrambling_id = 1\nprbs = 12\nmcs = 16\n";

fn receiver(text: &str, format: SampleFormat, device: &Device) -> Receiver {
    let mut config: Config = text.parse().unwrap();
    (config.input.format, config.input.antennas) = (Some(format), Some(1));
    Receiver::new(&config, device).unwrap()
}

fn feed<T: SampleType>(receiver: &mut Receiver, samples: &[T]) -> Diagnosis {
    // A good result that a slow GPU gave late would clear the signs of the chunks after its own.
    for chunk in samples.chunks(3001) {
        receiver.feed(chunk, |_| Ok(())).unwrap();
        while receiver.wait().unwrap().is_some() {}
    }
    receiver.diagnosis()
}

fn diagnose<T: SampleType>(text: &str, format: SampleFormat, samples: &[T]) -> Diagnosis {
    let mut receiver = receiver(text, format, &Device::cpu());
    feed(&mut receiver, samples);
    receiver.finish().unwrap();
    while receiver.wait().unwrap().is_some() {}
    receiver.diagnosis()
}

fn with_noise(samples: &[Complex32]) -> Vec<Complex32> {
    let noise = gaussians(&mut fastrand::Rng::with_seed(1), samples.len());
    samples.iter().zip(noise).map(|(sample, noise)| 0.1 * sample + 0.004 * noise).collect()
}

fn frames(count: usize, pause: usize) -> Vec<Complex32> {
    let (traffic, mut rng) = (Traffic::new(Mode::ht(3).unwrap(), 300), fastrand::Rng::with_seed(2));
    let frame = |_| [vec![Complex32::ZERO; pause], traffic.send(&mut rng).streams.remove(0)];
    with_noise(&(0..count).flat_map(frame).flatten().collect::<Vec<_>>())
}

/// Whole frames of 20 slots.
fn slots(text: &str, frames: u64) -> Vec<Complex32> {
    let config = text.parse::<Config>().unwrap().nr.unwrap();
    let mut transmitter = nr::Transmitter::new(&config, None, 1).unwrap();
    let mut rng = fastrand::Rng::with_seed(3);
    let slot = |slot| {
        let grid = transmitter.send(slot, &config.pusch, &mut rng).unwrap().grid;
        transmitter.modulate(slot, &grid)
    };
    with_noise(&(0..20 * frames).flat_map(slot).collect::<Vec<_>>())
}

fn swapped(samples: &[Complex32]) -> Vec<Complex32> {
    samples.iter().map(|sample| Complex32::new(sample.im, sample.re)).collect()
}

fn bytes_of<T: bytemuck::Pod>(samples: &[Complex32], encode: impl Fn(f32) -> T) -> Vec<u8> {
    let parts = samples.iter().flat_map(|sample| [encode(sample.re), encode(sample.im)]);
    bytemuck::cast_slice(&parts.collect::<Vec<_>>()).to_vec()
}

#[track_caller]
fn cause(diagnosis: Diagnosis) -> Option<Cause> {
    diagnosis.undecoded().unwrap_or_else(|| panic!("{diagnosis}")).cause
}

#[test]
fn noise_of_any_colour_dc_and_tones_are_quiet() {
    let white = gaussians(&mut fastrand::Rng::with_seed(4), 300_000);
    let coloured: Vec<_> = white.windows(6).map(|near| near.iter().sum()).collect();
    let spurious = |(at, noise): (usize, &Complex32)| {
        noise + 30.0 + 10.0 * Complex32::cis((at % 50) as f32 * std::f32::consts::TAU / 50.0)
    };
    let spurs: Vec<_> = white.iter().enumerate().map(spurious).collect();
    let faint = bytes_of(&white, |part| (0.25 * part).round() as i8);
    for text in ["[wifi]", &[CELL, GRANT].concat()] {
        for samples in [&white, &coloured, &spurs, &vec![Complex32::ZERO; 100_000]] {
            assert_eq!(diagnose(text, SampleFormat::Cf32, samples), Diagnosis::Quiet, "{text}");
        }
        assert_eq!(diagnose(text, SampleFormat::Ci8, &faint), Diagnosis::Quiet, "{text}");
    }
}

#[test]
fn a_cell_with_no_grants_and_a_channel_that_falls_idle_are_no_fault() {
    let busy = slots(&[CELL, GRANT].concat(), 1);
    assert_eq!(diagnose(CELL, SampleFormat::Cf32, &busy), Diagnosis::Quiet);
    let idle = with_noise(&vec![Complex32::ZERO; 400_000]);
    for (text, samples) in [("[wifi]", frames(3, 500)), (&[CELL, GRANT].concat(), busy)] {
        let samples = [samples, idle.clone()].concat();
        assert_eq!(diagnose(text, SampleFormat::Cf32, &samples), Diagnosis::Decoding, "{text}");
    }
}

#[test]
fn faults_of_the_samples_are_named() {
    use SampleFormat::{Cf32, Ci8, Ci16, Cu8};
    let good = frames(8, 600);
    let twice: Vec<_> = good.iter().flat_map(|&sample| [sample; 2]).collect();
    let cases = [
        (Cf32, bytes_of(&swapped(&good), |part| part), Cause::SwappedIq),
        (Cf32, bytes_of(&good, f64::from), Cause::Doubles),
        (Cf32, bytes_of(&good, |part| (part * 8e3) as i16), Cause::NotFloats),
        (Ci16, bytes_of(&good, |part| part), Cause::NotIntegers),
        (Cu8, bytes_of(&good, |part| (part * 200.0) as i8), Cause::Signedness),
        (Ci8, bytes_of(&good, |part| (part * 200.0 + 128.0) as u8), Cause::Signedness),
        (Ci16, bytes_of(&good, |part| (part * 3e6) as i16), Cause::Clipping),
        (Cf32, bytes_of(&twice, |part| part), Cause::SymbolLength(2.0)),
    ];
    for (format, bytes, expected) in cases {
        assert_eq!(cause(diagnose("[wifi]", format, &bytes)), Some(expected));
    }
}

#[test]
fn rare_frames_that_do_not_decode_are_noticed() {
    let samples = swapped(&frames(6, 200_000));
    assert_eq!(cause(diagnose("[wifi]", SampleFormat::Cf32, &samples)), Some(Cause::SwappedIq));
}

#[test]
fn bursts_of_another_layout_are_noticed() {
    let text = include_str!("../../../examples/ofdm.toml").replace("streams = 2", "streams = 1");
    let config = text.replace("repeats = 2", "repeats = 1").parse::<Config>().unwrap();
    let mut sent = config.ofdm.unwrap();
    let mut rng = fastrand::Rng::with_seed(5);
    sent.training.values.iter_mut().for_each(|value| *value *= Complex32::cis(6.3 * rng.f32()));
    let transmitter = ofdm::Transmitter::new(&sent).unwrap();
    let burst = transmitter.burst(&transmitter.random_payload(&mut rng));
    let samples = with_noise(&[burst, vec![Complex32::ZERO; 700]].concat().repeat(4));
    assert_eq!(cause(diagnose(&text, SampleFormat::Cf32, &samples)), None);
}

#[test]
fn a_cell_that_is_set_up_wrongly_is_told_what_to_check() {
    let text = [CELL, GRANT].concat();
    let good = slots(&text, 1);
    let cases = [
        (slots(&[CELL, "carrier_hz = 3.50001e9\n", GRANT].concat(), 1), "carrier_hz"),
        (slots(&[CELL, "first_slot = 7\n", GRANT].concat(), 1), "first_slot"),
        (slots(&text.replace("rnti = 1", "rnti = 2"), 1), "rnti"),
        (good[1000..].to_vec(), "slot timing"),
    ];
    for (samples, named) in cases {
        let said = diagnose(&text, SampleFormat::Cf32, &samples).to_string();
        assert!(said.contains(named), "{named}: {said}");
    }
}

#[test]
fn an_outage_is_noticed_in_mid_stream_and_so_is_its_end() {
    let cell = [CELL, GRANT].concat();
    for (text, good) in [("[wifi]", frames(80, 500)), (&cell, slots(&cell, 2))] {
        for device in devices() {
            let mut receiver = receiver(text, SampleFormat::Cf32, &device);
            assert_eq!(feed(&mut receiver, &good), Diagnosis::Decoding);
            let outage = feed(&mut receiver, &swapped(&good)).undecoded();
            assert!(outage.is_some_and(|outage| outage.has_stopped), "{text}");
            assert_eq!(feed(&mut receiver, &good), Diagnosis::Decoding);
        }
    }
}
