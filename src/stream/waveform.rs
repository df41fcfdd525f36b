//! What a user's waveform says about itself.

use crate::error::Result;
use crate::pipeline::{Handle, Pipeline, Planner, Tensor, Value};

/// A receiver of your own, one frame of samples at a time.
pub trait Waveform {
    /// One antenna's sample: a `Complex` of `f32`, `i16`, `i8` or `u8`.
    type Sample: Value;
    /// The handles that [`plan`](Self::plan) leaves for [`read`](Self::read).
    type Outputs;
    /// A frame's result, which may borrow from the outputs and from the waveform. For none or
    /// several in a frame, use an `Option` or an iterator.
    type Event<'a>
    where
        Self: 'a;

    /// How the stream is cut.
    fn framing(&self) -> Framing;

    /// Adds the stages of one `frame`, whose shape is `[samples, antennas]`.
    fn plan(&self, planner: &mut Planner, frame: Tensor<Self::Sample>) -> Result<Self::Outputs>;

    /// The result of a frame that has run. Frames come in order, each once.
    fn read<'a>(&'a mut self, outputs: &Self::Outputs, frame: Frame<'a>)
    -> Result<Self::Event<'a>>;

    /// Called before an input's first frame and after a gap, once every earlier frame has been
    /// read. All that is persistent, such as the history of filters, has just been zeroed:
    /// [`write`](Pipeline::write) what should not be zero. Submit nothing.
    fn start(&mut self, outputs: &Self::Outputs, pipeline: &mut Pipeline) -> Result<()> {
        let _ = (outputs, pipeline);
        Ok(())
    }
}

/// How a stream is cut into frames, and what a gap does to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framing {
    pub(super) len: usize,
    pub(super) hop: usize,
    pub(super) antennas: usize,
    pub(super) in_flight: usize,
    /// Whether frames start only at multiples of the hop.
    pub(super) is_slotted: bool,
}

impl Framing {
    /// Frames of `len` samples at fixed times, counted from timestamp 0. Only whole frames run, so
    /// a gap costs those that it touches and moves no other.
    pub const fn slots(len: usize) -> Self {
        Self { len, hop: len, antennas: 1, in_flight: 2, is_slotted: true }
    }

    /// Frames of `len` samples that leave out no sample. One that a gap or the end cuts short is
    /// filled with silence and run, and the next begins at the first sample after the gap.
    pub const fn blocks(len: usize) -> Self {
        Self { is_slotted: false, ..Self::slots(len) }
    }

    /// A frame starts every `hop` samples. Below the length, frames overlap; above it, the samples
    /// between them are passed over.
    pub const fn with_hop(self, hop: usize) -> Self {
        Self { hop, ..self }
    }

    /// The default is 1.
    pub const fn with_antennas(self, antennas: usize) -> Self {
        Self { antennas, ..self }
    }

    /// How many frames overlap on a GPU, from 1 to 16. The default is 2.
    pub const fn with_frames_in_flight(self, in_flight: usize) -> Self {
        Self { in_flight, ..self }
    }
}

/// A frame that has run.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// The timestamp of its first sample.
    pub sample: u64,
    /// How many of its samples came from the input. Only the last of [`Framing::blocks`] before a
    /// gap or the end has fewer than all.
    pub len: usize,
    pub(super) pipeline: &'a Pipeline,
}

impl<'a> Frame<'a> {
    /// The values of a tensor that [`Planner::output`] returned.
    pub fn output<T: Value>(&self, tensor: impl Handle<Item = T>) -> Result<&'a [T]> {
        self.pipeline.output(tensor)
    }
}
