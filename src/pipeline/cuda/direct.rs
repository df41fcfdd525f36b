//! Copies from and to the caller's device memory, and runs that leave out the transfers they replace.

use std::ops::Range;

use super::{CudaExecutor, Lane, Recording};
use crate::device::cuda::Stream;
use crate::error::Result;
use crate::memory::arena::Span;
use crate::pipeline::Program;

/// The caller's `CUstream`, or else the lane's own stream.
#[derive(Clone, Copy)]
pub(in crate::pipeline) struct Queue {
    pub lane: usize,
    pub stream: Option<usize>,
}

impl CudaExecutor {
    /// Where kernels see `span`.
    pub(in crate::pipeline) fn address(&self, lane: usize, span: Span) -> u64 {
        self.arena.address(lane, span)
    }

    /// Queues a copy between addresses as kernels see them.
    ///
    /// # Safety
    /// The ranges must not overlap. They and the stream are the copy's until it is done.
    pub(in crate::pipeline) unsafe fn queue_copy(
        &self,
        queue: Queue,
        from: u64,
        to: u64,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.on(queue, |stream| {
                match (self.arena.host_address(from), self.arena.host_address(to)) {
                    _ if bytes == 0 => Ok(()),
                    (Some(host), None) => stream.upload(host, to, bytes),
                    (None, Some(host)) => stream.download(from, host, bytes),
                    _ => stream.copy(from, to, bytes),
                }
            })
        }
    }

    /// Queues a move within device memory, between ranges that may overlap.
    ///
    /// # Safety
    /// The ranges and the stream are the move's until it is done.
    pub(in crate::pipeline) unsafe fn queue_move(
        &self,
        queue: Queue,
        from: u64,
        to: u64,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and no piece overlaps its own destination.
        pieces(from, to, bytes as u64).try_for_each(|piece| unsafe {
            let len = (piece.end - piece.start) as usize;
            self.queue_copy(queue, from + piece.start, to + piece.start, len)
        })
    }

    /// Copies to the host's memory, and waits.
    ///
    /// # Safety
    /// `from` must hold `bytes` on this GPU, `to` must be writable for as many, and the stream alive.
    pub(in crate::pipeline) unsafe fn fetch(
        &self,
        queue: Queue,
        from: u64,
        to: *mut u8,
        bytes: usize,
    ) -> Result<()> {
        let to = to.expose_provenance() as u64;
        // SAFETY: the caller's promise, and the copy ends before this returns.
        unsafe { self.on(queue, |stream| stream.download(from, to, bytes).and(stream.wait())) }
    }

    /// Queues some of a program's stages. A graph has them all, so there is none.
    ///
    /// # Safety
    /// As for `submit`; and the stream must outlive the work.
    pub(in crate::pipeline) unsafe fn queue_stages(
        &mut self,
        queue: Queue,
        program: Program,
        wanted: Range<usize>,
    ) -> Result<()> {
        let (_entered, lane) = (self.context.enter()?, queue.lane);
        // SAFETY: the caller's promise.
        let theirs = queue.stream.map(|stream| unsafe { Stream::adopt(&self.context, stream) });
        let Recording { stages, segments, .. } = &self.lanes[lane].programs[program.0];
        let end_of = |count: usize| count.checked_sub(1).map_or(0, |last| stages[last].end);
        let (start, end) = (end_of(wanted.start), end_of(wanted.end));
        for index in 0..segments.len() {
            let segment = &self.lanes[lane].programs[program.0].segments[index];
            let (part, takes_turns) =
                (segment.steps.start.max(start)..segment.steps.end.min(end), segment.takes_turns);
            if part.is_empty() {
                continue;
            }
            if let Some(before) = self.latest_turn.filter(|&before| takes_turns && before != lane) {
                let stream = theirs.as_ref().unwrap_or(&self.lanes[lane].stream);
                stream.follow(&self.lanes[before].turn_over)?;
            }
            let Lane { programs, stream, turn_over, .. } = &mut self.lanes[lane];
            let stream = theirs.as_ref().unwrap_or(stream);
            // SAFETY: the caller's promise.
            unsafe { self.commands.enqueue(&mut programs[program.0].steps[part], stream) }?;
            if takes_turns {
                stream.record(turn_over)?;
                self.latest_turn = Some(lane);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The stream must be alive.
    pub(in crate::pipeline) unsafe fn drain(&self, queue: Queue) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.on(queue, Stream::wait) }
    }

    /// # Safety
    /// The stream must be alive.
    unsafe fn on(&self, queue: Queue, work: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller's promise.
        let theirs = queue.stream.map(|stream| unsafe { Stream::adopt(&self.context, stream) });
        work(theirs.as_ref().unwrap_or(&self.lanes[queue.lane].stream))
    }
}

/// Cuts a move into copies, in an order in which none overwrites what a later one reads.
fn pieces(from: u64, to: u64, bytes: u64) -> impl Iterator<Item = Range<u64>> {
    let distance = from.abs_diff(to);
    let count = if distance == 0 { 0 } else { bytes.div_ceil(distance) };
    (0..count).map(move |index| {
        let start = distance * if to < from { index } else { count - 1 - index };
        start..bytes.min(start + distance)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_move_in_pieces_is_a_move() {
        for to in 0..=40 {
            let (mut got, mut want): (Vec<u8>, Vec<u8>) = ((0..53).collect(), (0..53).collect());
            want.copy_within(20..33, to);
            for piece in super::pieces(20, to as u64, 13) {
                let (start, end) = (piece.start as usize, piece.end as usize);
                assert!(end - start <= to.abs_diff(20));
                got.copy_within(20 + start..20 + end, to + start);
            }
            assert_eq!(got, want);
        }
    }
}
