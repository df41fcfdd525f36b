//! Models against plain f64 loops, on every device; and files that are wrong.

mod files;
mod kernels;
mod precision;
mod writer;
