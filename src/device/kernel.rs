//! CUDA source, as data that needs no GPU.

/// CUDA C++14 source, which NVRTC compiles on first use. Its kernels are `extern "C"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
}

impl Source {
    /// `name` is a plain file name, for the compiler's messages and the kernel cache.
    pub const fn new(name: &'static str, text: &'static str) -> Self {
        Self { name, text }
    }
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
#[rustfmt::skip]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) const HEADERS: &[Source] = &[
    kernel_source!("axes.cuh"),
    kernel_source!("block_fft.cuh"),
    kernel_source!("complex.cuh"),
    kernel_source!("convert.cuh"),
    kernel_source!("crc.cuh"),
    kernel_source!("demap.cuh"),
    kernel_source!("equalize.cuh"),
    kernel_source!("equalize_rows.cuh"),
    kernel_source!("gold.cuh"),
    kernel_source!("half2.cuh"),
    kernel_source!("ldpc.cuh"),
    kernel_source!("ldpc_row.cuh"),
    kernel_source!("math.cuh"),
    kernel_source!("overlap.cuh"),
    kernel_source!("philox.cuh"),
    kernel_source!("search.cuh"),
    kernel_source!("search_ep.cuh"),
    kernel_source!("search_tree.cuh"),
    kernel_source!("whiten.cuh"),
    kernel_source!("nr.cuh"),
    kernel_source!("nr_fft.cuh"),
    kernel_source!("nr_llr.cuh"),
    kernel_source!("nn.cuh"),
    kernel_source!("nn_window.cuh"),
    kernel_source!("nn_exact.cuh"),
    kernel_source!("tensor.cuh"),
    kernel_source!("transport_llrs.cuh"),
];

/// A source file specialised by macros: one compilation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Module {
    pub source: Source,
    /// As `-DNAME=VALUE`.
    pub defines: Vec<String>,
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_header_is_built_in() {
        let Ok(folder) = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")) else {
            return crate::testing::skips::note("the source: it is not on this machine");
        };
        for name in folder.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
            let listed = super::HEADERS.iter().any(|header| header.name == name);
            assert_eq!(listed, name.ends_with(".cuh"), "{name}");
        }
    }
}
