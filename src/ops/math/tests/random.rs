//! Random expressions over random views, cut at random into several `eval`s, against f64.

use num_complex::{Complex, Complex32, Complex64};

use super::table;
use crate::Result;
use crate::ops::math::{Dynamic, Expr, IntoExpr, Math};
use crate::pipeline::{AnyTensor, Planner};
use crate::testing::{devices, widen};

const RANK: usize = 3;
type Place = [usize; RANK];

/// An expression, and what it should give.
#[derive(Clone)]
struct Case {
    expr: Expr<Dynamic>,
    shape: Place,
    values: Vec<Complex64>,
}

fn places(shape: Place) -> impl Iterator<Item = Place> {
    let [_, rows, columns] = shape;
    (0..shape.iter().product())
        .map(move |n: usize| [n / columns / rows, n / columns % rows, n % columns])
}

fn offset(shape: Place, place: Place) -> usize {
    shape.iter().zip(place).fold(0, |offset, (len, at)| offset * len + at % len)
}

impl Case {
    fn join(
        &self,
        other: &Self,
        expr: Expr<Dynamic>,
        how: fn(Complex64, Complex64) -> Complex64,
    ) -> Self {
        let shape = std::array::from_fn(|axis| self.shape[axis].max(other.shape[axis]));
        let at = |case: &Self, place| case.values[offset(case.shape, place)];
        let values = places(shape).map(|place| how(at(self, place), at(other, place))).collect();
        Self { expr, shape, values }
    }

    fn reduce(
        &self,
        axes: &[usize],
        expr: Expr<Dynamic>,
        how: fn(&[Complex64]) -> Complex64,
    ) -> Self {
        let shape =
            std::array::from_fn(|axis| if axes.contains(&axis) { 1 } else { self.shape[axis] });
        let mut groups = vec![Vec::new(); shape.iter().product()];
        for (place, &value) in places(self.shape).zip(&self.values) {
            groups[offset(shape, place)].push(value);
        }
        Self { expr: expr.keep_axes(), shape, values: groups.iter().map(|it| how(it)).collect() }
    }
}

struct Draw<'a> {
    rng: fastrand::Rng,
    planner: &'a mut Planner,
    shape: Place,
    /// The largest value so far, which rounding errors are in proportion to.
    scale: f64,
}

impl Draw<'_> {
    /// A view of small whole numbers: perhaps broadcast, sliced and permuted.
    fn leaf(&mut self) -> Result<Case> {
        let rng = &mut self.rng;
        let shape = self.shape.map(|len| if rng.u8(..4) == 0 { 1 } else { len });
        let (mut order, mut start, mut step) = ([0, 1, 2], [0; RANK], [1; RANK]);
        if rng.bool() {
            rng.shuffle(&mut order);
            (start, step) = (start.map(|_| rng.usize(..2)), step.map(|_| rng.usize(1..3)));
        }
        // Axis `n` of the stored array is axis `order[n]` of the view.
        let stored = order.map(|axis| start[axis] + shape[axis] * step[axis]);
        let (kind, len): (u8, usize) = (rng.u8(..4), stored.iter().product());
        let draw = |_| Complex::new(rng.i16(-2..3), if kind < 2 { rng.i16(-2..3) } else { 0 });
        let whole = Vec::from_iter((0..len).map(draw));
        let floats =
            Vec::from_iter(whole.iter().map(|it| Complex32::new(it.re.into(), it.im.into())));
        let planner = &mut *self.planner;
        let tensor: AnyTensor = match kind {
            0 => table(planner, &stored, &whole)?.into(),
            1 => table(planner, &stored, &floats)?.into(),
            2 => table(planner, &stored, &Vec::from_iter(floats.iter().map(|it| it.re)))?.into(),
            _ => {
                table(planner, &stored, &Vec::from_iter(whole.iter().map(|it| it.re as i8)))?.into()
            }
        };
        let inverse = [0, 1, 2].map(|axis| order.iter().position(|&it| it == axis).unwrap());
        let view = (0..RANK).try_fold(tensor.permute(&inverse)?, |view, axis| {
            view.slice_by(axis, start[axis].., step[axis])
        })?;
        let wide = widen(&floats);
        let value =
            |at: Place| wide[offset(stored, order.map(|axis| start[axis] + at[axis] * step[axis]))];
        Ok(Case { expr: view.to_expr(), shape, values: places(shape).map(value).collect() })
    }

    fn case(&mut self, depth: usize) -> Result<Case> {
        if depth == 0 {
            return self.leaf();
        }
        let (a, other_depth) = (self.case(depth - 1)?, self.rng.usize(..depth));
        let b = self.case(other_depth)?;
        let axes = Vec::from_iter((0..RANK).filter(|_| self.rng.bool()));
        let (x, y) = (&a.expr, &b.expr);
        let mut case = match self.rng.u8(..12) {
            0 => a.join(&b, x + y, |a, b| a + b),
            1 => a.join(&b, x - y.conj(), |a, b| a - b.conj()),
            2 => a.join(&b, x * y * 0.25, |a, b| a * b * 0.25),
            3 => a.join(&b, x / (y.im().phasor() + 3.0), |a, b| a / (Complex64::cis(b.im) + 3.0)),
            4 => a.join(&b, -x * (-y.abs()).exp(), |a, b| -a * (-b.norm()).exp()),
            5 => a.join(&b, x.re().minimum(y.im()), |a, b| a.re.min(b.im).into()),
            6 => a.join(&a, (x.norm_sqr() + 1.0).ln() - x, |a, _| (a.norm_sqr() + 1.0).ln() - a),
            7 => {
                let test = self.leaf()?;
                let chosen = test.expr.re().greater(0.0).select(x, 0.5);
                test.join(&a, chosen, |test, a| if test.re > 0.0 { a } else { 0.5.into() })
            }
            8 => a.reduce(&axes, x.sum(&axes), |all| all.iter().sum()),
            9 => a.reduce(&axes, x.mean(&axes), |all| {
                all.iter().sum::<Complex64>() / all.len() as f64
            }),
            10 => a.reduce(&axes, x.abs().max(&axes), |all| {
                all.iter().map(|it| it.norm()).fold(0.0, f64::max).into()
            }),
            _ => a.reduce(&axes, x.re().min(&axes), |all| {
                all.iter().map(|it| it.re).fold(f64::INFINITY, f64::min).into()
            }),
        };
        self.scale = case.values.iter().fold(self.scale, |most, it| most.max(it.norm()));
        if self.rng.u8(..3) == 0 {
            case.expr = self.planner.eval("part", &case.expr)?.to_expr();
        }
        Ok(case)
    }
}

#[test]
fn random_expressions_match_f64() -> Result<()> {
    for device in devices() {
        for seed in 0..if device.gpu().is_some() { 40 } else { 300 } {
            let (mut rng, mut planner) =
                (fastrand::Rng::with_seed(seed), Planner::new(&device.target()));
            let mut shape = [
                rng.usize(1..5),
                rng.usize(1..20),
                rng.usize(1..if seed % 4 == 0 { 700 } else { 30 }),
            ];
            rng.shuffle(&mut shape);
            let mut draw = Draw { rng, planner: &mut planner, shape, scale: 1.0 };
            let (case, scale) = (draw.case(1 + seed as usize % 3 + seed as usize % 2)?, draw.scale);
            let result = planner.eval("result", case.expr.cast::<Complex32>())?;
            assert_eq!(result.shape(), case.shape, "seed {seed}");
            let result = planner.output(result)?;
            let mut pipeline = planner.finish()?.bind(&device)?;
            pipeline.run()?;
            for (got, want) in widen(pipeline.output(result)?).iter().zip(&case.values) {
                assert!((got - want).norm() < 3e-5 * scale, "seed {seed}: {got}, not {want}");
            }
        }
    }
    Ok(())
}
