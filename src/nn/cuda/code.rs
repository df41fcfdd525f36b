//! Writing an operation's formula and addresses as the macros that nn/nn.cuh describes.
//!
//! Only numbers go into them: no name from a model is ever compiled.

use std::fmt::Write;

use super::runs::{Runs, address, is_in_runs};
use crate::nn::fault::{FAULT_ROWS, Sign};
use crate::nn::graph::{Binary, Bitwise, Expr, Quantization, Term, Typed, Unary, View};
use crate::nn::schedule::{Placed, Scheduler};
use crate::nn::word::Word;
use crate::nn::{Element, Precision};
use crate::pipeline::{DType, Launch};
use crate::target::Gpu;

/// The arrays that one kernel reads.
pub(super) struct Code<'a, 'b> {
    pub scheduler: &'a mut Scheduler<'b>,
    pub op: usize,
    arrays: Vec<(Option<usize>, Placed)>,
    runs: Runs,
    /// The results that the kernel stores at once.
    pub stored_run: usize,
}

pub(super) fn element_name(element: Element) -> &'static str {
    match element {
        Element::F32 | Element::Bool => "float",
        Element::F16 => "F16",
        Element::Bf16 => "Bf16",
        Element::F64 => "double",
        Element::I8 => "I8",
        Element::I16 => "I16",
        Element::I32 => "I32",
        Element::I64 => "I64",
        Element::U8 => "U8",
        Element::U16 => "U16",
        Element::U32 => "U32",
        Element::U64 => "U64",
    }
}

/// The type of a buffer's elements, which `widen` and `narrow` take.
pub(super) fn stored_name(placed: Placed) -> String {
    placed.quantization.map_or(element_name(placed.element()).into(), code_name)
}

fn code_name(Quantization { scale, zero }: Quantization) -> String {
    format!("Code<{:#x}u, {zero}>", scale.to_bits())
}

/// The type that a kernel must point at.
pub(super) fn dtype(placed: Placed) -> DType {
    placed.element().dtype()
}

pub(super) fn typed_literal(element: Element, word: Word) -> String {
    match element {
        Element::F64 => format!("__longlong_as_double(I64({word:#x}ull))"),
        _ if element.is_integer() => format!("{}({word:#x}ull)", element_name(element)),
        _ => literal(element.number(word) as f32),
    }
}

pub(super) fn literal(value: f32) -> String {
    format!("__uint_as_float({:#x}u)", value.to_bits())
}

pub(super) fn binary(element: Element, op: Binary, a: &str, b: &str) -> String {
    let is_exact = element.is_exact();
    let (function, between) = match op {
        Binary::Add if is_exact => ("exact_sum", ","),
        Binary::Sub if is_exact => ("exact_difference", ","),
        Binary::Mul if is_exact => ("exact_product", ","),
        Binary::Div if is_exact => return format!("exact_quotient({a}, {b}, found)"),
        Binary::Pow if is_exact => return format!("exact_power({a}, {b}, found)"),
        Binary::Remainder if is_exact => return format!("exact_remainder({a}, {b}, found)"),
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
        Binary::Bitwise(Bitwise::And) => ("bitwise_and", ","),
        Binary::Bitwise(Bitwise::Or) => ("bitwise_or", ","),
        Binary::Bitwise(Bitwise::Xor) => ("bitwise_xor", ","),
        Binary::Bitwise(Bitwise::ShiftLeft) => ("shift_left", ","),
        Binary::Bitwise(Bitwise::ShiftRight) => ("shift_right", ","),
    };
    format!("{function}({a}{between} {b})")
}

fn function(element: Element, op: Unary) -> &'static str {
    let [of_f32, of_exact] = match op {
        Unary::Abs => ["fabsf", "magnitude"],
        Unary::Sqrt => ["sqrtf", "sqrt"],
        Unary::Exp => ["expf", "exp"],
        Unary::Log => ["logf", "log"],
        Unary::Log1p => ["log1pf", "log1p"],
        Unary::Tanh => ["tanhf", "tanh"],
        Unary::Sigmoid => ["sigmoid"; 2],
        Unary::Erf => ["erff", "erf"],
        Unary::Sin => ["sine"; 2],
        Unary::Cos => ["cosine"; 2],
        Unary::Atan => ["atanf", "atan"],
        Unary::Floor => ["floorf", "floor"],
        Unary::Round => ["rintf", "rint"],
        Unary::Quantized(_) => ["nearest"; 2],
        Unary::ToF16 => ["round_f16"; 2],
        Unary::ToBf16 => ["round_bf16"; 2],
        Unary::Scramble => ["scramble"; 2],
        Unary::NoteZero => ["note_zero"; 2],
        Unary::NoteUnbounded => ["note_unbounded"; 2],
    };
    if element.is_exact() { of_exact } else { of_f32 }
}

/// [`Element::cast`] of `x`.
fn cast(from: Element, to: Element, x: &str) -> String {
    let name = element_name(to);
    if from.is_integer() || !to.is_integer() {
        return format!("{name}({x})");
    }
    let [least, end] = to.cast_range();
    format!("{name}(truncated({x}, {least:e}, {end:e}, {}, found))", to.is_signed())
}

/// [`Element::exchange`] of `x`, where one of the two types is a float.
fn exchange(from: Element, to: Element, x: &str) -> String {
    let (name, limit) =
        (element_name(to), 1u64 << if [from, to].contains(&Element::F64) { 53 } else { 24 });
    match (from.is_integer(), to.is_integer()) {
        (false, false) => format!("{name}({x})"),
        (true, _) => format!("{name}(within({x}, {limit}ull, found))"),
        (false, true) => format!("exactly<{name}>({x}, {limit}.0, found)"),
    }
}

/// Whether an error in the last bits of an f32 stays that small through a formula. Storing its
/// result in half precision then hides it.
fn is_smooth(expr: &Expr, types: &[Element]) -> bool {
    use Binary::{Add, Div, Max, Min, Mul, Sub};
    use Unary::{Abs, Erf, NoteUnbounded, NoteZero, Sigmoid, Tanh};
    let is_continuous = |term: &Term| {
        matches!(
            term,
            Term::Literal(_)
                | Term::Load(_)
                | Term::Product
                | Term::Unary(Abs | Erf | NoteUnbounded | NoteZero | Sigmoid | Tanh, _)
                | Term::Binary(Add | Div | Max | Min | Mul | Sub, ..)
        )
    };
    expr.terms.iter().all(is_continuous) && !types.iter().any(|it| it.is_exact())
}

fn is_invertible(term: &Term) -> bool {
    term.number().is_some_and(|number| (1.0 / number as f32).is_normal())
}

impl<'a, 'b> Code<'a, 'b> {
    pub(super) fn new(scheduler: &'a mut Scheduler<'b>, op: usize) -> Self {
        Self { scheduler, op, arrays: Vec::new(), runs: Runs::of(1), stored_run: 1 }
    }

    /// Has the formula computed, and its results stored, `len` neighbouring positions at a time.
    pub(super) fn in_runs_of(&mut self, len: usize) {
        (self.runs, self.stored_run) = (Runs::of(len), len);
    }

    pub(super) fn gpu(&self) -> Gpu {
        self.scheduler.gpu()
    }

    pub(super) fn output(&mut self) -> Placed {
        self.scheduler.place(self.scheduler.graph.ops[self.op].output.buffer)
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
        let (array, placed) = (self.array(view.buffer), self.scheduler.place(view.buffer));
        format!("widen({})", self.runs.load(&array, placed, view))
    }

    fn formula(&mut self, expr: &Expr) -> String {
        let (Typed { types, .. }, mut text) = (self.scheduler.graph.typed(expr), String::new());
        let row = self.scheduler.faults.len() / FAULT_ROWS;
        let may_be_rough = self.output().storage != Precision::F32 && is_smooth(expr, &types);
        for (place, term) in expr.terms.iter().enumerate() {
            let value = match term {
                Term::Literal(value) => literal(*value as f32),
                Term::Exact(element, word) => typed_literal(*element, *word),
                Term::Cast(to, a) => cast(types[*a], *to, &format!("t{a}")),
                Term::Exchange(to, a) => exchange(types[*a], *to, &format!("t{a}")),
                Term::Load(view) => self.load(view),
                Term::Gather { view, index, size, stride } => {
                    let (array, start) = (self.array(view.buffer), self.runs.address(view));
                    format!(
                        "widen({array}[{start} + wrap_index(t{index}, {size}, found) * {stride}])"
                    )
                }
                Term::Product => "product".into(),
                Term::Unary(op @ (Unary::NoteZero | Unary::NoteUnbounded), a) => {
                    let sign = if *op == Unary::NoteZero {
                        Sign::ZeroDivisor
                    } else {
                        Sign::UnboundedResult
                    };
                    format!("{}(t{a}, fault + {})", function(types[*a], *op), sign as usize * row)
                }
                Term::Unary(op @ Unary::Quantized(it), a) => {
                    format!("{}::{}(t{a})", code_name(*it), function(types[*a], *op))
                }
                Term::Unary(Unary::Erf, a) if may_be_rough => format!("rough_erf(t{a})"),
                Term::Unary(Unary::Sigmoid, a) if may_be_rough => format!("rough_sigmoid(t{a})"),
                Term::Binary(Binary::Div, a, b)
                    if may_be_rough && is_invertible(&expr.terms[*b]) =>
                {
                    format!("t{a} * (1.0f / t{b})")
                }
                Term::Unary(op, a) => format!("{}(t{a})", function(types[*a], *op)),
                Term::Binary(op, a, b) => {
                    binary(types[*a], *op, &format!("t{a}"), &format!("t{b}"))
                }
                Term::Select(test, yes, no) => format!("t{test} != 0.0f ? t{yes} : t{no}"),
            };
            let _ = write!(text, "const {} t{place} = {value}; ", element_name(types[place]));
        }
        let last = types.len() - 1;
        format!("{text}const {} value = t{last};", element_name(types[last]))
    }

    /// Adds the macros and the output. The kernel's own parameters go after this.
    pub(super) fn begin(&mut self, launch: Launch) -> Launch {
        let op = &self.scheduler.graph.ops[self.op];
        let formula = self.formula(op.expr().expect("only a recurrence has no formula"));
        let output = self.scheduler.place(op.output.buffer);
        let declare = |(index, (_, placed)): (usize, &(_, Placed))| {
            format!("const {}* __restrict__ a{index}, ", stored_name(*placed))
        };
        let arrays = self.arrays.iter().enumerate().map(declare).collect::<String>();
        let names = (0..self.arrays.len()).map(|index| format!("a{index}, ")).collect::<String>();
        launch
            .define("OUTPUT", stored_name(output))
            .define("ARRAYS", arrays + "unsigned* fault")
            .define("ARRAY_NAMES", names + "fault")
            .define("RUN_LEN", self.runs.len)
            .define("LOAD_RUNS", &self.runs.statements)
            .define("FORMULA", formula)
            .define("PLACE_IS_RUN", is_in_runs(&op.output, output, self.stored_run))
            .define("PLACE", format!("({})", address(&op.output)))
            .writes_as(output.buf, dtype(output))
    }

    /// Adds the arrays, which are the last parameters.
    pub(super) fn end(&self, launch: Launch) -> Launch {
        let launch = self
            .arrays
            .iter()
            .fold(launch, |launch, (_, placed)| launch.reads_as(placed.buf, dtype(*placed)));
        let faults = self.scheduler.faults;
        launch.writes(faults.slice(self.op..faults.len()))
    }
}
