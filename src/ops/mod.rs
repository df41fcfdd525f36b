//! Operators: the building blocks of every pipeline.
