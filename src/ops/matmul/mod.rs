//! Batched complex matrix products.
