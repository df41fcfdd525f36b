//! All the sinks, and changing them without holding up the receiver or passing the budget.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arenaphy::memory::ByteSize;
use rtrb::{Consumer, Producer};

use super::{Destination, POLL, Sink, SinkPlan};
use crate::daemon::ring::resident_ring;
use crate::daemon::stats::Stats;
use crate::daemon::threads::{self, STACK_BYTES};
use crate::error::{Result, ensure};

/// How long a change waits for a sink that is writing, in case its ring can then be freed.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// A sink that is no longer wanted is given up when it has taken nothing for this long.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

pub(in crate::daemon) type Ring = (Producer<u8>, Consumer<u8>);

/// The supervisor's part in the sinks. The open ones belong to the receiver's thread.
pub(in crate::daemon) struct Sinks {
    /// Sinks that a reload has removed, while they write out what they hold.
    closing: Vec<Sink>,
    stats: Arc<Stats>,
    /// Whether standard output was given up, perhaps in the middle of a result.
    pub is_output_stuck: bool,
}

impl Sinks {
    pub fn new(stats: &Arc<Stats>) -> Self {
        Self { closing: vec![], stats: Arc::clone(stats), is_output_stuck: false }
    }

    /// The rings that `plans` need beyond the `current` ones, if they fit in `spare_bytes`.
    /// Touching their pages takes time, which is better spent while the receiver still runs.
    pub fn prepare(&self, current: &[SinkPlan], plans: &[SinkPlan], spare_bytes: u64) -> Vec<Ring> {
        let added = plans.iter().filter(|plan| !current.contains(plan));
        let bytes: u64 = added.clone().map(SinkPlan::bytes).sum();
        if bytes + footprint(&self.closing) > spare_bytes {
            return vec![];
        }
        added.map(|plan| resident_ring(plan.ring_bytes as usize)).collect()
    }

    /// Makes `open` match `plans`, and loses nothing that is queued. Old rings that still hold
    /// results may take `spare_bytes` beyond the plan; if that is too little, nothing changes.
    pub fn change(
        &mut self,
        open: &mut Vec<Sink>,
        plans: &[SinkPlan],
        mut rings: Vec<Ring>,
        spare_bytes: u64,
        awaits_readers: bool,
    ) -> Result<()> {
        let start = Instant::now();
        let is_writing = |sink: &Sink| sink.has_pending() && !sink.shared.blocked.get();
        while open.iter().any(|sink| !plans.contains(&sink.plan) && is_writing(sink))
            && start.elapsed() < SETTLE_TIME
        {
            std::thread::sleep(POLL);
        }
        self.check_change(open, plans, spare_bytes)?;

        let stays = |sink: &Sink| plans.iter().any(|plan| plan.shares_writer_with(&sink.plan));
        for sink in open.extract_if(.., |sink| !stays(sink)) {
            sink.close();
            self.closing.push(sink);
        }
        self.reap(false);

        let mut ring_for = |plan: &SinkPlan| {
            let fits = |ring: &Ring| ring.0.buffer().capacity() as u64 == plan.ring_bytes;
            rings.iter().position(fits).map(|index| rings.swap_remove(index))
        };
        let plan_of = |sink: &Sink| plans.iter().find(|plan| plan.shares_writer_with(&sink.plan));
        // Rings that shrink go first, and make room for those that grow.
        open.sort_by_key(|sink| plan_of(sink).map(|plan| plan.ring_bytes > sink.plan.ring_bytes));
        for sink in open.iter_mut() {
            if let Some(plan) = plan_of(sink).filter(|plan| **plan != sink.plan) {
                sink.resize(plan, ring_for(plan));
            }
            sink.shared.awaits_reader.set(awaits_readers);
            sink.shared.reopen.set(true);
        }
        let started = plans.iter().try_for_each(|plan| {
            if open.iter().all(|sink| sink.plan != *plan) {
                open.push(Sink::start(plan, ring_for(plan), awaits_readers)?);
            }
            Ok(())
        });
        self.stats.status().sinks = open.iter().map(|sink| Arc::clone(&sink.stats)).collect();
        started
    }

    fn check_change(&self, open: &[Sink], plans: &[SinkPlan], spare_bytes: u64) -> Result<()> {
        let is_replaced = |sink: &Sink| !plans.contains(&sink.plan) && sink.has_pending();
        let replaced = open.iter().filter(|sink| is_replaced(sink));
        for sink in replaced.clone() {
            let Some(next) = plans.iter().find(|plan| plan.destination == sink.plan.destination)
            else {
                continue;
            };
            ensure!(
                next.shares_writer_with(&sink.plan)
                    && sink.queued_bytes() as u64 <= next.ring_bytes,
                "sink {} holds results that its new settings cannot take over: reload once its \
                 reader has caught up",
                sink.stats.name
            );
        }
        // A stuck sink that is removed is given up at once, so it needs no room.
        let is_kept = |sink: &&Sink| {
            sink.stats.stalled_for() < CLOSING_PATIENCE
                || plans.iter().any(|plan| plan.destination == sink.plan.destination)
        };
        let Some(first) = replaced.clone().filter(is_kept).chain(&self.closing).next() else {
            return Ok(());
        };
        let bytes = footprint(replaced.filter(is_kept).chain(&self.closing));
        ensure!(
            bytes <= spare_bytes,
            "sink {} still holds results, and keeping them needs {} beside the new plan, but the \
             budget leaves {}: reload once its reader has caught up",
            first.stats.name,
            ByteSize(bytes),
            ByteSize(spare_bytes)
        );
        Ok(())
    }

    /// Frees the closing sinks that are done or stuck; every one, if it is time to `give_up`.
    pub fn reap(&mut self, give_up: bool) {
        let is_over = |sink: &mut Sink| {
            let is_due = !sink.has_pending() || sink.stats.stalled_for() >= CLOSING_PATIENCE;
            if (give_up || is_due) && !sink.shared.abort.get() {
                sink.abort();
            }
            // A writer that the kernel holds keeps its memory, and so stays on this list.
            give_up || sink.writer.is_finished()
        };
        for sink in self.closing.extract_if(.., is_over) {
            let (stats, lost) = (&sink.stats, sink.pending());
            stats.dropped.add(lost);
            if lost > 0 {
                log::warn!("sink {} is stuck: what it still held is lost", stats.name);
                self.is_output_stuck |= sink.plan.destination == Destination::StandardOutput;
            }
            self.stats.retire_sink(stats);
            if sink.writer.is_finished() {
                threads::join(sink.writer);
            }
        }
    }

    /// Closes every sink, and gives them until `deadline` to write what they hold.
    pub fn close_all(&mut self, open: &mut Vec<Sink>, deadline: Instant) {
        open.iter().for_each(Sink::close);
        self.closing.append(open);
        while self.closing.iter().any(Sink::has_pending) && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        self.reap(true);
    }
}

fn footprint<'a>(sinks: impl IntoIterator<Item = &'a Sink>) -> u64 {
    sinks.into_iter().map(|sink| sink.plan.bytes() + STACK_BYTES as u64).sum()
}
