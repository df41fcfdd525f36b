//! The choice of detector.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, invalid};

/// How streams are separated. Every linear detector is unbiased: a stream comes out at unit gain.
// The values are the `DETECTOR_*` constants of kernels/ops/equalize.cuh, and `SEARCH_*` of search.cuh.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Detector {
    /// Matched filter: the other streams count as noise.
    Mf = 0,
    /// Zero forcing: the other streams are cancelled, whatever that does to the noise.
    Zf = 1,
    /// Linear minimum mean square error.
    #[default]
    Mmse = 2,
    /// Maximum likelihood: every hypothesis is tried.
    Ml = 3,
    /// A breadth-first search that keeps the K best paths.
    Kbest = 4,
    /// Expectation propagation.
    Ep = 5,
}

impl Detector {
    pub(crate) const LINEAR: [Self; 3] = [Self::Mf, Self::Zf, Self::Mmse];
    const SEARCHES: [Self; 3] = [Self::Ml, Self::Kbest, Self::Ep];

    /// Whether it is a filter that gives symbols. The others give LLRs directly.
    pub const fn is_linear(self) -> bool {
        matches!(self, Self::Mf | Self::Zf | Self::Mmse)
    }

    /// The name used in configs and on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Mf => "mf",
            Self::Zf => "zf",
            Self::Mmse => "mmse",
            Self::Ml => "ml",
            Self::Kbest => "kbest",
            Self::Ep => "ep",
        }
    }
}

impl fmt::Display for Detector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Detector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::LINEAR
            .into_iter()
            .chain(Self::SEARCHES)
            .find(|detector| detector.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| invalid!("unknown detector `{text}`; use mf, zf, mmse, ml, kbest or ep"))
    }
}
