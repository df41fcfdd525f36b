//! Ports whose values are on the GPU already, and so pass the host by.
//!
//! A GPU that does not map a port keeps a copy of it in each program's scratch. The caller's values go
//! straight there, and the run leaves out the transfer. That takes no memory beyond the plan's.

use std::ops::Range;

use super::{BoundPlan, CudaExecutor, Executor};
use crate::error::{Result, invalid};
use crate::memory::arena::Span;
use crate::pipeline::cuda::Queue;
use crate::pipeline::{Buf, Program};

/// The end of the input that is being filled, where that has come from the GPU's own memory.
#[derive(Default)]
pub(super) struct Direct {
    /// The lane, and the part that only the device's copy has.
    part: Option<(usize, Span)>,
    /// Whether that part completes the next run's input.
    is_complete: bool,
    /// Whose copy it goes to. The next program is not known until its input is whole, so this is the
    /// latest that had one.
    program: usize,
}

impl BoundPlan {
    /// Sets a part of an idle lane's buffer, which the host can reach, from the caller's device memory.
    /// The copy is queued on `stream`, which is then waited for.
    ///
    /// # Safety
    /// `from` must hold as many bytes on this GPU, and `stream` must be of its context, or 0.
    pub(crate) unsafe fn fetch(
        &mut self,
        lane: usize,
        buf: Buf<u8>,
        from: usize,
        stream: usize,
    ) -> Result<()> {
        let (queue, to) =
            (Queue { lane, stream: Some(stream) }, self.write(lane, buf).as_mut_ptr());
        // SAFETY: the caller's promise, and `write` has checked the destination.
        unsafe { self.cuda()?.fetch(queue, from as u64, to, buf.len()) }
    }

    /// As [`fetch`](Self::fetch), for the next part of an input that only kernels read. It goes to the
    /// device's copy, and reaches the host only if the run turns out to need that.
    ///
    /// # Safety
    /// As for `fetch`.
    pub(crate) unsafe fn fill_direct(
        &mut self,
        lane: usize,
        buf: Buf<u8>,
        from: usize,
        stream: usize,
    ) -> Result<()> {
        assert!(!self.running[lane], "lane {lane} is running");
        let (queue, span) = (Queue { lane, stream: Some(stream) }, buf.span());
        let Some(copy) = self.first_copy(Program(self.direct.program), span) else {
            // SAFETY: the caller's promise.
            return unsafe { self.fetch(lane, buf, from, stream) };
        };
        self.return_direct_unless_it_ends_at(span.start)?;
        let cuda = self.cuda()?;
        // SAFETY: the caller's promise; the lane is idle, so its scratch is free.
        unsafe {
            cuda.queue_copy(queue, from as u64, cuda.address(lane, copy), span.bytes)?;
            cuda.drain(queue)?;
        }
        self.direct.part.get_or_insert((lane, Span { bytes: 0, ..span })).1.bytes += span.bytes;
        Ok(())
    }

    /// The input is filled up to the end of `filled`. If the host wrote the last of that, the whole
    /// will be uploaded, so the host needs the rest too.
    pub(crate) fn note_filled(&mut self, filled: Buf<u8>) -> Result<()> {
        self.return_direct_unless_it_ends_at(filled.span().start + filled.len())
    }

    /// The next run's input is whole, and will not be run again.
    pub(crate) fn complete_direct(&mut self) {
        self.direct.is_complete = self.direct.part.is_some();
    }

    /// What was filled in will not be run.
    pub(crate) fn forget_direct(&mut self) {
        (self.direct.part, self.direct.is_complete) = (None, false);
    }

    /// Gives the host what only the device has of the input.
    pub(crate) fn return_direct(&mut self) -> Result<()> {
        let Some((lane, part)) = self.direct.part else { return Ok(()) };
        self.forget_direct();
        let from = self.kernels_address(lane, Program(self.direct.program), part)?;
        let (cuda, queue) = (self.cuda()?, Queue { lane, stream: None });
        // SAFETY: both are the idle lane's own, and the copy ends before this returns.
        unsafe {
            cuda.queue_copy(queue, from, cuda.address(lane, self.pinned(part)), part.bytes)?;
            cuda.drain(queue)
        }
    }

    /// Starts `program` if the end of its input is on the device. If not, it says false, and the host
    /// has all of the input.
    pub(super) fn submit_direct(&mut self, lane: usize, program: Program) -> Result<bool> {
        let Some((_, part)) = self.direct.part.filter(|part| part.0 == lane) else {
            return Ok(false);
        };
        let Some(copy) = self.first_copy(program, part).filter(|_| self.direct.is_complete) else {
            return self.return_direct().map(|()| false);
        };
        let held = self.kernels_address(lane, Program(self.direct.program), part)?;
        self.direct = Direct { program: program.0, ..Direct::default() };
        self.running[lane] = true;
        self.book(program);
        let (queue, stages) = (Queue { lane, stream: None }, self.outlines[program.0].costs.len());
        let head = Span { start: 0, bytes: part.start, ..copy };
        let (pinned_head, cuda) = (self.pinned(head), self.cuda_mut()?);
        let [copy, pinned_head, head] = [copy, pinned_head, head].map(|it| cuda.address(lane, it));
        // SAFETY: all are the lane's own, and it is marked as running.
        unsafe {
            cuda.queue_move(queue, held, copy, part.bytes)?;
            cuda.queue_copy(queue, pinned_head, head, part.start)?;
            cuda.queue_stages(queue, program, 1..stages).map(|()| true)
        }
    }

    fn return_direct_unless_it_ends_at(&mut self, end: usize) -> Result<()> {
        let ends_there = self.direct.part.is_none_or(|(_, part)| part.start + part.bytes == end);
        if ends_there { Ok(()) } else { self.return_direct() }
    }

    /// The program's copy of an input, if its upload is the first stage, so that none overwrites it.
    fn first_copy(&self, program: Program, span: Span) -> Option<Span> {
        self.device_copy(program, span).filter(|copy| copy.1.start == 0).map(|copy| copy.0)
    }

    /// Runs the first program with parts of one input and of one output in the caller's device memory.
    /// All of it is queued on `stream`, which is then waited for.
    ///
    /// # Safety
    /// Each address must hold its part on this GPU, and `stream` must be of its context, or 0.
    #[cfg(feature = "nn")]
    pub(crate) unsafe fn run_direct(
        &mut self,
        inputs: impl Iterator<Item = (Buf<u8>, usize)> + Clone,
        outputs: impl Iterator<Item = (Buf<u8>, usize)> + Clone,
        stream: usize,
    ) -> Result<()> {
        let (lane, program) = (0, Program::FIRST);
        let (queue, stages) = (Queue { lane, stream: Some(stream) }, self.outlines[0].costs.len());
        self.wait(lane)?;
        self.running[lane] = true;
        self.book(program);
        self.running[lane] = false;
        let live =
            |(buf, _): (Buf<u8>, usize)| self.device_copy(program, buf.span()).map(|it| it.1);
        let upload = inputs.clone().find_map(live).map_or(0..0, |live| live.start..live.start + 1);
        let download = outputs.clone().find_map(live).map_or(stages, |live| live.end - 1);
        // SAFETY: the caller's promise; the lane is idle, and the stream is drained before it is again.
        let queue_all = || unsafe {
            self.cuda_mut()?.queue_stages(queue, program, 0..upload.start)?;
            for (buf, from) in inputs {
                let to = self.kernels_address(lane, program, buf.span())?;
                self.cuda()?.queue_copy(queue, from as u64, to, buf.len())?;
            }
            self.cuda_mut()?.queue_stages(queue, program, upload.end..download)?;
            outputs.into_iter().try_for_each(|(buf, to)| {
                let from = self.kernels_address(lane, program, buf.span())?;
                self.cuda()?.queue_copy(queue, from, to as u64, buf.len())
            })
        };
        let queued = queue_all();
        // SAFETY: the caller's promise.
        queued.and(unsafe { self.cuda()?.drain(queue) })
    }

    /// The program's own copy of a port, and the stages that it lives for. The first uploads an input,
    /// and the last downloads an output.
    fn device_copy(&self, program: Program, span: Span) -> Option<(Span, Range<usize>)> {
        let pinned = self.map.buffers[span.buffer].staging?.pinned;
        let mut scratch = self.outlines[program.0].scratch.iter();
        let (buffer, live) = scratch.find(|(buffer, _)| self.map.host_side(*buffer) == pinned)?;
        Some((Span { buffer: *buffer, ..span }, live.clone()))
    }

    /// Where the program's kernels read or write a port.
    fn kernels_address(&self, lane: usize, program: Program, span: Span) -> Result<u64> {
        let place = self.device_copy(program, span).map_or(self.pinned(span), |copy| copy.0);
        Ok(self.cuda()?.address(lane, place))
    }

    fn pinned(&self, span: Span) -> Span {
        Span { buffer: self.map.host_side(span.buffer), ..span }
    }

    fn cuda(&self) -> Result<&CudaExecutor> {
        let Executor::Cuda(cuda) = &self.executor else { return Err(on_cpu()) };
        Ok(cuda)
    }

    fn cuda_mut(&mut self) -> Result<&mut CudaExecutor> {
        let Executor::Cuda(cuda) = &mut self.executor else { return Err(on_cpu()) };
        Ok(cuda)
    }
}

fn on_cpu() -> crate::Error {
    invalid!("this is bound to the CPU, which cannot read a GPU's memory: copy it to the host")
}
