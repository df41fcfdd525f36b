//! What can be said of a model before its shapes are known.

use std::collections::{BTreeMap, BTreeSet};

use super::call::Rule;
use super::{elementwise, index, linear, recurrent, reduce, shape, window};
use crate::error::{Result, ensure};
use crate::nn::Element;
use crate::nn::onnx::{Graph, Node, Onnx};

/// Attributes whose text must be one of these.
const CHOICES: &[(&str, &str, &[&str])] = &[
    ("Pad", "mode", &["constant", "reflect", "edge", "wrap"]),
    ("Resize", "mode", &["nearest", "linear"]),
    ("Resize", "keep_aspect_ratio_policy", &["stretch"]),
    (
        "Resize",
        "coordinate_transformation_mode",
        &[
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
        ],
    ),
];

/// Attributes that must be 0 or absent. Operator sets before 7 have the last.
const UNSET: &[&str] = &["training_mode", "antialias", "input_forget", "clip", "broadcast"];

pub(super) fn rules() -> impl Iterator<Item = &'static (&'static str, Rule)> {
    let arranging = [shape::RULES, index::RULES];
    let computing =
        [elementwise::RULES, reduce::RULES, linear::RULES, window::RULES, recurrent::RULES];
    arranging.into_iter().chain(computing).flatten()
}

/// The ONNX operators that a model may use, in alphabetical order.
pub fn operators() -> Vec<&'static str> {
    let names: BTreeSet<&str> = rules().map(|rule| rule.0).chain(["If"]).collect();
    names.into_iter().collect()
}

/// The nodes of a graph, and of its branches, in order.
pub(super) fn all_nodes(graph: &Graph) -> Vec<&Node> {
    let mut nodes = Vec::new();
    for node in &graph.nodes {
        let branches = node.attributes.iter().filter_map(|found| found.graph.as_deref());
        nodes.extend(branches.flat_map(all_nodes).chain([node]));
    }
    nodes
}

/// Refuses a model, with all that it lacks.
pub(super) fn check(onnx: &Onnx) -> Result<()> {
    let (graph, known) = (&onnx.graph, operators());
    let mut missing: BTreeSet<String> = graph.unsupported.iter().cloned().collect();
    for input in graph.inputs.iter().filter(|input| input.element.is_none()) {
        missing.insert(format!("input {:?}, which is not a tensor of real numbers", input.name));
    }
    let mut users: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for node in all_nodes(graph) {
        let is_known = known.contains(&node.operator.as_str());
        for what in if is_known { lacks(node, graph) } else { vec![String::new()] } {
            users.entry(format!("{}{what}", node.operator)).or_default().push(&node.name);
        }
    }
    missing.extend(users.iter().map(|(what, names)| match names.len() {
        1 => format!("{what} (node {:?})", names[0]),
        count => format!("{what} ({count} nodes, from {:?})", names[0]),
    }));
    ensure!(
        missing.is_empty(),
        "the model needs what is not supported:\n  {}\n`arenaphy infer --operators` lists what is",
        Vec::from_iter(missing).join("\n  ")
    );
    Ok(())
}

/// What a node of a known operator asks for that is not supported.
fn lacks(node: &Node, graph: &Graph) -> Vec<String> {
    let (operator, mut lacking) = (node.operator.as_str(), Vec::new());
    for found in &node.attributes {
        let (name, texts) = (found.name.as_str(), &found.texts);
        let usual: &[&[&str]] = match operator {
            "GRU" => &[&["Sigmoid", "Tanh"]],
            "LSTM" => &[&["Sigmoid", "Tanh", "Tanh"]],
            _ => &[&["Tanh"], &["Relu"]],
        };
        let repeats = |set: &&[&str]| texts.chunks(set.len()).all(|side| side == *set);
        let choices = CHOICES.iter().find(|row| (row.0, row.1) == (operator, name));
        let is_choice =
            |row: &(_, _, &[&str])| texts.iter().all(|text| row.2.contains(&text.as_str()));
        if !choices.is_none_or(is_choice) || name == "activations" && !usual.iter().any(repeats) {
            lacking.push(format!(" with {name} = {}", texts.join(", ")));
        } else if UNSET.contains(&name) && found.ints != [0] {
            lacking.push(format!(" with {name}"));
        } else if name == "to" && found.ints.iter().any(|&to| Element::from_onnx(to).is_none()) {
            lacking.push(format!(" to ONNX type {}", found.ints[0]));
        }
    }
    if operator.starts_with("Conv") {
        let kernel = node.attribute("kernel_shape").map(|found| found.ints.len());
        let weights = graph.initializers.iter().find(|(name, _)| Some(name) == node.inputs.get(1));
        let axes = kernel.or(weights.map(|(_, tensor)| tensor.shape.len().saturating_sub(2)));
        lacking.extend(axes.filter(|&axes| axes > 2).map(|axes| format!(" in {axes} dimensions")));
    }
    let has_more = node.outputs.iter().skip(1).any(|name| !name.is_empty());
    if has_more && matches!(operator, "MaxPool" | "BatchNormalization") {
        lacking.push(" with more than one output".into());
    }
    lacking
}

/// The names of the tensors whose values decide a shape.
pub(crate) fn deciding_shapes(graph: &Graph) -> BTreeSet<&str> {
    let mut deciding = BTreeSet::new();
    for node in all_nodes(graph).into_iter().rev() {
        let first = match node.operator.as_str() {
            "Shape" | "Size" => usize::MAX,
            _ if node.outputs.iter().any(|name| deciding.contains(name.as_str())) => 0,
            "ConstantOfShape" | "If" | "Range" => 0,
            "Dropout" | "Expand" | "Pad" | "Reshape" | "Resize" | "Slice" | "Split" | "Squeeze" => {
                1
            }
            "Tile" | "Unsqueeze" => 1,
            other if other.starts_with("Reduce") => 1,
            _ => usize::MAX,
        };
        if node.outputs.iter().any(|name| deciding.contains(name.as_str())) {
            let branches = node.attributes.iter().filter_map(|found| found.graph.as_deref());
            deciding
                .extend(branches.flat_map(|branch| &branch.outputs).map(|output| &*output.name));
        }
        deciding.extend(node.inputs.iter().skip(first).map(String::as_str));
    }
    deciding
}
