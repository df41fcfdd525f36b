//! A model with its memory: its inputs, its runs and its outputs.

use std::time::Duration;

use super::schedule::{Network, find};
use super::word::Word;
use super::{Element, Number, Port};
use crate::error::{Error, Result, ensure, invalid};
use crate::pipeline::{BoundPlan, Buf, Program, StageCost};

/// A model with its memory. Nothing here allocates, except an error.
///
/// Every input and output can be reached as `f32`, and in its [own type](Port::exchanged).
pub struct BoundModel {
    pub(crate) pipeline: BoundPlan,
    pub(crate) network: Network,
    /// For each input, whether it was last asked for as f32.
    given_as_f32: Vec<bool>,
}

impl BoundModel {
    pub(super) fn new(pipeline: BoundPlan, network: Network) -> Self {
        Self { pipeline, given_as_f32: vec![false; network.inputs.len()], network }
    }

    /// Its inputs.
    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        self.network.inputs.iter().map(|(port, _)| port)
    }

    /// Runs it `repeats` times more, and gives each stage's time. This allocates.
    pub fn time_stages(&mut self, repeats: u32) -> Result<Vec<(StageCost, Duration)>> {
        self.pipeline.time_stages(Program::FIRST, repeats)
    }

    /// Where to put an input, in row-major order. It starts as zeros, and lasts from run to run.
    ///
    /// An input of integers takes whole numbers up to 2²⁴ here, and [`run`](Self::run) refuses others.
    pub fn input(&mut self, name: &str) -> Result<&mut [f32]> {
        let index = find(&self.network.inputs, "input", name)?;
        self.given_as_f32[index] = true;
        Ok(self.pipeline.write(0, self.network.inputs[index].1))
    }

    /// The same in the input's own type, such as `i64`. Of this and [`input`](Self::input), the one
    /// that was called last counts.
    pub fn input_as<T: Number>(&mut self, name: &str) -> Result<&mut [T]> {
        let index = find(&self.network.inputs, "input", name)?;
        require::<T>(&self.network.inputs[index].0)?;
        let values = bytemuck::checked::try_cast_slice_mut(self.input_bytes(name)?);
        values.map_err(|_| invalid!("input {name:?} holds bytes that are no {}", T::ELEMENT))
    }

    /// The bytes of [`input_as`](Self::input_as), for a type that is only known at run time.
    pub fn input_bytes(&mut self, name: &str) -> Result<&mut [u8]> {
        let index = find(&self.network.inputs, "input", name)?;
        self.given_as_f32[index] = false;
        let floats = self.network.inputs[index].1;
        Ok(self.pipeline.write(0, self.network.typed_inputs[index].unwrap_or(floats.cast())))
    }

    /// Runs the model once. A value that overflows its precision, or an index that is out of range,
    /// is an [`Error::Numeric`] that names the node.
    pub fn run(&mut self) -> Result<()> {
        self.run_stages()?;
        self.network.fault(&self.pipeline, 0).map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// As [`run`](Self::run), with the inputs and the outputs in the caller's memory on the model's
    /// GPU. They are in the model's order and in their [own types](Port::exchanged), and none passes
    /// through the host. The run is queued on `stream`, which is then waited for.
    ///
    /// What [`input`](Self::input) and [`output`](Self::output) hold afterwards is unspecified.
    ///
    /// # Safety
    /// Each address must hold its whole port, and `stream` must be a `CUstream` of the GPU's context,
    /// or 0. Until this returns, no other stream may write an input or use an output.
    #[cfg(feature = "cuda")]
    pub unsafe fn run_external(
        &mut self,
        inputs: &[usize],
        outputs: &[usize],
        stream: usize,
    ) -> Result<()> {
        let Self { pipeline, network, .. } = self;
        let counts = (network.inputs.len(), network.outputs.len());
        ensure!(
            (inputs.len(), outputs.len()) == counts,
            "the model has {} inputs and {} outputs: give an address for each",
            counts.0,
            counts.1
        );
        let inputs = parts(&network.inputs, &network.typed_inputs).zip(inputs.iter().copied());
        let outputs = parts(&network.outputs, &network.typed_outputs).zip(outputs.iter().copied());
        network.forget_faults(pipeline, 0);
        // SAFETY: the caller's promise.
        unsafe { pipeline.run_direct(inputs, outputs, stream) }?;
        network.fault(pipeline, 0).map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Runs the model, and leaves its faults unread.
    pub(super) fn run_stages(&mut self) -> Result<()> {
        let Self { pipeline, network, given_as_f32 } = self;
        for (index, (port, floats)) in network.inputs.iter().enumerate() {
            let Some(typed) = network.typed_inputs[index].filter(|_| given_as_f32[index]) else {
                continue;
            };
            convert(pipeline, floats.cast(), Element::F32, typed, port.element, |word| {
                let exchanged = Element::F32.exchange(word, port.element);
                exchanged.ok_or_else(|| port.refusal(Element::F32, word))
            })?;
        }
        network.forget_faults(pipeline, 0);
        pipeline.run(0, Program::FIRST)?;
        for ((port, floats), typed) in network.outputs.iter().zip(&network.typed_outputs) {
            let Some(typed) = *typed else { continue };
            convert(pipeline, typed, port.element, floats.cast(), Element::F32, |word| {
                Ok(port.element.exchange(word, Element::F32).unwrap_or(f64::NAN.to_bits()))
            })?;
        }
        Ok(())
    }

    /// An output of the latest run, in row-major order. A float64 comes as the nearest f32, and an
    /// integer past 2²⁴ is an error: [`output_as`](Self::output_as) gives both in full.
    pub fn output(&self, name: &str) -> Result<&[f32]> {
        let (port, floats) = &self.network.outputs[find(&self.network.outputs, "output", name)?];
        let values = self.pipeline.read(0, *floats);
        if port.element.is_integer() && values.iter().any(|value| value.is_nan()) {
            return Err(Error::Numeric(format!(
                "output {name:?} is {}, and passes 2^24, past which f32 is not exact: use output_as",
                port.element
            )));
        }
        Ok(values)
    }

    /// The same in the output's own type, such as `i64`.
    pub fn output_as<T: Number>(&self, name: &str) -> Result<&[T]> {
        require::<T>(&self.network.outputs[find(&self.network.outputs, "output", name)?].0)?;
        let values = bytemuck::checked::try_cast_slice(self.output_bytes(name)?);
        values.map_err(|_| invalid!("output {name:?} holds bytes that are no {}", T::ELEMENT))
    }

    /// The bytes of [`output_as`](Self::output_as), for a type that is only known at run time.
    pub fn output_bytes(&self, name: &str) -> Result<&[u8]> {
        let index = find(&self.network.outputs, "output", name)?;
        let floats = self.network.outputs[index].1;
        Ok(self.pipeline.read(0, self.network.typed_outputs[index].unwrap_or(floats.cast())))
    }

    /// Every output of the latest run, as f32. An integer past 2²⁴ is NaN here.
    pub fn outputs(&self) -> impl Iterator<Item = (&Port, &[f32])> {
        self.network.outputs.iter().map(|(port, buf)| (port, self.pipeline.read(0, *buf)))
    }
}

impl Port {
    /// For a value that this input cannot take.
    pub(crate) fn refusal(&self, given: Element, word: Word) -> Error {
        let Self { name, element, .. } = self;
        invalid!(
            "input {name:?} is {element}, and the {given} {} is not exactly one: give it as {element}",
            given.show(word)
        )
    }
}

/// Each port as the stages use it.
#[cfg(feature = "cuda")]
fn parts(
    ports: &[(Port, Buf<f32>)],
    typed: &[Option<Buf<u8>>],
) -> impl Iterator<Item = Buf<u8>> + Clone {
    ports.iter().zip(typed).map(|((_, floats), typed)| typed.unwrap_or(floats.cast()))
}

fn require<T: Number>(port: &Port) -> Result<()> {
    let own = port.exchanged();
    ensure!(own == T::ELEMENT, "{:?} is exchanged as {own}, not as {}", port.name, T::ELEMENT);
    Ok(())
}

/// Fills one buffer from another, a piece at a time, as only one can be borrowed.
fn convert(
    pipeline: &mut BoundPlan,
    from: Buf<u8>,
    given: Element,
    to: Buf<u8>,
    wanted: Element,
    change: impl Fn(Word) -> Result<Word>,
) -> Result<()> {
    let (mut piece, len) = ([0; 256], from.len() / given.bytes());
    for first in (0..len).step_by(piece.len()) {
        let bytes = pipeline.read(0, from);
        for (at, word) in (first..len).zip(&mut piece) {
            *word = change(given.load(bytes, at))?;
        }
        let bytes = pipeline.write(0, to);
        (first..len).zip(piece).for_each(|(at, word)| wanted.store(word, bytes, at));
    }
    Ok(())
}
