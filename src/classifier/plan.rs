//! From a `[classifier]` table to a plan.

use num_complex::Complex32;

use super::{BATCH_MAX, Classifier};
use crate::error::{Result, ensure, invalid};
use crate::memory::Known;
use crate::nn::{Extent, Model, Network, Options, Ports};
use crate::ops::convert;
use crate::pipeline::{Buf, Command, Launch, Planner, Stage, kernel_source};
use crate::sample::Input;
use crate::stream::{SampleWindow, Setup};

const WINDOW_MAX: usize = 1 << 20;
const SCORES_MAX: usize = 1024;
const LABEL_BYTES_MAX: usize = 128;

pub(super) struct PlannedWindows {
    pub(super) network: Network,
    pub(super) window: usize,
    pub(super) hop: u64,
    pub(super) batch: usize,
    pub(super) labels: Vec<String>,
    /// The window that is being filled.
    pub(super) filling: SampleWindow<u8>,
    pub(super) samples: Buf<u8>,
    pub(super) scores: Buf<f32>,
}

pub(super) fn plan(
    planner: &mut Planner,
    config: &Classifier,
    setup: &Setup,
) -> Result<PlannedWindows> {
    let model = Model::load(&config.path)?;
    let named = |error| invalid!("[classifier] {}: {error}", config.path.display());
    let (name, shape, axis) =
        input_shape(&model, config.window, setup.input.antennas).map_err(named)?;
    let (window, hop) = (shape[axis], config.hop.unwrap_or(shape[axis]) as u64);
    ensure!((1..=1 << 40).contains(&hop), "classifier.hop is {hop}: use 1 to 2^40");
    let batch = config.batch.unwrap_or(1);
    ensure!((1..=BATCH_MAX).contains(&batch), "classifier.batch is {batch}: use 1 to {BATCH_MAX}");
    ensure!(
        batch == 1 || axis > 0 && model.takes_batches(),
        "classifier.batch is {batch}, but the model takes one window: export it with a dynamic first axis"
    );
    let options = Options {
        batch: (batch > 1).then_some(batch),
        in_f32: config.keep_f32.clone(),
        ..Options::new().with_precision(config.precision)
    };
    let options = options.with_shape(name, &shape).with_output(&model.onnx.graph.outputs[0].name);

    let mut network = model.embed(planner, &options, Ports::Stages).map_err(named)?;
    let (input, output) = (network.inputs[0].1, network.outputs[0].1);
    let (classes, labels) = (output.len() / batch, &config.labels);
    let given = &network.outputs[0].0.shape;
    ensure!(
        batch == 1 || given.first() == Some(&batch),
        "the model gives {given:?} for {batch} windows: leave out classifier.batch"
    );
    ensure!(
        (1..=SCORES_MAX).contains(&classes),
        "the model gives {classes} scores: 1 to {SCORES_MAX} work"
    );
    ensure!(
        [0, classes].contains(&labels.len()),
        "classifier.labels has {} names for {classes} scores",
        labels.len()
    );
    ensure!(
        labels.iter().all(|label| label.len() <= LABEL_BYTES_MAX),
        "a label is longer than {LABEL_BYTES_MAX} bytes"
    );

    let stride = setup.input.stride();
    let (samples, scores) = (
        planner.input_buf("windows", batch * window * stride),
        planner.output_buf("scores", output.len()),
    );
    let is_planar = shape[axis + 1..].iter().all(|&size| size == 1);
    let (sample_stride, part_stride) =
        if is_planar { (1, window) } else { (2 * setup.input.antennas, 1) };
    let layout = WindowLayout { window, sample_stride, part_stride };
    let stage = conversion(planner, setup.input, samples, input, layout, config.normalize);
    planner.stage(stage);
    network.add_stages(planner);
    let stage =
        Stage::new("scores").reads(output).writes(scores).cuda(Command::copy(output, scores));
    planner.stage(stage.cpu(move |scope| scope.write(scores).copy_from_slice(scope.read(output))));
    let filling = SampleWindow::stored(planner, "next window", setup.input, window);
    let starts = setup.in_flight * batch * size_of::<u64>();
    planner.account("windows in flight", starts, Known::Exact);
    let labels = labels.clone();
    Ok(PlannedWindows { network, window, hop, batch, labels, filling, samples, scores })
}

/// The input's name and shape, and which axis is the window.
fn input_shape(
    model: &Model,
    window: Option<usize>,
    antennas: usize,
) -> Result<(&str, Vec<usize>, usize)> {
    let names: Vec<&str> = model.input_names().collect();
    let [name] = names[..] else {
        return Err(invalid!("it has the inputs {names:?}, and a classifier has one"));
    };
    let declared = model.onnx.graph.inputs.iter().find(|input| input.name == name);
    let extents =
        declared.and_then(|input| input.shape.as_deref()).filter(|extents| extents.len() > 1);
    let extents = extents
        .ok_or_else(|| invalid!("its input must declare two axes or more, such as [1, 2, N]"))?;
    let size = |(axis, extent): (usize, &Extent)| match extent {
        Extent::Fixed(size) => Ok(*size),
        Extent::Dynamic(_) if axis == 0 => Ok(1),
        Extent::Dynamic(_) => window.ok_or_else(|| invalid!("it takes any length: set `window`")),
    };
    let shape: Vec<usize> = extents.iter().enumerate().map(size).collect::<Result<_>>()?;
    let others = |sizes: &[usize]| sizes.iter().fold(1usize, |all, &size| all.saturating_mul(size));
    let is_window = |&axis: &usize| {
        let sides = [others(&shape[..axis]), others(&shape[axis + 1..])];
        sides.contains(&1)
            && sides.contains(&(2 * antennas))
            && window.is_none_or(|given| given == shape[axis])
    };
    let axis =
        (0..shape.len()).rfind(is_window).filter(|&axis| (1..=WINDOW_MAX).contains(&shape[axis]));
    let axis = axis.ok_or_else(|| {
        let window = window.map_or("up to 2^20".into(), |window| window.to_string());
        invalid!("its input is {shape:?}, which is not I and Q of {antennas} antenna(s) over {window} samples")
    })?;
    Ok((name, shape, axis))
}

/// Where a window's samples lie in the model's input.
struct WindowLayout {
    /// In samples.
    window: usize,
    sample_stride: usize,
    /// From one part, I or Q of an antenna, to the next.
    part_stride: usize,
}

fn conversion(
    planner: &mut Planner,
    Input { format, antennas, .. }: Input,
    samples: Buf<u8>,
    input: Buf<f32>,
    WindowLayout { window, sample_stride, part_stride }: WindowLayout,
    normalizes: bool,
) -> Stage {
    let batch = input.len() / (2 * antennas * window);
    let launch =
        Launch::new(kernel_source!("nn/samples.cu"), "nn_samples").define("FORMAT", format as u32);
    let numbers = [window, antennas, sample_stride, part_stride, normalizes.into()];
    let launch = launch.grid([batch]).block([256]).reads(samples).writes(input);
    let launch = numbers.into_iter().fold(launch, |launch, number| launch.value(number as i32));
    let row = planner.scratch_buf::<Complex32>("converted window", window);
    let stage = Stage::new("convert").cost(3 * input.len(), samples.len() + 4 * input.len());
    stage.cuda(launch).reads(samples).writes(row).writes(input).cpu(move |scope| {
        let (raw, row, input) = (scope.read(samples), scope.write(row), scope.write(input));
        let inputs = input.chunks_exact_mut(2 * antennas * window);
        for (raw, input) in raw.chunks_exact(raw.len() / batch).zip(inputs) {
            for antenna in 0..antennas {
                convert::cpu::gather(scope.isa(), format, raw, antennas, antenna, row);
                for (sample, value) in row.iter().enumerate() {
                    let at = sample * sample_stride + 2 * antenna * part_stride;
                    (input[at], input[at + part_stride]) = (value.re, value.im);
                }
            }
            if normalizes {
                let energy: f32 = input.iter().map(|value| value * value).sum();
                let gain =
                    if energy > 1e-30 { ((window * antennas) as f32 / energy).sqrt() } else { 0.0 };
                input.iter_mut().for_each(|value| *value *= gain);
            }
        }
    })
}
