//! The transport channel: from LLRs to checked blocks.

mod block;
mod encode;

pub(crate) use block::Block;
pub(crate) use encode::encode;
