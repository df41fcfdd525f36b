//! A receiver's description: `receiver.toml`, or the same built in Rust.

pub mod serve;
mod tables;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::str::FromStr;

use serde::Deserialize;

pub use self::tables::{DetectorTable, InputTable, MemoryTable, OutputTable, RuntimeTable};
use crate::error::{Error, Result, ensure, invalid};
use crate::ops::equalize::Detector;
use crate::pipeline::LANES_MAX;
use crate::sample::Input;
use crate::stream::Setup;
use crate::target::THREADS_MAX;
use crate::{nr, ofdm, text, wifi};

/// One waveform, and the tables that all waveforms share.
///
/// Read one with [`load`](Self::load) or `parse`, or start from a waveform with `Config::from`.
/// Values are checked when it is planned.
///
/// ```
/// use arenaphy::{Config, wifi};
///
/// let typed: Config = "[wifi]\nbandwidth_mhz = 10".parse()?;
/// let mut waveform = wifi::Config::default();
/// waveform.bandwidth_mhz = 10;
/// assert_eq!(Config::from(waveform), typed);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// MIMO-OFDM bursts.
    pub ofdm: Option<ofdm::Config>,
    /// The 5G uplink.
    pub nr: Option<nr::Config>,
    /// Wi-Fi.
    pub wifi: Option<wifi::Config>,
    /// A model over windows of samples.
    #[cfg(feature = "nn")]
    pub classifier: Option<crate::nn::Classifier>,
    /// The samples.
    pub input: InputTable,
    /// The budget.
    pub memory: MemoryTable,
    /// How streams are separated.
    pub detector: DetectorTable,
    /// Optional results, which cost memory.
    pub output: OutputTable,
    /// How work is scheduled.
    pub runtime: RuntimeTable,
    /// What `arenaphy serve` reads and writes.
    pub serve: Option<serve::Serve>,
}

/// The one waveform of a config.
#[derive(Clone, Copy)]
pub enum Waveform<'a> {
    /// `[ofdm]`.
    Ofdm(&'a ofdm::Config),
    /// `[nr]`.
    Nr(&'a nr::Config),
    /// `[wifi]`.
    Wifi(&'a wifi::Config),
    /// `[classifier]`.
    #[cfg(feature = "nn")]
    Classifier(&'a crate::nn::Classifier),
}

impl Config {
    /// Reads a TOML file of at most 1 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let config = Self::parse(&text::read_file(path)?, &path.display().to_string());
        #[cfg(feature = "nn")]
        let config = config.map(|config| config.with_models_in(path.parent().unwrap_or(path)));
        config
    }

    /// Has the relative paths of models start at `folder`.
    #[cfg(feature = "nn")]
    fn with_models_in(mut self, folder: &Path) -> Self {
        let in_nr = self.nr.iter_mut().flat_map(|nr| &mut nr.model).map(|model| &mut model.path);
        for path in in_nr.chain(self.classifier.iter_mut().map(|classifier| &mut classifier.path)) {
            *path = folder.join(&path);
        }
        self
    }

    /// `origin`, which this config was read from, and the models that it names.
    pub fn files(&self, origin: &Path) -> Vec<std::path::PathBuf> {
        let files = std::iter::once(origin);
        #[cfg(feature = "nn")]
        let files = files
            .chain(self.nr.iter().flat_map(|nr| &nr.model).map(|model| &*model.path))
            .chain(self.classifier.iter().map(|classifier| &*classifier.path));
        files.map(Into::into).collect()
    }

    fn parse(text: &str, origin: &str) -> Result<Self> {
        let config: Self = text::parse_toml(text, origin)?;
        config.waveform().map_err(|error| invalid!("{origin}: {error}"))?;
        Ok(config)
    }

    /// Its waveform, or an error unless it has exactly one.
    pub fn waveform(&self) -> Result<Waveform<'_>> {
        #[cfg(feature = "nn")]
        if let Some(classifier) = &self.classifier {
            let is_alone = self.ofdm.is_none() && self.nr.is_none() && self.wifi.is_none();
            ensure!(is_alone, "[classifier] takes the place of a waveform: keep one of the two");
            return Ok(Waveform::Classifier(classifier));
        }
        match (&self.ofdm, &self.nr, &self.wifi) {
            (Some(ofdm), None, None) => Ok(Waveform::Ofdm(ofdm)),
            (None, Some(nr), None) => Ok(Waveform::Nr(nr)),
            (None, None, Some(wifi)) => Ok(Waveform::Wifi(wifi)),
            (None, None, None) => Err(invalid!("no waveform: add an [ofdm], [nr] or [wifi] table")),
            _ => Err(invalid!("more than one waveform: keep one of [ofdm], [nr] and [wifi]")),
        }
    }

    /// The antennas given, or else the fewest that can separate the waveform's streams.
    pub fn antennas(&self) -> usize {
        self.input.antennas.unwrap_or_else(|| match self.waveform() {
            Ok(Waveform::Ofdm(ofdm)) => ofdm.streams.max(1),
            Ok(Waveform::Nr(nr)) => nr::fewest_antennas(nr),
            _ => 1,
        })
    }

    /// The stream that it takes, or the first mistake in the tables that all waveforms share.
    pub fn stream_input(&self) -> Result<Input> {
        Ok(self.setup()?.input)
    }

    /// What the shared tables say to a waveform.
    pub(crate) fn setup(&self) -> Result<Setup> {
        let (antennas, sample_rate) = (self.antennas(), self.input.sample_rate);
        ensure!(antennas > 0, "input.antennas is 0: use at least 1");
        if let Some(rate) = sample_rate {
            ensure!((1.0..=1e12).contains(&rate), "input.sample_rate is {rate}: give it in hertz");
        }
        let in_flight = self.runtime.in_flight;
        ensure!(
            (1..=LANES_MAX).contains(&in_flight),
            "runtime.in_flight is {in_flight}: use 1 to {LANES_MAX}"
        );
        let threads = self.runtime.threads.unwrap_or(1);
        ensure!(
            (1..=THREADS_MAX).contains(&threads),
            "runtime.threads is {threads}: use 1 to {THREADS_MAX}"
        );
        let OutputTable { symbols, llrs, channels } = self.output;
        let input = Input { format: self.input.format.unwrap_or_default(), antennas, sample_rate };
        let (kind, search) = (self.detector.kind, self.detector.search()?);
        let detector = if kind.is_linear() { kind } else { Detector::Mmse };
        Ok(Setup { input, detector, search, in_flight, symbols, llrs, channels })
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, "config")
    }
}

impl From<ofdm::Config> for Config {
    fn from(ofdm: ofdm::Config) -> Self {
        Self { ofdm: Some(ofdm), ..Self::default() }
    }
}

impl From<nr::Config> for Config {
    fn from(nr: nr::Config) -> Self {
        Self { nr: Some(nr), ..Self::default() }
    }
}

impl From<wifi::Config> for Config {
    fn from(wifi: wifi::Config) -> Self {
        Self { wifi: Some(wifi), ..Self::default() }
    }
}

#[cfg(feature = "nn")]
impl From<crate::nn::Classifier> for Config {
    fn from(classifier: crate::nn::Classifier) -> Self {
        Self { classifier: Some(classifier), ..Self::default() }
    }
}
