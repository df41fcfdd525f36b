//! Tests of the binary and of the public interface.
#![cfg(feature = "cli")]

mod bench;
mod boards;
#[cfg(feature = "cuda")]
mod fake_driver;
mod layouts;
mod ofdm;
mod support;
mod wifi;
