//! The 5G NR uplink (PUSCH).
