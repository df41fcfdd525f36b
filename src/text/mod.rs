//! Text in and out: decoding users' files, and printing what came from them.

mod decode;
pub(crate) mod hex;
mod printable;
#[cfg(test)]
mod tests;
mod toml_file;

#[cfg(feature = "io")]
pub(crate) use decode::TextReader;
#[cfg(any(feature = "io", feature = "nn"))]
pub(crate) use decode::decode;
pub(crate) use decode::{read_file, with_line_feeds};
pub(crate) use printable::Printable;
pub(crate) use toml_file::parse_toml;
