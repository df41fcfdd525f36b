use super::*;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::devices;

#[test]
fn each_row_is_packed_by_itself_with_its_first_bit_highest() {
    let bits: [u8; 20] = [1, 0, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1];
    let bytes: [u8; 4] = [0b1011_0001, 0b1000_0000, 0b0000_0010, 0b0100_0000];
    for device in devices() {
        let packer = Pack::new(10).with_batch(2).bind(&device).unwrap();
        assert_eq!(packer.with("bits", &bits.map(|bit| bit | 6)).ran().get::<u8>("bytes"), bytes);
        let unpacker = Unpack::new(10).with_batch(2).bind(&device).unwrap();
        assert_eq!(unpacker.with("bytes", &bytes).ran().get::<u8>("bits"), bits);
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| Unpack::new(100).plan(target));
    compile_variant(|target| Pack::new(100).plan(target));
}
