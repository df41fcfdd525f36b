//! Recordings in and results out.
