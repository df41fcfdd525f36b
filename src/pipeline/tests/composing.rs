//! Pipelines as users build them.

use crate::pipeline::{Launch, Operand, Operator, Plan, Planner, Source, Stage, Tensor};
use crate::testing::devices;
use crate::{Device, Result, Target};

const LEN: usize = 1024;
const BYTES: u64 = 4 * LEN as u64;
const DOUBLE: Source = Source::new(
    "double.cu",
    r#"extern "C" __global__ void twice(int* x) { x[blockIdx.x * 64 + threadIdx.x] *= 2; }"#,
);

/// Works in place, as an FFT does, and has a kernel only if it is told so.
struct Double {
    has_kernel: bool,
}

const ON_DEVICE: Double = Double { has_kernel: true };
const ON_HOST: Double = Double { has_kernel: false };

impl Operator for Double {
    type Inputs = Tensor<i32>;
    type Outputs = Tensor<i32>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let operand = |name| Operand::new(name, crate::pipeline::DType::I32, &[LEN]);
        Ok(vec![operand("single"), operand("doubled").output()])
    }

    fn build(&self, planner: &mut Planner, single: Tensor<i32>, x: Tensor<i32>) -> Result<()> {
        planner.assign(x, single)?;
        let stage = Stage::new("double").writes(x).cpu(move |scope| {
            scope.write(x).iter_mut().for_each(|x| *x *= 2);
        });
        let launch = Launch::new(DOUBLE, "twice").grid([LEN / 64]).block([64]).writes(x);
        // SAFETY: there is a thread for each value.
        planner.add_stage(if self.has_kernel { unsafe { stage.kernel(launch) } } else { stage })
    }
}

fn eightfold(planner: &mut Planner, x: Tensor<i32>) -> Result<Tensor<i32>> {
    (0..3).try_fold(x, |x, _| planner.add(ON_DEVICE, x))
}

fn reasons(plan: &Plan) -> Vec<&str> {
    plan.copies().map(|copy| copy.reason.as_str()).collect()
}

#[test]
fn a_chain_that_ends_where_it_began_runs_in_place() -> Result<()> {
    for device in devices() {
        let mut planner = Planner::new(&device.target());
        let x = planner.persistent("x", &[LEN])?;
        let result = eightfold(&mut planner, x)?;
        planner.assign(x, result)?;
        let plan = planner.finish()?;
        assert_eq!((plan.arena_bytes(), reasons(&plan)), (BYTES, vec![]));
        let (mut pipeline, mut values) = (plan.bind(&device)?, [3; LEN]);
        pipeline.write(x, &values)?;
        pipeline.submit()?;
        pipeline.submit()?;
        pipeline.read(x, &mut values)?;
        assert_eq!(values, [192; LEN]);
    }
    Ok(())
}

#[test]
fn an_input_that_is_assigned_to_comes_back_in_its_own_memory() -> Result<()> {
    for device in devices() {
        let mut planner = Planner::new(&device.target());
        let x = planner.input("x", &[LEN])?;
        let result = eightfold(&mut planner, x)?;
        planner.assign(x, result)?;
        let result = planner.output(x)?;
        let plan = planner.finish()?;
        assert_eq!(plan.arena_bytes(), if device.gpu().is_some() { 2 * BYTES } else { BYTES });
        let mut pipeline = plan.bind(&device)?;
        pipeline.input(x)?.fill(5);
        pipeline.run()?;
        assert_eq!(pipeline.output(result)?, [40; LEN]);
    }
    Ok(())
}

/// Random programs over a few variables, whatever the planner merges, beside plain integers.
#[test]
fn working_in_place_never_changes_a_result() -> Result<()> {
    let mapped = devices().into_iter().map(|device| device.with_mapped_memory(true));
    for device in devices().into_iter().chain(mapped.filter(|it| it.gpu().is_some())) {
        for seed in 0..if device.gpu().is_some() { 40 } else { 400 } {
            let (mut rng, mut planner) =
                (fastrand::Rng::with_seed(seed), Planner::new(&device.target()));
            let mut tensors =
                vec![planner.input("in", &[LEN])?, planner.persistent("state", &[LEN])?];
            let (mut steps, mut outputs) = (Vec::new(), Vec::new());
            for _ in 0..rng.usize(2..9) {
                let from = tensors.len() - 1 - rng.usize(..tensors.len()).min(rng.usize(..3));
                let (kind, to) = (rng.u8(..6), rng.usize(1..tensors.len()));
                match kind {
                    0 => outputs.push(planner.output(tensors[from])?),
                    1 | 2 => planner.assign(tensors[to], tensors[from])?,
                    _ => tensors.push(planner.add(Double { has_kernel: kind > 3 }, tensors[from])?),
                }
                steps.push((kind, from, to));
            }
            let mut pipeline = planner.finish()?.bind(&device)?;
            pipeline.input(tensors[0])?.fill(3);
            pipeline.write(tensors[1], &[5; LEN])?;
            let mut values = vec![3, 5];
            for _ in 0..2 {
                pipeline.run()?;
                values.truncate(2);
                let mut outputs = outputs.iter();
                for &(kind, from, to) in &steps {
                    match kind {
                        0 => {
                            let got = pipeline.output(*outputs.next().unwrap())?;
                            assert!(got == [values[from]; LEN], "seed {seed}: {steps:?}");
                        }
                        1 | 2 => values[to] = values[from],
                        _ => values.push(2 * values[from]),
                    }
                }
                let mut state = [0; LEN];
                pipeline.read(tensors[1], &mut state)?;
                assert!(state == [values[1]; LEN], "seed {seed}: {steps:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn copies_that_cannot_be_avoided_show_on_the_plan() -> Result<()> {
    let mut planner = Planner::new(&Target::cpu(1));
    let x = planner.input("x", &[32, 32])?;
    let doubled = planner.add(ON_DEVICE, x.permute(&[1, 0])?)?;
    let again = planner.add(ON_DEVICE, doubled)?;
    planner.output((again, doubled))?;
    let plan = planner.finish()?;
    assert_eq!(reasons(&plan), ["to lay it out for `single` of Double", "into `doubled`"]);
    assert!(plan.to_string().contains("KiB of `x` to lay it out for `single` of Double"), "{plan}");
    Ok(())
}

#[test]
fn a_stage_with_no_kernel_keeps_its_turn_among_units_in_flight() -> Result<()> {
    for device in devices() {
        let mut planner = Planner::new(&device.target()).with_units_in_flight(3);
        let x = planner.input("x", &[LEN])?;
        let (doubled, sums) =
            (planner.add(ON_DEVICE, x)?, planner.persistent::<i32>("sums", &[LEN])?);
        let (part, sum) = (doubled.slice(0, 7..9)?, sums.slice(0, 5..6)?);
        planner.add_stage(Stage::new("sum").reads(part).writes(sum).cpu(move |scope| {
            scope.write(sum)[0] += scope.read(part).iter().sum::<i32>();
        }))?;
        let result = planner.add(ON_HOST, sums).and_then(|it| planner.output(it))?;
        let plan = planner.finish()?;
        assert_eq!(reasons(&plan).contains(&"from the host for `sum`"), device.gpu().is_some());
        let (mut pipeline, mut units, mut totals) = (plan.bind(&device)?, 1..=6, Vec::new());
        while totals.len() < 6 {
            while let Some(unit) = pipeline.has_room().then(|| units.next()).flatten() {
                pipeline.input(x)?[7..9].copy_from_slice(&[unit, 1]);
                pipeline.submit()?;
            }
            assert!(pipeline.wait()?);
            totals.push(pipeline.output(result)?[5] / 4);
        }
        assert_eq!(totals, [2, 5, 9, 14, 20, 27]);
    }
    Ok(())
}

#[test]
fn a_panic_in_a_stage_reaches_the_caller() {
    for device in devices() {
        let mut planner = Planner::new(&device.target());
        let x = planner.input::<i32>("x", &[1]).unwrap();
        let stage = Stage::new("fussy").reads(x).cpu(move |scope| assert_eq!(scope.read(x), [0]));
        planner.add_stage(stage).unwrap();
        let mut pipeline = planner.finish().unwrap().bind(&device).unwrap();
        pipeline.input(x).unwrap()[0] = 1;
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| pipeline.run())).is_err());
    }
}

#[test]
fn external_tensors_are_worked_on_where_they_are() -> Result<()> {
    let mut planner = Planner::new(&Target::cpu(1));
    let (x, kept) = (planner.external("x", &[LEN])?, planner.external::<i32>("kept", &[LEN])?);
    planner.assign(kept, x)?;
    let result = eightfold(&mut planner, x)?;
    planner.assign(x, result)?;
    let plan = planner.finish()?;
    assert_eq!(plan.arena_bytes(), 0);
    let (mut pipeline, mut values) = (plan.bind(&Device::cpu())?, [1; 2 * LEN]);
    let start = values.as_mut_ptr().expose_provenance();
    // SAFETY: `values` holds both, and a CPU is done on return.
    unsafe {
        pipeline.submit_external(&[start, start + 4 * LEN], 0)?;
        assert!(pipeline.submit_external(&[start, start + 4], 0).is_err());
        assert!(pipeline.submit_external(&[start + 1, start + 4 * LEN], 0).is_err());
        assert!(pipeline.submit_external(&[start], 0).is_err());
    }
    assert!(pipeline.submit().is_err(), "it would use the addresses of the run before");
    assert_eq!((values[LEN - 1], values[LEN]), (8, 1));
    Ok(())
}

#[test]
fn wrong_wiring_is_refused_where_it_is_made() -> Result<()> {
    let (mut planner, mut other) = (Planner::new(&Target::cpu(1)), Planner::new(&Target::cpu(1)));
    let (x, foreign) = (planner.input::<i32>("x", &[2, LEN])?, other.input("y", &[LEN])?);
    let (unset, table) =
        (planner.scratch("unset", &[LEN])?, planner.constant::<i32>("table", &[LEN], |_| ())?);
    let (floats, row) = (planner.input::<f32>("floats", &[LEN])?, x.index(0, 0)?);
    let reader = |tensor| Stage::new("mine").reads(tensor).cpu(|_| ());
    for (result, message) in [
        (
            planner.add(ON_HOST, x).map(drop),
            "cannot wire `x` (i32 [2, 1024]) to `single` of Double, which takes i32 [1024]",
        ),
        (
            planner.add_any(&ON_HOST, &[floats.into()]).map(drop),
            "`floats` (f32 [1024]) to `single`",
        ),
        (planner.add_any(&ON_HOST, &[]).map(drop), "Double takes [\"single\"], but got 0"),
        (planner.add(ON_HOST, foreign).map(drop), "another planner"),
        (planner.add(ON_HOST, unset).map(drop), "reads `unset` before any stage has written it"),
        (planner.assign(table, row), "`table`, which is constant"),
        (planner.assign(row, floats), "cannot assign `floats`"),
        (planner.assign(row.broadcast(&[2, LEN])?, x), "repeats its values"),
        (planner.add_stage(reader(x.permute(&[1, 0])?)), "not contiguous"),
        (planner.add_stage(Stage::new("empty")), "has no CPU form"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    let y = planner.output(row)?;
    let mut pipeline = planner.finish()?.bind(&Device::cpu())?;
    assert!(pipeline.input(foreign).is_err() && pipeline.input(y).is_err());
    assert!(pipeline.output(y).is_err() && pipeline.write(row, &[0; LEN]).is_err());
    pipeline.submit()?;
    assert!(pipeline.input(x).is_err() && pipeline.submit().is_err(), "the output would be lost");
    Ok(())
}
