use fearless_simd::Simd;

use super::*;
use crate::device::cpu::{Cx, Isa, with_simd};
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::{OperatorCase, devices, gaussians, widen};
use crate::{Device, Target};

fn demap(job: Demap, device: &Device, symbols: &[Complex32], variances: &[f32]) -> Vec<f64> {
    let bound = job.bind(device).unwrap().with("symbols", symbols).with("variances", variances);
    let llrs: Vec<f32> = bound.ran().get("llrs");
    llrs.into_iter().map(f64::from).collect()
}

fn reference(job: Demap, symbols: &[Complex32], variances: &[f32]) -> Vec<f64> {
    let llrs =
        |(symbol, &noise)| reference::llrs(job.modulation, job.method, symbol, f64::from(noise));
    widen(symbols).into_iter().zip(variances).flat_map(llrs).collect()
}

#[test]
fn the_corpus_passes_on_every_device_and_in_the_reference() {
    for case in OperatorCase::all("demap_") {
        let bits = case.description["parameters"]["bits_per_symbol"].as_u64().unwrap();
        let (symbols, variances) = (case.array("y").1, case.array("noise_variance").1);
        for (method, name) in [(Method::MaxLog, "llr_maxlog"), (Method::Exact, "llr_exact")] {
            let modulation = Modulation::from_bits(bits as usize).unwrap();
            let job = Demap::new(modulation, symbols.len()).with_method(method);
            // In the corpus, a positive LLR means 1.
            let check = |llrs: Vec<f64>, who| case.check(name, llrs.iter().map(|llr| -llr), who);
            check(reference(job, &symbols, &variances), "the reference");
            for device in devices() {
                check(demap(job, &device, &symbols, &variances), device.kind());
            }
        }
    }
}

#[test]
fn random_symbols_match_the_reference() {
    let mut rng = fastrand::Rng::with_seed(4);
    for modulation in Modulation::ALL {
        for method in [Method::MaxLog, Method::Exact] {
            let count = if modulation.bits() == 2 { TASK_SYMBOLS } else { 0 } + rng.usize(1..600);
            let job = Demap::new(modulation, count).with_method(method);
            let symbols = gaussians(&mut rng, count);
            let variances: Vec<f32> =
                (0..count).map(|_| 10_f32.powf(1.0 - 4.0 * rng.f32())).collect();
            let want = reference(job, &symbols, &variances);
            for device in devices() {
                for (got, want) in demap(job, &device, &symbols, &variances).iter().zip(&want) {
                    assert!((got - want).abs() < 2e-4 + 1e-5 * want.abs(), "{job:?}: {got} {want}");
                }
            }
        }
    }
}

#[test]
fn unsound_input_gives_no_confidence() {
    let [good, nan, infinite] = [0.3, f32::NAN, f32::INFINITY].map(|re| Complex32::new(re, 0.2));
    let symbols = [nan, infinite, good, good, good, good];
    let variances = [0.1, 0.1, f32::INFINITY, f32::NAN, -1.0, 0.0];
    for device in devices() {
        for method in [Method::MaxLog, Method::Exact] {
            let job = Demap::new(Modulation::Qam16, 6).with_method(method);
            let llrs = demap(job, &device, &symbols, &variances);
            assert_eq!(llrs[..20], [0.0; 20]);
            assert!(llrs[20..].iter().all(|llr| (1e8..1e12).contains(llr)), "{llrs:?}");
        }
    }
    assert!(Demap::new(Modulation::Bpsk, 0).plan(&Target::cpu(1)).is_err());
}

#[test]
fn the_nearest_point_is_that_of_the_label() {
    #[inline(always)]
    fn nearest<S: Simd>(simd: S, modulation: Modulation, symbol: Complex32) -> Complex32 {
        let mut point = [Complex32::ZERO];
        simd::nearest(modulation, Cx::splat(simd, symbol)).store_partial(&mut point);
        point[0]
    }
    for symbol in gaussians(&mut fastrand::Rng::with_seed(5), 200) {
        for (isa, modulation) in Isa::available().flat_map(|isa| Modulation::ALL.map(|m| (isa, m)))
        {
            let got = with_simd!(isa, simd => nearest(simd, modulation, symbol));
            assert!((got - modulation.point(modulation.label(symbol))).norm() < 1e-6);
        }
    }
}

#[test]
fn quantized_llrs_are_the_rounded_ones_and_give_back_the_mapped_bits() {
    let mut rng = fastrand::Rng::with_seed(5);
    for device in devices() {
        for modulation in Modulation::ALL {
            let bits = Vec::from_iter((0..777 * modulation.bits()).map(|_| rng.u8(..2)));
            let mut mapper =
                Map::new(modulation, 777).bind(&device).unwrap().with("bits", &bits).ran();
            let symbols = mapper.get::<Complex32>("symbols");
            let variances = Vec::from_iter((0..777).map(|_| 0.003 + 0.1 * rng.f32()));
            let fill = |bound: crate::ops::Bound| {
                bound.with("symbols", &symbols).with("variances", &variances).ran()
            };
            let job = Demap::new(modulation, 777);
            let exact = fill(job.bind(&device).unwrap()).get::<f32>("llrs");
            let rounded = fill(job.quantized().bind(&device).unwrap()).get::<i8>("llrs");
            for ((exact, rounded), bit) in exact.into_iter().zip(rounded).zip(bits) {
                assert!(((8.0 * exact).clamp(-127.0, 127.0) - f32::from(rounded)).abs() <= 0.501);
                assert_eq!(rounded < 0, bit == 1, "{modulation:?} on {device:?}");
            }
        }
    }
}

#[test]
fn kernels_compile() {
    let demap = Demap::new(Modulation::Qam64, 1000);
    compile_for_jetsons(|target| demap.with_method(Method::Exact).plan(target));
    compile_variant(|target| demap.quantized().plan(target));
    compile_variant(|target| Map::new(Modulation::Qam64, 1000).plan(target));
}
