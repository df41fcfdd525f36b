//! Everything that maps arrays to arrays: operators, channel draws and models.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::PathBuf;

use arenaphy::nn::{Model, Options, Port};
use arenaphy::ops::channel::{Covariance, MeanPower, Pattern, Precode, RaySum, Response};
use arenaphy::ops::demap::{Demap, Method};
use arenaphy::ops::equalize::{Detector, Equalize, Noise};
use arenaphy::ops::fft::{Fft, Scaling};
use arenaphy::ops::ldpc::{BaseGraph, Code, Decoder, Encoder, Outcome};
use arenaphy::ops::matmul::Matmul;
use arenaphy::ops::ofdm::Ofdm;
use arenaphy::ops::search::{Detect, Search};
use arenaphy::ops::{Element, Input, Lent, Operand, Operator, Output, Tiled};
use arenaphy::sim::Channels;
use arenaphy::{Complex32, Device, Error, Result};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::settings::{self, Fading, Place, parse};
use crate::{Answer, Arguments, Handle, released};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Job {
    Equalize {
        size: [usize; 3],
        detector: Detector,
        noise: usize,
        sinr: bool,
    },
    Detect {
        size: [usize; 3],
        detector: Detector,
        noise: usize,
        modulation: String,
        k: usize,
        iterations: usize,
        damping: f32,
        exact: bool,
    },
    Demap {
        symbols: usize,
        modulation: String,
        exact: bool,
    },
    Matmul {
        left: Vec<usize>,
        right: Vec<usize>,
    },
    Ofdm {
        batch: usize,
        fft_size: usize,
        prefixes: Vec<usize>,
        bins: Vec<i32>,
        modulate: bool,
    },
    Response {
        gains: [usize; 6],
        bins: usize,
        normalize: bool,
    },
    Precode {
        size: [usize; 3],
        regularization: f32,
    },
    Covariance {
        size: [usize; 3],
        noise: Option<f32>,
    },
    MeanPower {
        shape: Vec<usize>,
        axes: Vec<usize>,
    },
    RaySum {
        size: [usize; 3],
        antennas: [usize; 2],
        sectors: [bool; 2],
        subclusters: bool,
    },
    Fft {
        size: [usize; 3],
        inverse: bool,
        unitary: bool,
    },
    Ldpc {
        graph: u8,
        lifting: usize,
        batch: usize,
        llrs: Option<usize>,
        iterations: usize,
    },
    Channels {
        channel: Fading,
        size: [usize; 4],
        sample_rate: f64,
    },
    Model {
        path: PathBuf,
        precision: String,
        shapes: BTreeMap<String, Vec<usize>>,
    },
}

#[derive(Deserialize)]
struct Settings {
    job: Job,
    place: Place,
    /// Whether the arrays are in the host's memory and stream through a tile.
    tiled: bool,
}

#[derive(Serialize)]
struct Array {
    name: String,
    shape: Vec<usize>,
    dtype: &'static str,
    output: bool,
}

/// The address of each array, a CUDA stream, and a seed with a first draw.
type Call = (Vec<usize>, usize, (u64, u64));
type Run = Box<dyn FnMut(&Call) -> Result<()> + Send>;

struct Prepared {
    arrays: Vec<Array>,
    /// Of drawn channels' paths.
    delays: Vec<f64>,
    run: Run,
}

impl Handle for Prepared {
    const NAME: &'static CStr = c"arenaphy.operator";
}

/// Gives the handle, and as JSON its arrays and delays.
pub fn bind(arguments: Arguments<'_, '_>) -> Answer {
    let (settings, py): (Settings, _) = (settings::read(arguments)?, arguments.py());
    let prepared = released(py, || settings.prepare())?;
    let about = json!([prepared.arrays, prepared.delays]).to_string();
    (prepared.wrap(py)?, about).into_py_any(py)
}

pub fn run(arguments: Arguments<'_, '_>) -> Answer {
    let call: Call = arguments.get_item(1)?.extract()?;
    Prepared::with(arguments, |prepared| (prepared.run)(&call))?;
    Ok(arguments.py().None())
}

impl Settings {
    fn prepare(&self) -> Result<Prepared> {
        let device = &self.place.open()?;
        let kind = |noise: usize| [Noise::Shared, Noise::PerItem, Noise::Covariance][noise];
        match self.job {
            Job::Equalize { size: [batch, antennas, streams], detector, noise, sinr } => {
                let job = Equalize::new(batch, antennas, streams)
                    .with_detector(detector)
                    .with_noise(kind(noise));
                if sinr { self.operator(job.sinr(), device) } else { self.operator(job, device) }
            }
            Job::Detect {
                size: [batch, antennas, streams],
                detector,
                noise,
                ref modulation,
                k,
                iterations,
                damping,
                exact,
            } => {
                let search = match detector {
                    Detector::Ml => Search::ml(exact),
                    Detector::Kbest => Search::kbest(k),
                    Detector::Ep => Search::ep(iterations, damping),
                    _ => {
                        return Err(Error::Invalid(format!(
                            "{detector} is linear: use equalize, then demap"
                        )));
                    }
                };
                let job = Detect::new(search, batch, antennas, streams, parse(modulation)?);
                self.operator(job.with_noise(kind(noise)), device)
            }
            Job::Demap { symbols, ref modulation, exact } => {
                let method = if exact { Method::Exact } else { Method::MaxLog };
                self.operator(Demap::new(parse(modulation)?, symbols).with_method(method), device)
            }
            Job::Matmul { ref left, ref right } => self.operator(Matmul::new(left, right)?, device),
            Job::Ofdm { batch, fft_size, ref prefixes, ref bins, modulate } => {
                let job = if modulate {
                    Ofdm::modulator(fft_size, prefixes)
                } else {
                    Ofdm::demodulator(fft_size, prefixes)
                };
                self.operator(job.with_bins(bins.iter().copied()).with_batch(batch), device)
            }
            Job::Response { gains, bins, normalize } => {
                let job = Response::new(gains, bins);
                self.operator(if normalize { job.normalized() } else { job }, device)
            }
            Job::Precode { size: [batch, layers, antennas], regularization } => self.operator(
                Precode::new(batch, layers, antennas).with_regularization(regularization),
                device,
            ),
            Job::Covariance { size: [batch, rows, columns], noise } => match noise {
                Some(noise) => {
                    self.operator(Covariance::of_channels(batch, rows, columns, noise), device)
                }
                None => self.operator(Covariance::of_samples(batch, rows, columns), device),
            },
            Job::MeanPower { ref shape, ref axes } => {
                self.operator(MeanPower::new(shape, axes), device)
            }
            Job::RaySum { size: [links, clusters, times], antennas, sectors, subclusters } => {
                let patterns =
                    sectors.map(|it| if it { Pattern::Sector } else { Pattern::Isotropic });
                let job = RaySum::new(links, clusters, times)
                    .with_receive_array(antennas[0], patterns[0])
                    .with_transmit_array(antennas[1], patterns[1]);
                self.operator(if subclusters { job } else { job.without_subclusters() }, device)
            }
            Job::Fft { size: [batch, rows, columns], inverse, unitary } => {
                let scaling = if unitary { Scaling::Unitary } else { Scaling::Inverse };
                let job = Fft::new_2d(rows, columns).with_batch(batch).with_scaling(scaling);
                Ok(lent(job.bind_lent(device, inverse)?))
            }
            Job::Ldpc { graph, lifting, batch, llrs, iterations } => {
                let code =
                    Code::new(if graph == 1 { BaseGraph::One } else { BaseGraph::Two }, lifting)?;
                llrs.map_or_else(
                    || encoder(code, batch, device),
                    |llrs| decoder(code, [batch, llrs, iterations], device),
                )
            }
            Job::Channels {
                ref channel,
                size: [batch, antennas, transmitters, times],
                sample_rate,
            } => {
                let job = Channels::new(channel.model()?, antennas, transmitters).with_batch(batch);
                channels(job.with_times(times, sample_rate), device)
            }
            Job::Model { ref path, ref precision, ref shapes } => {
                let options = Options::new().precision(parse(precision)?);
                let options = shapes
                    .iter()
                    .fold(options, |options, (name, shape)| options.shape(name, shape));
                self.model(&Model::load(path)?, &options, device)
            }
        }
    }

    fn operator(&self, job: impl Operator, device: &Device) -> Result<Prepared> {
        match self.place.budget()?.filter(|_| self.tiled) {
            Some(budget) => Ok(tiled(job.bind_tiled(device, budget)?, job.operands()?)),
            None => job.bind_lent(device).map(lent),
        }
    }

    fn model(&self, model: &Model, options: &Options, device: &Device) -> Result<Prepared> {
        let target = self
            .place
            .budget()?
            .into_iter()
            .fold(device.target(), |it, budget| it.with_budget(budget));
        let plan = model.plan(options, &target)?;
        let inputs = Vec::from_iter(plan.inputs().map(|port| port.name.clone()));
        let array = |port: &Port, output| Array::new(&port.name, &port.shape, "float32", output);
        let arrays = plan
            .inputs()
            .map(|it| array(it, false))
            .chain(plan.outputs().map(|it| array(it, true)));
        let (arrays, mut bound) = (arrays.collect(), plan.bind(device)?);
        Ok(Prepared::new(arrays, move |(addresses, ..)| {
            for (name, &address) in inputs.iter().zip(addresses) {
                let room = bound.input(name)?;
                // SAFETY: the Python half holds each array, and has checked it.
                room.copy_from_slice(unsafe { borrow(address, room.len()) });
            }
            bound.run()?;
            for ((_, values), &address) in bound.outputs().zip(&addresses[inputs.len()..]) {
                // SAFETY: the same.
                unsafe { borrow_mut(address, values.len()) }.copy_from_slice(values);
            }
            Ok(())
        }))
    }
}

impl Array {
    fn new(name: &str, shape: &[usize], dtype: &'static str, output: bool) -> Self {
        Self { name: name.into(), shape: shape.into(), dtype, output }
    }

    fn of(operand: &Operand) -> Self {
        let dtype = if operand.element == Element::Real { "float32" } else { "complex64" };
        Self::new(operand.name, &operand.shape, dtype, operand.is_output)
    }
}

impl Prepared {
    fn new(arrays: Vec<Array>, run: impl FnMut(&Call) -> Result<()> + Send + 'static) -> Self {
        Self { arrays, delays: Vec::new(), run: Box::new(run) }
    }
}

/// # Safety
/// `address` must hold `len` aligned values that nothing writes during `'a`.
unsafe fn borrow<'a, T>(address: usize, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(address as *const T, len) }
}

/// # Safety
/// `address` must hold `len` aligned values that nothing else uses during `'a`.
unsafe fn borrow_mut<'a, T>(address: usize, len: usize) -> &'a mut [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(address as *mut T, len) }
}

fn lent(mut lent: Lent) -> Prepared {
    let arrays = lent.operands().iter().map(Array::of).collect();
    // SAFETY: the Python half has checked each array, and their library orders the stream's work.
    Prepared::new(arrays, move |(addresses, stream, _)| unsafe { lent.run(addresses, *stream) })
}

fn tiled(mut tiled: Tiled, operands: Vec<Operand>) -> Prepared {
    Prepared::new(operands.iter().map(Array::of).collect(), move |(addresses, ..)| {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (operand, &at) in operands.iter().zip(addresses) {
            let (name, len) = (operand.name, operand.values());
            // SAFETY: the Python half holds each array, and has checked it and that none overlaps.
            unsafe {
                match (operand.is_output, operand.element) {
                    (false, Element::Real) => inputs.push(Input::new(name, borrow::<f32>(at, len))),
                    (false, _) => inputs.push(Input::new(name, borrow::<Complex32>(at, len))),
                    (true, Element::Real) => {
                        outputs.push(Output::new(name, borrow_mut::<f32>(at, len)))
                    }
                    (true, _) => outputs.push(Output::new(name, borrow_mut::<Complex32>(at, len))),
                }
            }
        }
        tiled.run(&inputs, &mut outputs)
    })
}

fn channels(job: Channels, device: &Device) -> Result<Prepared> {
    let mut channels = job.bind_lent(device)?;
    let (gains, delays) =
        (Array::new("gains", &channels.shape(), "complex64", true), channels.delays().to_vec());
    // SAFETY: as for any lent operator.
    let prepared = Prepared::new(vec![gains], move |(addresses, stream, (seed, first))| unsafe {
        channels.draw(*seed, *first, addresses[0], *stream)
    });
    Ok(Prepared { delays, ..prepared })
}

fn encoder(code: Code, batch: usize, device: &Device) -> Result<Prepared> {
    let mut encoder = Encoder::new(code).with_batch(batch).bind(device)?;
    let arrays = vec![
        Array::new("messages", &[batch, code.message_bits()], "uint8", false),
        Array::new("codewords", &[batch, code.codeword_bits()], "uint8", true),
    ];
    // SAFETY: the Python half holds each array, and has checked it.
    Ok(Prepared::new(arrays, move |(addresses, ..)| unsafe {
        let codewords = encoder.run(borrow(addresses[0], batch * code.message_bits()))?;
        borrow_mut(addresses[1], codewords.len()).copy_from_slice(codewords);
        Ok(())
    }))
}

fn decoder(code: Code, [batch, llrs, iterations]: [usize; 3], device: &Device) -> Result<Prepared> {
    let job = Decoder::new(code, llrs).with_batch(batch).with_iterations(iterations);
    let (mut decoder, bytes) = (job.bind(device)?, job.message_bytes());
    let mut outcomes = vec![Outcome::default(); batch];
    let arrays = vec![
        Array::new("llrs", &[batch, llrs], "int8", false),
        Array::new("messages", &[batch, bytes], "uint8", true),
        Array::new("converged", &[batch], "uint8", true),
    ];
    // SAFETY: the Python half holds each array, and has checked it and that none overlaps.
    Ok(Prepared::new(arrays, move |(addresses, ..)| unsafe {
        decoder.write(borrow(addresses[0], batch * llrs))?;
        decoder.run()?;
        decoder.read(borrow_mut(addresses[1], batch * bytes), &mut outcomes)?;
        for (flag, outcome) in borrow_mut::<u8>(addresses[2], batch).iter_mut().zip(&outcomes) {
            *flag = outcome.converged().into();
        }
        Ok(())
    }))
}
