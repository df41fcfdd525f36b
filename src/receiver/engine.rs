//! The only place that knows every waveform.

use super::Event;
use crate::config::{Config, Waveform};
use crate::error::{Result, invalid};
use crate::pipeline::{Pipeline, Stream};
use crate::{Plan, Target, nr, ofdm};

/// A waveform's handles, waiting for their pipeline.
pub(super) enum Layout {
    Ofdm(Box<ofdm::Layout>),
    Nr(Box<nr::Layout>),
}

pub(super) enum Engine {
    Ofdm(Box<ofdm::BurstStream>),
    Nr(Box<nr::SlotStream>),
}

impl Layout {
    pub(super) fn plan(config: &Config, target: &Target) -> Result<(Plan, Self)> {
        let setup = config.setup()?;
        match config.waveform()? {
            Waveform::Ofdm(ofdm) => {
                ofdm::plan(ofdm, &setup, target).map(|(plan, it)| (plan, Self::Ofdm(it.into())))
            }

            Waveform::Nr(nr) => {
                nr::plan(nr, &setup, target).map(|(plan, it)| (plan, Self::Nr(it.into())))
            }

            Waveform::Wifi(_wifi) => Err(invalid!("[wifi] is not built yet")),
        }
    }

    pub(super) fn start(self, pipeline: Pipeline) -> Engine {
        match self {
            Self::Ofdm(layout) => Engine::Ofdm(layout.start(pipeline).into()),
            Self::Nr(layout) => Engine::Nr(layout.start(pipeline).into()),
        }
    }
}

impl Engine {
    /// Takes over `new` if the plan, which was made for `planned`, covers it.
    pub(super) fn reconfigure(&mut self, new: Waveform<'_>, planned: Waveform<'_>) -> bool {
        match (new, planned) {
            (Waveform::Ofdm(new), Waveform::Ofdm(planned)) => new == planned,
            _ => false,
        }
    }

    /// The slots that gaps have touched, if the waveform has slots.
    #[cfg(feature = "daemon")]
    pub(super) fn slots_lost(&self) -> Option<u64> {
        None
    }

    pub(super) fn stream(&self) -> &dyn Stream {
        match self {
            Self::Ofdm(stream) => &**stream,
            Self::Nr(stream) => &**stream,
        }
    }

    pub(super) fn stream_mut(&mut self) -> &mut dyn Stream {
        match self {
            Self::Ofdm(stream) => &mut **stream,
            Self::Nr(stream) => &mut **stream,
        }
    }

    pub(super) fn current(&self) -> Event<'_> {
        match self {
            Self::Ofdm(stream) => Event::Burst(stream.current()),
            Self::Nr(stream) => Event::Block(stream.current()),
        }
    }
}
