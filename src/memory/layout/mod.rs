//! Placing buffers with lifetimes in one span of bytes.
