//! Recordings in and results out.

mod dataset;
mod encoding;
mod npy;
mod output;
mod pcap;
mod reader;
mod recording;
mod samples;
mod sigmf;
#[cfg(test)]
mod tests;
mod wav;

pub(crate) use dataset::{DECODER_BYTES, Decoder};
#[cfg(all(feature = "cli", feature = "nn"))]
pub(crate) use npy::read_header as npy_header;
pub(crate) use npy::{Element, NpyWriter, read_array_header};
pub(crate) use output::{OutputFile, WRITER_BYTES, same_file};
pub(crate) use pcap::{Link, PcapWriter, packet_header, record_header};
pub(crate) use reader::{READER_BYTES, Reader};
pub(crate) use recording::{Hints, Recording};
pub use samples::Samples;
pub(crate) use sigmf::SigmfWriter;

/// The most antennas that a recording may have.
const ANTENNAS_MAX: usize = 1024;
