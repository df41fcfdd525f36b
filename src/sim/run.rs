//! Running the workers.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use super::Report;
use super::checkpoint::Checkpoint;
use super::link::{Trial, Worker};
use super::random::Draw;
use super::schedule::Schedule;
use super::shards::Origin;
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::memory::Sheet;

pub(super) const THREAD_STACK_BYTES: usize = 1 << 20;
const WATCH_EVERY: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// A [`Simulation`](super::Simulation) with its memory.
pub struct BoundSimulation {
    pub(super) workers: Vec<Box<dyn Worker>>,
    pub(super) schedule: Mutex<Schedule>,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) snr_db: Vec<f32>,
    pub(super) seed: u64,
    /// Of the settings.
    pub(super) digest: String,
    pub(super) sheet: Sheet,
    /// The arenas of all its workers together.
    pub arena_bytes: u64,
}

impl BoundSimulation {
    /// Everything that the process holds for it, line by line.
    pub fn sheet(&self) -> &Sheet {
        &self.sheet
    }

    /// The counts so far, a checkpoint's among them.
    pub fn report(&self) -> Report {
        report(&self.schedule, &self.snr_db, &self.digest)
    }

    /// Runs until every point is complete, or until `watch` says false. That is called on this
    /// thread ten times a second. Another call goes on from where this one stopped.
    pub fn run(&mut self, mut watch: impl FnMut(&Report) -> bool) -> Result<Report> {
        self.run_watched(&mut watch)
    }

    fn run_watched(&mut self, watch: &mut dyn FnMut(&Report) -> bool) -> Result<Report> {
        let Self { workers, schedule, checkpoint, snr_db, seed, digest, .. } = self;
        let team = Team { schedule, snr_db, seed: *seed, stop: AtomicBool::new(false) };
        let save = || {
            let strands = checkpoint.as_ref().map(|file| (file, lock(schedule).strands.clone()));
            strands.map_or(Ok(()), |(file, strands)| file.save(strands))
        };
        lock(schedule).open();
        let mut outcome = Ok(());
        std::thread::scope(|scope| {
            let (sender, outcomes) = mpsc::channel();
            for worker in workers {
                let (team, ours) = (&team, sender.clone());
                let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
                if let Err(error) =
                    thread.spawn_scoped(scope, move || ours.send(team.work(&mut **worker)))
                {
                    outcome = Err(Error::Device(format!("cannot start a worker: {error}")));
                }
            }
            drop(sender);
            let mut saved_at = Instant::now();
            loop {
                if outcome.is_err() || !watch(&report(schedule, snr_db, digest)) {
                    team.stop.store(true, Ordering::Relaxed);
                }
                let latest = match outcomes.recv_timeout(WATCH_EVERY) {
                    Ok(result) => result,
                    Err(mpsc::RecvTimeoutError::Disconnected) => break,
                    Err(_) if saved_at.elapsed() < SAVE_EVERY => continue,
                    Err(_) => save().inspect(|()| saved_at = Instant::now()),
                };
                if outcome.is_ok() {
                    outcome = latest;
                }
            }
        });
        outcome.and(save()).map(|()| self.report())
    }
}

struct Team<'a> {
    schedule: &'a Mutex<Schedule>,
    snr_db: &'a [f32],
    seed: u64,
    stop: AtomicBool,
}

impl Team<'_> {
    /// A strand that is put back is taken again by the same worker if by no other, so a worker
    /// that finds nothing to do can leave.
    fn work(&self, worker: &mut dyn Worker) -> Result<()> {
        let mut running = VecDeque::with_capacity(worker.depth());
        let mut failure = None;
        loop {
            while running.len() < worker.depth()
                && failure.is_none()
                && !self.stop.load(Ordering::Relaxed)
            {
                let Some(claim) = lock(self.schedule).claim() else { break };
                let trial = Trial {
                    draw: Draw { seed: self.seed, index: claim.first_unit },
                    units: claim.units as usize,
                    noise_amplitude: 10_f32.powf(-self.snr_db[claim.point] / 20.0),
                };
                match worker.start(trial) {
                    Ok(()) => running.push_back(claim),
                    Err(error) => failure = Some(error),
                }
            }
            let Some(claim) = running.pop_front() else { return failure.map_or(Ok(()), Err) };
            let counts = worker.finish()?;
            lock(self.schedule).record(claim, counts);
        }
    }
}

fn report(schedule: &Mutex<Schedule>, snr_db: &[f32], digest: &str) -> Report {
    let schedule = lock(schedule);
    let points =
        Vec::from_iter(snr_db.iter().enumerate().map(|(at, &snr)| schedule.point(at, snr)));
    Report { origin: Some(Origin::new(digest, schedule.shard, &points)), points }
}
