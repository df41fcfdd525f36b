//! CUDA source, as data that needs no GPU.

/// A file in `kernels/`. Make one with [`kernel_source!`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub name: &'static str,
    pub text: &'static str,
}

/// The [`Source`] of a file in `kernels/`, built into the binary.
macro_rules! kernel_source {
    ($name:literal) => {
        $crate::device::kernel::Source {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name)),
        }
    };
}

pub(crate) use kernel_source;

/// What a kernel may `#include`.
pub(crate) const HEADERS: &[Source] = &[
    kernel_source!("convert.cuh"),
];

/// A source file specialised by macros: one compilation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Module {
    pub source: Source,
    /// As `-DNAME=VALUE`.
    pub defines: Vec<String>,
}
