//! A chain of layers. Each thread takes a band through all of them, in blocks of pixels.

use std::ops::Range;

use super::depthwise::Filter;
use super::draft::{Draft, carve};
use super::formula::{Formula, registers_len};
use super::gemm::{self, PANEL, Product, padded};
use super::input::{Input, Panel};
use super::memory::{Array, Memory};
use super::unfold::Unfolding;
use super::winograd::{self, Factors, Winograd};
use crate::nn::Precision;
use crate::nn::graph::{Layer, NO_CLAMP, View};
use crate::nn::schedule::{Chain, Packing, Placed, SLACK, Scheduler, has_tiles};
use crate::pipeline::Stage;

/// The most pixels in a block, unless its layer is very small, and the most values in its panel.
const BLOCK_PIXELS: usize = 96;
const PANEL_VALUES: usize = 1 << 17;
/// Sums are cut to this length, so that their weights stay in the cache from row to row.
const DEPTH_STEP: usize = 256;

struct Step {
    op: usize,
    layer: Layer,
    output: View,
    storage: Precision,
    block: usize,
    /// From pixel to pixel, if the input is a matrix as it lies.
    row_stride: Option<usize>,
    unfolding: Unfolding,
    winograd: Option<Winograd>,
    /// The numbers that the stage knows the packed weights by.
    filter: Option<usize>,
    packed: Option<usize>,
    bias: Option<usize>,
}

/// A thread's room for one block.
struct Room<'a> {
    panel: &'a mut [f32],
    /// Weights, or one pixel, converted to f32.
    spare: &'a mut [f32],
}

pub(super) fn stage(scheduler: &mut Scheduler<'_>, chain: &Chain) -> Stage {
    let mut draft = Draft::new(scheduler, chain);
    let steps: Vec<Step> =
        chain.ops.clone().map(|op| Step::new(scheduler, &mut draft, chain, op)).collect();
    let most = |len: &dyn Fn(&Step) -> usize| steps.iter().map(len).max().unwrap_or(0);
    let between = |parity: usize| {
        let inner = steps.iter().zip(&chain.pixels).take(steps.len() - 1).skip(parity).step_by(2);
        inner.map(|(step, pixels)| pixels * step.layer.columns + SLACK).max().unwrap_or(0)
    };
    let lens = [
        between(0),
        between(1),
        most(&|step| step.winograd.map_or(step.block * step.panel_stride(), |it| it.scratch_len())),
        most(&|step| padded(step.layer.channels()).max(step.depth_step() * PANEL)),
        most(&|step| step.block * step.layer.columns + SLACK),
        most(&|step| registers_len(&step.layer.tail)),
    ];
    let last = &steps[steps.len() - 1].layer;
    let (bands, groups, chain) =
        (last.window.pixels().div_ceil(chain.band), last.groups, chain.clone());
    draft.finish(scheduler, "layers", &lens, bands * groups, move |memory, scratch, item| {
        let [mut written, mut read, panel, spare, tile, registers] = carve(scratch, lens);
        let (mut room, group) = (Room { panel, spare }, item / bands);
        let needs = chain.needs(steps.iter().map(|step| &step.layer), item % bands);
        let mut origin = None;
        for (index, (step, pixels)) in steps.iter().zip(needs.iter().rev()).enumerate() {
            let (layer, is_last) = (&step.layer, index + 1 == steps.len());
            let inputs = step.inputs(memory, group, origin.map(|origin| (&*read, origin)));
            let mut tail = Formula { memory, op: step.op, expr: &layer.tail, registers };
            for first in pixels.clone().step_by(step.block) {
                let block = first..pixels.end.min(first + step.block);
                let position = (group * layer.window.pixels() + first) * layer.columns;
                let len = block.len() * layer.columns;
                let is_exact = is_last && layer.columns == padded(layer.columns);
                // SAFETY: this thread alone has the band, and the slice ends with this block.
                let direct = is_exact
                    .then(|| unsafe { memory.direct(&step.output, position, len) })
                    .flatten();
                let is_stored = direct.is_some() || !is_last;
                let results = match direct {
                    Some(direct) => direct,
                    None if is_last => &mut *tile,
                    None => &mut written[(first - pixels.start) * layer.columns..],
                };
                step.multiply(memory, &inputs, group, block, &mut room, results);
                if layer.has_tail() {
                    tail.finish(position, &mut results[..len]);
                }
                if is_stored {
                    memory.round(step.op, step.storage, &mut results[..len]);
                } else {
                    // SAFETY: this thread alone has the band.
                    unsafe { memory.scatter(step.op, &step.output, position, &results[..len]) };
                }
            }
            drop(inputs);
            (read, written, origin) = (written, read, Some(pixels.start));
        }
    })
}

fn row_stride(layer: &Layer) -> Option<usize> {
    let [source] = &layer.sources[..] else { return None };
    (layer.window.is_pointwise() && layer.depthwise.is_none() && source.strides[4] >= 0)
        .then_some(())?;
    source.pixel_stride(&layer.window)?.try_into().ok()
}

impl Step {
    fn new(scheduler: &mut Scheduler<'_>, draft: &mut Draft, chain: &Chain, op: usize) -> Self {
        let described = &scheduler.graph.ops[op];
        let layer = described.layer().expect("a chain of layers").clone();
        let (output, storage) =
            (described.output.clone(), scheduler.storage(described.output.buffer));
        let widest = layer.depth().max(layer.columns);
        let pixels = chain.pixels[op - chain.ops.start];
        let is_tiled = has_tiles(scheduler.graph, &layer)
            && chain.keeps_rows(scheduler.graph, op - chain.ops.start);
        let winograd = is_tiled.then(|| Winograd::new(&layer, pixels)).flatten();
        let most = BLOCK_PIXELS * (PANEL / widest).clamp(1, 4);
        let block = ((PANEL_VALUES / widest).clamp(6, most) / 6 * 6).min(pixels);
        let mut step = Self {
            op,
            row_stride: row_stride(&layer),
            unfolding: Unfolding::new(&layer),
            layer,
            output,
            storage,
            block: winograd.map_or(block, |it| it.block).max(1),
            winograd,
            filter: None,
            packed: None,
            bias: None,
        };
        let (layer, columns) = (&step.layer, padded(step.layer.columns));
        let filter = scheduler.pack_depthwise(layer, 1, step.panel_stride());
        let place = if winograd.is_some() { winograd::weight_place } else { gemm::weight_place };
        let packing = Packing { channel_step: 1, rows: layer.depth(), columns, place };
        let packed = scheduler.pack_dense(op, packing);
        let bias = layer.dense.as_ref().map(|_| Placed::f32(scheduler.pack_bias(layer, columns)));
        let sources =
            layer.sources.iter().filter(|_| op == chain.ops.start).map(|source| source.buffer);
        let unpacked =
            layer.dense.iter().filter(|_| packed.is_none()).map(|weights| weights.buffer);
        for buffer in sources.chain(unpacked).chain(layer.tail.views().map(|view| view.buffer)) {
            draft.reads(scheduler, buffer);
        }
        [step.filter, step.packed, step.bias] =
            [filter, packed, bias].map(|own| own.map(|own| draft.reads_own(own)));
        step
    }

    fn panel_stride(&self) -> usize {
        padded(self.layer.depth()) + SLACK
    }

    /// Whether its weights are packed, and too many to stay in the cache.
    fn streams(&self) -> bool {
        self.packed.is_some() && self.layer.work_per_pixel() > PANEL_VALUES / 4
    }

    /// Rows that spill into one another cannot be added to.
    fn depth_step(&self) -> usize {
        let depth = self.layer.depth();
        if self.layer.columns == padded(self.layer.columns) { depth.min(DEPTH_STEP) } else { depth }
    }

    /// Inside a chain, the input is a band that starts at some pixel.
    fn inputs<'a>(
        &self,
        memory: &Memory<'a>,
        group: usize,
        band: Option<(&'a [f32], usize)>,
    ) -> heapless::Vec<Input<'a>, 4> {
        let mut column = 0;
        let input = |source: &crate::nn::graph::Source| {
            let mut source = *source;
            source.offset += group as isize * source.strides[0];
            source.offset -= band.map_or(0, |(_, origin)| (origin * source.channels) as isize);
            let array =
                band.map_or_else(|| memory.array(source.buffer), |(values, _)| Array::F32(values));
            column += source.channels;
            Input { array, source, column: column - source.channels }
        };
        self.layer.sources.iter().map(input).collect()
    }

    /// The block's left factor and its strides: where it lies if it can be, and else in the panel.
    fn factor<'a>(
        &self,
        memory: &Memory<'_>,
        inputs: &[Input<'a>],
        pixels: Range<usize>,
        panel: &'a mut [f32],
        spare: &mut [f32],
    ) -> (&'a [f32], [usize; 2]) {
        let (layer, isa, stride) = (&self.layer, memory.isa, self.panel_stride());
        if let ([Input { array: Array::F32(values), source, .. }], Some(row)) =
            (inputs, self.row_stride)
        {
            let start = source.offset + (pixels.start * row) as isize;
            return (&values[start as usize..], [row, source.strides[4] as usize]);
        }
        match self.filter.and_then(|id| memory.array(id).floats()).zip(layer.depthwise.as_ref()) {
            Some((weights, described)) => {
                let filter = Filter { weights, clamp: described.clamp };
                for input in inputs {
                    let panel = Panel { pixels: pixels.clone(), values: panel, stride };
                    input.convolve(isa, &layer.window, filter, panel, spare);
                }
            }
            None => self.unfolding.fill(
                isa,
                &layer.window,
                inputs,
                Panel { pixels, values: panel, stride },
            ),
        }
        (panel, [stride, 1])
    }

    /// Fills `results` with `[pixels][columns]`, short of the tail.
    fn multiply(
        &self,
        memory: &Memory<'_>,
        inputs: &[Input<'_>],
        group: usize,
        pixels: Range<usize>,
        room: &mut Room<'_>,
        results: &mut [f32],
    ) {
        let (isa, rows, all, depth) =
            (memory.isa, pixels.len(), self.layer.columns, self.layer.depth());
        if let (Some(winograd), Some(packed), Some(bias)) = (self.winograd, self.packed, self.bias)
        {
            let (weights, bias) = (memory.array(packed), memory.array(bias).floats().expect("f32"));
            let factors = Factors { layer: &self.layer, inputs, weights, bias };
            return winograd.multiply(isa, &factors, pixels, room.panel, results);
        }
        let (a, a_strides) = self.factor(memory, inputs, pixels, room.panel, room.spare);
        let (Some(dense), Some(bias)) = (&self.layer.dense, self.bias) else {
            let pairs = results.chunks_exact_mut(all).zip(a.chunks(a_strides[0])).take(rows);
            return pairs.for_each(|(result, row)| result.copy_from_slice(&row[..all]));
        };
        let bias = &memory.array(bias).floats().expect("biases are f32")[group * padded(all)..];
        let weights = memory.array(self.packed.unwrap_or(dense.buffer));
        let panels = all.div_ceil(PANEL);
        for panel in 0..panels {
            // Forwards, so that the next weights follow these, unless rows spill.
            let first = PANEL * if all == padded(all) { panel } else { panels - 1 - panel };
            let columns = PANEL.min(all - first);
            let (start, stride) = match self.packed {
                Some(_) => ((group * padded(all) + first) * depth, padded(columns)),
                None => (
                    (dense.offset + group as isize * dense.strides[0]) as usize + first,
                    dense.strides[2] as usize,
                ),
            };
            for done in (0..depth).step_by(self.depth_step()) {
                let (part, start) = (self.depth_step().min(depth - done), start + done * stride);
                let (b, b_stride) = match weights.floats() {
                    Some(values) => (&values[start..], stride),
                    None => {
                        for (row, into) in room.spare.chunks_mut(PANEL).take(part).enumerate() {
                            weights.read(
                                isa,
                                (start + row * stride) as isize,
                                1,
                                &mut into[..padded(columns)],
                            );
                        }
                        (&*room.spare, PANEL)
                    }
                };
                let upcoming =
                    b.get(part * b_stride..).filter(|_| self.streams()).unwrap_or_default();
                let upcoming = &upcoming[..upcoming.len().min(DEPTH_STEP * PANEL)];
                let (a, bias) = (&a[done * a_strides[1]..], (done == 0).then(|| &bias[first..]));
                let clamp = if done + part == depth { dense.clamp } else { NO_CLAMP };
                Product {
                    a,
                    a_strides,
                    b,
                    b_stride,
                    c_stride: all,
                    rows,
                    depth: part,
                    columns,
                    bias,
                    clamp,
                    upcoming,
                }
                .run(isa, &mut results[first..]);
            }
        }
    }
}
