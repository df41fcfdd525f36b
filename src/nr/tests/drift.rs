//! Streams whose sampling clock is off.

use std::f32::consts::PI;
use std::ops::Range;

use num_complex::Complex32;

use super::link::{Heard, Link, Path, hear};
use super::{carrier, grant};
use crate::nr::Domain;
use crate::testing::devices;
use crate::{Device, Event, Receiver};

/// A frame that repeats for ever.
struct Air {
    link: Link,
    slot_samples: usize,
    samples: Vec<Complex32>,
    payloads: Vec<Vec<u8>>,
    /// The transmitter's samples for each of the receiver's.
    step: f64,
}

impl Air {
    /// Two users with different timing.
    fn new(khz: u32, ppm: f64) -> Self {
        let users = [grant(1, 0..3, (1, 14), &[0]), grant(2, 3..6, (1, 14), &[0])];
        let mut link = Link::new(carrier(6, &users), 1, 22.0, 5);
        link.nr().subcarrier_spacing_khz = khz;
        let paths = [0.0, 0.35].map(|timing| Path { timing, ..Path::default() });
        Self::of(link, &paths, ppm)
    }

    fn of(mut link: Link, paths: &[Path], ppm: f64) -> Self {
        let slots = link.nr().subcarrier_spacing_khz as usize * 10 / 15;
        let (samples, payloads) = link.record(slots as u64, paths);
        let (slot_samples, step) = (samples.len() / slots, 1.0 / (1.0 + ppm * 1e-6));
        Self { link, slot_samples, samples, payloads, step }
    }

    fn start_of(&self, slot: usize) -> usize {
        ((slot * self.slot_samples) as f64 / self.step).round() as usize
    }

    /// What the receiver samples during `slots`, by a windowed sinc.
    fn during(&self, slots: Range<usize>) -> Vec<Complex32> {
        const REACH: usize = 6;
        let len = self.samples.len();
        let sample = |index: usize| {
            let time = index as f64 * self.step;
            let weigh = |tap: usize| {
                let away = (time.fract() as f32 + (REACH - 1) as f32 - tap as f32) * PI + 1e-6;
                let window = 0.5 + 0.5 * (away / REACH as f32).cos();
                let at = (time as usize + len + tap + 1 - REACH) % len;
                self.samples[at] * (window * away.sin() / away)
            };
            (0..2 * REACH).map(weigh).sum()
        };
        (self.start_of(slots.start)..self.start_of(slots.end)).map(sample).collect()
    }

    /// The slots in which both users' blocks are right.
    fn right_slots(&self, heard: &[Heard]) -> Vec<usize> {
        let is_right = |pair: &&[Heard]| {
            let sent = &self.payloads[2 * pair[0].slot as usize % self.payloads.len()..];
            pair.iter().zip(sent).all(|(heard, sent)| heard.payload.as_ref() == Some(sent))
        };
        heard.chunks(2).filter(is_right).map(|pair| pair[0].slot as usize).collect()
    }
}

fn hear_to_the_end(receiver: &mut Receiver, samples: &[Complex32]) -> Vec<Heard> {
    let mut heard = hear(receiver, samples);
    receiver.finish().unwrap();
    heard.extend(hear(receiver, &[]));
    heard
}

#[test]
fn a_clock_that_is_20_ppm_off_is_followed_through_gaps_and_to_the_last_slot() {
    for (khz, ppm) in [(15, 20.0), (30, -20.0)] {
        let air = Air::new(khz, ppm);
        let (before, after) = (air.during(0..500), air.during(2500..2560));
        for device in devices() {
            let mut receiver = air.link.receiver(&device);
            let mut heard = hear(&mut receiver, &before);
            receiver.seek(air.start_of(2500) as u64).unwrap();
            heard.extend(hear_to_the_end(&mut receiver, &after));
            assert_eq!(air.right_slots(&heard), Vec::from_iter((0..500).chain(2500..2560)));
            assert_eq!(receiver.slots_lost(), 2000);
            // A new input starts with a true clock.
            let again = hear_to_the_end(&mut receiver, &before[..air.start_of(30) + 5]);
            assert_eq!(air.right_slots(&again), Vec::from_iter(0..30));
        }
    }
}

#[test]
fn the_drift_within_a_slot_is_taken_out() {
    // It turns each subcarrier at its own rate, which one DMRS occasion cannot show.
    let mut users = [grant(1, 0..60, (1, 22), &[0]), grant(2, 60..80, (1, 9), &[0])];
    users.iter_mut().for_each(|user| user.dmrs.additional_position = 0);
    for (fft_size, cufft) in [(2048, false), (1536, false), (2048, true)] {
        let mut link = Link::new(carrier(80, &users), 1, 25.0, 5);
        let nr = link.nr();
        (nr.subcarrier_spacing_khz, nr.fft_size, nr.cufft) = (15, Some(fft_size), cufft);
        let air = Air::of(link, &[Path::default()], 20.0);
        let samples = air.during(0..70);
        for device in devices() {
            let heard = hear_to_the_end(&mut air.link.receiver(&device), &samples);
            let right = air.right_slots(&heard);
            assert!(right[0] > 0 && right.ends_with(&Vec::from_iter(50..70)), "{right:?}");
        }
    }
}

#[test]
fn follow_clock_turns_it_off() {
    let mut air = Air::new(30, -20.0);
    air.link.nr().follow_clock = false;
    let heard = air.link.hear(&Device::cpu(), &air.during(0..250));
    assert!(air.right_slots(&heard).iter().all(|&slot| slot < 200));
}

#[test]
fn results_depend_neither_on_the_cuts_nor_on_the_slots_in_flight() {
    let mut air = Air::new(30, 20.0);
    let (samples, users) = (air.during(0..300), std::mem::take(&mut air.link.nr().pusch));
    air.link.nr().limits.users = Some(2);
    for device in devices() {
        let mut results =
            [(1, air.slot_samples), (3, 777), (16, usize::MAX)].map(|(in_flight, cut)| {
                air.link.config.runtime.in_flight = in_flight;
                let (mut receiver, mut blocks) = (air.link.receiver(&device), vec![]);
                for slot in (0..20).chain((20..299).step_by(25)) {
                    users.iter().for_each(|user| receiver.schedule(slot, user).unwrap());
                }
                let mut keep = |event: Event<'_>| {
                    let Event::Block(block) = event else { panic!("{event} is no block") };
                    blocks.push((block.slot, block.crc_ok, block.timing_offset_us));
                    Ok(())
                };
                samples.chunks(cut).for_each(|piece| receiver.feed(piece, &mut keep).unwrap());
                while let Some(event) = receiver.wait().unwrap() {
                    keep(event).unwrap();
                }
                blocks
            });
        let first = std::mem::take(&mut results[0]);
        assert_eq!(first.iter().filter(|(_, crc_ok, _)| *crc_ok).count(), 2 * 32);
        assert_eq!(results[1..], [first.clone(), first]);
    }
}

#[test]
fn the_clock_is_followed_behind_the_mixer_and_resampler() {
    let mut air = Air::new(30, -20.0);
    air.step *= 0.8;
    let input = &mut air.link.config.input;
    (input.sample_rate, input.resample_hz) = (Some(4.8e6), Some(3.84e6));
    let mut receiver = air.link.receiver(&Device::cpu());
    assert_eq!(receiver.next_slot(), Some((0, 2400)));
    let heard = hear_to_the_end(&mut receiver, &air.during(0..250));
    assert_eq!(air.right_slots(&heard), Vec::from_iter(0..250));
}

#[test]
fn slots_stay_put_under_noise_steady_users_and_a_resource_grid() {
    let late = Path { timing: 0.5, ..Path::default() };
    for (snr_db, domain) in [(-60.0, Domain::Time), (5.0, Domain::Time), (20.0, Domain::Frequency)]
    {
        let users = [grant(1, 0..1, (1, 0), &[0]), grant(2, 1..6, (1, 0), &[0])];
        let mut link = Link::new(carrier(6, &users), 1, snr_db, 7);
        (link.nr().domain, link.nr().ldpc_iterations) = (domain, Some(2));
        let mut receiver = link.receiver(&Device::cpu());
        let whole = receiver.next_slot().unwrap().1;
        for slot in 0..300 {
            // A grid shows a drift, but nothing can be done about it.
            let drift = if domain == Domain::Time { 0.0 } else { slot as f32 * 2e-3 };
            let path = Path { timing: late.timing - drift, ..late };
            let sent = users.map(|user| (user, path, link.payload(&user)));
            assert_eq!(hear(&mut receiver, &link.carry(slot, &sent)).len(), 2);
            assert_eq!(receiver.next_slot(), Some((slot + 1, whole)));
        }
    }
}
