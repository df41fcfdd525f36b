//! What is worked out before a model runs, and what must not be.

use super::writer::Sketch;
use crate::memory::{Budget, ByteSize};
use crate::nn::lower::lower;
use crate::nn::{Options, Ports};
use crate::testing::devices;
use crate::{Error, Target};

#[test]
fn a_test_sees_the_nan_of_a_difference_or_a_product() {
    for (line, device) in ["d Sub x x", "d Mul zero x"]
        .iter()
        .flat_map(|it| devices().into_iter().map(move |on| (it, on)))
    {
        let mut sketch = Sketch::new(0);
        sketch.input_of("x", &[3, 1], &[1.0, f32::INFINITY, f32::NAN]);
        sketch.weights_of("zero", &[], &[0.0]);
        sketch.weights_of("w", &[1, 2], &[1.0, 2.0]);
        [line, "m MatMul d w", "y IsNaN m"].iter().for_each(|line| sketch.node(line, &[]));
        assert_eq!(sketch.run(&Options::new(), &device).unwrap(), [0.0, 0.0, 1.0, 1.0, 1.0, 1.0]);
    }
}

#[test]
fn work_that_only_feeds_a_layer_zeros_is_left_out() {
    let stages = |line: &str| {
        let mut sketch = Sketch::new(0);
        sketch.operand("x", &[4, 4], false);
        sketch.operand("w", &[4, 4], true);
        ["h MatMul x w", line, "y MatMul d w"].iter().for_each(|line| sketch.node(line, &[]));
        let plan = sketch.model().plan(&Options::new(), &Target::cpu(1)).unwrap();
        plan.stages().map(|stage| stage.flops).sum::<u64>()
    };
    assert!(stages("d Sub h h") < stages("d Sub h x"));
}

#[test]
fn large_constants_are_folded_when_they_are_read() {
    const SIDE: usize = 300;
    let mut sketch = Sketch::new(2);
    let (x, w) = (sketch.operand("x", &[1, SIDE], false), sketch.operand("w", &[SIDE, SIDE], true));
    for line in ["t Transpose w", "s Mul t w", "m ReduceMax s", "c Sub s m", "y MatMul x c"] {
        sketch.node(line, &[]);
    }
    let product = |row: usize, column: usize| w[row * SIDE + column] * w[column * SIDE + row];
    let most = (0..SIDE * SIDE).map(|at| product(at / SIDE, at % SIDE)).fold(0.0, f64::max);
    let plan = lower(&sketch.model().onnx, &Options::new(), Ports::Host, Target::cpu(1));
    assert_eq!(plan.unwrap().folded_bytes, 0);
    for device in devices() {
        for (column, got) in sketch.run(&Options::new(), &device).unwrap().into_iter().enumerate() {
            let want: f64 = (0..SIDE).map(|row| x[row] * (product(row, column) - most)).sum();
            assert!((f64::from(got) - want).abs() < 1e-4);
        }
    }
}

#[test]
fn a_table_that_passes_the_budget_is_refused_before_it_is_made() {
    let mut sketch = Sketch::new(0);
    for (name, value) in [("zero", 0.0), ("end", 5e7), ("one", 1.0)] {
        sketch.weights_of(name, &[], &[value]);
    }
    sketch.node("y Range zero end one", &[]);
    let target = Target::cpu(1).with_budget(Budget::new(ByteSize(32 << 20), "the test"));
    assert!(matches!(sketch.model().plan(&Options::new(), &target), Err(Error::DoesNotFit(_))));
}
