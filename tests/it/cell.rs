//! A small 5G cell with a recording of it, for the tests of streaming.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::arenaphy;

pub const SLOTS: usize = 24;
pub const ANTENNAS: usize = 2;
pub const STRIDE: usize = 4 * ANTENNAS;
pub const SLOT_SAMPLES: usize = 1920;
pub const SLOT_BYTES: usize = SLOT_SAMPLES * STRIDE;
pub const CONFIG: &str = include_str!("../clients/cell.toml");

pub struct Cell {
    folder: TempDir,
    pub samples: Vec<u8>,
    /// The slot and the payload of each block, as `rx` gives them for the file.
    pub blocks: Vec<(u64, String)>,
}

impl Cell {
    pub fn new() -> Self {
        let mut cell =
            Self { folder: tempfile::tempdir().unwrap(), samples: vec![], blocks: vec![] };
        let (config, recording) = (cell.write("cell.toml", CONFIG), cell.path("cell.sigmf-meta"));
        let sent = arenaphy!("tx", config, "--out", recording, "--slots", SLOTS.to_string());
        assert_eq!(sent.status, Some(0), "{}", sent.stderr);
        cell.samples = fs::read(cell.path("cell.sigmf-data")).unwrap();
        cell.blocks = good_blocks(
            &arenaphy!("rx", config, recording, "--json", "--device", "cpu").lines("block"),
        );
        assert_eq!((cell.samples.len(), cell.blocks.len()), (SLOTS * SLOT_BYTES, SLOTS));
        cell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// The blocks whose slots none of the `lost` ranges of bytes touches.
    pub fn blocks_without(&self, lost: &[std::ops::Range<usize>]) -> Vec<(u64, String)> {
        let whole = |slot: usize| {
            lost.iter().all(|bytes| {
                bytes.end <= slot * SLOT_BYTES || (slot + 1) * SLOT_BYTES <= bytes.start
            })
        };
        self.blocks.iter().filter(|(slot, _)| whole(*slot as usize)).cloned().collect()
    }
}

/// The slot and the payload of each block, after checking that all passed their CRC.
#[track_caller]
pub fn good_blocks(lines: &[Value]) -> Vec<(u64, String)> {
    assert!(lines.iter().all(|line| line["crc_ok"] == true), "a block failed its CRC");
    let block =
        |line: &Value| (line["slot"].as_u64().unwrap(), line["payload"].as_str().unwrap().into());
    lines.iter().map(block).collect()
}
