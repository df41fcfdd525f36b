//! Models among the other stages of a pipeline.

use super::Sketch;
use crate::nn::{Options, Precision};
use crate::pipeline::Planner;
use crate::testing::devices;
use crate::{Error, Result};

#[test]
fn two_models_share_an_arena_and_a_fault_costs_only_its_unit() -> Result<()> {
    let mut sketch = Sketch::new(0);
    sketch.declare("x", 1, &[1024, 2]);
    sketch.weights_of("w", &[2, 2], &[1.0, 2.0, 0.0, -1.0]);
    sketch.node("h MatMul x w", &[]);
    sketch.node("y MatMul h w", &[]);
    let (model, half) = (sketch.model(), Options::new().with_precision(Precision::F16));
    for device in devices() {
        let mut planner = Planner::new(&device.target()).with_units_in_flight(2);
        let rows = planner.input::<f32>("rows", &[2, 1024])?;
        let operator = model.operator(&half, planner.target())?;
        let wrong = planner.add(operator.clone(), vec![rows.into()]).unwrap_err().to_string();
        assert!(wrong.contains("`rows` (f32 [2, 1024]) to `x` of the model"), "{wrong}");
        let once = planner.add(operator.clone(), vec![rows.permute(&[1, 0])?.into()])?;
        let twice = planner.add(operator, once)?[0].typed::<f32>()?;
        let result = planner.output(twice)?;
        let mut pipeline = planner.finish()?.bind(&device)?;
        for first in [3.0, 60_000.0, 5.0] {
            pipeline.input(rows)?[..1024].fill(first);
            pipeline.input(rows)?[1024..].fill(7.0);
            match pipeline.run() {
                // The weights are their own inverse.
                Ok(()) => {
                    assert!(first < 10.0 && pipeline.output(result)? == [first, 7.0].repeat(1024))
                }
                Err(error) => {
                    assert!(first > 10.0 && matches!(error, Error::Numeric(_)), "{error}")
                }
            }
        }
    }
    Ok(())
}

#[test]
fn integers_pass_through_a_model_whole() -> Result<()> {
    let mut sketch = Sketch::new(0);
    sketch.declare("x", 7, &[2]);
    sketch.node("y Add x x", &[]);
    let model = sketch.model();
    for device in devices() {
        let mut planner = Planner::new(&device.target());
        let x = planner.input::<i64>("x", &[2])?;
        let doubled =
            planner.add(model.operator(&Options::new(), planner.target())?, vec![x.into()])?;
        let doubled = planner.output(doubled[0].typed::<i64>()?)?;
        let mut pipeline = planner.finish()?.bind(&device)?;
        pipeline.input(x)?.copy_from_slice(&[(1 << 60) + 1, -3]);
        pipeline.run()?;
        assert_eq!(pipeline.output(doubled)?, [(1 << 61) + 2, -6]);
    }
    Ok(())
}
