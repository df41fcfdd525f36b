//! The `[nr.model]` table of a config.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::nn::Precision;
use crate::ops::demap::Modulation;

/// A neural network in the receiver. One with a single input takes the place of demapping; any
/// other, of channel estimation, detection and demapping.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelTable {
    /// The ONNX file. In a config file, a relative path starts at that file's folder.
    pub path: PathBuf,
    /// The constellation that it was trained for. A demapper must say; otherwise it is QPSK.
    pub modulation: Option<Modulation>,
    /// What a demapper's symbols, of unit power, are multiplied by; 1 if left out.
    pub input_scale: Option<f32>,
    /// The widths of the grants that a whole receiver takes in one slot: each has its own copy of
    /// the model. By default, those of the standing grants that it can take, or the whole carrier.
    #[serde(default)]
    pub prbs: Vec<u16>,
    /// What becomes of a grant that the model cannot take.
    #[serde(default)]
    pub otherwise: Otherwise,
    /// How its weights and activations are stored.
    #[serde(default)]
    pub precision: Precision,
    /// Nodes that stay in f32.
    #[serde(default)]
    pub keep_f32: Vec<String>,
}

/// What becomes of a grant that the model cannot take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Otherwise {
    /// It is refused, with the reason.
    #[default]
    Error,
    /// The receiver's own chain decodes it.
    Mmse,
}

impl ModelTable {
    /// The model at `path`, with every default.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            modulation: None,
            input_scale: None,
            prbs: Vec::new(),
            otherwise: Otherwise::Error,
            precision: Precision::F32,
            keep_f32: Vec::new(),
        }
    }
}
