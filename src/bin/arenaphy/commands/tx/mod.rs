//! `arenaphy tx`.

mod nr;
mod ofdm;
mod wifi;

use std::fmt;
use std::path::PathBuf;

use arenaphy::io::{OutputFile, SigmfWriter};
use arenaphy::memory::{ByteSize, Known};
use arenaphy::sim::{Air, Ends};
use arenaphy::stream::Input;
use arenaphy::{Config, Device, SampleFormat, Target};
use clap::{Args, FromArgMatches};
use num_complex::Complex32;
use serde::Serialize;

use super::channel::ChannelOptions;
use super::output::Output;
use super::shared::{Shared, count, refuse_clash};
use crate::error::{Result, ensure};

/// The recording's level below full scale, which leaves room for OFDM's peaks and for fading.
const RMS: f32 = 0.1;
/// The samples that go through the channel at a time.
const BLOCK: usize = 8192;

#[derive(Args)]
pub(super) struct Arguments {
    /// The receiver's TOML file
    config: PathBuf,
    /// The recording to write
    #[arg(long, value_name = "FILE.sigmf-meta")]
    out: PathBuf,
    /// How many slots, frames or bursts
    #[arg(long, visible_aliases = ["slots", "frames", "bursts"], value_name = "N", default_value_t = 4)]
    #[arg(value_parser = count(u32::MAX as usize))]
    units: usize,
    /// The power of one stream at one antenna, over the noise in the same band
    #[arg(long, value_name = "DB", default_value_t = 30.0, allow_negative_numbers = true)]
    snr: f32,
    /// Receive antennas [default: the config's, or one for each stream]
    #[arg(long, value_name = "N", value_parser = count(64))]
    antennas: Option<usize>,
    /// The carrier's offset
    #[arg(long, value_name = "HZ", default_value_t = 0.0, allow_negative_numbers = true)]
    cfo: f64,
    /// cf32, ci16, ci8 or cu8 [default: the config's, or cf32]
    #[arg(long)]
    format: Option<SampleFormat>,
    /// The same seed gives the same recording
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Also write the payloads that were sent, as `rx --out` would
    #[arg(long, value_name = "FILE")]
    payloads: Option<PathBuf>,
    /// Send these 5G grants, one JSON object a line, in place of the config's
    #[arg(long, value_name = "FILE.jsonl")]
    grants: Option<PathBuf>,
    #[command(flatten)]
    channel: ChannelOptions,
    #[command(flatten)]
    wifi: wifi::Options,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<()> {
    let mut config = Config::load(&arguments.config)?;
    config.input.antennas = arguments.antennas.or(config.input.antennas);
    config.input.format = arguments.format.or(config.input.format);
    config.stream_input()?;
    ensure!(arguments.snr >= -100.0, "--snr is {}: use -100 dB or more", arguments.snr);
    ensure!(arguments.grants.is_none() || config.nr.is_some(), "--grants needs an [nr] config");
    let recording = ["sigmf-meta", "sigmf-data"].map(|kind| arguments.out.with_extension(kind));
    refuse_clash(
        recording.iter().chain(&arguments.payloads),
        config
            .files(&arguments.config)
            .iter()
            .chain(&arguments.grants)
            .chain(&arguments.channel.file()),
    )?;
    ensure!(
        config.wifi.is_some() || arguments.wifi == wifi::Options::default(),
        "--rate, --mcs, --short-gi, --bytes, --ampdu and --gap need a [wifi] config"
    );
    let mut output = Output::beside(recording.iter().chain(&arguments.payloads), shared.json)?;
    let written = send(&config, arguments, shared)?;
    output.print(&written)?;
    output.flush()
}

/// What is to be sent, and the memory that sending it may take.
struct Transmission<'a> {
    config: &'a Config,
    arguments: &'a Arguments,
    device: Device,
    target: Target,
}

fn send(config: &Config, arguments: &Arguments, shared: &Shared) -> Result<Written> {
    let device = shared.cpu()?.with_threads(1);
    let job =
        Transmission { config, arguments, target: shared.target_for(config, &device)?, device };
    job.target.check()?;
    let name = config.waveform()?.name();
    match config {
        Config { ofdm: Some(waveform), .. } => ofdm::send(waveform, &job),
        Config { nr: Some(waveform), .. } => nr::send(waveform, &job),
        Config { wifi: Some(waveform), .. } => wifi::send(waveform, job),
        _ => Err(crate::error::invalid!(
            "[{name}] has nothing to send: give an [ofdm], [nr] or [wifi] config"
        )),
    }
}

/// Writes a recording of this many frames, slots or bursts, as the command does by default.
pub(super) fn record(
    config: &Config,
    out: &std::path::Path,
    units: usize,
    shared: &Shared,
) -> Result<()> {
    let command = Arguments::augment_args(clap::Command::new("tx"));
    let matches = command.get_matches_from(["tx", "unread.toml", "--out", "unset"]);
    let defaults = Arguments::from_arg_matches(&matches).expect("these are its own arguments");
    send(config, &Arguments { out: out.into(), units, ..defaults }, shared).map(drop)
}

/// What a waveform says of its signal.
struct Signal {
    transmitters: usize,
    sample_rate: f64,
    /// The share of the sampled band that the signal fills.
    occupancy: f32,
    /// The most samples that go to the recorder in one call.
    samples_at_once: usize,
    /// The most that the waveform holds while it makes them, in values for each transmitter.
    working_values: usize,
}

impl Signal {
    /// What the waveform and the recorder take from the heap together.
    fn heap_bytes(&self, antennas: usize) -> ByteSize {
        // The channel queues what is sent, and what is received may be copied once into a grid.
        let recording = self.samples_at_once * (2 * self.transmitters + 2 * antennas);
        let values = recording + self.working_values * self.transmitters;
        ByteSize((values * size_of::<Complex32>()) as u64)
    }
}

/// Takes a waveform's samples, each transmitter at unit power, through the channel to the file.
struct Recorder {
    air: Air,
    gain: f32,
    recording: SigmfWriter,
    payloads: Option<OutputFile>,
    written: Written,
}

impl Recorder {
    fn create(job: &Transmission<'_>, signal: &Signal) -> Result<Self> {
        Self::create_at(job, signal, signal.sample_rate)
    }

    /// For a recording that stores `stored_rate` values a second, such as a resource grid.
    fn create_at(job: &Transmission<'_>, signal: &Signal, stored_rate: f64) -> Result<Self> {
        let Transmission { config, arguments, .. } = *job;
        let Signal { transmitters, sample_rate, occupancy, .. } = *signal;
        let Arguments { seed, snr, cfo, .. } = *arguments;
        let model = arguments.channel.model();
        let antennas = config.input.antennas.unwrap_or(transmitters);
        ensure!(antennas <= 64, "input.antennas is {antennas}: use at most 64");
        ensure!(cfo.abs() <= sample_rate / 2.0, "--cfo is {cfo}: use at most half the sample rate");
        let offset = config.input.offset_hz.unwrap_or(0.0);
        ensure!(offset.abs() <= sample_rate / 2.0, "input.offset_hz is outside the sampled band");
        let snr_db = snr + 10.0 * occupancy.log10();
        let format = config.input.format.unwrap_or_default();
        let input = Input { format, antennas, sample_rate: Some(stored_rate) };
        let description =
            format!("Made by arenaphy tx: {} channel, SNR {snr} dB, seed {seed}", model.channel);
        let ends = Ends { antennas, transmitters, sample_rate };
        let heap_bytes = signal.heap_bytes(antennas);
        let target = job.target.clone().with_item("transmitter", heap_bytes, Known::Bounded);
        Air::plan(&model, ends, BLOCK, &target)?.check()?;
        Ok(Self {
            air: Air::bind(&model, ends, BLOCK, seed, &job.device)?
                .with_snr_db(snr_db)
                .with_frequency_offset((cfo + offset) / sample_rate),
            gain: RMS / (transmitters as f32 + 10_f32.powf(-snr_db / 10.0)).sqrt(),
            recording: SigmfWriter::create(&arguments.out, input, &description)?,
            payloads: arguments.payloads.as_deref().map(OutputFile::create).transpose()?,
            written: Written { samples: 0, antennas, sample_rate: stored_rate, format },
        })
    }

    /// Sends `[transmitter][sample]`.
    fn send(&mut self, samples: &[Complex32]) -> Result<()> {
        let received = self.air.pass(samples, true)?;
        self.store(received)
    }

    /// The same for a whole slot, storing what `radio` makes of `[sample][antenna]`.
    fn send_through(
        &mut self,
        samples: &[Complex32],
        radio: impl FnOnce(Vec<Complex32>) -> Vec<Complex32>,
    ) -> Result<()> {
        let received = radio(self.air.pass(samples, false)?);
        self.store(received)
    }

    fn store(&mut self, mut received: Vec<Complex32>) -> Result<()> {
        received.iter_mut().for_each(|sample| *sample *= self.gain);
        self.written.samples += (received.len() / self.written.antennas) as u64;
        self.recording.append(&received)
    }

    fn note_payload(&mut self, payload: &[u8]) -> Result<()> {
        self.payloads.as_mut().map_or(Ok(()), |file| file.write(payload))
    }

    fn finish(mut self) -> Result<Written> {
        self.send_through(&[], |received| received)?;
        OutputFile::finish_all(self.recording.close().into_iter().chain(self.payloads))?;
        Ok(self.written)
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "recording")]
struct Written {
    samples: u64,
    antennas: usize,
    sample_rate: f64,
    format: SampleFormat,
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { samples, antennas, sample_rate, format } = self;
        write!(f, "wrote {samples} {format} samples of {antennas} antenna(s) at {sample_rate} Hz")
    }
}
