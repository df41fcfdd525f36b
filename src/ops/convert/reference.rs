use num_complex::Complex64;

use crate::SampleFormat;

pub(super) fn convert(format: SampleFormat, raw: &[u8], antennas: usize) -> Vec<Complex64> {
    let part = |bytes: &[u8]| match format {
        SampleFormat::Cf32 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
        SampleFormat::Ci16 => f64::from(i16::from_le_bytes(bytes.try_into().unwrap())) / 32768.0,
        SampleFormat::Ci8 => f64::from(bytes[0] as i8) / 128.0,
        SampleFormat::Cu8 => (f64::from(bytes[0]) - 127.5) / 127.5,
    };
    let sane = |value: f64| if value.abs() <= super::cpu::SAMPLE_MAX.into() { value } else { 0.0 };
    let parts: Vec<f64> = raw.chunks(format.bytes() / 2).map(part).map(sane).collect();
    let row = |antenna| parts.chunks(2).skip(antenna).step_by(antennas);
    (0..antennas).flat_map(row).map(|pair| Complex64::new(pair[0], pair[1])).collect()
}
