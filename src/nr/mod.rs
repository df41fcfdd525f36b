//! The 5G NR uplink (PUSCH).

mod transport;
