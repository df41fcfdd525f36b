//! Text in and out: decoding users' files, and printing what came from them.

mod decode;
pub(crate) mod hex;
mod printable;
#[cfg(test)]
mod tests;
mod toml_file;

pub use decode::{TextReader, decode, read_file, with_line_feeds};
pub use printable::Printable;
pub use toml_file::parse_toml;
