//! The ways in which samples reach a receiver.

use super::{Engine, Event, Receiver, Watch};
use crate::error::Result;
use crate::stream::{Cursor, Intake, SampleType};
use crate::waveform::WaveformStream;

/// A waveform, with the diagnosis looking at its samples on their way in.
struct Watched<'a> {
    engine: &'a mut Engine,
    watch: Option<&'a mut Watch>,
    stride: usize,
}

impl Intake for Watched<'_> {
    fn room(&mut self) -> Result<&mut [u8]> {
        self.engine.room_bytes()
    }

    fn uploads_room(&self) -> bool {
        self.engine.uploads_room()
    }

    fn commit(&mut self, position: u64, samples: usize) -> Result<()> {
        if let Some(watch) = &mut self.watch
            && watch.count_samples(samples)
        {
            watch.sample(&self.engine.room_bytes()?[..samples * self.stride], position);
        }
        self.engine.commit(samples)
    }

    fn gap(&mut self, samples: u64) -> Result<()> {
        self.engine.gap(samples)
    }
}

impl Receiver {
    /// Takes interleaved samples, cut anywhere, and gives the number of elements taken. That is
    /// fewer than all when results are waiting: [`wait`](Self::wait) for one, then go on.
    pub fn push<T: SampleType>(&mut self, samples: &[T]) -> Result<usize> {
        let (cursor, mut intake) = self.intake();
        cursor.push(&mut intake, samples)
    }

    /// As [`push`](Self::push), with one slice of whole samples for each antenna. Gives the number
    /// of elements taken from each.
    pub fn push_planar<T: SampleType>(&mut self, antennas: &[&[T]]) -> Result<usize> {
        let (cursor, mut intake) = self.intake();
        cursor.push_planar(&mut intake, antennas)
    }

    /// Pushes all of `samples`, and hands each result that is ready meanwhile to `handle`.
    pub fn feed<T: SampleType>(
        &mut self,
        mut samples: &[T],
        mut handle: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<()> {
        loop {
            samples = &samples[self.push(samples)?..];
            let mut blocked = !samples.is_empty();
            while let Some(event) = self.next(blocked)? {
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
    pub fn room(&mut self) -> Result<&mut [u8]> {
        let (cursor, mut intake) = self.intake();
        match cursor.room(&mut intake)? {
            [] => Ok(&mut []),
            _ => self.engine.room_bytes(),
        }
    }

    /// Says that this many samples of every antenna were written at the start of the room.
    pub fn commit(&mut self, samples: usize) -> Result<()> {
        let (cursor, mut intake) = self.intake();
        cursor.commit(&mut intake, samples)
    }

    /// Gives the timestamp of the next sample, counted in samples from the start of the input.
    ///
    /// One past [`position`](Self::position) is a gap. It costs only the slots or bursts that it
    /// touches, and later results keep their true slots and sample numbers.
    pub fn seek(&mut self, timestamp: u64) -> Result<()> {
        self.cursor.seek(timestamp)
    }

    /// As [`seek`](Self::seek), where the signal does not follow on even if no sample was lost, as
    /// after a retune. No burst, frame or window spans the place.
    pub fn resume_at(&mut self, timestamp: u64) -> Result<()> {
        self.cursor.resume_at(timestamp)
    }

    /// The timestamp that the next sample has, unless [`seek`](Self::seek) says otherwise.
    pub fn position(&self) -> u64 {
        self.cursor.position()
    }

    /// The bytes of one sample of every antenna.
    pub fn stride(&self) -> usize {
        self.cursor.stride()
    }

    /// Ends the input. Call [`wait`](Self::wait) until it gives `None`; after that the receiver
    /// takes a new input, from sample 0.
    pub fn finish(&mut self) -> Result<()> {
        self.cursor.rewind();
        if let Some(watch) = &mut self.watch {
            watch.end_input();
        }
        self.engine.finish()
    }

    fn intake(&mut self) -> (&mut Cursor, Watched<'_>) {
        let (watch, stride) = (self.watch.as_mut(), self.cursor.stride());
        (&mut self.cursor, Watched { engine: &mut self.engine, watch, stride })
    }
}
