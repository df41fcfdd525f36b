//! Convolutional codes.
