//! Writing an operation's formula and addresses as the macros that nn.cuh describes.
//!
//! Only numbers go into them: no name from a model is ever compiled.

use std::fmt::Write;

use crate::nn::Precision;
use crate::nn::graph::{Binary, Expr, Term, Unary, View};
use crate::nn::schedule::{Placed, Scheduler};
use crate::pipeline::Launch;

/// The arrays that one kernel reads.
pub(super) struct Code<'a, 'b> {
    pub scheduler: &'a mut Scheduler<'b>,
    op: usize,
    arrays: Vec<(Option<usize>, Placed)>,
}

pub(super) fn type_name(storage: Precision) -> &'static str {
    ["float", "F16", "Bf16"][storage as usize]
}

pub(super) fn literal(value: f32) -> String {
    format!("__uint_as_float({:#x}u)", value.to_bits())
}

/// The element of a view that position `i` is.
fn address(view: &View) -> String {
    let (mut text, mut inner) = (view.offset.to_string(), view.len());
    for (index, dim) in view.dims.iter().enumerate() {
        inner /= dim.size;
        let wrap = if index == 0 { String::new() } else { format!(" % {}u", dim.size) };
        if dim.stride != 0 {
            let _ = write!(text, " + int(i / {inner}u{wrap}) * {}", dim.stride);
        }
    }
    text
}

pub(super) fn binary(op: Binary, a: &str, b: &str) -> String {
    let (function, between) = match op {
        Binary::Add => ("", " +"),
        Binary::Sub => ("", " -"),
        Binary::Mul => ("", " *"),
        Binary::Div => ("", " /"),
        Binary::Pow => ("powf", ","),
        Binary::Remainder => ("fmodf", ","),
        Binary::Min => ("lesser", ","),
        Binary::Max => ("greater", ","),
        Binary::Equal => ("float", " =="),
        Binary::Less => ("float", " <"),
        Binary::LessOrEqual => ("float", " <="),
    };
    format!("{function}({a}{between} {b})")
}

fn function(op: Unary) -> &'static str {
    match op {
        Unary::Abs => "fabsf",
        Unary::Sqrt => "sqrtf",
        Unary::Exp => "expf",
        Unary::Log => "logf",
        Unary::Log1p => "log1pf",
        Unary::Tanh => "tanhf",
        Unary::Sigmoid => "sigmoid",
        Unary::Erf => "erff",
        Unary::Sin => "sine",
        Unary::Cos => "cosine",
        Unary::Atan => "atanf",
        Unary::Floor => "floorf",
        Unary::Round => "rintf",
        Unary::Truncate => "truncf",
        Unary::ToF16 => "round_f16",
        Unary::ToBf16 => "round_bf16",
    }
}

impl<'a, 'b> Code<'a, 'b> {
    pub(super) fn new(scheduler: &'a mut Scheduler<'b>, op: usize) -> Self {
        Self { scheduler, op, arrays: Vec::new() }
    }

    /// The parameter that points at a buffer of the graph.
    pub(super) fn array(&mut self, buffer: usize) -> String {
        let known = self.arrays.iter().position(|(id, _)| *id == Some(buffer));
        let index = known.unwrap_or_else(|| {
            self.arrays.push((Some(buffer), self.scheduler.place(buffer)));
            self.arrays.len() - 1
        });
        format!("a{index}")
    }

    /// The parameter that points at something else.
    pub(super) fn own_array(&mut self, placed: Placed) -> String {
        self.arrays.push((None, placed));
        format!("a{}", self.arrays.len() - 1)
    }

    /// The element of a view at position `i`.
    pub(super) fn load(&mut self, view: &View) -> String {
        format!("widen({}[{}])", self.array(view.buffer), address(view))
    }

    fn formula(&mut self, expr: &Expr) -> String {
        let mut text = String::new();
        for (place, term) in expr.terms.iter().enumerate() {
            let value = match term {
                Term::Literal(value) => literal(*value as f32),
                Term::Load(view) => self.load(view),
                Term::Gather { view, index, size, stride } => {
                    let (array, start) = (self.array(view.buffer), address(view));
                    format!(
                        "widen({array}[{start} + wrap_index(t{index}, {size}, found) * {stride}])"
                    )
                }
                Term::Product => "product".into(),
                Term::Unary(op, a) => format!("{}(t{a})", function(*op)),
                Term::Binary(op, a, b) => binary(*op, &format!("t{a}"), &format!("t{b}")),
                Term::Select(test, yes, no) => format!("t{test} != 0.0f ? t{yes} : t{no}"),
            };
            let _ = write!(text, "const float t{place} = {value}; ");
        }
        format!("{text}const float value = t{};", expr.terms.len() - 1)
    }

    /// Adds the macros and the output. The kernel's own parameters go after this.
    pub(super) fn begin(&mut self, launch: Launch) -> Launch {
        let op = &self.scheduler.graph.ops[self.op];
        let formula = self.formula(op.expr().expect("only a recurrence has no formula"));
        let output = self.scheduler.place(op.output.buffer);
        let declare = |(index, (_, placed)): (usize, &(_, Placed))| {
            format!("const {}* __restrict__ a{index}, ", type_name(placed.storage))
        };
        let arrays = self.arrays.iter().enumerate().map(declare).collect::<String>();
        launch
            .define("OUTPUT", if output.is_whole { "Whole" } else { type_name(output.storage) })
            .define("ARRAYS", arrays + "unsigned* fault")
            .define("FORMULA", formula)
            .define("PLACE", format!("({})", address(&op.output)))
            .writes(output.buf)
    }

    /// Adds the arrays, which are the last parameters.
    pub(super) fn end(&self, launch: Launch) -> Launch {
        let launch =
            self.arrays.iter().fold(launch, |launch, (_, placed)| launch.reads(placed.buf));
        launch.writes(self.scheduler.faults.slice(self.op..self.op + 1))
    }
}
