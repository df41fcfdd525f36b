mod composing;
#[cfg(feature = "cuda")]
mod kernels;
mod views;

use super::*;
use crate::device::Device;
use crate::device::kernel::Source;
use crate::memory::{Budget, ByteSize, Change, Region};
use crate::stream::Lanes;
use crate::target::Target;
use crate::testing::devices;
use crate::{Error, Result};

const LEN: usize = 1024;
const ADD: Source = Source {
    name: "add.cu",
    text: r#"extern "C" __global__ void add(const int* a, const int* b, int* sum) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        sum[i] = a[i] + b[i];
    }"#,
};

fn add(a: Buf<i32>, b: Buf<i32>, sum: Buf<i32>) -> Stage {
    let launch = Launch::new(ADD, "add").grid([LEN / 64]).block([64]).reads(a).reads(b).writes(sum);
    Stage::new("add").reads(a).reads(b).writes(sum).cuda(launch).cpu(move |scope| {
        let terms = scope.read(a).iter().zip(scope.read(b));
        scope.for_each(scope.write(sum).iter_mut().zip(terms), |(sum, (a, b))| *sum = a + b);
    })
}

/// Adds four ones to the input through a chain of scratch, then adds that to a running total.
fn accumulator(target: &Target) -> Result<(Plan, Buf<i32>, Buf<i32>)> {
    let mut planner = Planner::new(target).with_units_in_flight(3);
    let (input, output) = (planner.input_buf("in", LEN), planner.output_buf("out", LEN));
    let ones = planner.constant_buf("ones", LEN, |ones| ones.fill(1));
    let (total, zeros) = (planner.persistent_buf("total", LEN), planner.per_lane_buf("zeros", LEN));
    planner.scratch_buf::<i32>("unused", 1 << 30);
    let mut latest = input;
    for _ in 0..4 {
        let next = planner.scratch_buf("step", LEN);
        planner.stage(add(latest, ones, next));
        latest = next;
    }
    planner.stage(add(latest, total, output));
    planner.stage(add(output, zeros, total));
    Ok((planner.finish()?, input, output))
}

#[test]
fn lanes_take_turns_on_shared_state_in_order() {
    let mapped = devices().into_iter().map(|device| device.with_mapped_memory(true));
    for device in devices().into_iter().chain(mapped) {
        let (plan, input, output) = accumulator(&device.target()).unwrap();
        let mut lanes = Lanes::new(plan.reserve(&device).unwrap());
        let mut totals = Vec::new();
        let mut values = 1..=7;
        while totals.len() < 7 {
            while let Some((lane, value)) =
                lanes.free().and_then(|lane| Some((lane, values.next()?)))
            {
                lanes.pipeline.write(lane, input).fill(value);
                lanes.submit(Program::FIRST).unwrap();
            }
            let lane = lanes.done(true).unwrap().unwrap();
            totals.push(lanes.pipeline.read(lane, output)[LEN - 1]);
            lanes.retire();
        }
        assert_eq!(totals, [5, 11, 18, 26, 35, 45, 56], "{device:?}");
    }
}

#[test]
fn scratch_shares_bytes_and_the_ledger_says_who_held_them() {
    let device = Device::cpu();
    let (plan, ..) = accumulator(&device.target()).unwrap();
    let buffer_bytes = 4 * LEN as u64;
    assert_eq!(plan.arena_bytes(), (5 + 2) * buffer_bytes);
    let mut pipeline = plan.reserve(&device).unwrap();
    pipeline.ledger_mut().set_logging(true);
    pipeline.run(0, Program::FIRST).unwrap();
    let ledger = pipeline.ledger();
    let usage = ledger.usage(Region::Host);
    assert_eq!((usage.allocated_bytes, usage.peak_bytes), (5 * buffer_bytes, 7 * buffer_bytes));
    let acquired =
        |change: &&Change| matches!(change, Change::Acquired(entry) if entry.owner == "step");
    assert_eq!(ledger.log().filter(acquired).count(), 4);
    assert!(ledger.live().iter().all(|entry| entry.owner != "step"));
}

#[test]
fn one_byte_over_the_budget_is_refused() {
    let plan_within = |bytes| {
        accumulator(&Target::cpu(1).with_budget(Budget::new(ByteSize(bytes), "a test"))).unwrap().0
    };
    let (needed, device) = (plan_within(u64::MAX).planned_bytes(), Device::cpu().isolated());
    assert!(plan_within(needed).reserve(&device).is_ok());
    let Err(Error::DoesNotFit(refusal)) = plan_within(needed - 1).reserve(&device) else {
        panic!("it was not refused");
    };
    assert_eq!(refusal.shortfall_bytes(), 1);
}

#[test]
#[cfg(debug_assertions)]
fn scratch_starts_as_poison() {
    if std::env::var_os("ARENAPHY_NO_POISON").is_some() {
        return crate::testing::skips::note("poison: ARENAPHY_NO_POISON is set");
    }
    let mut planner = Planner::new(&Target::cpu(1));
    let (stale, output) = (planner.scratch_buf("stale", LEN), planner.output_buf("out", LEN));
    planner.stage(add(stale, stale, output));
    let mut pipeline = planner.finish().unwrap().reserve(&Device::cpu()).unwrap();
    pipeline.run(0, Program::FIRST).unwrap();
    assert_eq!(pipeline.read(0, output), [-2; LEN]);
}

#[test]
#[should_panic(expected = "`both` is on loan already")]
fn a_stage_cannot_alias_what_it_writes() {
    let mut planner = Planner::new(&Target::cpu(1));
    let both = planner.per_lane_buf("both", LEN);
    planner.stage(add(both, both, both));
    let _ = planner.finish().unwrap().reserve(&Device::cpu());
}

#[test]
#[should_panic(expected = "`hidden` is undeclared")]
fn a_stage_gets_only_what_it_declares() {
    let mut planner = Planner::new(&Target::cpu(1));
    let hidden = planner.per_lane_buf::<u8>("hidden", LEN);
    planner.stage(Stage::new("peek").reads(hidden).cpu(move |scope| scope.write(hidden).fill(1)));
    let _ = planner.finish().unwrap().reserve(&Device::cpu());
}

#[test]
fn programs_that_use_the_same_transients_need_no_more_than_one_does() {
    for device in devices() {
        let arena_with = |programs: usize| {
            let mut planner = Planner::new(&device.target());
            let (input, output) = (planner.input_buf("in", LEN), planner.output_buf("out", LEN));
            let steps = [(); 4].map(|()| planner.scratch_buf("step", LEN));
            let mut last = Program::FIRST;
            for _ in 0..programs {
                last = planner.next_program();
                steps.into_iter().chain([output]).fold(input, |from, to| {
                    planner.stage(add(from, from, to));
                    to
                });
            }
            let mut pipeline = planner.finish().unwrap().reserve(&device).unwrap();
            pipeline.write(0, input).fill(3);
            pipeline.run(0, last).unwrap();
            assert_eq!(pipeline.read(0, output), [96; LEN]);
            pipeline.ledger().reserved_bytes()
        };
        assert_eq!(arena_with(3), arena_with(1));
    }
}

#[test]
fn transfers_of_any_length_and_alignment_arrive_whole() {
    for device in devices() {
        for (start, len) in [(0, 1), (0, 16), (16, 37), (3, 100), (0, 16_400), (32, 3_000_001)] {
            let mut planner = Planner::new(&device.target());
            let input = planner.input_buf::<u8>("in", start + len).slice(start..start + len);
            let output = planner.output_buf::<u8>("out", start + len).slice(start..start + len);
            let stage = Stage::new("copy").reads(input).writes(output);
            planner.stage(
                (stage.cuda(Command::copy(input, output)))
                    .cpu(move |scope| scope.write(output).copy_from_slice(scope.read(input))),
            );
            let mut pipeline = planner.finish().unwrap().reserve(&device).unwrap();
            let sent = Vec::from_iter((0..len).map(|at| (at % 251 + 1) as u8));
            pipeline.write(0, input).copy_from_slice(&sent);
            pipeline.run(0, Program::FIRST).unwrap();
            assert!(pipeline.read(0, output) == sent, "{len} bytes from {start} on {device:?}");
        }
    }
}
