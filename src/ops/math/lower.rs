//! From the tree of an expression to stages.

use std::collections::HashMap;

use super::formula::{Formula, Op, Parts, Term};
use super::map::Map;
use super::node::{Kind, Node, Reduction};
use super::reduce::{Fold, Reduce};
use super::{TENSORS_MAX, TERMS_MAX};
use crate::error::{Result, ensure};
use crate::pipeline::{AnyTensor, DType, Planner};

/// Adds the stages that compute `root`, and gives its tensor.
pub(super) fn evaluate(
    planner: &mut Planner,
    name: &'static str,
    root: &Node,
) -> Result<AnyTensor> {
    Lowering { planner, name, stored: HashMap::new() }.store(root)
}

struct Lowering<'a> {
    planner: &'a mut Planner,
    name: &'static str,
    /// The reductions that have had passes of their own.
    stored: HashMap<*const Node, AnyTensor>,
}

/// A formula while it is written.
struct Draft<'a> {
    formula: Formula,
    root: &'a Node,
    known: HashMap<*const Node, Parts>,
    /// Whether a reduction can still come before it in the same pass.
    may_reduce: bool,
    reduction: Option<(&'a Node, Fold, &'a [usize])>,
}

impl Lowering<'_> {
    fn store(&mut self, root: &Node) -> Result<AnyTensor> {
        let Draft { formula, reduction, .. } = self.draft(root, true)?;
        let (name, output) =
            (self.name, self.planner.scratch_of(self.name, root.dtype, &root.shape)?);
        let stage = match reduction {
            None => Map { name, formula, output }.stage(self.planner),
            Some((operand, fold, axes)) => {
                let mut before = self.draft(operand, false)?.formula;
                if fold == Fold::Least {
                    before.result.re = before.apply(Op::Neg, &[before.result.re]);
                }
                let after = Map { name, formula, output };
                Reduce::new(before, &operand.shape, axes, fold, after)?.stage(self.planner)
            }
        };
        self.planner.add_stage(stage).map(|()| output)
    }

    fn draft<'a>(&mut self, root: &'a Node, is_stored: bool) -> Result<Draft<'a>> {
        let (formula, known) = (Formula::default(), HashMap::new());
        let mut draft = Draft { formula, root, known, may_reduce: is_stored, reduction: None };
        // Storing a number rounds it, so a last cast needs no terms.
        let is_cast_by_store =
            is_stored && matches!(root.kind, Kind::Cast) && root.dtype != DType::Bool;
        let mut result =
            self.lower(&mut draft, if is_cast_by_store { &root.operands[0] } else { root })?;
        if root.dtype.is_complex() {
            result.im = Some(draft.formula.imaginary(result));
        }
        draft.formula.result = result;
        Ok(draft)
    }

    fn lower<'a>(&mut self, draft: &mut Draft<'a>, node: &'a Node) -> Result<Parts> {
        if let Some(&parts) = draft.known.get(&std::ptr::from_ref(node)) {
            return Ok(parts);
        }
        let parts = match &node.kind {
            Kind::Tensor(tensor) => draft.formula.load(tensor.broadcast(&draft.root.shape)?),
            Kind::Number(value) => Parts {
                re: draft.formula.literal(value.re),
                im: node.dtype.is_complex().then(|| draft.formula.literal(value.im)),
            },
            Kind::Call(function) => {
                let operands = node.operands.iter().map(|operand| self.lower(draft, operand));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                draft.formula.call(*function, &operands)
            }
            Kind::Cast => {
                let operand = self.lower(draft, &node.operands[0])?;
                draft.formula.cast(operand, node.dtype)
            }
            Kind::Reduce(how, axes) if draft.may_reduce && node.values() == draft.root.values() => {
                let (fold, parts) = reduced(&mut draft.formula, *how, node);
                (draft.may_reduce, draft.reduction) =
                    (false, Some((&*node.operands[0], fold, &axes[..])));
                parts
            }
            Kind::Reduce(..) => {
                let stored = self.stored.get(&std::ptr::from_ref(node)).copied();
                let tensor = stored.map_or_else(|| self.store(node), Ok)?;
                self.stored.insert(node, tensor);
                draft.formula.load(tensor.broadcast(&draft.root.shape)?)
            }
        };
        ensure!(
            draft.formula.is_within_limits(),
            "cannot compute `{}` at once: it has over {TERMS_MAX} operations on real numbers, or \
             over {TENSORS_MAX} tensors, so `eval` a part of it first",
            self.name
        );
        draft.known.insert(node, parts);
        Ok(parts)
    }
}

/// The fold that does a reduction, and its value from what that fold gives.
fn reduced(formula: &mut Formula, reduction: Reduction, node: &Node) -> (Fold, Parts) {
    let [first, second] = [0, 1].map(|part| formula.push(Term::Previous { part }));
    let sum = Parts { re: first, im: node.dtype.is_complex().then_some(second) };
    match reduction {
        Reduction::Sum => (Fold::Sum, sum),
        Reduction::Mean => {
            let count = formula.literal((node.operands[0].values() / node.values()) as f32);
            (Fold::Sum, formula.each(Op::Div, sum, count))
        }
        Reduction::Max => (Fold::Most, Parts::real(first)),
        Reduction::Min => (Fold::Least, Parts::real(formula.apply(Op::Neg, &[first]))),
        Reduction::ArgMax => (Fold::Most, Parts::real(second)),
        Reduction::ArgMin => (Fold::Least, Parts::real(second)),
    }
}
