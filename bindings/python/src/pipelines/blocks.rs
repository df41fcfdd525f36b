//! The operators that Python has only in pipelines, or has there in another form.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arenaphy::nn::{Model, Options};
use arenaphy::ops::bits::{Pack, Unpack};
use arenaphy::ops::channelize::Channelize;
use arenaphy::ops::convert::Convert;
use arenaphy::ops::correlate::Correlate;
use arenaphy::ops::crc::{AppendCrc, CheckCrc, Crc};
use arenaphy::ops::demap::Map;
use arenaphy::ops::equalize::{Detector, Equalize, Noise};
use arenaphy::ops::estimate::{LeastSquares, Pilot};
use arenaphy::ops::fft::{Fft, Scaling};
use arenaphy::ops::fir::Fir;
use arenaphy::ops::ldpc::{BaseGraph, Code, Decoder, Encoder};
use arenaphy::ops::rate_match::RateMatch;
use arenaphy::ops::resample::Resample;
use arenaphy::ops::scramble::Scramble;
use arenaphy::ops::spectrogram::Spectrogram;
use arenaphy::ops::viterbi::Viterbi;
use arenaphy::ops::window::Window;
use arenaphy::pipeline::{AnyTensor, DType, Operator, Planner};
use arenaphy::{Complex32, Error, Result, SampleFormat};
use serde::Deserialize;

use crate::settings::parse;

/// Most take one tensor of rows, `[batch, len]`, and get their sizes from it.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Block {
    Convert,
    Fft {
        rows: usize,
        columns: usize,
        inverse: bool,
        unitary: bool,
    },
    Fir {
        taps: Vec<[f32; 2]>,
        decimation: usize,
    },
    Correlate {
        template: Vec<[f32; 2]>,
    },
    Resample {
        from_hz: f64,
        to_hz: f64,
        offset_hz: f64,
    },
    Channelize {
        channels: usize,
        taps: Option<Vec<f32>>,
        oversampling: usize,
    },
    Spectrogram {
        len: usize,
        hop: usize,
        window: String,
        decibels: bool,
    },
    LeastSquares {
        pilots: Vec<(usize, usize, usize, [f32; 2])>,
        symbols: Option<Vec<usize>>,
    },
    EqualizeSymbols {
        size: [usize; 4],
        detector: Detector,
        noise: usize,
    },
    Map(String),
    Pack,
    Unpack(usize),
    Scramble(u32),
    Crc {
        name: String,
        append: bool,
    },
    LdpcEncode(Graph),
    LdpcDecode {
        code: Graph,
        iterations: usize,
    },
    RateMatch {
        code: Graph,
        sent: Option<usize>,
        message_bits: Option<usize>,
        interleaving: usize,
        rv: u8,
    },
    Viterbi {
        terminated: bool,
    },
    /// The inputs are in the order of `names`.
    Model {
        path: PathBuf,
        precision: String,
        names: Vec<String>,
    },
}

/// A base graph's number, and a lifting size.
#[derive(Deserialize)]
pub(super) struct Graph(u8, usize);

impl Graph {
    fn code(&self) -> Result<Code> {
        match self.0 {
            1 => Code::new(BaseGraph::One, self.1),
            2 => Code::new(BaseGraph::Two, self.1),
            other => Err(Error::Invalid(format!("graph is {other}: use 1 or 2"))),
        }
    }
}

fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
        Error::Invalid(format!("there is no {what} {name:?}: use one of {names}"))
    })
}

fn complex(parts: &[[f32; 2]]) -> Vec<Complex32> {
    parts.iter().map(|&[re, im]| Complex32::new(re, im)).collect()
}

impl Block {
    pub(super) fn add(self, planner: &mut Planner, inputs: &[AnyTensor]) -> Result<Vec<AnyTensor>> {
        let first = super::find(inputs, 0)?;
        let len = first.shape().last().copied().unwrap_or(1);
        let batch = first.values() / len;
        match self {
            Self::Convert => {
                let (format, dtype) = match first.dtype() {
                    DType::I16 => (SampleFormat::Ci16, DType::Ci16),
                    DType::I8 => (SampleFormat::Ci8, DType::Ci8),
                    DType::U8 => (SampleFormat::Cu8, DType::Cu8),
                    _ => {
                        return planner
                            .add_any(&Convert::new(SampleFormat::Cf32, len, batch), inputs);
                    }
                };
                let stored = first.reinterpret(dtype)?;
                let antennas = stored.shape().last().copied().unwrap_or(1);
                planner
                    .add_any(&Convert::new(format, antennas, stored.values() / antennas), &[stored])
            }
            Self::Fft { rows, columns, inverse, unitary } => {
                let batch = first.values() / rows.saturating_mul(columns).max(1);
                let scaling = if unitary { Scaling::Unitary } else { Scaling::Inverse };
                let job = Fft::new_2d(rows, columns).with_batch(batch).with_scaling(scaling);
                planner.add_any(&if inverse { job.inverse() } else { job }, inputs)
            }
            Self::Fir { taps, decimation }
                if first.dtype() == DType::F32 && taps.iter().all(|tap| tap[1] == 0.0) =>
            {
                let job = Fir::<f32>::new(&Vec::from_iter(taps.iter().map(|tap| tap[0])), len);
                planner.add_any(&job.with_decimation(decimation).with_batch(batch), inputs)
            }
            Self::Fir { taps, decimation } => planner.add_any(
                &Fir::complex(&complex(&taps), len).with_decimation(decimation).with_batch(batch),
                inputs,
            ),
            Self::Correlate { template } => {
                planner.add_any(&Correlate::new(&complex(&template), len).with_batch(batch), inputs)
            }
            Self::Resample { from_hz, to_hz, offset_hz } => planner
                .add_any(&Resample::new(from_hz, to_hz, len, batch).with_offset(offset_hz), inputs),
            Self::Channelize { channels, taps, oversampling } => {
                let job = Channelize::new(channels, len).with_oversampling(oversampling);
                planner.add_any(&taps.iter().fold(job, |job, taps| job.with_taps(taps)), inputs)
            }
            Self::Spectrogram { len: frame, hop, window, decibels } => {
                use Window::{Blackman, BlackmanHarris, Hamming, Hann, Rectangular};
                let windows = [
                    ("rectangular", Rectangular),
                    ("hann", Hann),
                    ("hamming", Hamming),
                    ("blackman", Blackman),
                    ("blackmanharris", BlackmanHarris),
                ];
                let job = Spectrogram::new(frame, len).with_hop(hop).with_batch(batch);
                let job = job.with_window(choose("window", &window, &windows)?);
                planner.add_any(&if decibels { job.in_decibels() } else { job }, inputs)
            }
            Self::LeastSquares { pilots, symbols } => {
                let wrong = |_| Error::Invalid(format!("{first} is not (antennas, symbols, bins)"));
                let pilot = |(symbol, bin, stream, [re, im]): (_, _, _, [f32; 2])| Pilot {
                    symbol,
                    bin,
                    stream,
                    value: Complex32::new(re, im),
                };
                let job = LeastSquares::new(
                    first.shape().try_into().map_err(wrong)?,
                    pilots.into_iter().map(pilot),
                );
                planner.add_any(&symbols.into_iter().fold(job, LeastSquares::at_symbols), inputs)
            }
            Self::EqualizeSymbols {
                size: [symbols, batch, antennas, streams],
                detector,
                noise,
            } => {
                let noise = [Noise::Shared, Noise::PerItem, Noise::Covariance][noise];
                let job = Equalize::new(batch, antennas, streams)
                    .with_detector(detector)
                    .with_noise(noise);
                planner.add_any(&job.with_symbols(symbols), inputs)
            }
            Self::Map(modulation) => planner.add_any(&Map::new(parse(&modulation)?, batch), inputs),
            Self::Pack => planner.add_any(&Pack::new(len).with_batch(batch), inputs),
            Self::Unpack(bits) => planner.add_any(&Unpack::new(bits).with_batch(batch), inputs),
            Self::Scramble(c_init) if first.dtype() == DType::I8 => {
                planner.add_any(&Scramble::llrs(c_init, len).with_batch(batch), inputs)
            }
            Self::Scramble(c_init) => {
                planner.add_any(&Scramble::bits(c_init, len).with_batch(batch), inputs)
            }
            Self::Crc { name, append } => {
                let crc = choose(
                    "CRC",
                    &name,
                    &[("24a", Crc::A24), ("24b", Crc::B24), ("16", Crc::C16)],
                )?;
                match append {
                    true => planner.add_any(&AppendCrc::new(crc, len).with_batch(batch), inputs),
                    false => planner.add_any(&CheckCrc::new(crc, len).with_batch(batch), inputs),
                }
            }
            Self::LdpcEncode(graph) => {
                planner.add_any(&Encoder::new(graph.code()?).with_batch(batch), inputs)
            }
            Self::LdpcDecode { code, iterations } => planner.add_any(
                &Decoder::new(code.code()?, len).with_batch(batch).with_iterations(iterations),
                inputs,
            ),
            Self::RateMatch { code, sent, message_bits, interleaving, rv } => {
                let job = RateMatch::new(code.code()?, sent.unwrap_or(len)).with_batch(batch);
                let job = message_bits.into_iter().fold(job, RateMatch::with_message_bits);
                let job = job.with_interleaving(interleaving).with_redundancy_version(rv);
                if sent.is_some() {
                    planner.add_any(&job, inputs)
                } else {
                    planner.add_any(&job.recovery(), inputs)
                }
            }
            Self::Viterbi { terminated } => {
                let job = Viterbi::new(batch, len / 2);
                planner.add_any(&if terminated { job } else { job.unterminated() }, inputs)
            }
            Self::Model { path, precision, names } => {
                let given = BTreeMap::from_iter(
                    names.iter().map(String::as_str).zip(inputs.iter().copied()),
                );
                let options = Options::new().with_precision(parse(&precision)?);
                let options = given
                    .iter()
                    .fold(options, |it, (name, tensor)| it.with_shape(name, tensor.shape()));
                let model = Model::load(path)?;
                let job = model.operator(&options, planner.target())?;
                let operands = job.operands()?;
                let wanted = operands.iter().filter(|operand| !operand.is_output);
                planner.add_any(
                    &job,
                    &Vec::from_iter(wanted.filter_map(|operand| given.get(operand.name).copied())),
                )
            }
        }
    }
}
