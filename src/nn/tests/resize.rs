//! `Resize` of a ramp, whose values are the coordinates. The figures are ONNX Runtime's.

use super::writer::{Sketch, number, part};
use crate::nn::{Model, Options};
use crate::testing::devices;

#[track_caller]
fn assert_resizes(opset: i64, attributes: &[(&str, &str)], len: usize, scale: f32, want: &[f32]) {
    let mut sketch = Sketch::new(0);
    sketch.input_of("x", &[len], &Vec::from_iter((0..len).map(|at| at as f32)));
    sketch.weights_of("scales", &[1], &[scale]);
    let inputs: &[&str] = if opset < 11 { &["x", "scales"] } else { &["x", "", "scales"] };
    let mut node = [part(2, "y"), part(4, "Resize")].concat();
    node.extend(inputs.iter().flat_map(|name| part(1, name)));
    node.extend(attributes.iter().flat_map(|it| part(5, [part(1, it.0), part(4, it.1)].concat())));
    sketch.graph.extend(part(1, node));
    let model = Model::from_bytes([sketch.bytes(), part(8, number(2, opset))].concat()).unwrap();
    for device in devices() {
        let mut bound =
            model.plan(&Options::new(), &device.target()).unwrap().bind(&device).unwrap();
        sketch.fill(&mut bound).and_then(|()| bound.run()).unwrap();
        let got = bound.output("y").unwrap();
        let is_near = got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-5);
        assert!(is_near && got.len() == want.len(), "{got:?}");
    }
}

#[test]
fn scales_that_binary_cannot_hold_pick_the_right_elements() {
    const MAPPING: &str = "coordinate_transformation_mode";
    let floor = ("nearest_mode", "floor");
    assert_resizes(13, &[(MAPPING, "asymmetric"), floor], 20, 0.2, &[0.0, 5.0, 10.0, 15.0]);
    assert_resizes(
        13,
        &[("nearest_mode", "round_prefer_ceil")],
        17,
        0.3,
        &[1.0, 5.0, 8.0, 11.0, 15.0],
    );
    assert_resizes(10, &[], 10, 0.6, &[0.0, 2.0, 4.0, 5.0, 7.0, 9.0]);
    assert_resizes(11, &[(MAPPING, "tf_half_pixel_for_nn"), floor], 3, 1.5, &[0.0, 1.0, 1.0, 2.0]);
    let corners = [(MAPPING, "align_corners"), ("mode", "linear")];
    assert_resizes(13, &corners, 3, 1.5, &[0.0, 2.0 / 3.0, 4.0 / 3.0, 2.0]);
    assert_resizes(13, &[("mode", "linear")], 3, 1.1, &[0.0, 1.0, 2.0]);
}
