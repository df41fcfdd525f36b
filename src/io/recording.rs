//! Telling what kind of recording a file is, and squaring it with what the user said.

use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::dataset::{Dataset, Decoder, Handle, warn_of_partial_sample};
use super::{ANTENNAS_MAX, npy, sigmf, wav};
use crate::Config;
use crate::error::{Error, Result, ensure, invalid};
use crate::sample::{Input, SampleFormat};

/// What the flags and the config say about the input.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Hints {
    pub format: Option<SampleFormat>,
    pub antennas: Option<usize>,
    pub sample_rate: Option<f64>,
}

/// An open recording, of which no sample has been read.
pub(crate) struct Recording {
    dataset: Dataset,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    paths: Vec<PathBuf>,
}

impl Recording {
    /// Opens a SigMF, NPY, WAV or raw file; `-` is standard input.
    pub(crate) fn open(path: &Path, hints: Hints) -> Result<Self> {
        let mut paths = vec![];
        let mut dataset = match sigmf::metadata_path(path) {
            Some(metadata) => {
                let dataset = sigmf::open_pair(&metadata, path)?;
                paths.push(metadata);
                dataset
            }
            None => open_single(path, hints)?,
        };
        paths.push(match path.to_str() {
            Some("-") => "/dev/stdin".into(),
            _ => dataset.handle.path.clone(),
        });
        reconcile(&mut dataset, hints).map_err(|error| invalid!("{}: {error}", path.display()))?;
        let spare = dataset.stored_bytes().unwrap_or(0) % dataset.stored_stride() as u64;
        if spare > 0 && dataset.planar.is_none() {
            warn_of_partial_sample(&dataset.handle.path, spare);
        }
        if dataset.samples() == Some(0) {
            log::warn!("{} holds no samples", dataset.handle.path.display());
        }
        Ok(Self { dataset, paths })
    }

    /// Opens a recording for `config`, and completes the config's `[input]` from it.
    pub(crate) fn open_for(path: &Path, config: &mut Config) -> Result<Self> {
        let table = &mut config.input;
        let hints = Hints {
            format: table.format,
            antennas: table.antennas,
            sample_rate: table.sample_rate,
        };
        let recording = Self::open(path, hints)?;
        let Input { format, antennas, sample_rate } = recording.input();
        (table.format, table.antennas, table.sample_rate) =
            (Some(format), Some(antennas), sample_rate);
        Ok(recording)
    }

    /// The stream that reading delivers.
    pub(crate) fn input(&self) -> Input {
        let Dataset { encoding, sample_rate, .. } = self.dataset;
        Input { format: encoding.format(), antennas: self.dataset.antennas(), sample_rate }
    }

    /// The bytes that reading delivers; `None` for a pipe.
    #[cfg(feature = "cli")]
    pub(crate) fn bytes(&self) -> Option<u64> {
        Some(self.dataset.samples()? * self.input().stride() as u64)
    }

    /// The files that are read, which no output may replace.
    #[cfg(feature = "cli")]
    pub(crate) fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Starts reading ahead on another thread.
    #[cfg(feature = "cli")]
    pub(crate) fn start(self) -> super::Reader {
        super::Reader::start(self.into_decoder())
    }

    pub(crate) fn into_decoder(self) -> Decoder {
        Decoder::new(self.dataset)
    }
}

/// Enough to tell WAV (`RIFF`, a size, `WAVE`) and NPY from raw samples.
const MAGIC_BYTES: u64 = 12;

fn open_single(path: &Path, hints: Hints) -> Result<Dataset> {
    let mut handle = Handle::open(path)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let raw_format = hints.format.or(format_of_extension(&extension));
    let mut magic = vec![];
    // Looking into a pipe waits for its writer, so one that is known to be raw is left alone.
    if handle.len.is_some() || raw_format.is_none() {
        let peek = (&handle.file).take(MAGIC_BYTES).read_to_end(&mut magic);
        peek.map_err(Error::io(&handle.path))?;
    }
    if magic.starts_with(b"\x93NUMPY") {
        return npy::open(handle, &magic, hints);
    }
    if matches!(magic.get(..4), Some(b"RIFF" | b"RF64")) && magic.ends_with(b"WAVE") {
        return wav::open(handle);
    }
    let mut tar_magic = [0; 5];
    if handle.file.read_exact_at(&mut tar_magic, 257).is_ok() && &tar_magic == b"ustar" {
        handle.file.rewind().map_err(Error::io(path))?;
        return sigmf::open_archive(handle);
    }
    match extension.as_str() {
        "npy" | "wav" | "sigmf" => {
            return Err(
                handle.invalid(format!("the header of a .{extension} file is missing or damaged"))
            );
        }
        "gz" | "xz" | "zst" | "bz2" | "zip" | "tgz" | "npz" => {
            return Err(handle.invalid("the file is compressed: unpack it first"));
        }
        _ => {}
    }
    let Some(format) = raw_format else {
        return Err(handle.invalid(
            "raw samples do not say what they are: give --format cf32, ci16, ci8 or cu8 (or \
             `format` under [input]), with --antennas and --sample-rate as needed",
        ));
    };
    let extent = handle.extent(0, None);
    let peeked = if handle.len.is_none() { magic } else { vec![] };
    Ok(Dataset { peeked, ..Dataset::new(handle, format.into(), extent) })
}

fn format_of_extension(extension: &str) -> Option<SampleFormat> {
    match extension {
        "cf32" | "fc32" | "cfile" => Some(SampleFormat::Cf32),
        "ci16" | "cs16" | "sc16" => Some(SampleFormat::Ci16),
        "ci8" | "cs8" | "sc8" => Some(SampleFormat::Ci8),
        "cu8" => Some(SampleFormat::Cu8),
        _ => None,
    }
}

/// Fills in what the file leaves open, and refuses what it contradicts.
fn reconcile(dataset: &mut Dataset, hints: Hints) -> Result<()> {
    const FIX: &str = "correct or remove the flag, or the key under [input]";
    let format = dataset.encoding.format();
    if let Some(given) = hints.format {
        ensure!(
            given == format,
            "its sample format is {format}, but format {given} was given: {FIX}"
        );
    }
    if let (Some(has), Some(given)) = (dataset.antennas, hints.antennas) {
        ensure!(has == given, "it has {has} antennas, but {given} antennas were given: {FIX}");
    }
    if let (Some(has), Some(given)) = (dataset.sample_rate, hints.sample_rate) {
        ensure!(
            (has - given).abs() <= 1e-6 * has,
            "its sample rate is {has} Hz, but a sample rate of {given} Hz was given: {FIX}"
        );
    }
    dataset.antennas = dataset.antennas.or(hints.antennas);
    dataset.sample_rate = dataset.sample_rate.or(hints.sample_rate);
    let antennas = dataset.antennas();
    ensure!(
        (1..=ANTENNAS_MAX).contains(&antennas),
        "{antennas} antennas: the limit is 1 to {ANTENNAS_MAX}"
    );
    if let Some(rate) = dataset.sample_rate {
        ensure!(
            rate.is_finite() && rate > 0.0,
            "the sample rate is {rate} Hz: it must be positive"
        );
    }
    Ok(())
}
