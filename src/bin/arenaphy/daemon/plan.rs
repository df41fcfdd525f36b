//! A `[serve]` config, checked and put on the budget sheet before anything is opened.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use arenaphy::config::serve::{self, OnGpuFault, Overload, Serve, SinkFormat};
use arenaphy::io::{Recording, same_file};
use arenaphy::memory::{ByteSize, Known, Sheet};
use arenaphy::nr::downlink::Survey;
use arenaphy::stream::Input;
use arenaphy::{Config, Receiver, ReceiverPlan, Target};

use super::grants::GRANTS_BYTES;
use super::hold::Hold;
use super::http::SERVER_BYTES;
use super::live::{self, LivePlan};
use super::ring::MARKS_BYTES;
use super::sink::{SinkPlan, record_bytes};
use super::source::{self, Steps};
use super::stats::SURVEYED_CELLS;
use super::threads::{Placement, STACK_BYTES};
use crate::error::{Result, ensure, invalid};

const SINKS_MAX: usize = 8;
/// An SSB and SIB1 each come at least every 160 ms.
const DWELL_MS: u16 = 170;
/// By default the ring holds this much of the stream, within `RING_DEFAULT_RANGE`.
const RING_SECONDS: f64 = 0.05;
const RING_DEFAULT_RANGE: (ByteSize, ByteSize) = (ByteSize::mib(4), ByteSize::mib(256));
const RING_MIN: ByteSize = ByteSize::kib(256);
/// Under overload, half the ring is the shortest run of samples. It must hold a whole 5G slot.
const RING_SECONDS_MIN_NR: f64 = 4e-3;
/// How long one stuck sink may hold up the others, where the sender may be live.
const PATIENCE_SHARED: Duration = Duration::from_secs(10);

/// Everything that defines the source and its ring. A reload that changes none of it keeps both.
#[derive(Clone, PartialEq)]
pub(super) struct IntakePlan {
    pub source: serve::Source,
    pub input: Input,
    /// Where a radio steps through a band.
    pub steps: Option<Steps>,
    pub ring_samples: usize,
    pub hold: Option<Duration>,
    pub overload: Overload,
    pub placement: Placement,
}

pub(crate) struct ServicePlan {
    pub(super) config: Config,
    pub(super) intake: IntakePlan,
    pub(super) receiver_placement: Placement,
    pub(super) sinks: Vec<SinkPlan>,
    /// How long the receiver waits for a sink that takes nothing.
    pub(super) sink_patience: Duration,
    pub(super) metrics: Option<SocketAddr>,
    pub(super) live: LivePlan,
    pub(super) grants: Option<SocketAddr>,
    pub(super) on_gpu_fault: OnGpuFault,
    sheet: Sheet,
}

impl ServicePlan {
    /// `origin` is the config's own file.
    pub(crate) fn new(mut config: Config, origin: &Path) -> Result<Self> {
        let mut serve = config.serve.take().ok_or_else(|| {
            invalid!(
                "{} names no source: add a table [serve.source.udp], .zmq, .soapy, .pipe or .replay",
                origin.display()
            )
        })?;
        let mut taken = config.files(origin);
        match &serve.source {
            serve::Source::Replay(replay) => {
                taken.extend_from_slice(Recording::open_for(&replay.path, &mut config)?.paths());
            }
            serve::Source::Pipe(pipe) => taken.extend(pipe.path.clone()),
            _ => {}
        }
        let input = config.stream_input()?;
        ensure!(input.antennas <= 1024, "input.antennas is {}: the limit is 1024", input.antennas);

        let sinks = plan_sinks(&serve, &config)?;
        for (index, sink @ SinkPlan { destination, .. }) in sinks.iter().enumerate() {
            let mut clashes = sinks[..index].iter().any(|other| other.destination == *destination);
            for path in sink.paths() {
                clashes |= taken.iter().any(|other| same_file(&path, other));
                taken.push(path);
            }
            ensure!(
                !clashes,
                "a sink writes to {destination}, which is an input or another sink's"
            );
        }

        let (mut sheet, steps) = (Sheet::default(), plan_steps(&mut serve.source, &config)?);
        source::plan(&serve.source, input, &mut sheet)?;
        let ring_bytes = ring_bytes(&serve, input, config.nr.is_some(), steps.as_ref())?;
        sheet.add("ring: samples", ring_bytes.saturating_add(MARKS_BYTES as u64), Known::Exact);
        let held_bytes = held_bytes(&serve, input)?;
        sheet.add("ring: samples held for grants", held_bytes, Known::Exact);
        sheet.add("rings: results", record_bytes(&config) as u64, Known::Exact);
        for sink in &sinks {
            let name = if sink.takes_samples() { "rings: recordings" } else { "rings: results" };
            sheet.add(name, sink.bytes(), Known::Exact);
        }
        sheet.add("daemon's stacks", ((sinks.len() + 3) * STACK_BYTES) as u64, Known::Bounded);
        let live = LivePlan::new(&serve, input)?;
        if serve.metrics.is_some() {
            sheet.add("metrics server", SERVER_BYTES as u64, Known::Bounded);
            live::account(&live, &mut sheet);
        }

        if config.nr_downlink.is_some() {
            // A scrape copies the list, and writes about ten lines for each cell.
            let bytes = 2 * Survey::bytes(SURVEYED_CELLS) + SURVEYED_CELLS * 4096;
            sheet.add("cells' metrics", bytes as u64, Known::Bounded);
        }
        if serve.grants.is_some() {
            ensure!(config.nr.is_some(), "serve.grants needs an [nr] receiver");
            sheet.add("grant port", GRANTS_BYTES as u64, Known::Bounded);
        }

        let overload = serve.overload.unwrap_or(source::default_overload(&serve.source));
        let result_sinks = sinks.iter().filter(|sink| !sink.takes_samples()).count();
        let sink_patience = match overload {
            Overload::Drop => Duration::ZERO,
            Overload::Wait if result_sinks == 1 || source::is_file(&serve.source) => Duration::MAX,
            Overload::Wait => PATIENCE_SHARED,
        };
        let place = |cpus| Placement { cpus, realtime_priority: serve.realtime_priority };
        let intake = IntakePlan {
            overload,
            source: serve.source,
            input,
            steps,
            ring_samples: ring_bytes.saturating_add(held_bytes) as usize / input.stride(),
            hold: serve.hold,
            placement: place(serve.source_cpus),
        };
        Ok(Self {
            config,
            intake,
            receiver_placement: place(serve.receiver_cpus),
            sinks,
            sink_patience,
            metrics: serve.metrics.map(|address| address.0),
            live,
            grants: serve.grants.map(|address| address.0),
            on_gpu_fault: serve.on_gpu_fault,
            sheet,
        })
    }

    pub(super) fn surveyed_cells(&self) -> usize {
        self.config.nr_downlink.as_ref().map_or(0, |_| SURVEYED_CELLS)
    }

    /// The receiver's plan, with the daemon's own memory on its sheet.
    pub(crate) fn receiver_plan(&self, target: &Target) -> Result<ReceiverPlan> {
        Ok(self.plan_receiver(target)?.0)
    }

    /// The same, and the config that it is for. That has symbols for the live page if they fit.
    pub(super) fn plan_receiver(&self, target: &Target) -> Result<(ReceiverPlan, Config)> {
        let items = self.sheet.items().iter();
        let target = items.fold(target.clone(), |target, item| {
            target.with_item(&item.name, ByteSize(item.bytes), item.known)
        });
        if self.live.adds_symbols(&self.config) {
            let mut config = self.config.clone();
            config.output.symbols = true;
            if let Some(plan) = Receiver::plan(&config, &target).ok().filter(|plan| plan.fits()) {
                return Ok((plan, config));
            }
        }
        Ok((Receiver::plan(&self.config, &target)?, self.config.clone()))
    }
}

fn plan_sinks(serve: &Serve, config: &Config) -> Result<Vec<SinkPlan>> {
    ensure!(
        serve.sinks.len() <= SINKS_MAX,
        "{} sinks: the limit is {SINKS_MAX}",
        serve.sinks.len()
    );
    let has_none_for_results = serve.sinks.iter().all(|sink| sink.format == SinkFormat::Sigmf);
    let standard_output = has_none_for_results.then(serve::Sink::default);
    serve.sinks.iter().chain(&standard_output).map(|sink| SinkPlan::new(sink, config)).collect()
}

fn held_bytes(serve: &Serve, input: Input) -> Result<u64> {
    let Some(hold) = serve.hold else { return Ok(0) };
    ensure!(
        serve.grants.is_some(),
        "serve.hold waits for grants: set serve.grants, or leave it out"
    );
    // A frame's number must tell which of its turns is meant.
    ensure!(
        (1e-4..=5.0).contains(&hold.as_secs_f64()),
        "serve.hold is {hold:?}: use 100 us to 5 s"
    );
    let rate = input.sample_rate.ok_or_else(|| invalid!("serve.hold needs input.sample_rate"))?;
    Ok((Hold::longest(hold).as_secs_f64() * rate * input.stride() as f64) as u64)
}

/// Gives a radio that has no frequency the first of its band's.
fn plan_steps(source: &mut serve::Source, config: &Config) -> Result<Option<Steps>> {
    let (serve::Source::Soapy(radio), Some(rate)) = (&mut *source, config.input.sample_rate) else {
        let has_own = matches!(source, serve::Source::Soapy(_) | serve::Source::Replay(_));
        if !has_own && config.nr_downlink.as_ref().is_some_and(|it| !it.has_centre(None)) {
            log::warn!(
                "nr_downlink.centre_hz is not set, so the search is off the raster, which is slower"
            );
        }
        return Ok(None);
    };
    let Some(cells) = config.nr_downlink.as_ref().filter(|_| radio.frequency_hz.is_nan()) else {
        ensure!(
            radio.dwell_ms.is_none(),
            "`dwell_ms` is for a radio with nr_downlink.band and no `frequency_hz`"
        );
        return Ok(None);
    };
    let dwell_ms = radio.dwell_ms.unwrap_or(DWELL_MS);
    ensure!(
        dwell_ms >= 25,
        "`dwell_ms` is {dwell_ms}, which can miss a cell's SSBs: use 25 or more"
    );
    let mut centres_hz = cells.band_steps(config.input.resample_hz.unwrap_or(rate))?;
    centres_hz.iter_mut().for_each(|hz| *hz -= config.input.offset_hz.unwrap_or(0.0));
    radio.frequency_hz = centres_hz[0];
    let dwell_samples = (rate * f64::from(dwell_ms) / 1e3) as u64;
    Ok((centres_hz.len() > 1).then_some(Steps { centres_hz, dwell_samples }))
}

fn ring_bytes(serve: &Serve, input: Input, slotted: bool, steps: Option<&Steps>) -> Result<u64> {
    let lasting = |seconds: f64| {
        ByteSize((input.sample_rate.unwrap_or(0.0) * seconds * input.stride() as f64) as u64)
    };
    let least = if slotted { lasting(RING_SECONDS_MIN_NR).max(RING_MIN) } else { RING_MIN };
    let default = lasting(RING_SECONDS).clamp(RING_DEFAULT_RANGE.0, RING_DEFAULT_RANGE.1);
    // A step waits whole in the ring for a receiver that is slower than the radio.
    let step = steps.map_or(0, |it| it.dwell_samples * input.stride() as u64 + RING_MIN.0);
    let size = serve.buffer.unwrap_or(default.max(least).max(ByteSize(step)));
    ensure!(size >= least, "serve.buffer is {size}: this stream needs {} bytes or more", least.0);
    Ok(size.bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mutation::{for_each_case, mutate_text};

    #[test]
    fn a_damaged_serve_table_is_planned_or_refused() {
        let original = "[wifi]\n[input]\nantennas = 2\nsample_rate = 25000000\n[serve]\nbuffer = 4000000\n\
            metrics = 1\n[[serve.sink]]\nbuffer = 2000000\n[serve.source.udp]\npayload_bytes = 1024\n\
            reorder = 4\nsocket_buffer = 100000\n";
        let mut planned = 0;
        for_each_case(200, |rng| {
            let text = mutate_text(rng, original.as_bytes());
            let plan = String::from_utf8_lossy(&text).parse().and_then(|config| {
                ServicePlan::new(config, "fuzz".as_ref())?.receiver_plan(&Target::cpu(1))
            });
            planned += usize::from(plan.is_ok());
        });
        assert!(planned > 0);
    }
}
