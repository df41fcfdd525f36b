//! The pipeline's own kernels, and what keeps a wrong launch from compiling.

use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant, image_folder};
use crate::pipeline::{Launch, Plan, Planner, Source, Stage, kernel_source, record};
use crate::target::Gpu;
use crate::testing::skips;
use crate::{Complex32, Result, Target};

#[test]
fn kernels_compile() {
    fn transpose<T: crate::pipeline::Value>(target: &Target) -> Result<Plan> {
        let mut planner = Planner::new(target);
        let rows = planner.input::<T>("rows", &[30, 40])?;
        let columns = planner.contiguous(rows.permute(&[1, 0])?)?;
        planner.output(columns)?;
        planner.finish()
    }
    // Only a large card transfers with a kernel.
    compile_for_jetsons(|target| {
        let mut card = target.clone().with_mapped_memory(false);
        card.gpu = card.gpu.map(|gpu| Gpu { integrated: false, multiprocessors: 64, ..gpu });
        transpose::<Complex32>(&card)
    });
    for plan in [transpose::<u8>, transpose::<i16>, transpose::<f32>] {
        compile_variant(plan);
    }
}

/// `.ci/kernels.py` fails unless it finds this kernel's stack frame.
#[test]
fn kernels_compile_with_a_stack_frame_for_the_judge_to_find() {
    const CANARY: Source = Source::new(
        "canary.cu",
        r#"extern "C" __global__ void canary(int* x) {
            int table[64];
            for (int i = 0; i < 64; ++i) table[x[i] & 63] = i;
            x[0] = table[x[64] & 63];
        }"#,
    );
    compile_for_jetsons(|target| {
        let mut planner = Planner::new(target);
        let x = planner.persistent::<i32>("x", &[65])?;
        planner.add_stage(Stage::new("canary").cuda(Launch::new(CANARY, "canary").writes(x)))?;
        planner.finish()
    });
}

/// The compiler's messages for a launch, which are empty if it compiles; `None` without NVRTC.
fn messages(launch: impl Fn(&mut Planner) -> Launch) -> Option<String> {
    if image_folder().is_none() {
        skips::note("NVRTC: `.ci/run kernels` runs this test");
        return None;
    }
    let gpu = Gpu { architecture: 87, multiprocessors: 8, integrated: true };
    let mut planner = Planner::new(&Target::cuda(gpu));
    let launch = launch(&mut planner);
    planner.add_stage(Stage::new("trial").cuda(launch)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let compiled = planner.finish().unwrap().compile_kernels(folder.path(), u32::MAX);
    Some(compiled.err().map_or(String::new(), |error| error.to_string()))
}

#[track_caller]
fn assert_compiles(launch: impl Fn(&mut Planner) -> Launch) {
    assert_eq!(messages(launch).unwrap_or_default(), "");
}

#[track_caller]
fn assert_refused(reason: &str, launch: impl Fn(&mut Planner) -> Launch) {
    if let Some(messages) = messages(launch) {
        assert!(messages.contains(reason), "no {reason:?} in {messages:?}");
    }
}

#[test]
fn kernels_compile_only_with_the_right_arguments() {
    const MIX: Source = Source::new(
        "mix.cu",
        r#"extern "C" __global__ void mix(const float* __restrict__ x, float2* y, unsigned n) {}"#,
    );
    let tensors = |planner: &mut Planner| {
        let x = planner.persistent::<f32>("x", &[8]).unwrap();
        (Launch::new(MIX, "mix"), x, planner.persistent::<Complex32>("y", &[8]).unwrap())
    };
    assert_compiles(|planner| {
        let (launch, x, y) = tensors(planner);
        launch.reads(x).writes(y).value(8_u32)
    });
    assert_refused("mix must have 2 parameters", |planner| {
        let (launch, x, y) = tensors(planner);
        launch.reads(x).writes(y)
    });
    assert_refused("mix must have 4 parameters", |planner| {
        let (launch, x, y) = tensors(planner);
        launch.reads(x).writes(y).value(8_u32).value(8_u32)
    });
    assert_refused("parameter 1 of mix must be float2*", |planner| {
        let (launch, x, y) = tensors(planner);
        launch.writes(y).reads(x).value(8_u32)
    });
    assert_refused("parameter 2 of mix must be const float2*", |planner| {
        let (launch, x, y) = tensors(planner);
        launch.reads(x).reads(y).value(8_u32)
    });
    assert_refused("parameter 3 of mix must be float,", |planner| {
        let (launch, x, y) = tensors(planner);
        launch.reads(x).writes(y).value(8.0_f32)
    });
    assert_refused("parameter 3 of mix must be T, for a T of 8 bytes", |planner| {
        let (launch, x, y) = tensors(planner);
        launch.reads(x).writes(y).value([8_u32; 2])
    });
}

#[test]
fn kernels_compile_with_other_views_of_a_tensor() {
    const VIEWS: Source = Source::new(
        "views.cu",
        r#"#define T 1
        #if NOT_DEFINED
        #endif
        struct Point { typedef float Item; float x, y; };
        struct Range { int first, last; };
        extern "C" __global__ void views(const void*, const float4*, const float (*)[2][4],
                                         const Point*, volatile float*, size_t, Range) {}
        // The text may end in a comment."#,
    );
    assert_compiles(|planner| {
        let [x, y] = ["x", "y"].map(|name| planner.persistent::<f32>(name, &[8]).unwrap());
        let launch = Launch::new(VIEWS, "views").reads(x).reads(x).reads(x).reads(x).writes(y);
        launch.value(8_u64).value([0_i32; 2])
    });
}

#[test]
fn kernels_compile_only_with_the_right_records() {
    const APPLY: Source = Source::new(
        "apply.cu",
        r#"#include "records.cuh"
        extern "C" __global__ void apply(const Tap* tap, int* y) { *y = tap->delay / 2; }"#,
    );
    record! {
        struct Tap {
            delay: u32 as i32,
            gain: Complex32 as [f32; 2],
        }
    }
    // CUDA would move this one's gain to byte 8.
    record! {
        struct Misaligned {
            delay: u32,
            gain: Complex32,
        }
    }
    record! {
        struct Narrowed {
            delay: u32 as u16,
            gain: f32,
        }
    }
    let start = || Launch::new(APPLY, "apply").declare::<Tap>();
    let finish = |launch: Launch, planner: &mut Planner| {
        launch.writes(planner.persistent_buf::<i32>("y", 1))
    };
    let whole = |launch: Launch, planner: &mut Planner| {
        finish(launch.reads(planner.persistent_buf::<Tap>("tap", 1)), planner)
    };
    assert_compiles(|planner| whole(start(), planner));
    assert_refused("Misaligned.gain is 8 bytes from byte 4", |planner| {
        whole(start().declare::<Misaligned>(), planner)
    });
    assert_refused("Narrowed.delay is 4 bytes from byte 0", |planner| {
        whole(start().declare::<Narrowed>(), planner)
    });
    assert_refused("\"Tap\" is undefined", |planner| whole(Launch::new(APPLY, "apply"), planner));
    assert_refused("parameter 1 of apply must be const float*", |planner| {
        finish(start().reads(planner.persistent_buf::<f32>("tap", 3)), planner)
    });
}

#[test]
fn kernels_compile_only_with_every_macro() {
    let demap = |names: [&'static str; 3]| {
        move |planner: &mut Planner| {
            let launch = Launch::new(kernel_source!("ops/demap.cu"), "demap");
            let defines = names.into_iter().zip([2, 0, 0]);
            defines
                .fold(launch, |launch, (name, value)| launch.define(name, value))
                .reads(planner.persistent_buf::<Complex32>("symbols", 1))
                .reads(planner.persistent_buf::<f32>("variances", 1))
                .writes(planner.persistent_buf::<f32>("LLRs", 2))
                .value(1_u32)
        }
    };
    assert_compiles(demap(["SYMBOL_BITS", "EXACT", "STEPS_A_NAT"]));
    assert_refused("\"SYMBOL_BITS\"", demap(["SYMBOL_BIT", "EXACT", "STEPS_A_NAT"]));
    // Only an `#if` reads this one.
    assert_refused("\"EXACT\"", demap(["SYMBOL_BITS", "EXCAT", "STEPS_A_NAT"]));
}
