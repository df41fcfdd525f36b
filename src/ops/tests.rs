//! What holds for operators in general.

use super::{Input, Operator};
use crate::Device;
use crate::memory::{Budget, ByteSize};
use crate::ops::demap::{Demap, Modulation};
use crate::ops::equalize::{Equalize, Noise};
use crate::ops::matmul::Matmul;
use crate::ops::ofdm::Ofdm;
use crate::testing::assert_tiles_agree;
use crate::{Complex32, Error};

#[test]
fn tiles_give_the_same_result() {
    assert_tiles_agree(&Equalize::new(3001, 8, 2));
    assert_tiles_agree(&Equalize::new(4001, 4, 3).with_noise(Noise::PerItem).sinr());
    assert_tiles_agree(&Demap::new(Modulation::Qam64, 5003));
    assert_tiles_agree(&Ofdm::demodulator(64, &[16, 8]).with_batch(301));
    assert_tiles_agree(&Matmul::new(&[5, 1, 31, 9, 4], &[7, 31, 4, 3]).unwrap());
    assert_tiles_agree(&Matmul::new(&[1003, 8], &[8, 5]).unwrap());
}

#[test]
fn a_budget_below_one_item_is_refused() {
    let budget = Budget::new(ByteSize(1 << 20), "test");
    let refusal = Equalize::new(1 << 20, 4, 4).bind_tiled(&Device::cpu(), budget);
    assert!(matches!(refusal, Err(Error::DoesNotFit(_))));
}

#[test]
fn wrong_arrays_are_named() {
    let (job, budget) = (Demap::new(Modulation::Qpsk, 1), Budget::new(ByteSize(1 << 30), "test"));
    let mut tiled = job.bind_tiled(&Device::cpu().isolated(), budget).unwrap();
    let symbols = Input::new("symbols", &[Complex32::ONE]);
    for (other, message) in [
        (symbols, "`symbols` is given 2 times"),
        (
            Input::new("noise", &[1.0_f32]),
            "no operand `noise`; there are: symbols, variances, llrs",
        ),
        (Input::new("llrs", &[1.0_f32, 1.0]), "`llrs` belongs among the outputs"),
        (Input::new("variances", &[Complex32::ONE]), "`variances` holds f32, not cf32"),
        (Input::new("variances", &[1.0_f32, 1.0]), "has the shape [1], but got 2 values"),
    ] {
        let error = tiled.run(&[symbols, other], &mut []).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    let mut bound = job.bind(&Device::cpu()).unwrap();
    assert!(
        bound.write("llrs", &[0.0_f32; 2]).is_err()
            && bound.read("llrs", &mut [0.0_f32; 3]).is_err()
    );
}
