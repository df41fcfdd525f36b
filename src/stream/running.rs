//! A user's waveform, planned and then running.

use std::fmt;
use std::ops::Deref;

use super::framer::{Framer, Planned};
use super::{Cursor, SampleType, Waveform};
use crate::error::Result;
use crate::pipeline::Pipeline;
use crate::{Device, Plan, Target};

/// A [`Plan`] that can become a [`Stream`].
pub struct StreamPlan<W: Waveform> {
    plan: Plan,
    planned: Planned<W>,
}

impl<W: Waveform> StreamPlan<W> {
    /// Refuses a plan that does not fit; otherwise reserves all that the stream will ever need.
    pub fn bind(self, device: &Device) -> Result<Stream<W>> {
        let cursor = Cursor::new(self.planned.input);
        Ok(Stream { cursor, framer: Framer::new(self.planned, self.plan.bind(device)?) })
    }

    /// The plan alone, as [`Check::pipeline`](crate::build::Check::pipeline) takes it.
    pub fn into_plan(self) -> Plan {
        self.plan
    }
}

impl<W: Waveform> Deref for StreamPlan<W> {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl<W: Waveform> fmt::Display for StreamPlan<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.plan, f)
    }
}

/// Samples in, a [`Waveform`]'s results out. No method allocates, except to return an error.
pub struct Stream<W: Waveform> {
    cursor: Cursor,
    framer: Framer<W>,
}

impl<W: Waveform> Stream<W> {
    /// Plans `waveform` for `device`, refuses it if it does not fit, and otherwise binds it.
    pub fn new(waveform: W, device: &Device) -> Result<Self> {
        Self::plan(waveform, &device.target())?.bind(device)
    }

    /// What `waveform` will need on `target`. Reserves nothing, and needs no GPU.
    pub fn plan(waveform: W, target: &Target) -> Result<StreamPlan<W>> {
        Planned::new(waveform, target).map(|(plan, planned)| StreamPlan { plan, planned })
    }

    /// Takes interleaved samples, cut anywhere, and gives the number of elements taken. That is
    /// fewer than all when results are waiting: [`wait`](Self::wait) for one, then go on.
    pub fn push<T: SampleType>(&mut self, samples: &[T]) -> Result<usize> {
        self.cursor.push(&mut self.framer, samples)
    }

    /// As [`push`](Self::push), with one slice of whole samples for each antenna. Gives the number
    /// of elements taken from each.
    pub fn push_planar<T: SampleType>(&mut self, antennas: &[&[T]]) -> Result<usize> {
        self.cursor.push_planar(&mut self.framer, antennas)
    }

    /// Pushes all of `samples`, and hands each result that is ready meanwhile to `handle`.
    pub fn feed<T: SampleType>(
        &mut self,
        mut samples: &[T],
        mut handle: impl FnMut(W::Event<'_>) -> Result<()>,
    ) -> Result<()> {
        loop {
            samples = &samples[self.push(samples)?..];
            let mut blocked = !samples.is_empty();
            while let Some(event) = self.framer.result(blocked)? {
                handle(event)?;
                blocked = false;
            }
            if samples.is_empty() {
                return Ok(());
            }
        }
    }

    /// Lends the place where the next samples go, to be filled and then [`commit`](Self::commit)ted.
    /// It is empty while results are waiting.
    pub fn room(&mut self) -> Result<&mut [W::Sample]> {
        match self.cursor.room(&mut self.framer)? {
            [] => Ok(&mut []),
            room => Ok(bytemuck::cast_slice_mut(room)),
        }
    }

    /// Says that this many samples of every antenna were written at the start of the room.
    pub fn commit(&mut self, samples: usize) -> Result<()> {
        self.cursor.commit(&mut self.framer, samples)
    }

    /// Gives the timestamp of the next sample, counted in samples from the start of the input. One
    /// past [`position`](Self::position) is a gap, which takes effect when a sample follows it.
    pub fn seek(&mut self, timestamp: u64) -> Result<()> {
        self.cursor.seek(timestamp)
    }

    /// As [`seek`](Self::seek), where the signal does not follow on even if no sample was lost, as
    /// after a retune. No frame spans the place.
    pub fn resume_at(&mut self, timestamp: u64) -> Result<()> {
        self.cursor.resume_at(timestamp)
    }

    /// The timestamp that the next sample has, unless [`seek`](Self::seek) says otherwise.
    pub fn position(&self) -> u64 {
        self.cursor.position()
    }

    /// How many times a [`seek`](Self::seek) has passed over lost samples.
    pub fn gaps(&self) -> u64 {
        self.cursor.gaps()
    }

    /// Ends the input. Call [`wait`](Self::wait) until it gives `None`; after that the stream takes
    /// a new input, from sample 0.
    pub fn finish(&mut self) -> Result<()> {
        self.cursor.rewind();
        self.framer.resume_at(0)
    }

    /// The next result, if one is ready.
    pub fn poll(&mut self) -> Result<Option<W::Event<'_>>> {
        self.framer.result(false)
    }

    /// The next result, waiting for the frames in flight. `None` means that it needs more samples.
    pub fn wait(&mut self) -> Result<Option<W::Event<'_>>> {
        self.framer.result(true)
    }

    /// The waveform, with whatever it has gathered.
    pub fn waveform(&mut self) -> &mut W {
        self.framer.waveform()
    }

    /// The pipeline, for its sheet and its ledger.
    pub fn pipeline(&self) -> &Pipeline {
        &self.framer.pipeline
    }
}

impl<W: Waveform> fmt::Debug for Stream<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("position", &self.position()).finish_non_exhaustive()
    }
}
