//! Constants that come from other constants. A small one is computed while the model is planned. A
//! large one stays a recipe until its bytes are read, so that planning takes no memory for it.

use std::sync::Arc;

use super::{Builder, EXACT_BLOCK, Expr, Graph, Reduce, Typed, View, runs};
use crate::error::{Result, invalid};
use crate::nn::onnx::{Blob, Computed};
use crate::nn::word::Word;
use crate::nn::{Cause, Element, Tensor};
use crate::resident;

/// A constant is computed at once if that takes no more than this, and while all such take no more
/// than the second figure.
pub(super) const SMALL_BYTES: usize = 256 << 10;
const ALL_SMALL_BYTES: usize = 2 << 20;
/// A recipe runs those of its operands anew. One that would run more than this is computed at once.
const RECIPES_MAX: usize = 256;

/// A constant formula, with the tensor that each term reads.
#[derive(Debug)]
struct Part {
    formula: Typed,
    tensors: Vec<Option<Tensor>>,
    /// Where its results go.
    output: View,
}

#[derive(Debug)]
pub(crate) struct Recipe {
    element: Element,
    len: usize,
    parts: Vec<Part>,
    reduce: Option<Reduce>,
    peak_bytes: usize,
    recipes: usize,
}

impl Graph {
    pub(crate) fn is_constant(&self, expr: &Expr) -> bool {
        expr.views().all(|view| self.constant(view.buffer).is_some())
    }

    /// `parts` are constant formulas, each with the places that it fills.
    pub(super) fn recipe(&self, element: Element, parts: &[(&Expr, View)]) -> Recipe {
        let part = |(expr, output): &(&Expr, View)| {
            let tensors = expr.terms.iter().map(|term| self.constant(term.view()?.buffer).cloned());
            Part { formula: self.typed(expr), tensors: tensors.collect(), output: output.clone() }
        };
        let parts: Vec<Part> = parts.iter().map(part).collect();
        let len = parts.iter().map(|part| part.output.len()).sum::<usize>();
        let (own, mut peak_bytes, mut recipes) = (len * element.bytes(), 0, 1);
        for (index, part) in parts.iter().enumerate() {
            // The result is only made once the first part has its operands.
            let mut held = 0;
            for tensor in part.tensors.iter().flatten() {
                let reading = held + tensor.bytes_to_read();
                peak_bytes = peak_bytes.max(reading + if index > 0 { own } else { 0 });
                held += tensor.bytes_to_read().min(tensor.byte_len());
                if let Blob::Folded(inner) = &*tensor.blob {
                    recipes += inner.computations();
                }
            }
            peak_bytes = peak_bytes.max(held + own);
        }
        Recipe { element, len, parts, reduce: None, peak_bytes, recipes }
    }
}

impl Recipe {
    /// Has each result be a reduction of the formula.
    pub(super) fn reducing(self, reduce: Reduce) -> Self {
        Self { reduce: Some(reduce), ..self }
    }

    pub(super) fn words(&self) -> Result<Vec<Word>> {
        let bytes = self.bytes()?;
        Ok((0..self.len).map(|at| self.element.load(&bytes, at)).collect())
    }
}

impl Computed for Recipe {
    fn byte_len(&self) -> usize {
        self.len * self.element.bytes()
    }

    fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    fn computations(&self) -> usize {
        self.recipes
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for Part { formula, tensors, output } in &self.parts {
            let read = tensors.iter().map(|tensor| tensor.as_ref().map(Tensor::bytes).transpose());
            let operands = read.collect::<Result<Vec<_>>>()?;
            let arrays = |place: usize| {
                let (tensor, bytes) = (tensors[place].as_ref(), operands[place].as_deref());
                tensor.map(|it| it.element).zip(bytes).expect("the formula is constant")
            };
            if bytes.is_empty() {
                bytes = resident::passing_zeros(self.byte_len());
            }
            let (mut registers, all) = (vec![0; formula.registers_len()], output.len());
            let mut totals = [0; EXACT_BLOCK];
            for first in (0..all).step_by(EXACT_BLOCK) {
                let len = EXACT_BLOCK.min(all - first);
                let words = match &self.reduce {
                    Some(reduce) => formula
                        .reduce(&arrays, reduce, first, all, &mut registers, &mut totals[..len])
                        .map(|()| &totals[..len]),
                    None => formula.evaluate(&arrays, first, len, &mut registers),
                };
                let words = words.map_err(among_constants)?;
                runs(output, first, len, |start, step, run| {
                    for (at, &word) in (0..).zip(&words[run]) {
                        self.element.store(word, &mut bytes, (start + at * step) as usize);
                    }
                });
            }
        }
        Ok(bytes)
    }
}

fn among_constants(cause: Cause) -> crate::Error {
    invalid!("among the model's constants and fixed inputs, {}", cause.what())
}

impl Builder {
    /// The constant that a recipe makes.
    pub(super) fn fold(&self, recipe: Recipe) -> Tensor {
        let (element, shape, own) = (recipe.element, vec![recipe.len], recipe.byte_len());
        let has_room = own <= 256 || self.graph().folded_bytes + own <= ALL_SMALL_BYTES;
        let is_now = recipe.peak_bytes <= SMALL_BYTES && has_room || recipe.recipes > RECIPES_MAX;
        let computed = (is_now && self.may_hold(own, recipe.peak_bytes - own))
            .then(|| recipe.bytes().map_err(|error| self.fail(error)).ok());
        let blob = computed.flatten().map_or_else(|| Blob::Folded(Box::new(recipe)), Blob::Memory);
        Tensor { element, shape, blob: Arc::new(blob), start: 0 }
    }
}
