//! The running parts of the daemon, and changing them to match a blueprint.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::blueprint::{Blueprint, IntakePlan};
use super::grants::GrantPort;
use super::http::Server;
use super::ring::sample_ring;
use super::sink::{Destination, Sink, SinkPlan};
use super::stats::Stats;
use super::threads::{Flag, Placement, join};
use super::worker::{Halt, Worker};
use super::{Machine, source};
use crate::error::Result;

/// How long sinks may take to write what they hold, when they are closed.
const FLUSH_TIME: Duration = Duration::from_secs(3);

struct Intake {
    plan: IntakePlan,
    stop: Arc<Flag>,
    thread: JoinHandle<()>,
}

pub(super) struct Service {
    stats: Arc<Stats>,
    server: Option<(SocketAddr, Server)>,
    intake: Option<Intake>,
    receiver_placement: Placement,
    /// Here while it is paused, and in `running` otherwise.
    worker: Option<Worker>,
    running: Option<JoinHandle<(Worker, Result<Halt>)>>,
    pause: Arc<Flag>,
    /// Whether a sink's thread is still blocked on standard output.
    pub output_stuck: bool,
}

impl Service {
    pub fn new(stats: &Arc<Stats>) -> Self {
        Self {
            stats: Arc::clone(stats),
            server: None,
            intake: None,
            receiver_placement: Placement::default(),
            worker: Some(Worker::new(stats)),
            running: None,
            pause: Arc::default(),
            output_stuck: false,
        }
    }

    /// Whether the receiver's thread has returned by itself.
    pub fn has_halted(&self) -> bool {
        self.running.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Takes the worker back from its thread. The source goes on filling the ring meanwhile.
    pub fn pause(&mut self) -> Result<Halt> {
        let Some(thread) = self.running.take() else { return Ok(Halt::Paused) };
        self.pause.set(true);
        let (worker, halt) = join(thread);
        self.pause.set(false);
        // A receiver that has failed is of no more use.
        self.worker = Some(Worker { receiver: worker.receiver.filter(|_| halt.is_ok()), ..worker });
        halt
    }

    /// Brings a paused service in line with `blueprint`, and runs it. Parts that match are kept.
    /// Each old part is freed before its successor is made, so the budget holds throughout.
    pub fn apply(&mut self, blueprint: &Blueprint, machine: &Machine) -> Result<()> {
        let plan = blueprint.plan(&machine.target)?;
        plan.check()?;
        let (planned_bytes, arena_bytes) = (plan.planned_bytes(), plan.arena_bytes());

        self.server.take_if(|(address, _)| Some(*address) != blueprint.metrics);
        if let (None, Some(address)) = (&self.server, blueprint.metrics) {
            self.server = Some((address, Server::start(address, Arc::clone(&self.stats))?));
        }
        let grants = &mut self.worker().grants;
        grants.take_if(|port| Some(port.address) != blueprint.grants);
        if grants.is_none() {
            *grants = blueprint.grants.map(GrantPort::bind).transpose()?;
        }
        if self.intake.as_ref().is_some_and(|intake| intake.plan != blueprint.intake) {
            self.stop_intake()?;
        }
        let placement = &blueprint.receiver_placement;
        let stays = self.receiver_placement == *placement;
        let worker = self.worker();
        if !(stays
            && worker.receiver.as_mut().is_some_and(|it| it.reconfigure(&blueprint.config).is_ok()))
        {
            worker.retire_receiver()?;
        }
        self.set_sinks(&blueprint.sinks)?;
        if self.worker().receiver.is_none() {
            self.worker().receiver = Some(placement.run(|| plan.bind(&machine.device))?);
            self.receiver_placement = placement.clone();
        }
        if self.intake.is_none() {
            self.start_intake(&blueprint.intake)?;
        }

        let mut status = self.stats.status();
        (status.planned_bytes, status.arena_bytes) = (planned_bytes, arena_bytes);
        status.ring_bytes =
            (blueprint.intake.ring_samples * blueprint.intake.input.stride()) as u64;
        status.device = Some(machine.device.clone());
        drop(status);

        let (mut worker, pause) = (self.worker.take().expect("paused"), Arc::clone(&self.pause));
        let run = move || {
            let halt = worker.run(&pause);
            (worker, halt)
        };
        let started = placement.spawn("receiver", run);
        self.running = Some(started.inspect_err(|_| self.worker = Some(Worker::new(&self.stats)))?);
        Ok(())
    }

    /// Stops the source, decodes what the ring holds, and lets the sinks write it.
    pub fn drain(&mut self) -> Result<()> {
        let paused = self.pause();
        let stopped = self.stop_intake();
        paused.and(stopped).and(self.set_sinks(&[]))
    }

    fn worker(&mut self) -> &mut Worker {
        self.worker.as_mut().expect("the service is paused")
    }

    fn start_intake(&mut self, plan: &IntakePlan) -> Result<()> {
        let source = source::create(&plan.source, plan.input)?;
        let (feed, drain) =
            sample_ring(plan.ring_samples, plan.input.stride(), plan.overload, &self.stats);
        let stop = Arc::clone(&feed.stop);
        let thread = plan.placement.spawn("source", move || source::keep_open(source, feed))?;
        self.intake = Some(Intake { plan: plan.clone(), stop, thread });
        self.worker().drain = Some(drain);
        Ok(())
    }

    fn stop_intake(&mut self) -> Result<()> {
        let Some(intake) = self.intake.take() else { return Ok(()) };
        intake.stop.set(true);
        let drained = self.worker().run(&Flag::default());
        self.worker().drain = None;
        join(intake.thread);
        drained.map(drop)
    }

    fn set_sinks(&mut self, plans: &[SinkPlan]) -> Result<()> {
        let deadline = Instant::now() + FLUSH_TIME;
        let sinks = &mut self.worker.as_mut().expect("the service is paused").results.sinks;
        for sink in sinks.extract_if(.., |sink| !plans.contains(&sink.plan)) {
            let on_output = sink.plan.destination == Destination::StandardOutput;
            self.output_stuck |= !sink.close(deadline) && on_output;
        }
        sinks.iter().for_each(|sink| sink.stats.reopen.set(true));
        for plan in plans {
            if sinks.iter().all(|sink| sink.plan != *plan) {
                sinks.push(Sink::start(plan)?);
            }
        }
        // The last sinks stay on the books for the summary.
        if !plans.is_empty() {
            self.stats.status().sinks = sinks.iter().map(|sink| Arc::clone(&sink.stats)).collect();
        }
        Ok(())
    }
}
