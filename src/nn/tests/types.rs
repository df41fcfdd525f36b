//! Integers, truth values and float64, beside Rust's own arithmetic.

use super::writer::Sketch;
use crate::Device;
use crate::error::Result;
use crate::nn::{BoundModel, Number, Options, Precision, Tensor};
use crate::testing::devices;

// As ONNX numbers them.
const F32: usize = 1;
const U8: usize = 2;
const I8: usize = 3;
const I32: usize = 6;
const I64: usize = 7;
const BOOL: usize = 9;
const F64: usize = 11;
const U64: usize = 13;

/// A model of the vectors `a` and `b`. A line may end in a type to cast to.
fn sketch(onnx_type: usize, lines: &[(&str, usize)]) -> Sketch {
    let mut sketch = Sketch::new(0);
    ["a", "b"].iter().for_each(|name| sketch.declare(name, onnx_type, &[0]));
    for (line, to) in lines {
        sketch.node(line, &[("to", &[*to][..])][..usize::from(*to > 0)]);
    }
    sketch
}

fn bind(sketch: &Sketch, options: &Options, device: &Device) -> Result<BoundModel> {
    sketch.model().plan(options, &device.target())?.bind(device)
}

/// What comes out on each device, in f16, which must not matter; and when all is folded.
fn outcomes<T: Number, U: Number>(sketch: &Sketch, a: &[T], b: &[T]) -> Vec<Result<Vec<U>>> {
    let run = |device: &Device, is_folded: bool| {
        let mut options = Options::new().with_precision(Precision::F16).with_shape("a", &[a.len()]);
        for (name, values) in [("a", a), ("b", b)].into_iter().filter(|_| is_folded) {
            options = options.with_fixed(name, Tensor::of(&[a.len()], values)?);
        }
        let mut model = bind(sketch, &options, device)?;
        for (name, values) in [("a", a), ("b", b)].into_iter().filter(|_| !is_folded) {
            model.input_as(name)?.copy_from_slice(values);
        }
        model.run()?;
        Ok(model.output_as::<U>("y")?.to_vec())
    };
    devices().iter().flat_map(|device| [run(device, false), run(device, true)]).collect()
}

#[track_caller]
fn assert_gives<T: Number, U>(sketch: &Sketch, a: &[T], b: &[T], want: &[U])
where
    U: Number + PartialEq + std::fmt::Debug,
{
    for outcome in outcomes::<T, U>(sketch, a, b) {
        assert_eq!(outcome.unwrap(), want);
    }
}

#[test]
fn integers_wrap_in_their_own_width() {
    macro_rules! check {
        ($integer:ty, $onnx_type:expr) => {
            let mut rng = fastrand::Rng::with_seed(1);
            let mut draw =
                || -> Vec<$integer> { (0..600).map(|_| rng.u64(..) as $integer | 1).collect() };
            let (a, b) = (draw(), draw());
            let lines = ["p Mul a b", "s Sub p a", "q Div s b", "m Max q a", "y Add m p"];
            let one = |(&a, &b): (&$integer, &$integer)| {
                let product = a.wrapping_mul(b);
                product.wrapping_sub(a).wrapping_div(b).max(a).wrapping_add(product)
            };
            let want: Vec<$integer> = a.iter().zip(&b).map(one).collect();
            assert_gives(&sketch($onnx_type, &lines.map(|line| (line, 0))), &a, &b, &want);
            let want = a
                .iter()
                .zip(&b)
                .fold(0, |sum: $integer, (a, b)| sum.wrapping_add(a.wrapping_mul(*b)));
            assert_gives(&sketch($onnx_type, &[("y MatMul a b", 0)]), &a, &b, &[want]);
        };
    }
    check!(i8, I8);
    check!(u8, U8);
    check!(i32, I32);
    check!(i64, I64);
    check!(u64, U64);
}

#[test]
fn integers_keep_their_last_bit() {
    let (a, b) = ([i64::MAX, -7, 7, i64::MAX - 2], [i64::MAX - 1, 3, -3, i64::MAX - 2]);
    let one = |line| sketch(I64, &[(line, 0)]);
    assert_gives(&one("y Mod a b"), &a, &b, &[1i64, 2, -2, 0]);
    assert_gives(&one("y Greater a b"), &a, &b, &[true, false, true, false]);
    assert_gives(&one("y ReduceMean a"), &a, &b, &[i64::MAX / 2]);
    assert_gives(&one("y ReduceMean a"), &[4i64, -1], &[0, 0], &[1i64]);
    assert_gives(&one("y ArgMax b"), &a, &b, &[0i64]);
    assert_gives(&one("y Pow a b"), &[3i64, -1, 2], &[39, -3, -1], &[3i64.pow(39), -1, 0]);
    assert_gives(&sketch(I64, &[("y Cast a", U8)]), &a, &b, &[255u8, 249, 7, 253]);
    assert_gives(&sketch(F32, &[("y Cast a", I8)]), &[300.7f32, -1.5], &[0.0; 2], &[44i8, -1]);
    assert_gives(&sketch(BOOL, &[("y Xor a b", 0)]), &[true, true], &[true, false], &[false, true]);
}

#[test]
fn float64_keeps_the_phase_of_a_late_sample() {
    let counts: Vec<f64> = (0..300).map(|at| 1e12 + f64::from(at)).collect();
    let oscillator = sketch(F64, &[("phase Mul a b", 0), ("y Cos phase", 0)]);
    for got in outcomes::<f64, f64>(&oscillator, &counts, &[0.1; 300]) {
        let errors = got.unwrap().into_iter().zip(&counts).map(|(got, n)| got - (n * 0.1).cos());
        assert!(errors.map(f64::abs).all(|error| error < 1e-14));
    }
}

#[test]
fn float64_convolutions_match_those_in_f32() {
    for (operator, weights) in [("Conv", [4, 1, 3, 2]), ("ConvTranspose", [2, 3, 2, 3])] {
        let convolved = |to: usize, device: &Device| {
            let mut sketch = Sketch::new(3);
            sketch.operand("x", &[2, 2, 6, 5], false);
            sketch.operand("w", &weights, true);
            ["cx Cast x", "cw Cast w"].iter().for_each(|line| sketch.node(line, &[("to", &[to])]));
            sketch.node(
                &format!("y {operator} cx cw"),
                &[
                    ("group", &[2]),
                    ("strides", &[2, 1]),
                    ("dilations", &[1, 2]),
                    ("pads", &[2, 0, 1, 1]),
                ],
            );
            sketch.run(&Options::new(), device).unwrap()
        };
        for device in devices() {
            let (got, want) = (convolved(F64, &device), convolved(F32, &device));
            assert_eq!(got.len(), want.len());
            assert!(
                got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-5),
                "{operator}"
            );
        }
    }
}

#[test]
fn what_has_no_integer_result_is_an_error() {
    let divided = outcomes::<i32, i32>(&sketch(I32, &[("y Div a b", 0)]), &[1, 2], &[1, 0]);
    let cast =
        |x: f32| outcomes::<f32, i32>(&sketch(F32, &[("y Cast a", I32)]), &[1.0, x], &[0.0; 2]);
    for (all, naming) in
        [(divided, "divided by 0"), (cast(f32::NAN), "not fit"), (cast(3e9), "not fit")]
    {
        assert!(all.into_iter().all(|it| it.unwrap_err().to_string().contains(naming)));
    }
    assert!(cast(f32::INFINITY).into_iter().all(|it| it.is_err()));
    assert!(cast(f32::NEG_INFINITY).into_iter().all(|it| it.unwrap() == [1, i32::MIN]));
}

#[test]
fn integers_pass_as_f32_only_while_that_is_exact() {
    for device in devices() {
        let options = Options::new().with_batch(1);
        let mut model = bind(&sketch(I64, &[("y Mul a b", 0)]), &options, &device).unwrap();
        let mut product = |a: f32, b: i64| {
            model.input("a")?.fill(a);
            model.input_as("b")?.fill(b);
            model.run()?;
            model.output("y").map(|y| y[0])
        };
        assert_eq!(product(-3.0, 5).unwrap(), -15.0);
        for (a, b, naming) in
            [(0.5, 1, "0.5 is not"), (2e7, 1, "as int64"), (4097.0, 4097, "output_as")]
        {
            assert!(product(a, b).unwrap_err().to_string().contains(naming));
        }
        assert_eq!(model.output_as::<i64>("y").unwrap(), [4097 * 4097]);
        assert!(model.output_as::<i32>("y").unwrap_err().to_string().contains("as int64"));
    }
}
