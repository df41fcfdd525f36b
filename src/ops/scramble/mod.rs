//! The 5G NR Gold sequence.
