//! The tree of an expression, with each node's shape and type checked as it is made.

use std::fmt;
use std::sync::Arc;

use num_complex::Complex32;

use super::DEPTH_MAX;
use crate::pipeline::{AnyTensor, DType, VALUES_MAX};

/// Places are carried as `f32`, which counts exactly this far.
const PLACES_MAX: usize = 1 << 24;

/// An expression, or the first mistake in it.
pub(super) type Tree = Result<Arc<Node>, String>;

pub(super) struct Node {
    pub kind: Kind,
    pub operands: Vec<Arc<Node>>,
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// The first tensor in it, for messages.
    source: Option<&'static str>,
    depth: usize,
}

#[derive(Clone)]
pub(super) enum Kind {
    Tensor(Box<AnyTensor>),
    Number(Complex32),
    Call(Function),
    Cast,
    /// The axes are in rising order.
    Reduce(Reduction, Vec<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Neg,
    Conj,
    Re,
    Im,
    Abs,
    NormSqr,
    Arg,
    Exp,
    Ln,
    Log10,
    Sqrt,
    Sin,
    Cos,
    Phasor,
    Round,
    Add,
    Sub,
    Mul,
    Div,
    Power,
    Complex,
    Minimum,
    Maximum,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
    Select,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
    ArgMin,
    ArgMax,
}

impl Function {
    fn takes_complex(self, operand: usize) -> bool {
        use Function::*;
        match self {
            Sin | Cos | Phasor | Complex | Minimum | Maximum => false,
            Less | LessEqual | Greater | GreaterEqual => false,
            Power => operand == 0,
            Select => operand > 0,
            _ => true,
        }
    }

    fn gives_complex(self, takes_any: bool) -> bool {
        use Function::*;
        match self {
            Phasor | Complex => true,
            Re | Im | Abs | NormSqr | Arg | Equal | NotEqual => false,
            _ => takes_any,
        }
    }
}

impl Node {
    pub(super) fn values(&self) -> usize {
        self.shape.iter().fold(1, |count, &len| count.saturating_mul(len))
    }

    fn make(kind: Kind, operands: Vec<Arc<Self>>, shape: Vec<usize>, dtype: DType) -> Tree {
        let own = if let Kind::Tensor(tensor) = &kind { Some(tensor.name()) } else { None };
        let source = own.or(operands.iter().find_map(|operand| operand.source));
        let depth = operands.iter().map(|operand| operand.depth + 1).max().unwrap_or(0);
        let node = Self { kind, operands, shape, dtype, source, depth };
        if matches!(dtype, DType::F16 | DType::Bf16) {
            Err(format!("arithmetic takes no {dtype}, as in {node}: use f32"))
        } else if depth > DEPTH_MAX {
            Err(format!("{node} is over {DEPTH_MAX} operations deep: `eval` a part of it first"))
        } else if node.values() > VALUES_MAX {
            Err(format!("{node} has 2^31 values or more"))
        } else {
            Ok(Arc::new(node))
        }
    }

    fn refuse_complex(&self, what: impl fmt::Debug) -> Result<(), String> {
        if !self.dtype.is_complex() {
            return Ok(());
        }
        Err(format!("{what:?} needs real values, but got {self}: take its `re`, `im` or `abs`"))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.kind, self.source) {
            (Kind::Tensor(tensor), _) => write!(f, "{tensor}"),
            (_, Some(name)) => {
                write!(f, "a function of `{name}` ({} {:?})", self.dtype, self.shape)
            }
            (_, None) => write!(f, "a number ({})", self.dtype),
        }
    }
}

fn float(is_complex: bool) -> DType {
    if is_complex { DType::Cf32 } else { DType::F32 }
}

pub(super) fn tensor(tensor: AnyTensor) -> Tree {
    Node::make(Kind::Tensor(Box::new(tensor)), Vec::new(), tensor.shape().to_vec(), tensor.dtype())
}

pub(super) fn number(value: Complex32, dtype: DType) -> Tree {
    Node::make(Kind::Number(value), Vec::new(), Vec::new(), dtype)
}

pub(super) fn call(function: Function, operands: &[Tree]) -> Tree {
    let operands = operands.iter().cloned().collect::<Result<Vec<_>, _>>()?;
    let rank = operands.iter().map(|operand| operand.shape.len()).max().unwrap_or(0);
    let mut shape = vec![1; rank];
    for (at, operand) in operands.iter().enumerate() {
        if !function.takes_complex(at) {
            operand.refuse_complex(function)?;
        }
        if let Some(other) = operands[..at].iter().find(|it| !broadcasts(&it.shape, &operand.shape))
        {
            return Err(format!(
                "{function:?} cannot broadcast {other} with {operand}: from the last axis back, \
                 lengths must match or be 1"
            ));
        }
        for (joint, &len) in shape.iter_mut().rev().zip(operand.shape.iter().rev()) {
            *joint = len.max(*joint);
        }
    }
    let takes_complex = operands.iter().any(|operand| operand.dtype.is_complex());
    Node::make(Kind::Call(function), operands, shape, float(function.gives_complex(takes_complex)))
}

fn broadcasts(a: &[usize], b: &[usize]) -> bool {
    a.iter().rev().zip(b.iter().rev()).all(|(&a, &b)| a == b || a == 1 || b == 1)
}

pub(super) fn cast(operand: &Tree, dtype: DType) -> Tree {
    let operand = operand.clone()?;
    if !dtype.is_complex() {
        operand.refuse_complex(format_args!("a cast to {dtype}"))?;
    }
    let shape = operand.shape.clone();
    Node::make(Kind::Cast, vec![operand], shape, dtype)
}

pub(super) fn reduce(reduction: Reduction, operand: &Tree, axes: &[usize]) -> Tree {
    let operand = operand.clone()?;
    let (reduced, kept): (Vec<_>, Vec<_>) =
        (0..operand.shape.len()).partition(|axis| axes.contains(axis));
    if reduced.len() != axes.len() {
        return Err(format!(
            "cannot take the {reduction:?} of {operand} over {axes:?}: name axes that it has, once"
        ));
    }
    if !matches!(reduction, Reduction::Sum | Reduction::Mean) {
        operand.refuse_complex(reduction)?;
    }
    let gives_place = matches!(reduction, Reduction::ArgMin | Reduction::ArgMax);
    let count: usize = reduced.iter().map(|&axis| operand.shape[axis]).product();
    if gives_place && count > PLACES_MAX {
        return Err(format!(
            "{reduction:?} counts to 2^24, but {operand} has {count} over {axes:?}"
        ));
    }
    let dtype = if gives_place { DType::U32 } else { float(operand.dtype.is_complex()) };
    let shape = kept.iter().map(|&axis| operand.shape[axis]).collect();
    Node::make(Kind::Reduce(reduction, reduced), vec![operand], shape, dtype)
}

pub(super) fn keep_axes(reduced: &Tree) -> Tree {
    let node = reduced.clone()?;
    let Kind::Reduce(_, axes) = &node.kind else {
        return Err(format!("`keep_axes` must come straight after a reduction, not after {node}"));
    };
    let mut shape = node.operands[0].shape.clone();
    axes.iter().for_each(|&axis| shape[axis] = 1);
    Node::make(node.kind.clone(), node.operands.clone(), shape, node.dtype)
}
