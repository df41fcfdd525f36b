//! The C interface. The header's opening comment gives the rules that every function shares.
#![allow(clippy::missing_safety_doc)]

mod blocks;
#[cfg(feature = "nn")]
mod model;
mod operator;
mod receiver;
mod result;
mod setup;
mod status;
