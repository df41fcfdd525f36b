//! Tests of the binary and of the public interface.
#![cfg(feature = "cli")]

mod support;
