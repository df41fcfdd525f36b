//! Recordings in and results out.

mod dataset;
mod encoding;
mod foreign;
mod npy;
#[cfg(feature = "cli")]
mod npy_writer;
mod outlet;
mod output;
#[cfg(feature = "cli")]
mod pcap;
#[cfg(feature = "cli")]
mod reader;
mod recording;
mod samples;
mod sdriq;
mod sigmf;
#[cfg(all(test, feature = "cli"))]
mod tests;
mod wav;

pub(crate) use dataset::Decoder;
pub(crate) use npy::read_array_header;
#[cfg(all(feature = "cli", feature = "nn"))]
pub(crate) use npy::read_header as npy_header;
pub(crate) use outlet::Outlet;
pub(crate) use output::OutputFile;
pub use output::remove_unfinished_outputs;
pub(crate) use recording::{Hints, Recording};
pub use samples::Samples;
#[cfg(feature = "cli")]
pub(crate) use {
    dataset::{DECODER_BYTES, Discontinuity},
    npy_writer::{Element, NpyWriter},
    output::{WRITER_BYTES, same_file},
    pcap::{Link, PcapWriter, packet_header, record_header},
    reader::{READER_BYTES, Reader},
    sigmf::SigmfWriter,
};

/// The most antennas that a recording may have.
const ANTENNAS_MAX: usize = 1024;
