//! The checkpoints of release 0.1.0, which have no version.
//!
//! They hold a hash of the simulation as Rust's `Debug` printed it then. That text is rebuilt here
//! from the settings' JSON and a record of the types of the time. The record never changes.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use self::Type::{Complexes, F32, F64, Fixed, List, Name, Optional, Plain, Ports, Struct, Text};
use crate::error::Result;
use crate::sim::schedule::Strand;
use crate::sim::settings::{Settings, hash_file, hex, model_path};
use crate::sim::{Channel, Link, Simulation};

#[derive(Deserialize)]
pub(super) struct Stored {
    fingerprint: String,
    pub strands: Vec<Strand>,
}

impl Stored {
    pub fn is_of(&self, simulation: &Simulation, settings: &Settings) -> Result<bool> {
        let hash = match &simulation.model.channel {
            Channel::Replay(path) => hash_file(path)?,
            _ => Sha256::new(),
        };
        let mut json = settings.to_json();
        if let Link::Receiver(mut config, _) = simulation.link.clone()
            && let Some(path) = config.nr.as_mut().and_then(model_path)
        {
            json["link"]["receiver"]["nr"]["model"]["path"] = path.to_str().into();
        }
        let shard = simulation.shard;
        Ok([true, false].into_iter().any(|has_models| {
            let mut known = json.clone();
            let text = format!(
                "0.1.0 Simulation {{ {}, shard: Shard {{ index: {}, count: {} }}, budget: None, \
                 checkpoint: None }}",
                Printer { has_models }.simulation(&mut known),
                shard.index,
                shard.count
            );
            hex(hash.clone().chain_update(text)) == self.fingerprint
                && has_only_defaults_besides(known, &json)
        }))
    }
}

/// Whether the keys that are newer than 0.1.0, which `known` lacks, have their defaults in `all`.
fn has_only_defaults_besides(known: Value, all: &Value) -> bool {
    let read = |json| serde_json::from_value::<Settings>(json).ok();
    read(known).zip(read(all.clone())).is_some_and(|(known, all)| known.difference(&all).is_none())
}

/// How a value was printed.
enum Type {
    /// A whole number or a flag.
    Plain,
    F32,
    F64,
    Text,
    /// An enum's variant, which JSON has in lower case.
    Name,
    Complexes,
    Ports,
    /// A field that a simulation always reset, and that the JSON need not have.
    Fixed(&'static str),
    Optional(&'static Type),
    List(&'static Type),
    Struct(&'static str, &'static [Field]),
}

type Field = (&'static str, Type);

const COUNT: Type = Optional(&Plain);

#[rustfmt::skip]
const DETECTOR: Type = Struct("DetectorTable", &[
    ("kind", Name), ("k", COUNT), ("iterations", COUNT), ("damping", Optional(&F32)),
    ("exact", Plain),
]);

#[rustfmt::skip]
const UNCODED: Type = Struct("Uncoded", &[
    ("modulation", Name), ("antennas", Plain), ("streams", Plain), ("detector", DETECTOR),
]);

#[rustfmt::skip]
const OFDM: Type = Struct("Config", &[
    ("fft_size", Plain), ("cyclic_prefix", Plain), ("streams", Plain), ("symbols", Plain),
    ("modulation", Name), ("data_bins", List(&Plain)), ("pilot_bins", List(&Plain)),
    ("pilot_values", Complexes),
    ("training", Struct("Training", &[("prefix", Plain), ("repeats", Plain), ("values", Complexes)])),
    ("refinements", Plain),
]);

#[rustfmt::skip]
const GRANT: Type = Struct("Grant", &[
    ("rnti", Plain), ("scrambling_id", Plain), ("first_prb", Plain), ("prbs", Plain),
    ("mapping", Name), ("first_symbol", Plain), ("symbols", Plain), ("mcs_table", Plain),
    ("mcs", Plain), ("transform_precoding", Plain), ("pi2_bpsk", Plain), ("overhead", Plain),
    ("rv", Plain), ("harq_process", COUNT), ("new_data", Plain), ("tb_bits", COUNT),
    ("base_graph", COUNT), ("lbrm_bits", COUNT),
    ("dmrs", Struct("Dmrs", &[
        ("type", Plain), ("length", Plain), ("type_a_position", Plain),
        ("additional_position", Plain), ("ports", Ports), ("cdm_groups_without_data", Plain),
        ("scrambling_id", COUNT), ("n_scid", Plain), ("hopping", Name),
    ])),
]);

#[rustfmt::skip]
const NR: Type = Struct("Config", &[
    ("subcarrier_spacing_khz", Plain), ("prbs", Plain), ("fft_size", COUNT), ("first_slot", Plain),
    ("first_crb", Plain), ("carrier_hz", Optional(&F64)), ("domain", Name),
    ("interference_rejection", Plain), ("cufft", Plain), ("ldpc_iterations", COUNT),
    ("limits", Struct("Limits", &[
        ("prbs", COUNT), ("users", COUNT), ("layers", COUNT), ("mcs_table", COUNT), ("mcs", COUNT),
        ("harq_processes", COUNT), ("transform_precoding", COUNT),
    ])),
    ("model", Optional(&Struct("ModelTable", &[
        ("path", Text), ("modulation", Optional(&Name)), ("input_scale", Optional(&F32)),
        ("prbs", List(&Plain)), ("otherwise", Name), ("precision", Name), ("keep_f32", List(&Text)),
    ]))),
    ("pusch", List(&GRANT)),
]);

#[rustfmt::skip]
const CONFIG: Type = Struct("Config", &[
    ("ofdm", Optional(&OFDM)),
    ("nr", Optional(&NR)),
    ("wifi", Optional(&Struct("Config", &[
        ("bandwidth_mhz", Plain), ("max_frame_bytes", Plain), ("frames_in_flight", Plain),
    ]))),
    ("classifier", Fixed("None")),
    ("input", Struct("InputTable", &[
        ("format", Fixed("None")), ("sample_rate", Optional(&F64)), ("antennas", COUNT),
        ("offset_hz", Fixed("None")), ("resample_hz", Fixed("None")),
    ])),
    ("memory", Fixed("MemoryTable { budget: None }")),
    ("detector", DETECTOR),
    ("output", Fixed("OutputTable { symbols: false, llrs: false, channels: false }")),
    ("runtime", Fixed("RuntimeTable { in_flight: 2, threads: None }")),
    ("serve", Fixed("None")),
]);

const FRAMES: Type =
    Struct("Frames", &[("rate_mbps", Optional(&F32)), ("mcs", COUNT), ("bytes", COUNT)]);

#[rustfmt::skip]
const FADING: &[Field] = &[
    ("delay_spread", Optional(&F64)), ("doppler_hz", F64), ("rx_correlation", F32),
    ("tx_correlation", F32), ("cross_polarized", Plain),
];

const RUN: &[Field] =
    &[("snr_db", List(&F32)), ("seed", Plain), ("errors", Plain), ("units", COUNT)];

/// Prints JSON as 0.1.0 printed its types, and removes from it the keys that those did not have.
struct Printer {
    /// Whether that build had the feature `nn`.
    has_models: bool,
}

impl Printer {
    fn simulation(&self, settings: &mut Value) -> String {
        let link = match settings["link"].get_mut("receiver") {
            Some(tables) => {
                let mut frames = tables["frames"].take();
                let printed = [self.print(&CONFIG, tables), self.print(&FRAMES, &mut frames)];
                tables["frames"] = frames;
                format!("Receiver({})", printed.join(", "))
            }
            None => format!("Uncoded({})", self.print(&UNCODED, &mut settings["link"]["uncoded"])),
        };
        let name = settings["channel"].as_str().unwrap_or_default();
        let channel = match name.split_once('-') {
            Some((kind, profile)) => format!("{}({})", capitalised(kind), capitalised(profile)),
            None if name == "replay" => "Replay(\"\")".into(),
            None => capitalised(name),
        };
        let mut known = Map::new();
        let [fading, run] = [FADING, RUN].map(|fields| self.fields(fields, settings, &mut known));
        for key in ["link", "channel", "channel_sha256", "model_sha256"] {
            known.insert(key.into(), settings[key].take());
        }
        *settings = known.into();
        format!("link: {link}, model: Model {{ channel: {channel}, {fading} }}, {run}")
    }

    /// Moves each field that it prints from `object` to `known`.
    fn fields(
        &self,
        fields: &[Field],
        object: &mut Value,
        known: &mut Map<String, Value>,
    ) -> String {
        let mut printed = Vec::new();
        for (key, kind) in fields {
            if !self.has_models && matches!(*key, "model" | "classifier") {
                continue;
            }
            let mut value = object.get_mut(key).map(Value::take).unwrap_or_default();
            let name = if *key == "type" { "kind" } else { key };
            printed.push(format!("{name}: {}", self.print(kind, &mut value)));
            if !value.is_null() {
                known.insert((*key).into(), value);
            }
        }
        printed.join(", ")
    }

    fn print(&self, kind: &Type, value: &mut Value) -> String {
        let float = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
        let list = |items: &mut Value, print: &dyn Fn(&mut Value) -> String| {
            let items = items.as_array_mut().into_iter().flatten();
            format!("[{}]", Vec::from_iter(items.map(print)).join(", "))
        };
        match kind {
            Plain => value.to_string(),
            F32 => format!("{:?}", float(value) as f32),
            F64 => format!("{:?}", float(value)),
            Text => format!("{:?}", value.as_str().unwrap_or_default()),
            Name => capitalised(value.as_str().unwrap_or_default()),
            Complexes => list(value, &|pair| {
                let [re, im] = [0, 1].map(|part| float(&pair[part]) as f32);
                format!("Complex {{ re: {re:?}, im: {im:?} }}")
            }),
            Ports => {
                let len = value.as_array().map_or(0, Vec::len);
                let padded = (0..4).map(|at| value.get(at).cloned().unwrap_or(json!(0)));
                let padded = self.print(&List(&Plain), &mut padded.collect());
                format!("Ports {{ list: {padded}, len: {len} }}")
            }
            Fixed(text) => (*text).into(),
            Optional(_) if value.is_null() => "None".into(),
            Optional(inner) => format!("Some({})", self.print(inner, value)),
            List(inner) => list(value, &|item| self.print(inner, item)),
            Struct(name, fields) => {
                let mut known = Map::new();
                let printed = self.fields(fields, value, &mut known);
                *value = known.into();
                format!("{name} {{ {printed} }}")
            }
        }
    }
}

fn capitalised(name: &str) -> String {
    let mut letters = name.chars();
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
}
