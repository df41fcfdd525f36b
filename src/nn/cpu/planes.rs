//! Between planes and pixels, as a model's first layer needs an image or I and Q, and as its outputs
//! leave the last.

use std::cmp::Reverse;

use crate::nn::graph::{Dim, Op, View, Work, runs};

/// The first cache holds a line for each of this many columns, whatever their stride.
const STRIP_COLUMNS_MAX: usize = 128;

/// The same map, in the order that suits the processor best.
pub(super) fn reordered(op: &Op) -> Op {
    in_output_order(op).or_else(|| in_strips(op)).unwrap_or_else(|| op.clone())
}

/// A map from a few planes, going through its output in order. Only its loads are then strided.
fn in_output_order(op: &Op) -> Option<Op> {
    let dims = &op.output.dims;
    let shape: Vec<usize> = dims.iter().map(|dim| dim.size).collect();
    let mut order: Vec<usize> = (0..dims.len()).collect();
    order.sort_by_key(|&axis| Reverse(dims[axis].stride));
    permuted(op, &shape, &order).filter(|op| op.expr().is_some_and(|it| it.views().any(is_planar)))
}

/// A transposition takes one value from each line of the cache for a row of its results. In narrow
/// strips, those lines are still there for the next row.
fn in_strips(op: &Op) -> Option<Op> {
    let (rows, columns) = op.expr()?.views().find_map(|view| match view.dims[..] {
        [.., Dim { stride: 1, size: rows }, Dim { stride: 8.., size }] => Some((rows, size)),
        _ => None,
    })?;
    let mut widths = (32..=STRIP_COLUMNS_MAX).rev().filter(|_| columns > 2 * STRIP_COLUMNS_MAX);
    let width = widths.find(|&width| columns.is_multiple_of(width))?;
    let shape = [op.output.len() / rows / columns, rows, columns / width, width];
    permuted(op, &shape, &[0, 2, 1, 3])
}

fn permuted(op: &Op, shape: &[usize], order: &[usize]) -> Option<Op> {
    let permuted = |view: &View| view.permuted(shape, order);
    let (expr, output) = (op.expr()?.with_views(&permuted)?, permuted(&op.output)?);
    Some(Op { work: Work::Map(expr), output, nodes: op.nodes.clone() })
}

/// Whether a view takes an element from each of a few planes in turn.
pub(super) fn is_planar(view: &View) -> bool {
    matches!(view.dims[..], [.., Dim { stride: 1, size: 16.. }, Dim { size: 2..=4, .. }])
}

/// Fills `into` from position `first` of such a view on.
#[inline(always)]
pub(super) fn interleave(values: &[f32], view: &View, mut first: usize, mut into: &mut [f32]) {
    let [.., pixels, planes] = view.dims[..] else { unreachable!("the view is planar") };
    while !into.is_empty() {
        let whole = (into.len() / planes.size).min(pixels.size - first / planes.size % pixels.size);
        let len = match first % planes.size {
            0 if whole > 0 => whole * planes.size,
            plane => into.len().min(planes.size - plane),
        };
        let own = into.split_off_mut(..len).expect("it is no longer than what is left");
        let start = view.at(first);
        match planes.size {
            _ if len < planes.size => runs(view, first, len, |start, stride, run| {
                (0..)
                    .zip(run)
                    .for_each(|(step, at)| own[at] = values[(start + step * stride) as usize]);
            }),
            2 => zip::<2>(values, start, planes.stride, own),
            3 => zip::<3>(values, start, planes.stride, own),
            _ => zip::<4>(values, start, planes.stride, own),
        }
        first += len;
    }
}

/// Compilers turn this into shuffles.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn zip<const PLANES: usize>(values: &[f32], start: isize, stride: isize, into: &mut [f32]) {
    let pixels = into.as_chunks_mut::<PLANES>().0;
    let mut planes = [values; PLANES];
    for plane in 0..PLANES {
        planes[plane] = &values[(start + plane as isize * stride) as usize..][..pixels.len()];
    }
    for at in 0..pixels.len() {
        for plane in 0..PLANES {
            pixels[at][plane] = planes[plane][at];
        }
    }
}
