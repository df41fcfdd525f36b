use super::writer::Sketch;
use crate::Error;
use crate::nn::{Options, Precision};
use crate::testing::devices;

/// 300 × 300 × 0.001, by way of a layer called `square`.
fn squaring(weight: f32) -> Sketch {
    let mut sketch = Sketch::new(0);
    sketch.input_of("x", &[1, 1], &[300.0]);
    sketch.weights_of("up", &[1, 2], &[weight, 0.0]);
    sketch.weights_of("down", &[2, 1], &[0.001, 0.0]);
    for line in ["square MatMul x up", "r Relu square", "y MatMul r down"] {
        sketch.node(line, &[]);
    }
    sketch
}

#[track_caller]
fn assert_faults<T>(outcome: crate::Result<T>, naming: &str) {
    assert!(matches!(outcome, Err(Error::Numeric(why)) if why.contains(naming)));
}

#[test]
fn an_overflow_names_its_node_and_can_be_avoided() {
    let (sketch, half) = (squaring(300.0), Options::new().with_precision(Precision::F16));
    for device in devices() {
        assert_faults(sketch.run(&half, &device), "\"square\" (MatMul): a value overflows f16");
        assert_faults(squaring(7e4).run(&half, &device), "\"square\" (MatMul): a weight overflows");
        for options in
            [half.clone().with_f32_node("squ*"), Options::new().with_precision(Precision::Bf16)]
        {
            assert!((sketch.run(&options, &device).unwrap()[0] - 90.0).abs() < 0.5);
        }
        let reports =
            sketch.model().check(&half, &device, &mut |model| sketch.fill(model)).unwrap();
        let found: Vec<_> =
            reports.iter().map(|it| (&*it.node, it.overflowed, it.largest.round())).collect();
        assert_eq!(found, [("square", true, 90_000.0), ("y", false, 90.0)]);
    }
}

#[test]
fn a_run_after_a_fault_is_clean_and_relu_keeps_nan() {
    for device in devices() {
        let plan = squaring(300.0)
            .model()
            .plan(&Options::new().with_precision(Precision::F16), &device.target());
        let mut model = plan.unwrap().bind(&device).unwrap();
        for (x, is_sound) in [(300.0, false), (1.0, true), (f32::NAN, true)] {
            model.input("x").unwrap()[0] = x;
            assert_eq!(model.run().is_ok(), is_sound);
        }
        assert!(model.output("y").unwrap()[0].is_nan());
    }
}

#[test]
fn tiny_inputs_through_a_normalisation_are_reported() {
    let normalised = |x: f32, last: &[&str]| {
        let mut sketch = Sketch::new(0);
        sketch.input_of("x", &[1, 2], &[3.0 * x, 4.0 * x]);
        sketch.weights_of("w", &[2, 2], &[1.0, 0.0, 0.0, 1.0]);
        let first = ["h MatMul x w", "norm ReduceL2 h", "unit Div h norm"];
        first.iter().chain(last).for_each(|line| sketch.node(line, &[]));
        sketch
    };
    let [half, brain] =
        [Precision::F16, Precision::Bf16].map(|it| Options::new().with_precision(it));
    for device in devices() {
        for last in ["y Identity unit", "y MatMul unit w", "y ArgMax unit"] {
            assert_faults(
                normalised(1e-9, &[last]).run(&half, &device),
                "a divisor underflows f16",
            );
        }
        for (x, options) in [(1.0, &half), (1e-9, &brain), (1e-9, &half.clone().with_f32_node("*"))]
        {
            let unit = normalised(x, &["y Identity unit"]).run(options, &device).unwrap();
            assert!((unit[0] - 0.6).abs() < 0.01);
        }
        let guarded = normalised(0.0, &["bad IsNaN unit", "y Where bad h unit"]);
        assert_eq!(guarded.run(&half, &device).unwrap(), [0.0; 2]);
    }
}

#[test]
fn an_index_out_of_range_is_reported() {
    for device in devices() {
        let picked = |index: f32| {
            let mut sketch = Sketch::new(0);
            sketch.input_of("at", &[2], &[0.0, index]);
            sketch.weights_of("table", &[3], &[4.0, 5.0, 6.0]);
            sketch.node("y Gather table at", &[]);
            sketch.run(&Options::new(), &device)
        };
        assert_eq!(picked(-1.0).unwrap(), [4.0, 6.0]);
        assert_faults(picked(3.0), "an index is outside");
    }
}
