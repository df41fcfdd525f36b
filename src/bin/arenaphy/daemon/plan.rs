//! A `[serve]` config, checked and put on the budget sheet before anything is opened.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use arenaphy::config::serve::{self, OnGpuFault, Overload, Serve};
use arenaphy::io::{Recording, same_file};
use arenaphy::memory::{ByteSize, Known, Sheet};
use arenaphy::stream::Input;
use arenaphy::{Config, Receiver, ReceiverPlan, Target};

use super::grants::GRANTS_BYTES;
use super::http::SERVER_BYTES;
use super::ring::MARKS_BYTES;
use super::sink::{Destination, SinkPlan, record_bytes};
use super::source;
use super::threads::{Placement, STACK_BYTES};
use crate::error::{Result, ensure, invalid};

const SINKS_MAX: usize = 8;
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
    pub ring_samples: usize,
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
    pub(super) grants: Option<SocketAddr>,
    pub(super) on_gpu_fault: OnGpuFault,
    sheet: Sheet,
}

impl ServicePlan {
    /// `origin` is the config's own file.
    pub(crate) fn new(mut config: Config, origin: &Path) -> Result<Self> {
        let serve = config.serve.take().ok_or_else(|| {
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
        for (index, SinkPlan { destination, .. }) in sinks.iter().enumerate() {
            let mut clashes = sinks[..index].iter().any(|other| other.destination == *destination);
            if let Destination::Path(path) = destination {
                clashes |= taken.iter().any(|other| same_file(path, other));
                taken.push(path.clone());
            }
            ensure!(
                !clashes,
                "a sink writes to {destination}, which is an input or another sink's"
            );
        }

        let mut sheet = Sheet::default();
        source::plan(&serve.source, input, &mut sheet)?;
        let ring_bytes = ring_bytes(&serve, input, config.nr.is_some())?;
        sheet.add("ring: samples", ring_bytes.saturating_add(MARKS_BYTES as u64), Known::Exact);
        sheet.add("rings: results", record_bytes(&config) as u64, Known::Exact);
        sinks.iter().for_each(|sink| sheet.add("rings: results", sink.bytes(), Known::Exact));
        sheet.add("daemon's stacks", ((sinks.len() + 3) * STACK_BYTES) as u64, Known::Bounded);
        sheet.add(
            "metrics server",
            serve.metrics.map_or(0, |_| SERVER_BYTES as u64),
            Known::Bounded,
        );

        if serve.grants.is_some() {
            ensure!(config.nr.is_some(), "serve.grants needs an [nr] receiver");
            sheet.add("grant port", GRANTS_BYTES as u64, Known::Bounded);
        }

        let overload = serve.overload.unwrap_or(source::default_overload(&serve.source));
        let sink_patience = match overload {
            Overload::Drop => Duration::ZERO,
            Overload::Wait if sinks.len() == 1 || source::is_file(&serve.source) => Duration::MAX,
            Overload::Wait => PATIENCE_SHARED,
        };
        let place = |cpus| Placement { cpus, realtime_priority: serve.realtime_priority };
        let intake = IntakePlan {
            overload,
            source: serve.source,
            input,
            ring_samples: ring_bytes as usize / input.stride(),
            placement: place(serve.source_cpus),
        };
        Ok(Self {
            config,
            intake,
            receiver_placement: place(serve.receiver_cpus),
            sinks,
            sink_patience,
            metrics: serve.metrics.map(|address| address.0),
            grants: serve.grants.map(|address| address.0),
            on_gpu_fault: serve.on_gpu_fault,
            sheet,
        })
    }

    /// The receiver's plan, with the daemon's own memory on its sheet.
    pub(crate) fn receiver_plan(&self, target: &Target) -> Result<ReceiverPlan> {
        let items = self.sheet.items().iter();
        let target = items.fold(target.clone(), |target, item| {
            target.with_item(&item.name, ByteSize(item.bytes), item.known)
        });
        Receiver::plan(&self.config, &target)
    }
}

fn plan_sinks(serve: &Serve, config: &Config) -> Result<Vec<SinkPlan>> {
    ensure!(
        serve.sinks.len() <= SINKS_MAX,
        "{} sinks: the limit is {SINKS_MAX}",
        serve.sinks.len()
    );
    let standard_output = [serve::Sink::default()];
    let sinks = if serve.sinks.is_empty() { &standard_output[..] } else { &serve.sinks };
    sinks.iter().map(|sink| SinkPlan::new(sink, config)).collect()
}

fn ring_bytes(serve: &Serve, input: Input, slotted: bool) -> Result<u64> {
    let lasting = |seconds: f64| {
        ByteSize((input.sample_rate.unwrap_or(0.0) * seconds * input.stride() as f64) as u64)
    };
    let least = if slotted { lasting(RING_SECONDS_MIN_NR).max(RING_MIN) } else { RING_MIN };
    let default = lasting(RING_SECONDS).clamp(RING_DEFAULT_RANGE.0, RING_DEFAULT_RANGE.1);
    let size = serve.buffer.unwrap_or(default.max(least));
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
