//! One streaming interface for every waveform.

mod engine;
mod event;
mod latency;
mod plan;
mod remedy;

use self::engine::Engine;
pub use self::event::Event;
pub use self::latency::Latency;
pub use self::plan::ReceiverPlan;
use crate::error::{Result, ensure};
use crate::memory::{Ledger, Sheet};
use crate::sample::Input;
use crate::{Config, Device, Target};

/// Samples in, results out, in memory that was reserved once. No method allocates, except to
/// return an error.
pub struct Receiver {
    engine: Engine,
    input: Input,
    latency: Latency,
}

impl Receiver {
    /// Plans `config` for `device`, refuses it if it does not fit, and otherwise binds it.
    pub fn new(config: &Config, device: &Device) -> Result<Self> {
        Self::plan(config, &device.target())?.bind(device)
    }

    /// What `config` will need on `target`. Reserves nothing, and needs no GPU.
    pub fn plan(config: &Config, target: &Target) -> Result<ReceiverPlan> {
        ReceiverPlan::new(config, target)
    }

    /// Takes interleaved samples in the input's format, and gives the number of bytes taken. That
    /// is fewer than all when results are waiting: [`wait`](Self::wait) for one, then go on.
    pub fn push(&mut self, bytes: &[u8]) -> Result<usize> {
        let stride = self.input.stride();
        ensure!(
            bytes.len().is_multiple_of(stride),
            "{} bytes are not whole samples: one of every antenna takes {stride}",
            bytes.len()
        );
        let mut taken = 0;
        while taken < bytes.len() {
            let room = self.room()?;
            let count = room.len().min(bytes.len() - taken);
            if count == 0 {
                break;
            }
            room[..count].copy_from_slice(&bytes[taken..taken + count]);
            self.commit(count / stride)?;
            taken += count;
        }
        Ok(taken)
    }

    /// Lends the place where the next samples go, to be filled and then [`commit`](Self::commit)ted.
    /// It is empty while results are waiting.
    pub fn room(&mut self) -> Result<&mut [u8]> {
        self.engine.stream_mut().room()
    }

    /// Says that this many samples of every antenna were written at the start of the room.
    pub fn commit(&mut self, samples: usize) -> Result<()> {
        let room = self.room()?.len() / self.input.stride();
        ensure!(samples <= room, "cannot commit {samples} samples: the room holds {room}");
        if samples == 0 { Ok(()) } else { self.engine.stream_mut().commit(samples) }
    }

    /// The next result, if one is ready.
    pub fn poll(&mut self) -> Result<Option<Event<'_>>> {
        self.next(false)
    }

    /// The next result, waiting for the work in flight. `None` means that it needs more samples.
    pub fn wait(&mut self) -> Result<Option<Event<'_>>> {
        self.next(true)
    }

    /// Ends the input. Call [`wait`](Self::wait) until it gives `None`; after that the receiver
    /// takes a new input, from sample 0.
    pub fn finish(&mut self) -> Result<()> {
        self.engine.stream_mut().finish()
    }

    /// Pushes all of `bytes`, and hands each result that is ready meanwhile to `handle`.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut handle: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<()> {
        loop {
            bytes = &bytes[self.push(bytes)?..];
            let mut blocked = !bytes.is_empty();
            while let Some(event) = self.next(blocked)? {
                handle(event)?;
                blocked = false;
            }
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    fn next(&mut self, wait: bool) -> Result<Option<Event<'_>>> {
        let stream = self.engine.stream_mut();
        let found = stream.advance(wait)?;
        while let Some(time) = stream.lanes_mut().take_latency() {
            self.latency.record(time);
        }
        Ok(found.then(|| self.engine.current()))
    }

    /// How long units of work took, from their last sample to their results in host memory.
    pub fn latency(&self) -> &Latency {
        &self.latency
    }

    /// The sheet that it was bound with.
    pub fn sheet(&self) -> &Sheet {
        self.engine.stream().lanes().pipeline.sheet()
    }

    /// The arena's books.
    pub fn ledger(&self) -> &Ledger {
        self.engine.stream().lanes().pipeline.ledger()
    }

    /// The arena's books, to reset their peak or switch their log.
    pub fn ledger_mut(&mut self) -> &mut Ledger {
        self.engine.stream_mut().lanes_mut().pipeline.ledger_mut()
    }
}
