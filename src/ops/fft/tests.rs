use super::*;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::target::Gpu;
use crate::testing::{devices, gaussians, relative_error, widen};

#[test]
fn both_directions_match_the_definition() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut shapes =
        vec![(1, 1, 3), (1, 64, 301), (1, 139, 2), (1, 839, 1), (7, 1, 2), (64, 64, 1)];
    shapes.extend([(24, 16, 3), (1024, 16, 1), (16, 384, 2), (1, 3072, 2)]);
    shapes.extend((0..8).map(|_| (rng.usize(1..40), rng.usize(1..70), rng.usize(1..4))));
    let scalings = [
        (Scaling::Inverse, [0.0, -1.0]),
        (Scaling::Forward, [-1.0, 0.0]),
        (Scaling::Unitary, [-0.5, -0.5]),
        (Scaling::None, [0.0, 0.0]),
    ];
    for (&(rows, columns, batch), (scaling, powers)) in shapes.iter().zip(scalings.iter().cycle()) {
        let fft = Fft::new_2d(rows, columns).with_batch(batch).with_scaling(*scaling);
        let input = gaussians(&mut rng, fft.values());
        for (direction, power) in [Direction::Forward, Direction::Inverse].into_iter().zip(powers) {
            let want: Vec<_> = widen(&input)
                .chunks(rows * columns)
                .flat_map(|one| reference::dft_2d(one, columns, direction))
                .map(|value| value * ((rows * columns) as f64).powf(*power))
                .collect();
            for device in devices() {
                let mut bound = fft.bind(&device).unwrap();
                let mut got = input.clone();
                bound.write(&got).unwrap();
                if direction == Direction::Forward { bound.forward() } else { bound.inverse() }
                    .unwrap();
                bound.read(&mut got).unwrap();
                assert!(relative_error(&got, &want) < 2e-6, "{fft:?} {direction:?} {device:?}");
            }
        }
    }
}

#[test]
fn the_planned_scratch_suffices_for_every_length() {
    let mut planner = Planner::new(&Target::cpu(1));
    for len in (1..400).chain([1021, 1536, 2053, 3276, 4099, 11 * 13 * 17, 2 * 1031, 10007]) {
        RowPlan::new(&mut planner, len, Direction::Forward).build().unwrap();
    }
}

#[test]
fn the_inverse_adds_nothing_and_the_const_figures_are_the_plans() {
    let gpu = Target::cuda(Gpu { architecture: 87, multiprocessors: 8, integrated: true });
    for fft in [Fft::new_2d(1024, 1024), Fft::new(139).with_batch(999), Fft::new_2d(30, 7)] {
        for (target, figure) in
            [(&Target::cpu(3), fft.cpu_arena_bytes(3)), (&gpu, fft.cuda_arena_bytes())]
        {
            let mut forward_only = Planner::new(target);
            let data = forward_only.per_lane_buf("data", fft.values());
            fft.with_scaling(Scaling::Unitary).add_to(&mut forward_only, data, Direction::Forward);
            let both = fft.plan(target).unwrap();
            assert_eq!(both.planned_bytes(), forward_only.finish().unwrap().planned_bytes());
            assert_eq!(both.arena_bytes(), figure);
        }
    }
}

#[test]
fn impossible_sizes_are_errors() {
    for fft in [Fft::new(0), Fft::new(8).with_batch(0), Fft::new_2d(usize::MAX, usize::MAX)] {
        assert!(fft.plan(&Target::cpu(1)).is_err());
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Fft::new(1024).with_batch(8).plan(target));
    compile_for_jetsons(|target| Fft::new(1000).inverse().plan(target));
    compile_variant(|target| Fft::new_2d(48, 3072).plan(target));
}
