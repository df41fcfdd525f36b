//! Each kind of bound operator, as a function of its arrays' addresses.

use arenaphy::nn::{ModelPlan, Port};
use arenaphy::ops::ldpc::{Code, Decoder, Encoder, Outcome};
use arenaphy::pipeline::{DType, Input, Operand, Output, Pipeline, Tiled};
use arenaphy::sim::Channels;
use arenaphy::{Complex32, Device, Result};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Array {
    name: String,
    shape: Vec<usize>,
    dtype: String,
    output: bool,
}

/// The address of each array, a CUDA stream, and a seed with a first draw.
pub(super) type Call = (Vec<usize>, usize, (u64, u64));
pub(super) type Run = Box<dyn FnMut(&Call) -> Result<()> + Send>;

pub(super) struct Prepared {
    pub arrays: Vec<Array>,
    /// Of drawn channels' paths.
    pub delays: Vec<f64>,
    pub run: Run,
}

impl Array {
    fn new(name: &str, shape: &[usize], dtype: &str, output: bool) -> Self {
        Self { name: name.into(), shape: shape.into(), dtype: dtype.into(), output }
    }

    fn of(operand: &Operand) -> Self {
        let dtype = if operand.dtype == DType::F32 { "float32" } else { "complex64" };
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

/// `pipeline` has an external tensor for each operand.
pub(super) fn external(mut pipeline: Pipeline, operands: &[Operand]) -> Prepared {
    // SAFETY: the Python half has checked each array, and their library orders the stream's work.
    Prepared::new(operands.iter().map(Array::of).collect(), move |(addresses, stream, _)| unsafe {
        pipeline.submit_external(addresses, *stream)
    })
}

pub(super) fn tiled(mut tiled: Tiled, operands: Vec<Operand>) -> Prepared {
    Prepared::new(operands.iter().map(Array::of).collect(), move |(addresses, ..)| {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (operand, &at) in operands.iter().zip(addresses) {
            let (name, len) = (operand.name, operand.values());
            // SAFETY: the Python half holds each array, and has checked it and that none overlaps.
            unsafe {
                match (operand.is_output, operand.dtype) {
                    (false, DType::F32) => inputs.push(Input::new(name, borrow::<f32>(at, len))),
                    (false, _) => inputs.push(Input::new(name, borrow::<Complex32>(at, len))),
                    (true, DType::F32) => {
                        outputs.push(Output::new(name, borrow_mut::<f32>(at, len)))
                    }
                    (true, _) => outputs.push(Output::new(name, borrow_mut::<Complex32>(at, len))),
                }
            }
        }
        tiled.run(&inputs, &mut outputs)
    })
}

pub(super) fn channels(job: Channels, device: &Device) -> Result<Prepared> {
    let mut channels = job.bind_external(device)?;
    let (gains, delays) =
        (Array::new("gains", &channels.shape(), "complex64", true), channels.delays().to_vec());
    // SAFETY: as for any external operator.
    let prepared = Prepared::new(vec![gains], move |(addresses, stream, (seed, first))| unsafe {
        channels.draw(*seed, *first, addresses[0], *stream)
    });
    Ok(Prepared { delays, ..prepared })
}

pub(super) fn encoder(code: Code, batch: usize, device: &Device) -> Result<Prepared> {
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

pub(super) fn decoder(
    code: Code,
    [batch, llrs, iterations]: [usize; 3],
    device: &Device,
) -> Result<Prepared> {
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

pub(super) fn model(plan: ModelPlan, device: &Device) -> Result<Prepared> {
    let inputs = Vec::from_iter(plan.inputs().map(|port| port.name.clone()));
    let outputs = Vec::from_iter(plan.outputs().map(|port| port.name.clone()));
    let array = |port: &Port, output| {
        Array::new(&port.name, &port.shape, &port.exchanged().to_string(), output)
    };
    let arrays =
        plan.inputs().map(|it| array(it, false)).chain(plan.outputs().map(|it| array(it, true)));
    let (arrays, mut bound) = (arrays.collect(), plan.bind(device)?);
    Ok(Prepared::new(arrays, move |(addresses, ..)| {
        for (name, &address) in inputs.iter().zip(addresses) {
            let room = bound.input_bytes(name)?;
            // SAFETY: the Python half holds each array, and has checked it.
            room.copy_from_slice(unsafe { borrow(address, room.len()) });
        }
        bound.run()?;
        for (name, &address) in outputs.iter().zip(&addresses[inputs.len()..]) {
            let values = bound.output_bytes(name)?;
            // SAFETY: the same.
            unsafe { borrow_mut(address, values.len()) }.copy_from_slice(values);
        }
        Ok(())
    }))
}
