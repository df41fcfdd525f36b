//! Waiting for a device, and timing its work.

use std::time::Instant;

use super::Device;
#[cfg(feature = "cuda")]
use super::cuda::{Context, Event, Stream};
use crate::error::{Result, invalid};

/// A point in a GPU's stream. A CPU's work is done when its call returns, so there it is a reading
/// of the clock.
///
/// ```
/// let device = arenaphy::Device::open("auto".parse()?)?;
/// let (mut start, mut end) = (device.event()?, device.event()?);
/// // SAFETY: 0 is the default stream.
/// unsafe { start.record(0).and(end.record(0)) }?;
/// assert!(end.seconds_since(&start)? >= 0.0 && end.is_done()?);
/// # Ok::<(), arenaphy::Error>(())
/// ```
pub struct DeviceEvent {
    #[cfg(feature = "cuda")]
    on_gpu: Option<(Event, Context)>,
    ordinal: Option<usize>,
    recorded: Option<Instant>,
}

impl Device {
    /// An event that has yet to be recorded. A GPU makes its context.
    pub fn event(&self) -> Result<DeviceEvent> {
        #[cfg(feature = "cuda")]
        let event_in = |context: Context| {
            let _entered = context.enter()?;
            Event::new(&context, true).map(|event| (event, context.clone()))
        };
        Ok(DeviceEvent {
            #[cfg(feature = "cuda")]
            on_gpu: self.context()?.map(event_in).transpose()?,
            ordinal: self.gpu().map(|gpu| gpu.ordinal),
            recorded: None,
        })
    }

    /// Waits for every stream of the GPU's context, the host program's among them.
    pub fn synchronize(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu()
            && (self.adopted.is_some() || Context::is_active(gpu)?)
            && let Some(context) = self.context()?
        {
            return context.wait();
        }
        Ok(())
    }

    /// The adopted context, or else the GPU's primary one.
    #[cfg(feature = "cuda")]
    pub(super) fn context(&self) -> Result<Option<Context>> {
        match self.adopted {
            // SAFETY: whoever made the device promised that the context outlives what uses it.
            Some((context, _)) => unsafe { Context::adopt(context) }.map(Some),
            None => self.gpu().map(Context::primary).transpose(),
        }
    }
}

impl DeviceEvent {
    /// Marks the end of the work that is on `_stream` now. A later call moves the mark.
    ///
    /// # Safety
    /// On a GPU, `_stream` must be a `CUstream` of the device's context, or 0.
    pub unsafe fn record(&mut self, _stream: usize) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some((event, context)) = &self.on_gpu {
            let _entered = context.enter()?;
            // SAFETY: the caller's promise.
            unsafe { Stream::adopt(context, _stream) }.record(event)?;
        }
        self.recorded = Some(Instant::now());
        Ok(())
    }

    /// Whether the work before it is done. True if it was never recorded.
    pub fn is_done(&self) -> Result<bool> {
        #[cfg(feature = "cuda")]
        if let Some((event, context)) = &self.on_gpu {
            let _entered = context.enter()?;
            return event.has_happened();
        }
        Ok(true)
    }

    /// Waits for the work before it.
    pub fn wait(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some((event, context)) = &self.on_gpu {
            let _entered = context.enter()?;
            return event.wait();
        }
        Ok(())
    }

    /// Waits for both events, and gives the time from `start` to this one. It is negative if this
    /// one came first.
    pub fn seconds_since(&self, start: &Self) -> Result<f64> {
        let (from, to) = (start.recorded.zip(self.recorded))
            .ok_or_else(|| invalid!("an event has no time yet: record both first"))?;
        if start.ordinal != self.ordinal {
            return Err(invalid!("the events are on different devices: use two of the same"));
        }
        #[cfg(feature = "cuda")]
        if let Some(((end, context), (start, _))) = self.on_gpu.as_ref().zip(start.on_gpu.as_ref())
        {
            let _entered = context.enter()?;
            start.wait()?;
            return Ok(f64::from(end.milliseconds_since(start)?) / 1e3);
        }
        Ok((to - from).as_secs_f64() - (from - to).as_secs_f64())
    }
}

impl std::fmt::Debug for DeviceEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeviceEvent").field("gpu", &self.ordinal).finish_non_exhaustive()
    }
}
