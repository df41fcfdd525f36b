//! Constellations and soft demapping.
