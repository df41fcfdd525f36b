//! `Resize`. Which element is nearest can hang on the last bit, so coordinates are computed in f32
//! and in the same steps as ONNX Runtime takes.

use super::call::{Call, sizes};
use super::index::{named_axes, picked};
use crate::error::{Result, ensure};
use crate::nn::Element;
use crate::nn::graph::Value;

/// A coordinate this near to halfway between two elements is a tie.
const TIE: f32 = 1e-6;

/// The resizing of one axis.
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    scale: f32,
}

impl Stretch {
    /// The coordinate in the input of element `at` of the output.
    fn source(&self, mapping: &str, at: usize) -> f32 {
        let (at, from, to, scale) = (at as f32, self.from as f32, self.to as f32, self.scale);
        let source = match mapping {
            "asymmetric" => at / scale,
            "tf_half_pixel_for_nn" => (at + 0.5) / scale,
            "align_corners" | "pytorch_half_pixel" if self.to == 1 => 0.0,
            "align_corners" => at * (from - 1.0) / (to - 1.0),
            "half_pixel_symmetric" => {
                let offset = from / 2.0 * (1.0 - to / (scale * from));
                (f64::from(offset) + (f64::from(at) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            _ => (at + 0.5) / scale - 0.5,
        };
        source.max(0.0).min(from - 1.0)
    }

    fn nearest(&self, rounding: &str, source: f32) -> f32 {
        let is_tie = (source.fract() - 0.5).abs() <= TIE;
        let goes_up = match rounding {
            "floor" => false,
            "ceil" => true,
            "round_prefer_floor" => source.fract() > 0.5 && !is_tie,
            "round_prefer_ceil" => source.fract() > 0.5 || is_tie,
            // Operator set 10 has no choice.
            _ => self.scale < 1.0,
        };
        if goes_up { source.ceil() } else { source.floor() }
    }
}

fn stretches(call: &Call<'_>, x: &Value<'_>) -> Result<Vec<Stretch>> {
    let axes = named_axes(call, usize::MAX, x.rank())?;
    let scales = call.known(if call.opset < 11 { 1 } else { 2 })?.unwrap_or_default();
    let lens = sizes(&call.list("sizes", 3)?.unwrap_or_default())?;
    let is_given = lens.len() == axes.len() || lens.is_empty() && scales.len() == axes.len();
    ensure!(is_given && x.len() > 0, "it needs a scale or a size for each of {} axes", axes.len());
    let are_sane = scales.iter().all(|scale| *scale > 0.0 && scale.is_finite());
    ensure!(are_sane || !lens.is_empty(), "its scales are {scales:?}, and must be above 0");
    let stretch = |(index, &axis): (usize, &usize)| {
        let from = x.shape[axis];
        let (to, scale) = match lens.get(index) {
            Some(&to) => (to, to as f32 / from as f32),
            None => ((from as f32 * scales[index] as f32) as usize, scales[index] as f32),
        };
        Stretch { axis, from, to, scale }
    };
    Ok(axes.iter().enumerate().map(stretch).filter(|it| it.scale != 1.0).collect())
}

pub(super) fn resize<'g>(call: &Call<'g>) -> Result<Value<'g>> {
    let x = call.input(0)?;
    let all = stretches(call, &x)?;
    if all.iter().all(|stretch| stretch.from == stretch.to) {
        return Ok(x);
    }
    let (mapping, rounding) =
        if call.opset < 11 { ("asymmetric", "") } else { ("half_pixel", "round_prefer_floor") };
    let mapping = call.text("coordinate_transformation_mode", mapping);
    let rounding = call.text("nearest_mode", rounding);
    if call.text("mode", "nearest") == "nearest" {
        return Ok(all.iter().fold(x, |x, it| {
            picked(&x, it.axis, it.to, &|at| it.nearest(rounding, it.source(mapping, at)).into())
        }));
    }
    // Integers are only truncated once, at the end.
    let start = if x.element.is_integer() { x.exchanged(Element::F64) } else { x.clone() };
    let blended = all.iter().fold(start, |x, it| {
        let (x, source) = (x.stored(), |at| f64::from(it.source(mapping, at)));
        let below = picked(&x, it.axis, it.to, &|at| source(at).floor());
        let share = call.builder.table(it.to, Element::F32, &|at| source(at).fract());
        let rise = picked(&x, it.axis, it.to, &|at| source(at).ceil()) - &below;
        rise * &share.along(it.axis, x.rank()) + &below
    });
    Ok(blended.cast(x.element))
}
