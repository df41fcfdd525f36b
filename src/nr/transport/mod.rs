//! The transport channel: from LLRs to checked blocks.
