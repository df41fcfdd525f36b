//! Runs one guess through a real receiver, and keeps count of the work that all trials have done.

use std::cell::Cell;

use super::excerpt::Excerpt;
use super::guess::Guess;
use super::tally::Tally;
use crate::error::{Error, Result};
use crate::memory::{ByteSize, Known};
use crate::nr::ScheduledGrant;
use crate::{Config, Device, Event, Receiver, Target};

/// The most that the searches between trials hold. No receiver is bound meanwhile.
const SEARCH_BYTES: ByteSize = ByteSize::mib(2);
/// The chunks that are read and converted while a receiver runs.
const CHUNKS_BYTES: ByteSize = ByteSize(256 << 10);

/// Work is counted, and not timed, so that every machine comes to the same verdict. Its unit is one
/// point of an FFT, which takes a few nanoseconds. No new guess is made once this much is done.
const WORK_MAX: u64 = 3 << 28;
/// The work of binding a receiver, and of its decoding one sample of one antenna.
const BIND_WORK: u64 = 1 << 21;
const SAMPLE_WORK: u64 = 8;
/// The same for a search of the raster above 3 GHz, of the finer one below, and of every frequency.
const CELL_SAMPLE_WORK: [u64; 3] = [32, 160, 1000];
/// The most work of a long trial and of a short one. Only a search for cells reaches either.
const LONG_WORK_MAX: u64 = 1 << 29;
const SHORT_WORK_MAX: u64 = 1 << 27;

/// A trial ends once so many results have passed, and more than have failed.
pub(super) const PASSED_ENOUGH: u64 = 8;

/// How much of the input a trial takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub first: u64,
    /// Of each antenna.
    pub samples: u64,
    /// It ends once so many results have failed, and none has passed.
    pub failures: u64,
    /// With this, it takes only the first few antennas, and ends as soon as it has found a slot.
    pub timing_antennas: Option<usize>,
}

pub(super) struct Runner<'a> {
    pub excerpt: &'a Excerpt,
    /// In the order of their slots.
    pub grants: &'a [ScheduledGrant],
    /// Of OFDM symbols that are known to be there, in samples.
    pub symbol_lens: &'a [f64],
    /// The stored byte from which a signal is looked for.
    focus: Cell<u64>,
    target: Target,
    work: Cell<u64>,
    /// Whether a trial was left out because it did not fit the budget.
    lacked_memory: Cell<bool>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        excerpt: &'a Excerpt,
        grants: &'a [ScheduledGrant],
        symbol_lens: &'a [f64],
        target: &Target,
    ) -> Result<Self> {
        let target = target.clone().with_item(
            "the trials' grants",
            ByteSize(size_of_val(grants) as u64),
            Known::Exact,
        );
        target.clone().with_item("the trials' searches", SEARCH_BYTES, Known::Bounded).check()?;
        let target = target.with_item("the trials' samples", CHUNKS_BYTES, Known::Bounded);
        Ok(Self {
            excerpt,
            grants,
            symbol_lens,
            focus: 0.into(),
            target,
            work: 0.into(),
            lacked_memory: false.into(),
        })
    }

    pub(super) fn count_work(&self, work: u64) {
        self.work.set(self.work.get().saturating_add(work));
    }

    pub(super) fn has_time(&self) -> bool {
        self.work.get() < WORK_MAX
    }

    pub(super) fn lacked_memory(&self) -> bool {
        self.lacked_memory.get()
    }

    /// Trials that were left out do not matter once another has decoded.
    pub(super) fn forget_lack_of_memory(&self) {
        self.lacked_memory.set(false);
    }

    /// The sample from which a signal is looked for.
    pub(super) fn start(&self, guess: &Guess) -> u64 {
        self.focus.get() / guess.stride() as u64
    }

    /// From now on, a signal is looked for from this sample.
    pub(super) fn move_to(&self, guess: &Guess, sample: u64) {
        self.focus.set(sample * guess.stride() as u64);
    }

    /// The limit on work is for the search, and not for the config as it was given.
    pub(super) fn forget_work(&self) {
        self.work.set(0);
    }

    /// Enough to see retransmissions, and a cell with a long period, so that no sound input is blamed.
    pub(super) fn long_span(&self, guess: &Guess) -> Span {
        let samples = (LONG_WORK_MAX / sample_work(guess)).min(1 << 24) / guess.antennas() as u64;
        Span { first: self.start(guess), samples, failures: 128, timing_antennas: None }
    }

    /// Enough to tell whether a guess is worth more.
    pub(super) fn short_span(&self, guess: &Guess) -> Span {
        let long = self.long_span(guess);
        let affordable = SHORT_WORK_MAX / sample_work(guess) / guess.antennas() as u64;
        Span { samples: short_samples(guess).min(affordable), failures: 16, ..long }
    }

    /// As [`run`](Self::run), but a guess that makes no receiver gives nothing.
    pub(super) fn attempt(&self, guess: &Guess, span: Span) -> Result<Option<Tally>> {
        match self.run(guess, span) {
            Err(Error::DoesNotFit(_) | Error::OutOfMemory(_)) => {
                self.lacked_memory.set(true);
                Ok(None)
            }
            Err(Error::Invalid(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub(super) fn run(&self, guess: &Guess, span: Span) -> Result<Tally> {
        let antennas = span.timing_antennas.unwrap_or(usize::MAX).min(guess.antennas());
        let config = trial_config(guess, antennas);
        let mut receiver = self.bind(&config)?;
        let is_cells = config.nr_downlink.is_some();
        // `[nr]` is not told, so that a missing nr.carrier_hz shows.
        guess
            .frequency_hz
            .filter(|_| is_cells)
            .into_iter()
            .for_each(|hz| receiver.suggest_frequency(hz));
        let mut grants = if span.timing_antennas.is_some() { &[] } else { self.grants };
        if !grants.is_empty() {
            receiver.clear_standing_grants();
        }

        let (stored, mut tally) = (&self.excerpt.0, Tally::default());
        let first = span.first.max(self.excerpt.sample_at(guess.lead_in));
        let (mut at, end) = (first, first.saturating_add(span.samples));
        let (stride, kept) =
            (config.stream_input()?.format.bytes() * guess.antennas(), receiver.stride());
        while at < end && !is_decided(&tally, span, &receiver) {
            let timestamp = self.excerpt.timestamp(at).saturating_sub(guess.lead_in);
            let mut ahead =
                stored.discontinuities.iter().map(|it| it.sample).filter(|&it| it >= at);
            let resumes = at == first && at > 0 || ahead.clone().next() == Some(at);
            if resumes {
                receiver.resume_at(timestamp)?;
                let retuned_hz = stored.retunes.at(timestamp).filter(|_| is_cells);
                retuned_hz.into_iter().for_each(|hz| receiver.suggest_frequency(hz));
            }
            let mut count = ahead.find(|&it| it > at).unwrap_or(end).min(end) - at;
            if !grants.is_empty() {
                // One sample goes first, to show which slot a gap has led to.
                let missing = receiver.next_slot().map_or(count, |(_, missing)| missing as u64);
                count = count.min(if resumes { 1 } else { missing.max(1) });
                schedule(&mut receiver, &mut grants, &mut tally);
            }
            let mut bytes = self.excerpt.read(guess, at, count)?;
            let count = bytes.len() / stride;
            if count == 0 {
                break;
            }
            for sample in (0..count).take_while(|_| kept < stride) {
                bytes.copy_within(sample * stride..sample * stride + kept, sample * kept);
            }
            feed(&mut receiver, &bytes[..count * kept], &config, &mut tally)?;
            at += count as u64;
        }
        // A start that is estimated may be late by some of a prefix, which must not cost the last slot.
        if let Some(nr) = config.nr.as_ref().filter(|nr| nr.first_offset_us > 0.0) {
            let prefix = guess.rate() / f64::from(nr.subcarrier_spacing_khz) / 14e3;
            let silence = vec![guess.encoding.format().silence(); prefix as usize * kept];
            feed(&mut receiver, &silence, &config, &mut tally)?;
        }
        receiver.finish()?;
        while let Some(event) = receiver.wait()? {
            tally.add(&event, &config);
        }

        self.count_work(BIND_WORK + (at - first) * antennas as u64 * sample_work(guess));
        tally.skipped = receiver.skipped_frames().map_or(0, |skipped| skipped.unsupported());
        Ok(Tally {
            timing: receiver.timing(),
            diagnosis: Some(receiver.diagnosis()),
            end: at,
            ..tally
        })
    }

    /// A 5G receiver gives LLRs too, where they fit.
    fn bind(&self, config: &Config) -> Result<Receiver> {
        let mut with_llrs = config.clone();
        with_llrs.output.llrs = config.ofdm.is_none() && config.wifi.is_none();
        let plan = Receiver::plan(&with_llrs, &self.target).ok().filter(|plan| plan.fits());
        plan.map_or_else(|| Receiver::plan(config, &self.target), Ok)?.bind(&Device::cpu())
    }
}

/// A little over two 5G frames, in which a cell sends its SSBs and a TDD pattern repeats.
pub(super) fn short_samples(guess: &Guess) -> u64 {
    let is_5g = guess.config.nr.is_some() || guess.config.nr_downlink.is_some();
    let is_grid = guess.numerologies().is_empty();
    if is_5g && !is_grid { (0.022 * guess.rate()) as u64 } else { 1 << 21 }
}

fn sample_work(guess: &Guess) -> u64 {
    let [above, below, everywhere] = CELL_SAMPLE_WORK;
    match guess.cells_centre_hz() {
        _ if guess.config.nr_downlink.is_none() => SAMPLE_WORK,
        Some(3e9..) => above,
        Some(_) => below,
        None => everywhere,
    }
}

/// Without what only costs memory, or would make the verdict depend on the machine's speed.
fn trial_config(guess: &Guess, antennas: usize) -> Config {
    let mut config = guess.config.clone();
    (config.input.format, config.input.antennas) = (Some(guess.encoding.format()), Some(antennas));
    (config.output, config.runtime, config.memory) = Default::default();
    config.wifi.iter_mut().for_each(|wifi| wifi.frames_in_flight = wifi.frames_in_flight.min(4));
    config
}

fn feed(receiver: &mut Receiver, bytes: &[u8], config: &Config, tally: &mut Tally) -> Result<()> {
    receiver.feed(bytes, |event: Event<'_>| {
        tally.add(&event, config);
        Ok(())
    })
}

fn is_decided(tally: &Tally, span: Span, receiver: &Receiver) -> bool {
    let count = tally.count();
    match span.timing_antennas {
        Some(_) => receiver.timing().is_some(),
        None if count.passed == 0 => count.failed >= span.failures,
        None => count.passed >= PASSED_ENOUGH.max(count.failed),
    }
}

/// Hands over the grants that are due, and leaves the rest in `grants`.
fn schedule(receiver: &mut Receiver, grants: &mut &[ScheduledGrant], tally: &mut Tally) {
    while let Some((next, later)) = grants.split_first()
        && receiver.grants_wanted_until().is_some_and(|until| next.slot <= until)
    {
        let refusal = receiver.schedule(next.slot, &next.grant).err();
        tally.refusal = tally.refusal.or(refusal.filter(|error| !error.is_late()));
        (*grants, tally.scheduled) = (later, tally.scheduled + 1);
    }
}
