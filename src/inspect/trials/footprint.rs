//! Finds a 5G uplink by where its PUCCHs and SRS lie, since their pilots are too short to search for.
//!
//! The cyclic prefixes of the granted symbols give the start and the fraction of a subcarrier. The
//! power on the granted subcarriers then gives the whole ones.

use std::f64::consts::{LN_2, TAU};
use std::ops::Range;

use num_complex::Complex32;

use super::guess::Guess;
use super::runner::{Runner, short_samples};
use super::slot::ANTENNAS_MAX;
use crate::device::cpu::{Isa, inner};
use crate::error::Result;
use crate::inspect::bands::quantile;
use crate::nr::{self, Landmarks, Patch};
use crate::ops::fft::{Direction, RowFft};
use crate::receiver::diagnosis::shape;

/// Time is counted in steps, of which a prefix has this many.
const PREFIX_STEPS: usize = 8;
const SLOTS_MAX: usize = 20;
const SCORED_SYMBOLS_MAX: usize = 28;
/// The samples that are read at a time. A symbol may have half as many.
const BLOCK: usize = 1 << 15;
/// Prefixes are believed if their correlation has this many times the power that noise gives.
const SIGNIFICANT: f64 = 12.0;
/// A start is worth a trial if its correlation has this share of the best one's power.
const RIVAL_SHARE: f64 = 0.25;
/// A comb of four fits its resource blocks at as many offsets.
const OFFSETS_MAX: usize = 4;

/// The granted symbols of the first slots that have any.
pub(super) struct Footprint<'a> {
    landmarks: &'a Landmarks,
    slots: Vec<GrantedSlot>,
}

struct GrantedSlot {
    /// In its frame.
    number: u64,
    /// From the first sample to its start, if that sample starts a slot.
    seconds: f64,
    patches: Vec<Patch>,
}

/// A place where a footprint may lie in the input.
pub(super) struct Fit {
    /// How long after the first sample the first slot starts, in seconds. It is less than a slot,
    /// either way.
    pub delay: f64,
    pub offset_hz: f64,
    /// How far the granted elements stand above the rest, as a sum of logarithms.
    pub score: f64,
}

impl<'a> Footprint<'a> {
    pub(super) fn new(
        runner: &Runner<'_>,
        guess: &Guess,
        nr: &nr::Config,
        landmarks: &'a Landmarks,
    ) -> Self {
        let first_slot = u64::from(nr.first_slot);
        let granted = |slot: u64, patches: Vec<Patch>| GrantedSlot {
            number: (first_slot + slot % landmarks.slots()) % landmarks.slots(),
            seconds: landmarks.seconds_over(first_slot, slot),
            patches,
        };
        let slots = if runner.grants.is_empty() {
            let patches =
                Vec::from_iter(nr.standing_grants().flat_map(|it| landmarks.patches(&it)));
            let seconds = runner.excerpt.timestamp(runner.start(guess)) as f64 / guess.rate();
            let first = (seconds * 100.0 * landmarks.slots() as f64) as u64;
            Vec::from_iter((first..u64::MAX).take(SLOTS_MAX).map(|it| granted(it, patches.clone())))
        } else {
            let by_slot = runner.grants.chunk_by(|a, b| a.slot == b.slot).map(|lines| {
                let patches = lines.iter().flat_map(|line| landmarks.patches(&line.grant));
                granted(lines[0].slot, patches.collect())
            });
            // A trial takes no more of the input than this.
            let end = short_samples(guess) as f64 / guess.rate();
            by_slot.take_while(|slot| slot.seconds < end).collect()
        };
        let slots = slots.into_iter().filter(|slot| !slot.patches.is_empty()).take(SLOTS_MAX);
        Self { landmarks, slots: slots.collect() }
    }

    /// There are none if no prefixes show where the grants have symbols.
    pub(super) fn fits(&self, runner: &Runner<'_>, guess: &Guess) -> Result<Vec<Fit>> {
        let spacing_hz = guess.numerologies()[0].spacing_hz;
        let (len, mut fits) = ((guess.rate() / spacing_hz).round() as usize, Vec::new());
        if self.slots.is_empty() || !(128..=BLOCK / 2).contains(&len) {
            return Ok(fits);
        }
        let correlations = self.correlate_prefixes(runner, guess, len)?;
        let peaks = peaks(&correlations);
        let Some(&best) = peaks.first() else { return Ok(fits) };
        let fraction = f64::from(correlations[best].arg()) / TAU;
        let mut analyser = Analyser::new(len, fraction);
        for peak in peaks.into_iter().take_while(|_| runner.has_time()) {
            let delay = (peak as f64 - self.reach() as f64) * self.step_seconds();
            let scores = self.score_shifts(runner, guess, &mut analyser, delay)?;
            let mut shifts = Vec::from_iter(0..len);
            shifts.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            fits.extend(shifts.into_iter().take(OFFSETS_MAX).map(|shift| {
                let turns = (shift as f64 + fraction) / len as f64;
                let offset_hz = (turns - turns.round()) * len as f64 * spacing_hz;
                Fit { delay, offset_hz, score: scores[shift] }
            }));
        }
        Ok(fits)
    }

    fn step_seconds(&self) -> f64 {
        self.landmarks.prefix_seconds() / PREFIX_STEPS as f64
    }

    /// The steps in a slot, which is how far the search goes each way.
    fn reach(&self) -> usize {
        (0.01 / self.landmarks.slots() as f64 / self.step_seconds()) as usize - 1
    }

    /// For each delay from a slot early to a slot late, how well the granted symbols' prefixes repeat.
    fn correlate_prefixes(
        &self,
        runner: &Runner<'_>,
        guess: &Guess,
        len: usize,
    ) -> Result<Vec<Complex32>> {
        let (reach, step) = (self.reach(), self.step_seconds());
        let mut sums = vec![Complex32::ZERO; 2 * reach + PREFIX_STEPS];
        for slot in &self.slots {
            let edge = |at: usize| {
                let seconds = slot.seconds + (at as f64 - reach as f64) * step;
                (seconds * guess.rate()).round() as u64
            };
            let steps = sums.len() + reach + PREFIX_STEPS;
            let products =
                lagged_products(runner, guess, len, &Vec::from_iter((0..=steps).map(edge)))?;
            for symbol in slot.symbols() {
                let body = self.landmarks.body_seconds(slot.number, symbol);
                let prefix = (body / step).round() as usize - PREFIX_STEPS;
                sums.iter_mut().zip(&products[prefix..]).for_each(|(sum, it)| *sum += it);
            }
        }
        Ok(sums.windows(PREFIX_STEPS).map(|prefix| prefix.iter().sum()).collect())
    }

    /// For each offset in whole subcarriers, as a bin of the FFT, the score of the granted elements.
    fn score_shifts(
        &self,
        runner: &Runner<'_>,
        guess: &Guess,
        analyser: &mut Analyser,
        delay: f64,
    ) -> Result<Vec<f64>> {
        let len = analyser.mixer.len();
        let mut scores = vec![0.0; len];
        // A late start cuts into the first slot, and the delays have to be judged on the same symbols.
        let whole = self.slots.iter().filter(|slot| slot.seconds > 0.0 || self.slots.len() == 1);
        let symbols = whole.flat_map(|slot| slot.symbols().map(move |symbol| (slot, symbol)));
        for (slot, symbol) in symbols.take(SCORED_SYMBOLS_MAX) {
            let body = slot.seconds + delay + self.landmarks.body_seconds(slot.number, symbol);
            let window = (body - self.landmarks.prefix_seconds() / 2.0) * guess.rate();
            let Some(sums) = analyser.running_levels(runner, guess, window)? else { continue };
            for Range { start, end } in slot.subcarriers_on(symbol) {
                let width = ((end - start) as usize).min(len);
                let lowest = (0..len).cycle().skip(start.rem_euclid(len as i32) as usize);
                for (score, bin) in scores.iter_mut().zip(lowest) {
                    *score += sums[bin + width] - sums[bin];
                }
                runner.count_work(len as u64 / 4);
            }
        }
        Ok(scores)
    }
}

impl GrantedSlot {
    fn symbols(&self) -> impl Iterator<Item = usize> {
        (0..nr::SYMBOLS).filter(|&symbol| self.patches.iter().any(|it| it.has(symbol)))
    }

    /// Users who share subcarriers count once.
    fn subcarriers_on(&self, symbol: usize) -> Vec<Range<i32>> {
        let own = self.patches.iter().filter(|patch| patch.has(symbol));
        let mut ranges = Vec::from_iter(own.map(|patch| patch.subcarriers.clone()));
        ranges.sort_by_key(|range| (range.start, range.end));
        ranges.dedup();
        ranges
    }
}

/// Between each two timestamps, the sum of each sample's conjugate times the sample `lag` later.
fn lagged_products(
    runner: &Runner<'_>,
    guess: &Guess,
    lag: usize,
    edges: &[u64],
) -> Result<Vec<Complex32>> {
    let (mut sums, isa) = (vec![Complex32::ZERO; edges.len() - 1], Isa::widest());
    let block_steps = BLOCK * PREFIX_STEPS * nr::SYMBOLS / lag;
    for (block, sums) in sums.chunks_mut(block_steps).enumerate() {
        let edges = &edges[block * block_steps..][..=sums.len()];
        let count = (edges[sums.len()] - edges[0]) as usize + lag;
        for antenna in 0..guess.antennas().min(ANTENNAS_MAX) {
            let first = runner.excerpt.sample_at(edges[0]);
            let mut row = runner.excerpt.row(guess, antenna, first, count)?;
            runner.count_work((row.len() * guess.antennas()) as u64);
            if !shape::centre(isa, &mut row).is_normal() {
                continue;
            }
            for (sum, pair) in sums.iter_mut().zip(edges.windows(2)) {
                let [from, to] = [pair[0], pair[1]].map(|edge| (edge - edges[0]) as usize);
                let Some(later) = row.get(from + lag..to + lag) else { break };
                *sum += inner(isa, later, &row[from..to]);
            }
        }
    }
    Ok(sums)
}

/// The places of the significant peaks, from the highest down. A symbol has one at most.
fn peaks(correlations: &[Complex32]) -> Vec<usize> {
    let powers = Vec::from_iter(correlations.iter().map(|it| f64::from(it.norm()).powi(2)));
    let mut places = Vec::from_iter(0..powers.len());
    places.sort_by(|&a, &b| powers[b].total_cmp(&powers[a]));
    let best = powers[places[0]];
    if best <= SIGNIFICANT * quantile(&powers, 0.5) / LN_2 {
        return Vec::new();
    }
    let mut peaks: Vec<usize> = Vec::new();
    for place in places.into_iter().take_while(|&place| powers[place] > RIVAL_SHARE * best) {
        let is_apart = |peak: &usize| peak.abs_diff(place) > PREFIX_STEPS * nr::SYMBOLS / 2;
        peaks.extend(peaks.iter().all(is_apart).then_some(place));
    }
    peaks
}

/// Takes single symbols apart into their subcarriers.
struct Analyser {
    fft: RowFft,
    scratch: Vec<Complex32>,
    /// Takes out the fraction of a subcarrier.
    mixer: Vec<Complex32>,
}

impl Analyser {
    fn new(len: usize, fraction: f64) -> Self {
        let fft = RowFft::new(len, Direction::Forward);
        let turn = |at: usize| Complex32::cis((-TAU * fraction * at as f64 / len as f64) as f32);
        let (scratch, mixer) = (vec![Complex32::ZERO; fft.scratch_len()], (0..len).map(turn));
        Self { fft, scratch, mixer: mixer.collect() }
    }

    /// The running sum of each bin's level over the mean level, twice round the spectrum. Levels are
    /// logarithms, so that a strong user does not outweigh the places of the others. `None` if the
    /// input has no such symbol.
    fn running_levels(
        &mut self,
        runner: &Runner<'_>,
        guess: &Guess,
        timestamp: f64,
    ) -> Result<Option<Vec<f64>>> {
        let len = self.mixer.len();
        let mut powers = vec![0.0; len];
        for antenna in 0..guess.antennas().min(ANTENNAS_MAX) {
            let first = runner.excerpt.sample_at(timestamp.round() as u64);
            let mut row = runner.excerpt.row(guess, antenna, first, len)?;
            if timestamp < 0.0 || row.len() < len {
                return Ok(None);
            }
            row.iter_mut().zip(&self.mixer).for_each(|(sample, turn)| *sample *= turn);
            self.fft.run(&mut row, &mut self.scratch);
            powers.iter_mut().zip(row).for_each(|(sum, bin)| *sum += f64::from(bin.norm_sqr()));
            runner.count_work((2 * len) as u64);
        }
        // Without noise, the floor keeps rounding errors from counting.
        let floor = (1e-4 * powers.iter().sum::<f64>() / len as f64).max(f64::MIN_POSITIVE);
        let levels = Vec::from_iter(powers.iter().map(|power| (power + floor).ln()));
        let mean = levels.iter().sum::<f64>() / len as f64;
        let sums = levels.iter().chain(&levels).scan(0.0, |sum, level| {
            *sum += level - mean;
            Some(*sum)
        });
        Ok(Some([0.0].into_iter().chain(sums).collect()))
    }
}
