//! Reading the TOML files that people type, with errors that give the line and the fix.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result, ensure, invalid};
use crate::memory::ByteSize;

const FILE_MAX: ByteSize = ByteSize::mib(1);

/// The text of a file of at most 1 MiB, in UTF-8 or, with a byte order mark, UTF-16.
pub(crate) fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_MAX.0 + 1).read_to_end(&mut bytes))
        .map_err(|error| invalid!("cannot read {}: {error}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= FILE_MAX.0,
        "{} is over the limit of {FILE_MAX} for a text file: is it the file that you meant?",
        path.display()
    );
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    Ok(match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    })
}

/// Parses TOML. Errors start with `origin` and the line.
pub(crate) fn parse_toml<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T> {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    ensure!(!text.contains('\0'), "{origin} is not UTF-8 text: is it the file that you meant?");
    toml::from_str(&text).map_err(|error| explain(&error, &text, origin))
}

fn explain(error: &toml::de::Error, text: &str, origin: &str) -> Error {
    let message = with_nearest_name(error.message().trim_end());
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return invalid!("{origin}: {message}");
    };
    let number = before.matches('\n').count() + 1;
    let line = text.lines().nth(number - 1).unwrap_or_default().trim();
    let code = line.split('#').next().unwrap_or_default();
    let hint = if code.contains(['“', '”', '‘', '’']) {
        " (use straight quotes)"
    } else if code.contains(['\u{a0}', '\u{200b}', '\u{3000}']) {
        " (the line has a no-break or invisible space: type it again)"
    } else if code.contains(['−', '–']) {
        " (use a plain hyphen for a minus sign)"
    } else {
        ""
    };
    let excerpt: String = line.chars().filter(|c| !c.is_control()).take(72).collect();
    invalid!("{origin}:{number}: {message}{hint}\n    {excerpt}")
}

/// Serde lists every known name after an unknown one; this puts the nearest first.
fn with_nearest_name(message: &str) -> String {
    let kinds = [("unknown field `", "key"), ("unknown variant `", "value")];
    let Some((_, kind)) = kinds.into_iter().find(|(start, _)| message.starts_with(start)) else {
        let several = "wanted exactly 1 element, more than 1 element";
        let message = message.replace(several, "this table has alternatives in it: keep only one");
        return message.replace("missing field", "missing key");
    };
    let Some((unknown, expected)) = message.split_once("`, expected ") else {
        return message.into();
    };
    let unknown: String = unknown.split_once('`').unwrap_or_default().1.chars().take(64).collect();
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&unknown.to_lowercase(), name);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    format!(
        "unknown {kind} `{}`; the nearest is `{}` (known here: {})",
        unknown.escape_debug(),
        nearest.unwrap_or(&""),
        known.join(", ")
    )
}
