//! What `infer` prints.

use std::path::Path;

use serde_json::json;

use super::arrays::file_name;
use crate::cli::output::{Output, note};
use crate::error::Result;
use crate::nn::{LayerReport, Port};

pub(super) fn result(
    port: &Port,
    values: &[u8],
    folder: Option<&Path>,
    output: &mut Output,
) -> Result<()> {
    let Port { name, shape, element } = port;
    let path = folder.map(|folder| folder.join(file_name(name)).display().to_string());
    // As they are written, since f16 ends early.
    let (given, len) = (port.exchanged(), port.len());
    let unbounded =
        (0..len).filter(|&at| !element.round(given.read(values, at)).is_finite()).count();
    if unbounded > 0 {
        note(format_args!("warning: {unbounded} values of {name:?} are NaN or infinite"));
    }
    let shown: Vec<String> = (0..len.min(6)).map(|at| given.show(given.load(values, at))).collect();
    let preview = format!("[{}]{}", shown.join(", "), if shown.len() < len { " ..." } else { "" });
    let text = format!("{name}: {element} {shape:?}: {}", path.as_ref().unwrap_or(&preview));
    let dtype = element.to_string();
    output.either(
        &json!({"type": "output", "name": name, "dtype": dtype, "shape": shape, "path": path}),
        &text,
    )
}

pub(super) fn layers(reports: &[LayerReport], output: &mut Output) -> Result<()> {
    for report in reports {
        let LayerReport { node, operator, stored_as, largest, error, overflowed } = report;
        let mark = if *overflowed { "  OVERFLOWS" } else { "" };
        let text = format!(
            "{stored_as:<4}  largest {largest:>9.3e}  error {error:>8.1e}  {operator} {node}{mark}"
        );
        let mut record = json!(report);
        record["type"] = "layer".into();
        output.either(&record, &text)?;
    }
    Ok(())
}
