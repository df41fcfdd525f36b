//! A chain of layers: for each band, one launch for each layer.

use std::ops::Range;

use super::code::{Code, dtype, literal, type_name};
use crate::nn::Precision;
use crate::nn::graph::{Layer, Source};
use crate::nn::schedule::{Chain, Packing, Placed, Scheduler};
use crate::pipeline::{Buf, Launch, Stage, kernel_source};

/// A thread gathers this many channels at once.
const CHANNEL_STEP: usize = 8;
/// Tensor cores take this many terms of a sum from one load.
const DEPTH_STEP: usize = 32;

/// A layer's launch, short of its band.
struct Prepared<'a> {
    layer: &'a Layer,
    filter: Option<Placed>,
    dense: Option<Dense>,
}

struct Dense {
    tile: [usize; 2],
    packing: Packing,
    /// As `TENSOR` in nn/layer.cu.
    tensor: u32,
    packed: Option<Placed>,
    bias: Buf<f32>,
}

pub(super) fn stage(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Stage {
    let ops = &scheduler.graph.ops[chain.ops.clone()];
    let layers: Vec<&Layer> = ops.iter().filter_map(|op| op.layer()).collect();
    // Layers take turns with two buffers, which hold one band each.
    for parity in 0..2 {
        let turns = || (parity..ops.len() - 1).step_by(2);
        let bytes = |at: usize| {
            chain.pixels[at] * layers[at].columns * scheduler.storage(ops[at].output.buffer).bytes()
        };
        let Some(bytes) = turns().map(bytes).max() else { continue };
        let buf = scheduler.planner.scratch_buf("band of activations", bytes);
        turns().for_each(|at| scheduler.overlay(ops[at].output.buffer, buf));
    }
    let prepare = |(op, &pixels)| Prepared::new(scheduler, op, pixels);
    let prepared: Vec<Prepared<'_>> = chain.ops.clone().zip(&chain.pixels).map(prepare).collect();
    let mut stage = Stage::new("layers");
    for band in 0..layers[ops.len() - 1].window.pixels().div_ceil(chain.band) {
        let mut input_origin = 0;
        for (at, pixels) in chain.needs(layers.iter().copied(), band).iter().rev().enumerate() {
            let origin = if at + 1 == ops.len() { 0 } else { pixels.start * layers[at].columns };
            if !pixels.is_empty() {
                let mut code = Code::new(scheduler, chain.ops.start + at);
                stage = stage.cuda(prepared[at].launch(&mut code, pixels, [input_origin, origin]));
            }
            input_origin = origin;
        }
    }
    stage
}

fn padded(source: &Source) -> usize {
    source.channels.next_multiple_of(CHANNEL_STEP)
}

fn padded_channels(layer: &Layer) -> usize {
    layer.sources.iter().map(padded).sum()
}

fn clamp(limits: [f32; 2]) -> String {
    limits.map(literal).join(", ")
}

impl<'a> Prepared<'a> {
    fn new(scheduler: &mut Scheduler<'a>, op: usize, pixels: usize) -> Self {
        let layer = scheduler.graph.ops[op].layer().expect("a chain of layers");
        let filter = scheduler.pack_depthwise(layer, CHANNEL_STEP, padded_channels(layer));
        let dense = layer.dense.as_ref().map(|weights| {
            let gpu = scheduler.planner.target().gpu.expect("the target is a GPU");
            let is_constant = scheduler.graph.constant(weights.buffer).is_some();
            let tensor = match (scheduler.factors(op), gpu.architecture) {
                _ if !is_constant => 0,
                (Precision::F16 | Precision::Bf16, 80..) => 800,
                (Precision::F16, 75..) => 750,
                (Precision::F16, 70..) => 700,
                _ => 0,
            };
            // The largest tile that leaves every multiprocessor with work.
            let fills = |&[rows, columns]: &[usize; 2]| {
                let blocks = layer.groups * pixels.div_ceil(rows) * layer.columns.div_ceil(columns);
                columns < 2 * layer.columns.max(17) && blocks >= 2 * gpu.nominal_multiprocessors()
            };
            let tiles = [[64, 128], [32, 128], [64, 64], [32, 64], [64, 32]];
            let tile = tiles.into_iter().find(fills).unwrap_or([32, 32]);
            let packing = Packing {
                channel_step: CHANNEL_STEP,
                rows: (layer.dense_taps() * padded_channels(layer)).next_multiple_of(DEPTH_STEP),
                columns: layer.columns.next_multiple_of(tile[1]),
                place: match tensor {
                    0 => |packing, row, column| row * packing.columns + column,
                    _ => |packing, row, column| {
                        (row / DEPTH_STEP * packing.columns + column) * DEPTH_STEP
                            + row % DEPTH_STEP
                    },
                },
            };
            let (packed, bias) =
                (scheduler.pack_dense(op, packing), scheduler.pack_bias(layer, packing.columns));
            Dense { tile, packing, tensor, packed, bias }
        });
        Self { layer, filter, dense }
    }

    fn launch(
        &self,
        code: &mut Code<'_, '_>,
        pixels: &Range<usize>,
        origins: [usize; 2],
    ) -> Launch {
        let layer = self.layer;
        let launch = match &self.dense {
            Some(dense) => dense.describe(layer, code.scheduler, pixels.len()),
            None => describe_depthwise(layer, pixels.len()),
        };
        let launch = self.describe_window(code, launch).define("COLUMNS", layer.columns);
        let launch = code.begin(launch).value(pixels.start as u32).value(pixels.end as u32);
        let mut launch = launch.value(origins[0] as i32).value(origins[1] as i32);
        if let Some(dense) = &self.dense {
            let weights = dense.weights(layer, code.scheduler);
            launch = launch.reads_as(weights.buf, dtype(weights)).reads(dense.bias);
        }
        code.end(launch)
    }

    /// The macros of nn/window.cuh.
    fn describe_window(&self, code: &mut Code<'_, '_>, launch: Launch) -> Launch {
        let (layer, window) = (self.layer, &self.layer.window);
        let axis = |at: usize| {
            let [input, output, kernel, stride, dilation, spread] = [
                window.input,
                window.output,
                window.kernel,
                window.stride,
                window.dilation,
                window.spread,
            ]
            .map(|pair| pair[at]);
            format!(
                "Axis<{input}, {output}, {kernel}, {stride}, {dilation}, {}, {spread}>",
                window.pad[at]
            )
        };
        let filter =
            self.filter.map_or("nullptr".into(), |placed| code.own_array(placed) + " + channel");
        let gather = by_source(layer, &mut |source, first| {
            let [group, image, row, column, channel] = source.strides;
            let steps = [source.offset, group, image, row, column, source.channels as isize];
            let is_aligned =
                channel == 1 && steps.iter().all(|step| step % CHANNEL_STEP as isize == 0);
            format!(
                "gather<Source<{}, {group}, {image}, {row}, {column}, {channel}, {is_aligned}>>({} + {}, at, \
                 channel - {first}, tap, {filter}, values);",
                source.channels,
                code.array(source.buffer),
                source.offset,
            )
        });
        let limits = layer.depthwise.as_ref().map_or([0.0; 2], |weights| weights.clamp);
        launch
            .define("WINDOW", format!("{}, {}", axis(0), axis(1)))
            .define("CHANNELS", padded_channels(layer))
            .define("DEPTHWISE", u8::from(self.filter.is_some()))
            .define("FILTER_CLAMP", clamp(limits))
            .define("GATHER", gather)
    }
}

/// One branch on `channel` for each source, which is given with its first padded channel.
fn by_source(layer: &Layer, statement: &mut dyn FnMut(&Source, usize) -> String) -> String {
    let (mut text, mut first) = (String::new(), 0);
    for (index, source) in layer.sources.iter().enumerate() {
        let (body, end) = (statement(source, first), first + padded(source));
        text += &if index + 1 < layer.sources.len() {
            format!("if (channel < {end}) {body} else ")
        } else {
            body
        };
        first = end;
    }
    text
}

fn describe_depthwise(layer: &Layer, pixels: usize) -> Launch {
    const THREADS: usize = 256;
    let unpad = by_source(layer, &mut |source, first| {
        format!(
            "column = channel - {first} + {}, count = {} - channel;",
            source.first,
            first + source.channels
        )
    });
    Launch::new(kernel_source!("nn/depthwise.cu"), "nn_depthwise")
        .define("UNPAD", unpad)
        .grid([(pixels * padded_channels(layer) / CHANNEL_STEP).div_ceil(THREADS)])
        .block([THREADS])
}

impl Dense {
    fn weights(&self, layer: &Layer, scheduler: &mut Scheduler<'_>) -> Placed {
        let buffer = layer.dense.as_ref().expect("the layer is dense").buffer;
        self.packed.unwrap_or_else(|| scheduler.place(buffer))
    }

    fn describe(&self, layer: &Layer, scheduler: &mut Scheduler<'_>, pixels: usize) -> Launch {
        let Self { tile: [tile_pixels, tile_columns], packing, tensor, .. } = *self;
        let (described, storage) =
            (layer.dense.as_ref().expect("it is dense"), self.weights(layer, scheduler).storage);
        let [group, tap, channel, column] = described.strides;
        let weight = match self.packed {
            Some(_) => {
                "widen(weights[size_t(group * PACKED_DEPTH + k) * PACKED_COLUMNS + column])".into()
            }
            None => format!(
                "k < DEPTH && k % CHANNELS < {} && column < COLUMNS ? widen(weights[{} + group * {group} \
                 + k / CHANNELS * {tap} + k % CHANNELS * {channel} + column * {column}]) : 0.0f",
                layer.channels(),
                described.offset,
            ),
        };
        let step = if tensor == 0 { DEPTH_STEP } else { packing.rows.next_power_of_two().min(128) };
        Launch::new(kernel_source!("nn/layer.cu"), "nn_layer")
            .define("TILE_PIXELS", tile_pixels)
            .define("TILE_COLUMNS", tile_columns)
            .define("STEP", step)
            .define("DEPTH", layer.dense_taps() * padded_channels(layer))
            .define("PACKED_DEPTH", packing.rows)
            .define("PIXELS", layer.window.pixels())
            .define("PACKED_COLUMNS", packing.columns)
            .define("CLAMP", clamp(described.clamp))
            .define("TENSOR", tensor)
            .define("FACTOR", type_name(storage))
            .define("IS_BF16", storage == Precision::Bf16)
            .define("WEIGHT", weight)
            .grid([layer.groups * pixels.div_ceil(tile_pixels) * (packing.columns / tile_columns)])
            .block([4 * tile_pixels])
    }
}
