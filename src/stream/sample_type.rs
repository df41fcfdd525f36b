//! The Rust types in which samples are pushed.

use num_complex::Complex;

use crate::sample::SampleFormat;

mod sealed {
    pub trait Plain: bytemuck::Pod {
        /// `None` for bytes, which may hold any format.
        const FORMAT: Option<crate::SampleFormat>;
    }
}

/// What a slice of samples may be made of: bytes for any format, or else the format's own numbers
/// (`f32`, `i16` or `i8`), plain or as `Complex`.
pub trait SampleType: sealed::Plain {}

macro_rules! elements {
    ($($type:ty: $format:expr),*) => {$(
        impl sealed::Plain for $type {
            const FORMAT: Option<SampleFormat> = $format;
        }
        impl SampleType for $type {}
    )*};
}

elements!(
    u8: None,
    i8: Some(SampleFormat::Ci8),
    i16: Some(SampleFormat::Ci16),
    f32: Some(SampleFormat::Cf32),
    Complex<u8>: Some(SampleFormat::Cu8),
    Complex<i8>: Some(SampleFormat::Ci8),
    Complex<i16>: Some(SampleFormat::Ci16),
    Complex<f32>: Some(SampleFormat::Cf32)
);
