//! A model's training as stages of any planner.

use super::choice::{Choice, choose};
use super::counters::{DRAW_LEN, Rule};
use super::parameters::{ALIGNMENT, Parameter, Parameters};
use super::pass::{Pass, PassBuilder};
use super::settings::{Loss, Settings};
use super::state::{PIECE, State};
use super::update::Vectors;
use crate::Target;
use crate::error::{Result, ensure};
use crate::memory::Known;
use crate::nn::fault::FAULT_ROWS;
use crate::nn::graph::{Graph, Op};
use crate::nn::options::matches;
use crate::nn::schedule::{Placed, SLACK};
use crate::nn::{Model, Network, Options, Port, Ports, Precision};
use crate::pipeline::{Buf, Planner, Tensor};

/// A smaller matrix gains nothing from a rounded copy.
const ROUNDED_MIN: usize = 512;

/// The rows of one pass. Integers and classes are given as f32.
#[derive(Clone, Debug)]
pub struct Batch {
    /// In the order of [`Training::inputs`].
    pub inputs: Vec<Tensor<f32>>,
    /// `None` if the loss is the model's own output.
    pub target: Option<Tensor<f32>>,
}

/// What a model in inference form makes of a [`Batch`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Evaluation {
    /// The loss of each row.
    pub losses: Tensor<f32>,
    /// Their mean, as one value.
    pub loss: Tensor<f32>,
    /// The model's output.
    pub output: Tensor<f32>,
}

/// A model with its gradients worked out, and with the budget's choices made.
///
/// [`plan`](Self::plan) is all that most programs need. In a planner of your own, any stages can
/// fill the batch. Each run is then one pass, and every [`passes`](Self::passes)th ends a step:
///
/// ```
/// use arenaphy::Device;
/// use arenaphy::nn::train::{Batch, Loss, Optimizer, Settings};
/// use arenaphy::nn::{Model, Options};
/// use arenaphy::pipeline::Planner;
///
/// let (model, device) = (Model::load("examples/classifier/classifier.onnx")?, Device::cpu());
/// let settings = Settings::new(Loss::Mse, Optimizer::Sgd, 0.1);
/// let training = model.training(&Options::new().with_batch(2), &settings, &device.target())?;
///
/// let mut planner = Planner::new(&device.target());
/// let samples = planner.input::<f32>("samples", &[2, 2, 256])?;
/// let wanted = planner.constant::<f32>("wanted", &[2, 4], |scores| scores.fill(0.25))?;
/// let state = training.state(&mut planner)?;
/// training.add_gradients(&mut planner, &state, &Batch { inputs: vec![samples], target: Some(wanted) })?;
/// state.add_update(&mut planner)?;
///
/// let mut pipeline = planner.finish()?.bind(&device)?;
/// state.start(&mut pipeline)?;
/// pipeline.input(samples)?.fill(0.5);
/// pipeline.run()?;
/// assert_eq!(state.progress(&mut pipeline)?.step, 1);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone)]
pub struct Training<'m> {
    pub(super) model: &'m Model,
    /// The options, with the batch of one pass.
    pub(super) options: Options,
    pub(super) settings: Settings,
    pub(super) target: Target,
    pub(super) parameters: Parameters,
    pub(super) pass: Pass,
    pub(super) choice: Choice,
}

impl Model {
    /// Works out a step of training, and the fastest way to run it inside the budget of `target`.
    /// Refuses a model that cannot be trained, with all the reasons.
    ///
    /// `options` have the batch that you want, and at most one output, which the loss is of.
    pub fn training(
        &self,
        options: &Options,
        settings: &Settings,
        target: &Target,
    ) -> Result<Training<'_>> {
        settings.check()?;
        ensure!(
            options.states.is_empty(),
            "training carries no state from batch to batch: give each state as an input"
        );
        let training = choose(self, options, settings, target)?;
        let takes_logits = matches!(settings.loss, Loss::CrossEntropy | Loss::Bce);
        let last =
            self.onnx.graph.nodes.iter().rfind(|it| it.outputs.contains(&training.output().name));
        if let Some(node) =
            last.filter(|node| takes_logits && matches!(&*node.operator, "Softmax" | "Sigmoid"))
        {
            let (loss, operator) = (settings.loss, &node.operator);
            log::warn!(
                "{loss} takes logits, but the model ends in a {operator}: export it without that"
            );
        }
        Ok(training)
    }
}

impl Training<'_> {
    /// How a step is run.
    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    /// The rows of one pass.
    pub fn rows(&self) -> usize {
        self.choice.rows
    }

    /// The passes in one step, on each replica.
    pub fn passes(&self) -> usize {
        self.choice.passes
    }

    /// The model's inputs, in one pass.
    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        let count = self.pass.data.len() - usize::from(self.target().is_some());
        self.pass.data[..count].iter().map(|(port, _)| port)
    }

    /// The loss's target, in one pass.
    pub fn target(&self) -> Option<&Port> {
        self.pass.data.last().filter(|_| self.settings.loss != Loss::Output).map(|(port, _)| port)
    }

    /// The output that the loss is of, in one pass.
    pub fn output(&self) -> &Port {
        &self.pass.output
    }

    /// The tensors that are trained.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters.0
    }

    /// Gives `planner` the weights, their gradients and the optimiser's memory.
    pub fn state(&self, planner: &mut Planner) -> Result<State> {
        let Self { model, options, settings, parameters, pass, choice, .. } = self;
        let (len, precision) = (parameters.len(), options.precision);
        let rule = Rule::new(settings, parameters, choice.passes, choice.rows);
        let has_rounded = self.takes_rounded(planner).contains(&true);
        let moment_len = |at| if at < settings.moments() { parameters.optimised_len() } else { 0 };
        let vectors = Vectors {
            rule: Rule { scales_loss: u32::from(precision == Precision::F16), ..rule },
            weights: planner.persistent_buf(Planner::WEIGHTS, len),
            gradients: planner.persistent_buf("gradients", len + ALIGNMENT),
            moments: [0, 1].map(|at| planner.persistent_buf("optimiser", moment_len(at))),
            rounded: planner.persistent_buf("rounded weights", if has_rounded { len } else { 0 }),
            precision,
            counters: planner.persistent_buf("counters", 1),
            faults: planner.persistent_buf("model faults", FAULT_ROWS * pass.graph.ops.len()),
        };
        planner.account("model: graph", model.onnx.held_bytes, Known::Bounded);
        planner.account("model: loading", 16 * PIECE, Known::Bounded);
        Ok(State {
            vectors,
            parameters: parameters.clone(),
            weights: vectors.weights.shaped("weights", &[len])?,
            gradients: vectors.gradients.shaped("gradients", &[len + ALIGNMENT])?,
            labels: pass.graph.ops.iter().map(|op| pass.graph.nodes[op.nodes[0]].clone()).collect(),
            source: model.onnx.source(),
        })
    }

    /// Adds one pass to the latest program: the model, the loss and the gradients.
    pub fn add_gradients(&self, planner: &mut Planner, state: &State, batch: &Batch) -> Result<()> {
        planner.check_readable("the training", &state.weights)?;
        let Vectors { weights, faults, .. } = state.vectors;
        let is_own = (weights.len(), faults.len())
            == (self.parameters.len(), FAULT_ROWS * self.pass.graph.ops.len());
        ensure!(is_own, "that state is another training's");
        let data = self.copied_in(planner, batch)?;
        self.add_pass(planner, state, &data)
    }

    /// Adds one pass on `data`, whose buffers must have a spare vector's length behind each port's
    /// values.
    pub(super) fn add_pass(
        &self,
        planner: &mut Planner,
        state: &State,
        data: &[Buf<f32>],
    ) -> Result<()> {
        let (pass, vectors) = (&self.pass, state.vectors);
        let options = Options { in_f32: pass.in_f32.clone(), ..self.options.clone() };
        let mut network = Network::new(planner, pass.graph.clone(), &options, Ports::Stages)?;
        let is_rounded = self.takes_rounded(planner);
        for (at, parameter) in self.parameters().iter().enumerate() {
            let placed = match is_rounded[at] {
                true => Placed::floats(
                    vectors.rounded.slice(parameter.room()).cast(),
                    options.precision,
                ),
                false => Placed::f32(vectors.weights.slice(parameter.room())),
            };
            network.provide(at, placed);
            let gradient = Placed::f32(vectors.gradients.slice(parameter.room()));
            pass.gradients[at].into_iter().for_each(|buffer| network.provide(buffer, gradient));
        }
        pass.data
            .iter()
            .zip(data)
            .for_each(|(port, &buf)| network.provide(port.1, Placed::f32(buf)));
        network.provide(pass.loss, Placed::f32(vectors.loss()));
        network.provide(pass.draw, Placed::f32(vectors.counters.cast().slice(0..DRAW_LEN)));
        network.report_in(vectors.faults);
        match self.choice.has_branches {
            true => {
                planner.side_by_side(Some(vectors.faults), |planner| network.add_stages(planner))
            }
            false => network.add_stages(planner),
        }
        vectors.add_tally(planner);
        Ok(())
    }

    /// Adds the model in inference form, and its loss. `weights` is any tensor that is laid out as
    /// [`State::weights`] is, such as a copy that holds the best so far.
    pub fn add_evaluation(
        &self,
        planner: &mut Planner,
        weights: Tensor<f32>,
        batch: &Batch,
    ) -> Result<Evaluation> {
        let data = self.copied_in(planner, batch)?;
        self.evaluate(planner, weights, &data)
    }

    pub(super) fn evaluate(
        &self,
        planner: &mut Planner,
        weights: Tensor<f32>,
        data: &[Buf<f32>],
    ) -> Result<Evaluation> {
        let (graph, ports) = self.subject(&self.options).evaluation(self.rows())?;
        let mut network =
            self.network_with_weights(planner, graph, &self.options, Ports::Stages, weights)?;
        ports.iter().zip(data).for_each(|(port, &buf)| network.provide(port.1, Placed::f32(buf)));
        network.add_stages(planner);
        let [losses, loss, output] = [0, 1, 2].map(|at| network.outputs[at].1);
        network.check_each_unit(planner);
        Ok(Evaluation {
            losses: losses.shaped("losses", &[self.rows()])?,
            loss: loss.shaped("loss", &[1])?,
            output: output.shaped("output", &self.output().shape)?,
        })
    }

    /// As [`Model::embed`], with any options, for a model that reads what is trained from `weights`.
    pub(crate) fn embed(
        &self,
        planner: &mut Planner,
        options: &Options,
        ports: Ports,
        weights: Tensor<f32>,
    ) -> Result<Network> {
        self.network_with_weights(
            planner,
            self.subject(options).inference(ports)?,
            options,
            ports,
            weights,
        )
    }

    fn network_with_weights(
        &self,
        planner: &mut Planner,
        graph: Graph,
        options: &Options,
        ports: Ports,
        weights: Tensor<f32>,
    ) -> Result<Network> {
        planner.check_readable("the model", &weights)?;
        let (len, is_aligned) =
            (self.parameters.len(), weights.span().start.is_multiple_of(4 * ALIGNMENT));
        let suits = weights.values() == len && weights.is_contiguous() && is_aligned;
        ensure!(suits, "{} is no whole tensor of the model's {len} weights", *weights);
        let mut network = Network::new(planner, graph, options, ports)?;
        for (at, parameter) in self.parameters().iter().enumerate() {
            network.provide(at, Placed::f32(weights.flat().slice(parameter.room())));
        }
        Ok(network)
    }

    fn subject<'a>(&'a self, options: &'a Options) -> PassBuilder<'a> {
        let Self { model, settings, parameters, target, .. } = self;
        PassBuilder { onnx: &model.onnx, options, settings, parameters, target }
    }

    /// The model's kernels load whole vectors, so it reads copies that have room to spare.
    fn copied_in(&self, planner: &mut Planner, batch: &Batch) -> Result<Vec<Buf<f32>>> {
        let (inputs, has_target) = (self.inputs().count(), self.target().is_some());
        ensure!(
            (batch.inputs.len(), batch.target.is_some()) == (inputs, has_target),
            "a batch has {inputs} input(s) and {} target",
            if has_target { "a" } else { "no" }
        );
        let copy = |((port, _), given): (&(Port, usize), &Tensor<f32>)| {
            let Port { name, shape, .. } = port;
            ensure!(
                given.values() == port.len(),
                "{name:?} is {shape:?} in a pass, but got {}",
                **given
            );
            let buf = planner.scratch_buf::<f32>("batch", port.len() + SLACK);
            let own = buf.slice(0..port.len()).shaped(given.name(), given.shape())?;
            planner.copy((*given).into(), own.into(), "into the model".into()).map(|()| buf)
        };
        self.pass.data.iter().zip(batch.inputs.iter().chain(&batch.target)).map(copy).collect()
    }

    /// For each parameter, whether it is read only by products that take it in half precision.
    fn takes_rounded(&self, planner: &Planner) -> Vec<bool> {
        let (graph, is_half) = (&self.pass.graph, self.options.precision != Precision::F32);
        let gains = |it: &Parameter| planner.is_cuda() && is_half && it.values() >= ROUNDED_MIN;
        let mut is_rounded = Vec::from_iter(self.parameters().iter().map(gains));
        let is_kept = |op: &Op| {
            op.nodes
                .iter()
                .any(|&node| self.pass.in_f32.iter().any(|it| matches(it, &graph.nodes[node].0)))
        };
        for op in &graph.ops {
            let exactly = match op.layer().filter(|_| !is_kept(op)) {
                Some(layer) => layer.tail.views().map(|view| view.buffer).collect(),
                None => op.reads(),
            };
            exactly
                .into_iter()
                .for_each(|at| is_rounded.get_mut(at).into_iter().for_each(|it| *it = false));
        }
        is_rounded
    }
}

impl std::fmt::Debug for Training<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Training").field("choice", &self.choice).finish_non_exhaustive()
    }
}
