//! The file that lets a run go on after an interruption.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::schedule::Strand;
use super::{Channel, Simulation};
use crate::error::{Error, Result, ensure, invalid};
use crate::io::OutputFile;
use crate::text::hex::Hex;

/// More than one strand takes as text.
pub(super) const STRAND_BYTES: usize = 320;

#[derive(Deserialize, Serialize)]
struct Stored {
    /// Of everything that decides the counts.
    fingerprint: String,
    strands: Vec<Strand>,
}

pub(super) struct Checkpoint {
    path: PathBuf,
    fingerprint: String,
}

impl Checkpoint {
    /// Takes over the strands of the file, if there is one.
    pub(super) fn open(
        path: &Path,
        simulation: &Simulation,
        strands: &mut [Strand],
    ) -> Result<Self> {
        let (name, fingerprint) = (path.display(), fingerprint(simulation)?);
        if let Ok(about) = std::fs::metadata(path) {
            let foreign = || invalid!("{name} is no checkpoint of arenaphy sim: name another file");
            let another =
                "is from another simulation: repeat its settings to resume it, or delete it";
            if !about.is_file() {
                return Err(foreign());
            }
            ensure!(about.len() <= ((strands.len() + 1) * STRAND_BYTES) as u64, "{name} {another}");
            let bytes = std::fs::read(path).map_err(Error::io(path))?;
            let stored: Stored = serde_json::from_slice(&bytes).map_err(|_| foreign())?;
            ensure!(
                stored.fingerprint == fingerprint && stored.strands.len() == strands.len(),
                "{name} {another}"
            );
            strands.copy_from_slice(&stored.strands);
        }
        let checkpoint = Self { path: path.into(), fingerprint };
        checkpoint.save(strands.to_vec())?;
        Ok(checkpoint)
    }

    pub(super) fn save(&self, strands: Vec<Strand>) -> Result<()> {
        let stored = Stored { fingerprint: self.fingerprint.clone(), strands };
        let mut file = OutputFile::create(&self.path)?;
        file.write(&serde_json::to_vec(&stored).expect("counts are plain numbers"))?;
        file.finish()
    }
}

fn fingerprint(simulation: &Simulation) -> Result<String> {
    let mut deciding = Simulation { budget: None, checkpoint: None, ..simulation.clone() };
    deciding.link = deciding.link.simplified();
    let mut hash = Sha256::new();
    if let Channel::Replay(path) = &mut deciding.model.channel {
        let (path, mut block) = (std::mem::take(path), [0; 1 << 14]);
        let mut file = std::fs::File::open(&path).map_err(Error::io(&path))?;
        while let count @ 1.. = file.read(&mut block).map_err(Error::io(&path))? {
            hash.update(&block[..count]);
        }
    }
    hash.update(format!("{} {deciding:?}", env!("CARGO_PKG_VERSION")));
    Ok(Hex(&hash.finalize()).to_string())
}
