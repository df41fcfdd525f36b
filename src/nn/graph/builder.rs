//! Collects buffers and operations while a model is lowered.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Buffer, Expr, Graph, Op, Role, Term, Value, View, Work};
use crate::error::{Error, Result, invalid};
use crate::memory::ByteSize;
use crate::nn::onnx::Blob;
use crate::nn::{Element, Tensor};

/// The cap on constants that are computed while planning.
const FOLDED_BYTES_MAX: usize = 256 << 20;
const OPS_MAX: usize = 50_000;

/// Gives a constant's values, one by one, to the function that it is called with.
type Producer<'a> = dyn FnMut(&mut dyn FnMut(f64)) -> Result<()> + 'a;

/// What a softmax over the last axis was taken of, so that a product behind it can fuse.
#[derive(Clone, Debug)]
pub(crate) struct Softmax {
    pub scores: Expr,
    pub zeroes_masked: bool,
}

/// A [`Value`] as it was before a product had it stored, in case that turns out to be attention.
#[derive(Clone, Debug)]
pub(crate) struct Factor {
    pub shape: Vec<usize>,
    pub expr: Expr,
    pub nodes: Vec<usize>,
}

/// Formulas are written without `?`: the first failure is kept until [`check`](Self::check), and
/// whatever failed gives zeros.
#[derive(Default)]
pub(crate) struct Builder {
    graph: RefCell<Graph>,
    failure: RefCell<Option<Error>>,
    /// The node that is being lowered.
    pub node: Cell<usize>,
    /// The latest formulas to be stored, so that none is stored twice.
    pub(super) copies: RefCell<heapless::HistoryBuf<(Expr, Element, View), 128>>,
    /// The two factors of each batched product, by its buffer.
    pub products: RefCell<BTreeMap<usize, [Factor; 2]>>,
}

impl Builder {
    pub(crate) fn graph(&self) -> Ref<'_, Graph> {
        self.graph.borrow()
    }

    pub(crate) fn edit<T>(&self, change: impl FnOnce(&mut Graph) -> T) -> T {
        change(&mut self.graph.borrow_mut())
    }

    pub(crate) fn fail(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub(crate) fn buffer(&self, len: usize, element: Element, role: Role) -> usize {
        let buffers = &mut self.graph.borrow_mut().buffers;
        buffers.push(Buffer { len, element, role });
        buffers.len() - 1
    }

    /// Adds an operation, of the current node and of `fused`.
    pub(crate) fn emit(&self, work: Work, output: View, fused: &[usize]) {
        let mut nodes = fused.to_vec();
        match work {
            Work::Map(_) if !fused.is_empty() => nodes.reverse(),
            _ => nodes.insert(0, self.node.get()),
        }
        if self.graph().ops.len() >= OPS_MAX {
            return self.fail(invalid!("the model needs more than {OPS_MAX} operations"));
        }
        self.graph.borrow_mut().ops.push(Op { work, output, nodes });
    }

    /// Adds an operation that fills a new buffer.
    pub(crate) fn compute(
        &self,
        work: Work,
        shape: &[usize],
        element: Element,
        fused: &[usize],
    ) -> Value<'_> {
        let len = shape.iter().product();
        let view = View::dense(self.buffer(len, element, Role::Work), len);
        self.emit(work, view.clone(), fused);
        Value::new(self, shape, element, Expr::of(Term::Load(view)))
    }

    pub(crate) fn filled(&self, shape: &[usize], element: Element, value: f64) -> Value<'_> {
        Value::new(self, shape, element, Expr::of(Term::Literal(value)))
    }

    pub(crate) fn constant(&self, tensor: Tensor) -> Value<'_> {
        let (shape, element, len) = (tensor.shape.clone(), tensor.element, tensor.len());
        if len == 1 {
            let value = tensor.bytes().map(|bytes| element.read(&bytes, 0));
            return self.filled(
                &shape,
                element,
                value.map_err(|error| self.fail(error)).unwrap_or(0.0),
            );
        }
        let view = View::dense(self.buffer(len, element, Role::Constant(tensor)), len);
        Value::new(self, &shape, element, Expr::of(Term::Load(view)))
    }

    /// A vector of `len` constants.
    pub(crate) fn table(
        &self,
        len: usize,
        element: Element,
        at: &dyn Fn(usize) -> f64,
    ) -> Value<'_> {
        if !self.may_fold(len, element) {
            return self.filled(&[len], element, 0.0);
        }
        self.constant(Tensor::collect(element, vec![len], (0..len).map(at)))
    }

    /// 0, 1, 2 and so on along `axis`, with every other of `rank` axes of length 1.
    pub(crate) fn iota(&self, len: usize, axis: usize, rank: usize) -> Value<'_> {
        self.table(len, Element::I64, &|index| index as f64).along(axis, rank)
    }

    /// Counts a constant against the cap.
    pub(crate) fn may_fold(&self, len: usize, element: Element) -> bool {
        let total = self.graph().folded_bytes.saturating_add(len.saturating_mul(element.bytes()));
        if total > FOLDED_BYTES_MAX {
            let cap = ByteSize(FOLDED_BYTES_MAX as u64);
            self.fail(invalid!("the constants that it computes pass the limit of {cap}"));
            return false;
        }
        self.graph.borrow_mut().folded_bytes = total;
        true
    }

    /// A constant buffer that `fill` gives `len` values for, one by one.
    pub(super) fn fold(
        &self,
        len: usize,
        element: Element,
        fill: &mut Producer<'_>,
    ) -> Option<Tensor> {
        self.may_fold(len, element).then_some(())?;
        let mut bytes = Vec::with_capacity(len * element.bytes());
        let done =
            fill(&mut |value| bytes.extend_from_slice(&element.encode(value)[..element.bytes()]));
        done.map_err(|error| self.fail(error)).ok()?;
        Some(Tensor { element, shape: vec![len], blob: Arc::new(Blob::Memory(bytes)), start: 0 })
    }
}
