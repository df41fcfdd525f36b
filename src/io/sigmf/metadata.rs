//! The few SigMF fields that reading needs. The rest is skipped, valid or not.

use std::fmt;
use std::io::{BufReader, Read};

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny};
use serde_json::Value;

use crate::error::{Result, ensure, invalid};
use crate::io::encoding::{Encoding, Scalar};
use crate::text::TextReader;

const METADATA_BYTES_MAX: u64 = 256 << 20;
/// How many captures may have a header of their own.
const HEADERS_MAX: usize = 4096;

pub(super) struct Metadata {
    pub global: Global,
    pub captures: Segments,
    pub annotations: Segments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    global: Option<Global>,
    collection: Option<IgnoredAny>,
    captures: Segments,
    annotations: Segments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Global {
    #[serde(rename = "core:datatype")]
    datatype: Option<String>,
    #[serde(rename = "core:num_channels")]
    channels: Value,
    #[serde(rename = "core:sample_rate")]
    sample_rate: Value,
    #[serde(rename = "core:offset")]
    offset: Value,
    #[serde(rename = "core:trailing_bytes")]
    trailing_bytes: Value,
    #[serde(rename = "core:dataset")]
    pub dataset: Option<String>,
    #[serde(rename = "core:metadata_only")]
    pub metadata_only: Value,
    #[serde(rename = "core:sha512")]
    pub sha512: Value,
}

impl Metadata {
    pub fn read(source: impl Read) -> Result<Self> {
        let mut source = source.take(METADATA_BYTES_MAX);
        let parsed = serde_json::from_reader(TextReader::new(BufReader::new(&mut source)));
        ensure!(source.limit() > 0, "the metadata is over the limit of 256 MiB");
        let document: Document = parsed.map_err(|error| invalid!("not SigMF's JSON: {error}"))?;
        let Document { global, collection, captures, annotations } = document;
        ensure!(
            captures.headers.len() <= HEADERS_MAX,
            "more than {HEADERS_MAX} captures have `core:header_bytes`"
        );
        match (global, collection) {
            (Some(global), _) => Ok(Self { global, captures, annotations }),
            (None, Some(_)) => Err(invalid!(
                "this is a SigMF collection, not a recording: name one of its `core:streams`"
            )),
            (None, None) => Err(invalid!("the metadata has no `global` object")),
        }
    }
}

impl Global {
    /// The encoding, the antennas, and whether two real channels stand in for I and Q.
    pub fn samples(&self) -> Result<(Encoding, usize, bool)> {
        let datatype =
            self.datatype.as_ref().ok_or_else(|| invalid!("`core:datatype` is missing"))?;
        let (complex, encoding) = parse_datatype(datatype).ok_or_else(|| {
            invalid!(
                "`core:datatype` is `{}`: expected c or r, a number type and a byte order, as in \
                 `ci16_le` or `cf32_le`",
                datatype.escape_debug()
            )
        })?;
        let channels = whole("core:num_channels", &self.channels)?.unwrap_or(1) as usize;
        ensure!(
            complex || channels == 2,
            "`core:datatype` is `{datatype}`: real-valued samples in {channels} channel(s). A receiver \
             needs complex samples, or two real channels as I and Q"
        );
        Ok((encoding, if complex { channels } else { 1 }, !complex))
    }

    pub fn sample_rate(&self) -> Result<Option<f64>> {
        let rate = number(&self.sample_rate);
        ensure!(
            rate.is_some() || self.sample_rate.is_null(),
            "`core:sample_rate` is {}: expected a number of hertz",
            self.sample_rate
        );
        Ok(rate.filter(|&rate| rate != 0.0))
    }

    /// The index of the dataset's first sample.
    pub fn offset(&self) -> u64 {
        number(&self.offset).unwrap_or(0.0) as u64
    }

    pub fn trailing_bytes(&self) -> Result<u64> {
        Ok(whole("core:trailing_bytes", &self.trailing_bytes)?.unwrap_or(0))
    }
}

fn parse_datatype(datatype: &str) -> Option<(bool, Encoding)> {
    let datatype = datatype.trim().to_ascii_lowercase();
    let (number, order) = datatype.split_once('_').unwrap_or((&datatype, "le"));
    let mut letters = number.chars();
    let domain = letters.next().filter(|domain| matches!(domain, 'c' | 'r'))?;
    let scalar = Scalar::new(letters.next()?, letters.as_str().parse().ok()?)?;
    let encoding = Encoding { scalar, big_endian: order == "be" };
    matches!(order, "le" | "be").then_some((domain == 'c', encoding))
}

/// Writers spell numbers as integers, as `2.5E+6` and in quotes.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

fn whole(key: &str, value: &Value) -> Result<Option<u64>> {
    let whole = number(value).filter(|number| *number >= 0.0 && number.fract() == 0.0);
    ensure!(whole.is_some() || value.is_null(), "`{key}` is {value}: expected a whole number");
    Ok(whole.map(|number| number as u64))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Segment {
    #[serde(rename = "core:sample_start")]
    start: Value,
    #[serde(rename = "core:sample_count")]
    count: Value,
    #[serde(rename = "core:header_bytes")]
    header_bytes: Value,
    #[serde(rename = "core:global_index")]
    global_index: Value,
}

/// A digest of the captures or the annotations, of which there may be millions.
#[derive(Default)]
pub(super) struct Segments {
    /// The first sample and the header's bytes, for each segment that has a header.
    pub headers: Vec<(u64, u64)>,
    /// One past the last sample that is mentioned.
    pub end: u64,
    /// Whether `core:global_index` shows that the recorder lost samples.
    pub has_gaps: bool,
    index_lead: Option<f64>,
}

impl Segments {
    fn add<E: de::Error>(&mut self, segment: &Segment) -> Result<(), E> {
        let start = number(&segment.start).unwrap_or(0.0);
        self.end = self.end.max((start + number(&segment.count).unwrap_or(0.0)) as u64);
        if let Some(index) = number(&segment.global_index) {
            self.has_gaps |=
                self.index_lead.replace(index - start).is_some_and(|lead| lead != index - start);
        }
        let header = whole("core:header_bytes", &segment.header_bytes).map_err(E::custom)?;
        if let (Some(bytes @ 1..), ..=HEADERS_MAX) = (header, self.headers.len()) {
            self.headers.push((start as u64, bytes));
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Segments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Segments {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of captures or annotations")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(segment) = list.next_element::<Option<Segment>>()? {
            self.add(&segment.unwrap_or_default())?;
        }
        Ok(self)
    }

    // FISSURE writes its one capture without a list around it.
    fn visit_map<A: de::MapAccess<'de>>(mut self, map: A) -> Result<Self, A::Error> {
        self.add(&Segment::deserialize(de::value::MapAccessDeserializer::new(map))?)?;
        Ok(self)
    }
}
