//! Samples that are on the receiver's GPU already.

use super::Receiver;
use crate::error::Result;
use crate::waveform::{Room, WaveformStream};

impl Receiver {
    /// As [`push`](Self::push), for whole interleaved samples in the memory of the receiver's GPU.
    /// Gives the number of samples taken. They are copied on `stream`, which is then waited for.
    ///
    /// 5G samples stay on the GPU, and the results are those of `push`. The host gets them only where
    /// it has to read them: for any other waveform, for the mixer and the resampler, for a slot that
    /// `push` continues or that a gap or the end cuts short, for the trials of
    /// [`suggest_frequency`](Self::suggest_frequency), and as a copy while the
    /// [`diagnosis`](Self::diagnosis) is looking.
    ///
    /// # Safety
    /// `address` must hold `samples` times the [`stride`](Self::stride) in bytes, and `stream` must be
    /// a `CUstream` of the GPU's context, or 0. No other stream may write them until this returns.
    pub unsafe fn push_external(
        &mut self,
        address: usize,
        samples: usize,
        stream: usize,
    ) -> Result<usize> {
        let (stride, mut taken) = (self.stride(), 0);
        while taken < samples && !self.room()?.is_empty() {
            let Some(Room { lane, bytes }) = self.engine.room()? else { break };
            let count = (bytes.len() / stride).min(samples - taken);
            let (part, from) = (bytes.slice(0..count * stride), address + taken * stride);
            let stays = self.engine.uploads_room();
            let is_watched = self.watch.as_ref().is_some_and(|watch| watch.may_sample(count));
            let pipeline = &mut self.engine.lanes_mut().pipeline;
            // SAFETY: the caller's promise.
            unsafe {
                if is_watched || !stays {
                    pipeline.fetch(lane, part, from, stream)?;
                }
                if stays {
                    pipeline.fill_direct(lane, part, from, stream)?;
                }
            }
            self.commit(count)?;
            taken += count;
        }
        Ok(taken)
    }
}
