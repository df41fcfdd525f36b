//! 5G NR LDPC codes.
