//! Linear MIMO detectors.
