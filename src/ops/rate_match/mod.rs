//! 5G NR rate matching.
