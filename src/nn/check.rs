//! Comparing a precision with f32, layer by layer.

use serde::Serialize;

use super::schedule::Ports;
use super::{BoundModel, Cause, Model, Options, Precision};
use crate::Device;
use crate::error::Result;
use crate::pipeline::Program;

/// How one fused operation's result differs from that in f32.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LayerReport {
    /// The node that it is known by, which [`Options::with_f32_node`] takes.
    pub node: String,
    /// That node's operator.
    pub operator: String,
    /// How its result is stored.
    pub stored_as: Precision,
    /// The largest finite magnitude in f32.
    pub largest: f32,
    /// The largest difference, over `largest`. Errors of earlier layers are in it.
    pub error: f32,
    /// Whether a value overflowed in this operation.
    pub overflowed: bool,
}

impl Model {
    /// Runs the model as `options` say and in f32, each with the inputs that `fill` writes.
    ///
    /// Both keep every layer's result, so this needs far more memory than a plan does.
    ///
    /// ```
    /// use arenaphy::nn::{Model, Options, Precision};
    ///
    /// let model = Model::load("examples/classifier/classifier.onnx")?;
    /// let options = Options::new().with_batch(1).with_precision(Precision::F16);
    /// let layers = model.check(&options, &arenaphy::Device::cpu(), &mut |bound| {
    ///     bound.input("samples").map(|samples| samples.fill(1e6))
    /// })?;
    /// assert!(layers.iter().any(|layer| layer.overflowed));
    /// # Ok::<(), arenaphy::Error>(())
    /// ```
    pub fn check(
        &self,
        options: &Options,
        device: &Device,
        fill: &mut dyn FnMut(&mut BoundModel) -> Result<()>,
    ) -> Result<Vec<LayerReport>> {
        let mut run = |options: &Options| -> Result<BoundModel> {
            let mut bound =
                self.plan_with(options, &device.target(), Ports::Traced)?.bind(device)?;
            fill(&mut bound)?;
            bound.network.forget_faults(&mut bound.pipeline, 0);
            bound.pipeline.run(0, Program::FIRST)?;
            Ok(bound)
        };
        let (mut exact, mut tried) =
            (run(&options.clone().with_precision(Precision::F32))?, run(options)?);
        let mut reports = Vec::new();
        for op in 0..tried.network.traces.len() {
            let (want, got) = (exact.result(op)?, tried.result(op)?);
            let finite = want.iter().zip(&got).filter(|(want, _)| want.is_finite());
            let (largest, worst) = finite.fold((0f32, 0f32), |(largest, worst), (want, got)| {
                let difference = if got.is_nan() { f32::INFINITY } else { (got - want).abs() };
                (largest.max(want.abs()), worst.max(difference))
            });
            let (node, operator) = tried.network.labels[op].clone();
            reports.push(LayerReport {
                node,
                operator,
                stored_as: tried.network.traces[op].0.storage,
                largest,
                error: worst / largest.max(f32::MIN_POSITIVE),
                overflowed: tried.pipeline.read(0, tried.network.faults)[op]
                    == Cause::Overflow as u32,
            });
        }
        Ok(reports)
    }
}

impl BoundModel {
    fn result(&mut self, op: usize) -> Result<Vec<f32>> {
        let (placed, view) = &self.network.traces[op];
        let mut bytes = vec![0; placed.buf.len()];
        self.pipeline.download(0, placed.buf, &mut bytes)?;
        let read =
            |position| placed.storage.element().read(&bytes, view.at(position) as usize) as f32;
        Ok((0..view.len()).map(read).collect())
    }
}
