//! The only place that knows every waveform.

use super::front_end::{Tuner, Tuning};
use super::{Event, Watch};
use crate::config::{Config, Waveform};
use crate::device::cpu::Isa;
use crate::error::Result;
use crate::memory::{ByteSize, Known, Purpose};
#[cfg(feature = "nn")]
use crate::nn::classifier;
use crate::pipeline::BoundPlan;
use crate::stream::WaveformStream;
use crate::{Plan, Target, nr, ofdm, wifi};

/// A waveform's handles, waiting for their pipeline.
pub(super) enum PlannedEngine {
    Ofdm(Box<ofdm::PlannedBursts>),
    Nr(Box<nr::PlannedUplink>),
    Wifi(Box<wifi::PlannedFrames>),
    #[cfg(feature = "nn")]
    Classifier(Box<classifier::PlannedWindows>),
    Resampled(Tuning, Box<PlannedEngine>),
}

pub(super) enum Engine {
    Ofdm(Box<ofdm::BurstStream>),
    Nr(Box<nr::SlotStream>),
    Wifi(Box<wifi::FrameStream>),
    #[cfg(feature = "nn")]
    Classifier(Box<classifier::WindowStream>),
    Resampled(Box<Tuner>),
}

impl PlannedEngine {
    pub(super) fn plan(config: &Config, target: &Target) -> Result<(Plan, Self)> {
        let tuning = Tuning::of(config)?;
        let mut target = target.clone();
        // A config that is wrong gets its error from the waveform's own planning.
        if let Ok(bytes @ 1..) = Watch::bytes(config) {
            target = target.with_item_for(
                Purpose::Working,
                "diagnosis",
                ByteSize(bytes as u64),
                Known::Exact,
            );
        }
        if let Some(tuning) = tuning {
            let size = ByteSize(tuning.bytes() as u64);
            let target =
                target.with_item_for(Purpose::Working, "mixer and resampler", size, Known::Exact);
            let (plan, inner) = Self::plan_waveform(&tuning.inner(config), &target)?;
            return Ok((plan, Self::Resampled(tuning, inner.into())));
        }
        Self::plan_waveform(config, &target)
    }

    fn plan_waveform(config: &Config, target: &Target) -> Result<(Plan, Self)> {
        let setup = config.setup()?;
        match config.waveform()? {
            Waveform::Ofdm(ofdm) => {
                ofdm::plan(ofdm, &setup, target).map(|(plan, it)| (plan, Self::Ofdm(it.into())))
            }
            Waveform::Nr(nr) => {
                nr::plan(nr, &setup, target).map(|(plan, it)| (plan, Self::Nr(it.into())))
            }
            #[cfg(feature = "nn")]
            Waveform::Classifier(table) => classifier::plan(table, &setup, target)
                .map(|(plan, it)| (plan, Self::Classifier(it.into()))),
            Waveform::Wifi(wifi) => {
                wifi::plan(wifi, &setup, target).map(|(plan, it)| (plan, Self::Wifi(it.into())))
            }
        }
    }

    pub(super) fn start(self, pipeline: BoundPlan) -> Engine {
        match self {
            Self::Ofdm(layout) => Engine::Ofdm(layout.start(pipeline).into()),
            Self::Nr(layout) => Engine::Nr(layout.start(pipeline).into()),
            Self::Wifi(layout) => Engine::Wifi(layout.start(pipeline).into()),
            #[cfg(feature = "nn")]
            Self::Classifier(layout) => Engine::Classifier(layout.start(pipeline).into()),
            Self::Resampled(tuning, inner) => {
                Engine::Resampled(Tuner::new(tuning, inner.start(pipeline)).into())
            }
        }
    }
}

impl Engine {
    /// The instruction set of the work that is done on the host.
    pub(super) fn isa(&mut self) -> Isa {
        self.stream_mut().lanes_mut().pipeline.view(0).isa()
    }

    pub(super) fn behind_front_end(&mut self) -> &mut Self {
        match self {
            Self::Resampled(front_end) => &mut front_end.inner,
            waveform => waveform,
        }
    }

    pub(super) fn slots(&self) -> Option<&nr::SlotStream> {
        match self {
            Self::Nr(stream) => Some(stream),
            Self::Resampled(front_end) => front_end.inner.slots(),
            _ => None,
        }
    }

    /// Takes over `new` if the plan, which was made for `planned`, covers it.
    pub(super) fn reconfigure(&mut self, new: Waveform<'_>, planned: Waveform<'_>) -> bool {
        match (self.behind_front_end(), new, planned) {
            (_, Waveform::Ofdm(new), Waveform::Ofdm(planned)) => new == planned,
            #[cfg(feature = "nn")]
            (_, Waveform::Classifier(new), Waveform::Classifier(planned)) => new == planned,
            (Self::Nr(stream), Waveform::Nr(new), _) => stream.reconfigure(new),
            (Self::Wifi(stream), Waveform::Wifi(new), _) => stream.reconfigure(new),
            _ => false,
        }
    }

    pub(super) fn stream(&self) -> &dyn WaveformStream {
        match self {
            Self::Ofdm(stream) => &**stream,
            Self::Nr(stream) => &**stream,
            Self::Wifi(stream) => &**stream,
            #[cfg(feature = "nn")]
            Self::Classifier(stream) => &**stream,
            Self::Resampled(stream) => &**stream,
        }
    }

    pub(super) fn stream_mut(&mut self) -> &mut dyn WaveformStream {
        match self {
            Self::Ofdm(stream) => &mut **stream,
            Self::Nr(stream) => &mut **stream,
            Self::Wifi(stream) => &mut **stream,
            #[cfg(feature = "nn")]
            Self::Classifier(stream) => &mut **stream,
            Self::Resampled(stream) => &mut **stream,
        }
    }

    pub(super) fn current(&self) -> Event<'_> {
        match self {
            Self::Ofdm(stream) => Event::Burst(stream.current()),
            Self::Nr(stream) => {
                #[cfg(feature = "nn")]
                if let Some(fault) = stream.fault() {
                    return Event::Fault(fault);
                }
                Event::Block(stream.current())
            }
            Self::Wifi(stream) => Event::Frame(stream.current()),
            #[cfg(feature = "nn")]
            Self::Classifier(stream) => stream.current().map_or_else(Event::Fault, Event::Window),
            Self::Resampled(stream) => stream.current(),
        }
    }

    pub(super) fn skipped_frames(&self) -> Option<wifi::Skipped> {
        match self {
            Self::Wifi(stream) => Some(stream.skipped()),
            Self::Resampled(stream) => stream.inner.skipped_frames(),
            _ => None,
        }
    }
}
