//! One streaming interface for every waveform.

pub(crate) mod diagnosis;
mod engine;
mod event;
#[cfg(feature = "cuda")]
mod external;
mod front_end;
mod input;
mod latency;
#[cfg(feature = "nn")]
mod neural;
mod plan;
mod shared_budget;
mod suggestion;

use std::time::Duration;

use self::diagnosis::Watch;
pub use self::diagnosis::{Cause, Diagnosis, Undecoded};
use self::engine::Engine;
pub use self::event::Event;
pub use self::latency::Latency;
pub use self::plan::ReceiverPlan;
pub use self::shared_budget::SharedBudget;
use crate::error::{Result, ensure, invalid};
use crate::memory::{Ledger, Sheet};
use crate::nr::downlink::CellStream;
use crate::stream::Cursor;
use crate::waveform::WaveformStream;
use crate::{Config, Device, StageCost, Target, nr, wifi};

/// Samples in, results out, in memory that was reserved once. No method allocates, except to
/// return an error.
///
/// ```
/// use arenaphy::{Complex32, Device, Receiver};
///
/// let mut receiver = Receiver::new(&"[wifi]".parse()?, &Device::cpu())?;
/// let mut samples = &[Complex32::ZERO; 2000][..];
/// while !samples.is_empty() {
///     samples = &samples[receiver.push(samples)?..];
///     while let Some(event) = receiver.wait()? {
///         println!("{event}");
///     }
/// }
/// // The radio lost 500 samples.
/// receiver.seek(2500)?;
/// assert_eq!(receiver.position(), 2500);
/// # Ok::<(), arenaphy::Error>(())
/// ```
pub struct Receiver {
    engine: Engine,
    /// The config that it was planned for.
    planned: Box<Config>,
    cursor: Cursor,
    /// The lost units that [`move_counts`](Self::move_counts) has given.
    losses_reported: u64,
    latency: Latency,
    /// A classifier has none.
    watch: Option<Watch>,
}

impl std::fmt::Debug for Receiver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Receiver").field("position", &self.position()).finish_non_exhaustive()
    }
}

impl Receiver {
    /// Plans `config` for `device`, refuses it if it does not fit, and otherwise binds it.
    pub fn new(config: &Config, device: &Device) -> Result<Self> {
        Self::plan(config, &device.target())?.bind(device)
    }

    /// What `config` will need on `target`. Reserves nothing, and needs no GPU.
    pub fn plan(config: &Config, target: &Target) -> Result<ReceiverPlan> {
        ReceiverPlan::new(config, target)
    }

    /// Adds a grant of any channel to a 5G slot, counted from the first sample. Do so before the slot's last sample
    /// is pushed. A slot with no scheduled grant takes the config's. A refusal leaves the slot's other
    /// grants as they are; if it is of new data, the process's earlier block is dropped all the same.
    ///
    /// With `[nr_downlink.pdsch]`, slots have the cell's own numbers, from slot 0 of frame 0.
    pub fn schedule(
        &mut self,
        slot: u64,
        grant: &(impl Copy + Into<nr::AnyGrant>),
    ) -> Result<(), nr::GrantError> {
        if let Some(cells) = self.cells() {
            return cells.schedule(slot, &(*grant).into());
        }
        self.slots().ok_or(nr::GrantError::NOT_NR)?.schedule(slot, &(*grant).into())
    }

    /// The slot to [`schedule`](Self::schedule) a grant in. Of the slots with its frame and number, if
    /// it gives those, that is the nearest to the one that is being filled.
    pub fn locate(&self, line: &nr::ScheduledGrant) -> Result<u64, nr::GrantError> {
        if let Some(cells) = self.engine.stream::<CellStream>() {
            return cells.locate(line);
        }
        self.engine.stream::<nr::SlotStream>().ok_or(nr::GrantError::NOT_NR)?.locate(line)
    }

    /// Says that a 5G grant was lost or could not be read. It may have been new data, so no later
    /// retransmission is combined with an earlier transmission.
    pub fn lose_grant(&mut self) {
        self.slots().into_iter().for_each(nr::SlotStream::lose_grant);
    }

    /// Says what frequency the input's centre was tuned to. If the config has no `nr.carrier_hz`, 5G
    /// slots are then tried with and without phase compensation until a CRC shows which is right.
    ///
    /// `[nr_downlink]` searches the raster round it from the next sample on, so call it after each retune.
    pub fn suggest_frequency(&mut self, hz: f64) {
        let centre_hz = hz + self.planned.input.offset_hz.unwrap_or(0.0);
        self.slots().into_iter().for_each(|slots| slots.suggest_carrier(centre_hz));
        self.cells().into_iter().for_each(|cells| cells.tune(centre_hz));
    }

    /// Whether an `[nr_downlink]` receiver's input covers none of the frequencies that it is to search.
    pub fn searches_nothing(&self) -> bool {
        self.engine.stream().is_some_and(CellStream::searches_nothing)
    }

    /// Says how far behind the caller is, from 0 (not at all) to 1. Above 0, the code blocks of each
    /// later 5G slot share a number of LDPC iterations: from 10 each on average, down to 3 at 1. A
    /// block that is left without is [`cut_short`](nr::Block::cut_short).
    pub fn set_urgency(&mut self, urgency: f32) {
        self.slots().into_iter().for_each(|slots| slots.set_urgency(urgency));
    }

    /// Says whether the units that start from now on keep their [`symbols`](Event::symbols), as they
    /// do at first if the config sets `output.symbols`. A display that needs them only now and then
    /// saves their cost in between.
    pub fn set_symbols_wanted(&mut self, is_wanted: bool) {
        self.engine.lanes_mut().skips_symbols = !is_wanted;
    }

    /// How many 5G grants were taken and then dropped, because the queue was full and a grant came
    /// for a slot at least 64 before theirs.
    pub fn grants_displaced(&self) -> u64 {
        self.engine.stream().map_or(0, nr::SlotStream::grants_displaced)
    }

    /// The 5G slot that is being filled, and how many more samples complete it; behind a resampler,
    /// about how many. A [`seek`](Self::seek) shows only once a sample has followed it.
    pub fn next_slot(&self) -> Option<(u64, usize)> {
        let uplink = self.engine.stream().map(nr::SlotStream::position);
        let (slot, samples) =
            uplink.or_else(|| self.engine.stream().and_then(CellStream::next_slot))?;
        Some((slot, self.engine.inputs_for(samples)))
    }

    /// The last 5G slot whose grants should be scheduled before more samples are pushed. That is the
    /// [`next_slot`](Self::next_slot), unless `nr.find_timing` has samples held back. Until that has a
    /// PUSCH to look for, it is `u64::MAX`.
    pub fn grants_wanted_until(&self) -> Option<u64> {
        let uplink = self.engine.stream().map(nr::SlotStream::grants_wanted_until);
        uplink.or_else(|| Some(self.next_slot()?.0))
    }

    /// Where `nr.find_timing` has last found a slot in this input, if it has.
    pub fn timing(&self) -> Option<nr::Timing> {
        self.engine.stream().and_then(nr::SlotStream::timing)
    }

    /// Drops the config's 5G grants, so that a slot with no scheduled grant is left alone.
    pub fn clear_standing_grants(&mut self) {
        self.slots().into_iter().for_each(nr::SlotStream::clear_standing_grants);
        self.cells().into_iter().for_each(CellStream::clear_standing_grants);
    }

    /// How many 5G slots were not decoded, because the input had a gap or ended inside them.
    pub fn slots_lost(&self) -> u64 {
        self.engine.stream().map_or(0, nr::SlotStream::slots_lost)
    }

    /// Runs the latest 5G slot `repeats` times more, and gives each stage's time. This allocates.
    pub fn time_stages(&mut self, repeats: u32) -> Result<Vec<(StageCost, Duration)>> {
        self.slots().ok_or_else(|| invalid!("only 5G slots can be timed"))?.time_stages(repeats)
    }

    pub(crate) fn slots(&mut self) -> Option<&mut nr::SlotStream> {
        self.engine.stream_mut()
    }

    fn cells(&mut self) -> Option<&mut CellStream> {
        self.engine.stream_mut()
    }

    /// The next result, if one is ready.
    pub fn poll(&mut self) -> Result<Option<Event<'_>>> {
        self.next(false)
    }

    /// The next result, waiting for the work in flight. `None` means that it needs more samples.
    pub fn wait(&mut self) -> Result<Option<Event<'_>>> {
        self.next(true)
    }

    /// Takes over a new config without allocating, if it is within the limits of the plan.
    /// Otherwise nothing changes, and the error says that it needs a new receiver.
    pub fn reconfigure(&mut self, config: &Config) -> Result<()> {
        let Config { input, detector, output, runtime, .. } = &*self.planned;
        ensure!(
            (&config.input, &config.detector, &config.output, &config.runtime)
                == (input, detector, output, runtime),
            "a change to [input], [detector], [output] or [runtime] needs a new receiver"
        );
        config.waveform()?;
        ensure!(
            self.engine.reconfigure(&self.planned, config),
            "this waveform is not within the limits that were planned for: make a new receiver"
        );
        Ok(())
    }

    /// Moves the latencies into `total`, and gives the units that gaps have cost since last time.
    pub fn move_counts(&mut self, total: &mut Latency) -> u64 {
        total.absorb(&mut self.latency);
        let lost = self.slots().map(|slots| slots.slots_lost()).unwrap_or(self.cursor.gaps());
        lost.saturating_sub(std::mem::replace(&mut self.losses_reported, lost))
    }

    fn next(&mut self, wait: bool) -> Result<Option<Event<'_>>> {
        let found = self.engine.advance(wait)?;
        while let Some(time) = self.engine.lanes_mut().take_latency() {
            self.latency.record(time);
        }
        let event = found.then(|| self.engine.current());
        if let Some(watch) = &mut self.watch {
            watch.count_skipped(self.engine.unsupported());
            event.inspect(|event| watch.count_result(event));
        }
        Ok(event)
    }

    /// Whether a signal is present that does not decode, and why that may be. It costs a few
    /// comparisons, and judges by the results that have been taken so far. Ask at any time, or for
    /// a short input after [`finish`](Self::finish) and the last [`wait`](Self::wait).
    pub fn diagnosis(&self) -> Diagnosis {
        self.watch.as_ref().map_or(Diagnosis::Quiet, Watch::diagnosis)
    }

    /// How long units of work took, from their last sample to their results in host memory.
    pub fn latency(&self) -> &Latency {
        &self.latency
    }

    /// Empties the histogram, as after a warm-up.
    pub fn forget_latency(&mut self) {
        self.latency = Latency::default();
    }

    /// What a `[wifi]` receiver has recognised and not decoded since it was bound.
    pub fn skipped_frames(&self) -> Option<wifi::Skipped> {
        self.engine.stream().map(wifi::FrameStream::skipped)
    }

    /// The sheet that it was bound with.
    pub fn sheet(&self) -> &Sheet {
        self.engine.lanes().pipeline.sheet()
    }

    /// The arena's accounts.
    pub fn ledger(&self) -> &Ledger {
        self.engine.lanes().pipeline.ledger()
    }

    /// The arena's accounts, to reset their peak or switch their log.
    pub fn ledger_mut(&mut self) -> &mut Ledger {
        self.engine.lanes_mut().pipeline.ledger_mut()
    }
}
