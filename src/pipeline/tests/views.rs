//! Views and copies, beside the same steps on a plain list of values.

use crate::pipeline::{Planner, Tensor};
use crate::testing::devices;
use crate::{Complex32, Result, Target};

/// An array whose every step moves its values.
struct Plain {
    shape: Vec<usize>,
    values: Vec<u16>,
}

impl Plain {
    /// The array of `shape` whose value at each place is this one's at `source` of that place.
    fn gathered(&self, shape: Vec<usize>, source: impl Fn(Vec<usize>) -> Vec<usize>) -> Self {
        let value = |mut rest: usize| {
            let mut place = vec![0; shape.len()];
            for axis in (0..shape.len()).rev() {
                (place[axis], rest) = (rest % shape[axis], rest / shape[axis]);
            }
            self.values[source(place).iter().zip(&self.shape).fold(0, |at, (i, len)| at * len + i)]
        };
        Self { values: (0..shape.iter().product()).map(value).collect(), shape }
    }
}

fn random_view(
    rng: &mut fastrand::Rng,
    planner: &mut Planner,
    tensor: Tensor<u16>,
    plain: &Plain,
) -> Result<(Tensor<u16>, Plain)> {
    let (mut shape, axis) = (plain.shape.clone(), rng.usize(..plain.shape.len()));
    let (start, step) = (rng.usize(..shape[axis].div_ceil(2)), rng.usize(1..3));
    Ok(match rng.u8(..5) {
        0 => {
            shape[axis] = (shape[axis] - start).div_ceil(step);
            let sliced = plain.gathered(shape, |mut place| {
                place[axis] = start + step * place[axis];
                place
            });
            (tensor.slice_by(axis, start.., step)?, sliced)
        }
        1 => {
            let mut order = Vec::from_iter(0..shape.len());
            rng.shuffle(&mut order);
            let back = |place: Vec<usize>| {
                let from = |axis| place[order.iter().position(|&it| it == axis).unwrap()];
                (0..order.len()).map(from).collect()
            };
            let shape = order.iter().map(|&axis| shape[axis]).collect();
            (tensor.permute(&order)?, plain.gathered(shape, back))
        }
        2 => {
            shape.insert(0, 2);
            (tensor.broadcast(&shape)?, plain.gathered(shape, |place| place[1..].to_vec()))
        }
        3 => {
            let len = shape[axis].min(3);
            shape.splice(axis..=axis, [(shape[axis] - len) / step + 1, len]);
            let windows = plain.gathered(shape, |mut place| {
                place[axis] = place[axis] * step + place.remove(axis + 1);
                place
            });
            (tensor.windows(axis, len, step)?, windows)
        }
        _ => {
            let joined = if axis + 1 < shape.len() { shape.remove(axis + 1) } else { 1 };
            shape[axis] *= joined;
            let view =
                tensor.reshape(&shape).or_else(|_| planner.contiguous(tensor)?.reshape(&shape));
            (view?, Plain { shape, values: plain.values.clone() })
        }
    })
}

#[test]
fn chains_of_views_have_the_values_that_moving_them_gives() -> Result<()> {
    for device in devices() {
        let (mut rng, mut planner) = (fastrand::Rng::with_seed(4), Planner::new(&device.target()));
        let (shape, values) = (vec![3, 40, 70], Vec::from_iter(0..3 * 40 * 70));
        let input = planner.input("x", &shape)?;
        let mut expected = Vec::new();
        for _ in 0..if planner.is_cuda() { 8 } else { 60 } {
            let (mut tensor, mut plain) =
                (input, Plain { shape: shape.clone(), values: values.clone() });
            for _ in 0..4 {
                (tensor, plain) = random_view(&mut rng, &mut planner, tensor, &plain)?;
                assert_eq!(tensor.shape(), plain.shape);
            }
            expected.push((planner.output(tensor)?, plain.values));
        }
        let mut pipeline = planner.finish()?.bind(&device)?;
        pipeline.input(input)?.copy_from_slice(&values);
        pipeline.run()?;
        for (output, values) in expected {
            assert!(pipeline.output(output)? == values, "{output:?} on {device:?}");
        }
    }
    Ok(())
}

#[test]
fn assigning_to_views_joins_tensors_and_shifts_state() -> Result<()> {
    for device in devices() {
        let mut planner = Planner::new(&device.target());
        let new = planner.input::<Complex32>("new", &[2])?;
        let history = planner.persistent::<f32>("history", &[2, 3])?;
        planner.assign(history.slice(1, ..2)?, history.slice(1, 1..)?)?;
        planner.assign(history.index(1, 2)?, new.reinterpret::<f32>()?.index(1, 1)?)?;
        let mut pipeline = planner.finish()?.bind(&device)?;
        for step in [1.0, 2.0, 3.0, 4.0] {
            pipeline.input(new)?.copy_from_slice(&[Complex32::I * step, Complex32::I * -step]);
            pipeline.run()?;
        }
        let mut values = [9.0; 6];
        pipeline.read(history, &mut values)?;
        assert_eq!(values, [2.0, 3.0, 4.0, -2.0, -3.0, -4.0]);
        pipeline.reset()?;
        pipeline.read(history, &mut values)?;
        assert_eq!(values, [0.0; 6]);
    }
    Ok(())
}

#[test]
fn impossible_views_say_why() {
    let mut planner = Planner::new(&Target::cpu(1));
    let x = planner.input::<f32>("x", &[4, 6]).unwrap();
    for (view, reason) in [
        (x.slice(2, ..), "no such axis"),
        (x.slice(1, 3..7), "inside the axis"),
        (x.slice_by(1, .., 0), "step of 1"),
        (x.index(0, 4), "past the end"),
        (x.permute(&[0, 0]), "each axis once"),
        (x.broadcast(&[4, 12]), "length of 1"),
        (x.broadcast(&[usize::MAX, 4, 6]), "under 2^31"),
        (x.windows(0, 5, 1), "must fit"),
        (x.reshape(&[5, 5]), "another number"),
        (x.permute(&[1, 0]).unwrap().reshape(&[24]), "needs a copy"),
    ] {
        let error = view.unwrap_err().to_string();
        assert!(error.contains("`x`") && error.contains(reason), "{error}");
    }
    assert!(x.reinterpret::<Complex32>().is_err());
    assert_eq!(x.reshape(&[12, 2]).unwrap().reinterpret::<Complex32>().unwrap().shape(), [12]);
    assert!(planner.scratch::<u8>("none", &[3, 0]).is_err());
    assert!(planner.scratch::<u8>("deep", &[1; 13]).is_err());
}
