use super::*;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::{devices, widen};

#[test]
fn every_format_matches_the_reference_on_random_bytes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for device in devices() {
        for format in SampleFormat::ALL {
            for antennas in [1, 2, 3, 4, 8] {
                let samples = rng.usize(1..700);
                let mut raw = vec![0; samples * antennas * format.bytes()];
                rng.fill(&mut raw);
                let mut bound = Convert::new(format, antennas, samples).bind(&device).unwrap();
                let got = widen(bound.run(&raw).unwrap());
                for (got, want) in got.iter().zip(reference::convert(format, &raw, antennas)) {
                    assert!((got - want).norm() <= 2e-7 * want.norm(), "{format}: {got} {want}");
                }
            }
        }
    }
}

#[test]
fn sizes_are_checked() {
    assert!(Convert::new(SampleFormat::Ci8, 0, 5).plan(&Target::cpu(1)).is_err());
    assert!(Convert::new(SampleFormat::Ci8, usize::MAX, 5).plan(&Target::cpu(1)).is_err());
    let mut bound = Convert::new(SampleFormat::Ci8, 1, 5).bind(&Device::cpu()).unwrap();
    assert!(bound.run(&[0; 9]).is_err());
}

#[test]
fn samples_that_are_not_sound_become_zeros_in_place_too() {
    use crate::device::cpu::Isa;

    for isa in Isa::available() {
        for (at, bad) in [(0, f32::NAN), (17, f32::NEG_INFINITY), (36, -2e12)] {
            let mut want = [Complex32::new(-9e11, 0.5); 37];
            let mut got = want;
            (want[at].im, got[at].im) = (0.0, bad);
            cpu::sanitize(isa, &mut got);
            assert_eq!(got, want);
        }
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Convert::new(SampleFormat::Ci16, 4, 1000).plan(target));
    for format in [SampleFormat::Cf32, SampleFormat::Ci8, SampleFormat::Cu8] {
        compile_variant(|target| Convert::new(format, 4, 1000).plan(target));
    }
}
