//! A value in a board file, with where it comes from.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::memory::{ByteSize, Known};

/// How a figure is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Someone else's figure, which the source names.
    Published,
    /// Worked out from other machines.
    #[default]
    Estimated,
    /// By `arenaphy calibrate`.
    Measured,
}

/// Written `{ value = .., known = .., source = .. }`, or as the bare value, which is an estimate.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Figure<T> {
    /// The figure itself.
    pub value: T,
    /// How it is known.
    pub known: Basis,
    /// Who published or measured it, or what the estimate rests on.
    pub source: String,
}

impl<T> Figure<T> {
    /// A figure that `source` measured on the board itself.
    pub fn measured(value: T, source: &str) -> Self {
        Self { value, known: Basis::Measured, source: source.into() }
    }

    /// Makes an estimate of what was called measured, and says why in its source.
    pub fn demote(&mut self, why: &str) {
        if self.known == Basis::Measured {
            self.known = Basis::Estimated;
            self.source = format!("{}, {why}", self.source);
        }
    }
}

impl Figure<Size> {
    pub(crate) fn bytes(&self) -> u64 {
        self.value.0
    }

    /// Only what was measured on the board itself is `measured` on a sheet.
    pub(crate) fn on_sheet(&self) -> Known {
        if self.known == Basis::Measured { Known::Measured } else { Known::Estimated }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Figure<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Full<T> {
            value: T,
            #[serde(default)]
            known: Basis,
            #[serde(default)]
            source: String,
        }
        let table = match toml::Value::deserialize(deserializer)? {
            toml::Value::Table(table) => table,
            bare => toml::Table::from_iter([("value".to_owned(), bare)]),
        };
        let Full { value, known, source } =
            table.try_into().map_err(|error| D::Error::custom(error.message()))?;
        Ok(Self { value, known, source })
    }
}

/// Bytes, written as a number or like `64 MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = text_of(toml::Value::deserialize(deserializer)?);
        text.parse().map(|size: ByteSize| Self(size.0)).map_err(D::Error::custom)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.0)
    }
}

/// Ten times a compute capability, which is written like `"8.7"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capability(pub u32);

impl std::fmt::Display for Capability {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0 / 10, self.0 % 10)
    }
}

impl<'de> Deserialize<'de> for Capability {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = text_of(toml::Value::deserialize(deserializer)?);
        let parts = text.split_once('.').map(|(major, minor)| (major.parse(), minor.parse()));
        match parts {
            Some((Ok(major @ 5..100), Ok::<u32, _>(minor @ 0..10))) => Ok(Self(major * 10 + minor)),
            _ => Err(D::Error::custom(format!(
                "`{text}` is not a compute capability of 5.0 or more: write it like \"8.7\""
            ))),
        }
    }
}

impl Serialize for Capability {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn text_of(value: toml::Value) -> String {
    match value {
        toml::Value::String(text) => text,
        other => other.to_string(),
    }
}
