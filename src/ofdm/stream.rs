//! From an endless stream to bursts: search, then decode what was found, then search on after it.

use super::config::ANTENNAS_MAX;
use super::decode::Decoder;
use super::history::History;
use super::search::{BurstSearch, Finding};
use super::{Burst, Config};
use crate::error::{Result, ensure};
use crate::pipeline::trace::{Activity, timed};
use crate::pipeline::{BoundPlan, LANES_MAX, Planner, Program};
use crate::stream::{Lanes, Setup, WaveformStream};
use crate::{Plan, Target};

/// Of all antennas together. Kernels index them in 32 bits.
const BURST_SAMPLES_MAX: usize = 1 << 28;

/// A burst receiver's handles and sizes.
pub(crate) struct PlannedBursts {
    history: History,
    search: BurstSearch,
    searching: Program,
    decoder: Decoder,
    decoding: Program,
    burst_samples: i64,
    search_samples: i64,
    training_prefix: i64,
    /// By this much a burst may overlap the last, or an end of the input.
    tolerance: i64,
}

pub(crate) fn plan(
    config: &Config,
    setup: &Setup,
    target: &Target,
) -> Result<(Plan, PlannedBursts)> {
    config.validate()?;
    let (input, streams) = (setup.input, config.streams);
    ensure!(
        (streams..=ANTENNAS_MAX).contains(&input.antennas),
        "the input has {} antenna(s), but {streams} stream(s) need {streams} to {ANTENNAS_MAX}: \
         check --antennas and ofdm.streams",
        input.antennas
    );
    ensure!(
        config.burst_samples() * input.antennas <= BURST_SAMPLES_MAX,
        "a burst has over {BURST_SAMPLES_MAX} samples on all antennas together: lower ofdm.symbols"
    );
    let mut planner = Planner::new(target).with_units_in_flight(setup.in_flight);
    let searching = planner.next_program();
    let search = BurstSearch::plan(&mut planner, config, input);
    let decoding = planner.next_program();
    let decoder = Decoder::plan(&mut planner, config, setup)?;
    let search_samples = config.training.prefix + search.raw.len() / input.stride();
    let layout = PlannedBursts {
        history: History::plan(&mut planner, input, search_samples.max(config.burst_samples())),
        search,
        searching,
        decoder,
        decoding,
        burst_samples: config.burst_samples() as i64,
        search_samples: search_samples as i64,
        training_prefix: config.training.prefix as i64,
        tolerance: config.cyclic_prefix as i64 / 2 + 2,
    };
    Ok((planner.finish()?, layout))
}

impl PlannedBursts {
    pub(crate) fn start(self, pipeline: BoundPlan) -> BurstStream {
        BurstStream {
            lanes: Lanes::new(pipeline),
            cursor: -self.lead(),
            found: false,
            resume: None,
            starts: [0; LANES_MAX],
            current: None,
            layout: self,
        }
    }

    /// A burst is still whole enough if this much of it came before the input's start.
    fn lead(&self) -> i64 {
        self.training_prefix + self.tolerance
    }
}

pub(crate) struct BurstStream {
    layout: PlannedBursts,
    lanes: Lanes,
    /// Where the next search starts, or the burst that was `found` does. Never depends on how the
    /// input was cut into chunks.
    cursor: i64,
    found: bool,
    /// Set once the samples held are the last before a gap or the end: where the next ones lie.
    resume: Option<i64>,
    /// Of the burst in each lane.
    starts: [u64; LANES_MAX],
    /// The lane whose burst is on loan.
    current: Option<usize>,
}

impl BurstStream {
    pub(crate) fn current(&self) -> Burst<'_> {
        let lane = self.current.expect("`advance` found a burst");
        self.layout.decoder.burst(&self.lanes.pipeline, lane, self.starts[lane])
    }

    /// Does all the work that the samples held and the free lanes allow.
    fn pump(&mut self) -> Result<()> {
        if self.current.take().is_some() {
            self.lanes.retire();
        }
        while let Some(lane) = self.lanes.free() {
            let PlannedBursts { history, burst_samples, search_samples, tolerance, .. } =
                &self.layout;
            let held = history.end() - self.cursor;
            match self.resume {
                Some(position) if held + tolerance < *burst_samples => self.restart(position),
                None if held < if self.found { *burst_samples } else { *search_samples } => break,
                _ if self.found => self.decode(lane)?,
                _ => self.search(lane)?,
            }
        }
        Ok(())
    }

    fn search(&mut self, lane: usize) -> Result<()> {
        let PlannedBursts { history, search, searching, training_prefix, .. } = &self.layout;
        let pipeline = &mut self.lanes.pipeline;
        let held = history.load(pipeline, lane, search.raw, self.cursor + training_prefix);
        search.set_levels(&pipeline.view(lane), held);
        pipeline.run(lane, *searching)?;
        let finding = timed(Activity::Compute, "find bursts", || search.find(&pipeline.view(lane)));
        let (Finding::Burst(offset) | Finding::NoneBefore(offset)) = finding;
        self.cursor += offset as i64;
        self.found = matches!(finding, Finding::Burst(_));
        Ok(())
    }

    fn decode(&mut self, lane: usize) -> Result<()> {
        let PlannedBursts { history, decoder, decoding, burst_samples, tolerance, .. } =
            &self.layout;
        history.load(&mut self.lanes.pipeline, lane, decoder.raw, self.cursor);
        self.starts[lane] = self.cursor.max(0) as u64;
        self.cursor += burst_samples - tolerance;
        self.found = false;
        self.lanes.submit(*decoding)
    }

    fn restart(&mut self, position: i64) {
        self.layout.history.restart(position);
        (self.cursor, self.found, self.resume) = (position - self.layout.lead(), false, None);
    }
}

impl WaveformStream for BurstStream {
    fn room(&mut self) -> Result<&mut [u8]> {
        self.pump()?;
        if self.resume.is_some() {
            return Ok(&mut []);
        }
        Ok(self.layout.history.room(&mut self.lanes.pipeline, self.cursor))
    }

    fn commit(&mut self, samples: usize) -> Result<()> {
        self.layout.history.commit(samples);
        self.pump()
    }

    fn gap(&mut self, samples: u64) -> Result<()> {
        // Half the range is left, so that counting on from there cannot overflow.
        let position = self.layout.history.end().saturating_add_unsigned(samples);
        self.resume = Some(position.min(i64::MAX / 2));
        self.pump()
    }

    fn finish(&mut self) -> Result<()> {
        self.resume = Some(0);
        self.pump()
    }

    fn advance(&mut self, wait: bool) -> Result<bool> {
        self.pump()?;
        self.current = self.lanes.done(wait)?;
        if self.current.is_some() {
            self.lanes.complete();
        }
        Ok(self.current.is_some())
    }

    fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }
}
