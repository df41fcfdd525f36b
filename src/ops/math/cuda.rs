//! Formulas as the statements that `kernels/ops/math.cuh` describes. Only numbers go into them.

use super::formula::{Formula, Op, Term};
use super::traffic::Traffic;
use crate::pipeline::{AnyTensor, CudaType, Launch};

/// Declares and passes the arrays, which are the kernel's first parameters.
pub(crate) fn with_arrays(mut launch: Launch, traffic: &Traffic) -> Launch {
    let mut parameters = String::new();
    for (place, input) in traffic.inputs.iter().enumerate() {
        let promise = if traffic.may_replace(input) { "" } else { "__restrict__ " };
        parameters += &format!("const {}* {promise}a{place}, ", type_name(input));
        launch = launch.reads(*input);
    }
    parameters += &format!("{}* out", type_name(&traffic.output));
    launch.define("PARAMETERS", parameters).writes(traffic.output)
}

/// Sets `value` for position `i`.
pub(crate) fn statements(formula: &Formula, traffic: &Traffic) -> String {
    let mut text = String::new();
    for (place, load) in formula.loads.iter().enumerate() {
        let (array, at) = (traffic.place_of(load), address(load));
        text += &format!("const float2 v{place} = widen(a{array}[{at}]); ");
    }
    for (place, term) in formula.terms.iter().enumerate() {
        let value = match *term {
            Term::Literal(bits) => literal(f32::from_bits(bits)),
            Term::Load { load, part } => format!("v{load}.{}", ["x", "y"][part]),
            Term::Previous { part } => format!("value.{}", ["x", "y"][part]),
            Term::Apply(op, operands) => operation(op, operands),
        };
        text += &format!("const float t{place} = {value}; ");
    }
    let im = formula.result.im.map_or("0.0f".into(), |im| format!("t{im}"));
    format!("{text}value = make_float2(t{}, {im});", formula.result.re)
}

pub(crate) fn literal(value: f32) -> String {
    format!("__int_as_float({})", value.to_bits().cast_signed())
}

/// The index in a view's storage of its value at position `i`.
fn address(view: &AnyTensor) -> String {
    let (mut text, mut inner) = (String::from("0u"), view.values());
    for (axis, (len, stride)) in view.runs().into_iter().enumerate() {
        inner /= len;
        let wrapped = if axis == 0 { String::new() } else { format!(" % {len}u") };
        text += &format!(" + i / {inner}u{wrapped} * {stride}u");
    }
    text
}

fn operation(op: Op, operands: [usize; 4]) -> String {
    let [a, b, c, d] = operands.map(|term| format!("t{term}"));
    match op {
        Op::Neg => format!("-{a}"),
        Op::Abs => format!("fabsf({a})"),
        Op::Sqrt => format!("sqrtf({a})"),
        Op::Exp => format!("expf({a})"),
        Op::Ln => format!("logf({a})"),
        Op::Sin => format!("sinpif(half_turns({a}))"),
        Op::Cos => format!("cospif(half_turns({a}))"),
        Op::Round => format!("rintf({a})"),
        Op::Add => format!("{a} + {b}"),
        Op::Sub => format!("{a} - {b}"),
        Op::Mul => format!("{a} * {b}"),
        Op::Div => format!("{a} / {b}"),
        Op::Min => format!("least_of({a}, {b})"),
        Op::Max => format!("most_of({a}, {b})"),
        Op::Power => format!("powf({a}, {b})"),
        Op::Atan2 => format!("atan2f({a}, {b})"),
        Op::Hypot => format!("hypotf({a}, {b})"),
        Op::Less => format!("{a} < {b}"),
        Op::LessEqual => format!("{a} <= {b}"),
        Op::Equal => format!("{a} == {b}"),
        Op::Select => format!("{a} != 0.0f ? {b} : {c}"),
        Op::AddProducts => format!("fmaf({a}, {b}, {c} * {d})"),
        Op::SubProducts => format!("fmaf({a}, {b}, -({c} * {d}))"),
    }
}

fn type_name(tensor: &AnyTensor) -> String {
    CudaType::Number(tensor.dtype()).name()
}
