//! The C interface. The header's opening comment gives the rules that every function shares.
#![allow(clippy::missing_safety_doc)]

mod receiver;
mod result;
mod setup;
mod status;
