//! The streaming service behind `arenaphy serve`.
//!
//! A source thread, a receiver thread and a thread for each sink are joined by fixed lock-free
//! rings. The calling thread supervises: signals, reloads, faults, health and the log.

mod allocations;
mod blueprint;
mod grants;
mod http;
mod metrics;
mod monitor;
mod notify;
mod ring;
mod service;
mod sink;
mod source;
mod stats;
mod threads;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

pub(crate) use self::allocations::note_allocation;
pub(crate) use self::blueprint::Blueprint;
use self::monitor::Monitor;
use self::notify::Notifier;
use self::service::Service;
use self::sink::{Content, Destination};
use self::stats::Stats;
use self::threads::TICK;
use self::worker::Halt;
use crate::config::serve::OnGpuFault;
use crate::error::{Error, Result};
use crate::{Device, Latency, Target};

/// Binding a receiver may compile kernels, and must not be taken for a hang.
const RELOADING: &str = "RELOADING=1\nEXTEND_TIMEOUT_USEC=300000000";

/// A device, with the budget that plans for it must keep.
pub(crate) struct Machine {
    pub device: Device,
    pub target: Target,
}

/// What standard output was used for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OutputUse {
    Nothing,
    JsonLines,
    /// It carries binary data, or its reader is stuck: nothing more may be printed there.
    Taken,
}

/// What a run leaves for the summary.
pub(crate) struct Report {
    pub device: Device,
    pub time: Duration,
    pub samples: u64,
    pub latency: Latency,
    pub planned_bytes: u64,
    pub arena_bytes: u64,
    pub peak: crate::Peak,
    pub allocations: u64,
    pub counters: Vec<(&'static str, u64)>,
    pub output: OutputUse,
}

pub(crate) struct Daemon {
    blueprint: Blueprint,
    machine: Machine,
    /// The CPU, for as long as the receiver is on a GPU.
    spare: Option<Machine>,
    service: Service,
    stats: Arc<Stats>,
    notifier: Notifier,
    monitor: Monitor,
    terminate: Arc<AtomicBool>,
    reload: Arc<AtomicBool>,
}

impl Daemon {
    /// Reserves everything, and starts receiving.
    pub(crate) fn start(blueprint: Blueprint, machine: Machine, cpu: Machine) -> Result<Self> {
        let (terminate, reload) = watch_signals().map_err(Error::io("signal handlers"))?;
        let stats = Arc::<Stats>::default();
        stats.status().ailment = Some("starting".into());
        let mut daemon = Self {
            blueprint,
            spare: machine.target.is_cuda().then_some(cpu),
            machine,
            service: Service::new(&stats),
            stats,
            notifier: Notifier::from_environment(),
            monitor: Monitor::default(),
            terminate,
            reload,
        };
        daemon.check(&daemon.blueprint)?;
        daemon.service.apply(&daemon.blueprint, &daemon.machine)?;
        daemon.notifier.send("READY=1");
        log::info!("ready, on {}", daemon.machine.device.kind());
        Ok(daemon)
    }

    /// Serves until the source ends or a signal says so. `load` reads the config again.
    pub(crate) fn run(mut self, load: impl Fn() -> Result<Blueprint>) -> Result<Report> {
        let start = Instant::now();
        let supervised = self.supervise(load);
        self.notifier.send("STOPPING=1");
        let drained = self.service.drain();
        self.monitor.report(&self.stats, true);
        supervised.and(drained).map(|()| self.report(start.elapsed()))
    }

    fn supervise(&mut self, load: impl Fn() -> Result<Blueprint>) -> Result<()> {
        while !self.terminate.load(Ordering::Relaxed) {
            std::thread::sleep(TICK);
            if self.monitor.check(&self.stats) {
                self.notifier.pet();
            }
            self.monitor.report(&self.stats, false);
            let mut next = None;
            if self.reload.swap(false, Ordering::Relaxed) {
                let checked = load().and_then(|next| self.check(&next).map(|()| next));
                next = checked.map_err(|error| self.refuse_reload(&error)).ok();
            }
            if next.is_none() && !self.service.has_halted() {
                continue;
            }
            match self.service.pause() {
                Ok(Halt::Drained) => break,
                Ok(Halt::Paused) => {}
                Err(error) => self.fall_back(error)?,
            }
            self.notifier.send(RELOADING);
            self.resume(next)?;
            self.notifier.send("READY=1");
        }
        Ok(())
    }

    /// Refuses a blueprint that would not fit, on the spare device too if that may be needed.
    fn check(&self, blueprint: &Blueprint) -> Result<()> {
        let spare = self.spare.as_ref().filter(|_| blueprint.on_gpu_fault == OnGpuFault::Cpu);
        let mut machines = [&self.machine].into_iter().chain(spare);
        machines.try_for_each(|machine| blueprint.plan(&machine.target)?.check())
    }

    /// Goes on with `next` if there is one and it works, and otherwise as before.
    fn resume(&mut self, next: Option<Blueprint>) -> Result<()> {
        if let Some(next) = next {
            match self.service.apply(&next, &self.machine) {
                Ok(()) => {
                    self.blueprint = next;
                    self.stats.reloads.add(1);
                    log::info!("reloaded");
                    return Ok(());
                }
                Err(error) => self.refuse_reload(&error),
            }
        }
        self.service.apply(&self.blueprint, &self.machine)
    }

    fn refuse_reload(&self, error: &Error) {
        self.stats.reloads_refused.add(1);
        log::error!("keeping the old config: {error}");
    }

    /// Moves to the CPU after a GPU's fault, if the config allows it.
    fn fall_back(&mut self, error: Error) -> Result<()> {
        let allowed = matches!(error, Error::Device(_) | Error::OutOfMemory(_))
            && self.blueprint.on_gpu_fault == OnGpuFault::Cpu;
        let Some(cpu) = self.spare.take().filter(|_| allowed) else { return Err(error) };
        log::error!("going on with the CPU: {error}");
        self.stats.gpu_faults.add(1);
        self.machine = cpu;
        Ok(())
    }

    fn report(&self, time: Duration) -> Report {
        let status = self.stats.status().clone();
        let mut counters: Vec<_> =
            metrics::counters(&self.stats).map(|(name, _, value)| (name, value)).into();
        counters.push(("sink_written", status.sinks.iter().map(|sink| sink.written.get()).sum()));
        counters.push(("sink_dropped", status.sinks.iter().map(|sink| sink.dropped.get()).sum()));
        let on_output = self
            .blueprint
            .sinks
            .iter()
            .find(|sink| sink.destination == Destination::StandardOutput);
        Report {
            device: self.machine.device.clone(),
            time,
            samples: self.stats.samples_processed.get(),
            latency: self.stats.latency().clone(),
            planned_bytes: status.planned_bytes,
            arena_bytes: status.arena_bytes,
            peak: self.machine.device.peak(),
            allocations: allocations::watched_count(),
            counters,
            output: match on_output.map(|sink| sink.content) {
                _ if self.service.output_stuck => OutputUse::Taken,
                None => OutputUse::Nothing,
                Some(Content::Lines) => OutputUse::JsonLines,
                Some(_) => OutputUse::Taken,
            },
        }
    }
}

/// The flags that ask to terminate and to reload.
fn watch_signals() -> std::io::Result<(Arc<AtomicBool>, Arc<AtomicBool>)> {
    let (terminate, reload, interrupted) = (Arc::default(), Arc::default(), Arc::default());
    // A second Ctrl-C does not wait for the drain.
    flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
    flag::register(SIGINT, interrupted)?;
    flag::register(SIGINT, Arc::clone(&terminate))?;
    flag::register(SIGTERM, Arc::clone(&terminate))?;
    flag::register(SIGHUP, Arc::clone(&reload))?;
    // Caught, a file size limit is an error of one sink, as a full disk is.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok((terminate, reload))
}
