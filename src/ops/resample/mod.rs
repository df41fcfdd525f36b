//! Resampling and mixing.
