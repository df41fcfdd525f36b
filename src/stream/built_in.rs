//! What each of our own waveforms does with an endless stream of samples.

use super::Lanes;
use crate::error::Result;
use crate::ops::equalize::Detector;
use crate::ops::search::Search;
use crate::sample::Input;

/// What every waveform is told, besides its own table of the config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Setup {
    pub input: Input,
    /// Always linear: MMSE where there is a `search`.
    pub detector: Detector,
    /// What gives the LLRs, if not `detector`.
    pub search: Option<Search>,
    pub in_flight: usize,
    /// Which optional results are wanted.
    pub symbols: bool,
    pub llrs: bool,
    pub channels: bool,
}

/// Samples go in through `room` and `commit`; results come out through `advance`, and are read
/// with the waveform's own `current`. No method allocates.
pub(crate) trait WaveformStream: Send {
    /// Where the next samples go: interleaved, in the input's format, a whole number of strides.
    /// It is empty only while results are waiting, which `advance(true)` clears.
    fn room(&mut self) -> Result<&mut [u8]>;

    /// Whether the room crosses a bus to the GPU as it is, and the host never reads it.
    fn uploads_room(&self) -> bool {
        false
    }

    /// The first `samples` of the room are filled. Starts a unit of work if that completes one.
    fn commit(&mut self, samples: usize) -> Result<()>;

    /// This many samples were lost here, or none at a retune. Later samples keep their true
    /// positions. Called only when there is room. Its work must not grow with `samples`.
    fn gap(&mut self, samples: u64) -> Result<()>;

    /// The input has ended: what is buffered comes out of the next calls to `advance(true)`. After
    /// those, the stream takes a new input that starts at sample 0.
    fn finish(&mut self) -> Result<()>;

    /// Moves to the next result, and says whether there is one. With `wait`, false means that
    /// nothing is in flight and there is room; without, only that nothing is ready yet.
    fn advance(&mut self, wait: bool) -> Result<bool>;

    fn lanes(&self) -> &Lanes;

    fn lanes_mut(&mut self) -> &mut Lanes;
}
