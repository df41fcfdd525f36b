//! Timing each command of a lane with events, for the trace.

use std::time::Instant;

use super::commands::Step;
use crate::device::cuda::{Context, Event, Stream};
use crate::error::Result;
use crate::pipeline::StageCost;
use crate::pipeline::command::Role;
use crate::pipeline::trace::{self, Activity, Span};

/// A lane's events. It makes them during the first runs that are traced, and then reuses them.
#[derive(Default)]
pub(super) struct Marks {
    /// An event and the host's time of it.
    epoch: Option<(Event, Instant)>,
    events: Vec<Event>,
    /// For each event that was recorded, what ran between the one before and it.
    pending: Vec<Option<Label>>,
}

pub(super) struct Label {
    pub stage: StageCost,
    pub command: usize,
    pub kind: (Activity, &'static str),
}

impl Step {
    pub(super) fn kind(&self) -> (Activity, &'static str) {
        match self {
            Self::Launch { role: Role::Transfer, .. } => (Activity::Copy, ""),
            Self::Launch { entry, .. } => (Activity::Compute, entry),
            Self::Fft { .. } => (Activity::Compute, "cuFFT"),
            Self::Host(_) => (Activity::Compute, "on the host"),
            Self::Fill { .. } => (Activity::Compute, "fill"),
            Self::Upload { .. } | Self::Download { .. } | Self::Copy { .. } => (Activity::Copy, ""),
        }
    }
}

impl Marks {
    /// Marks the end of `label`'s command, or with `None` the start of a run.
    pub(super) fn mark(
        &mut self,
        context: &Context,
        stream: &Stream,
        label: Option<Label>,
    ) -> Result<()> {
        if self.epoch.is_none() {
            let event = Event::new(context, true)?;
            stream.record(&event)?;
            stream.wait()?;
            self.epoch = Some((event, Instant::now()));
        }
        if self.events.len() == self.pending.len() {
            self.events.push(Event::new(context, true)?);
        }
        stream.record(&self.events[self.pending.len()])?;
        self.pending.push(label);
        Ok(())
    }

    /// Moves what has run to the trace. The lane must be idle.
    pub(super) fn collect(&mut self, lane: usize) -> Result<()> {
        let Some((epoch, epoch_time)) = &self.epoch else { return Ok(()) };
        for (index, label) in self.pending.drain(..).enumerate() {
            let Some(Label { stage, command, kind: (activity, name) }) = label else { continue };
            let (before, after) = (&self.events[index - 1], &self.events[index]);
            let (start, length) = (*epoch_time + before.since(epoch)?, after.since(before)?);
            trace::add(Span {
                activity,
                lane: Some(lane),
                stage,
                command: (command, name),
                start,
                length,
            });
        }
        Ok(())
    }
}
