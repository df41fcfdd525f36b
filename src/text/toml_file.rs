//! Reading the TOML files that people type, with errors that give the line and the fix.

use serde::de::DeserializeOwned;

use super::with_line_feeds;
use crate::error::{Error, Result, invalid};

/// Parses TOML. An error gives `origin`, the line, and the key with its tables.
pub fn parse_toml<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T> {
    let text = with_line_feeds(text);
    let document =
        toml::Deserializer::parse(&text).map_err(|error| explain(&error, None, &text, origin))?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        let key =
            error.path().iter().next().map(|_| format!(", at `{:.96}`", error.path().to_string()));
        explain(error.inner(), Some(key.unwrap_or_default()), &text, origin)
    })
}

fn explain(error: &toml::de::Error, place: Option<String>, text: &str, origin: &str) -> Error {
    let message = with_nearest_name(error.message().trim_end());
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return invalid!("{origin}: {message}{}", place.unwrap_or_default());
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
    // A line that does not parse has no key yet, so it is quoted.
    let place = place.unwrap_or_else(|| format!(", in `{line:.72}`"));
    invalid!("{origin}:{number}: {message}{hint}{place}")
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
        "unknown {kind} `{unknown}`; the nearest is `{}` (known here: {})",
        nearest.unwrap_or(&""),
        known.join(", ")
    )
}
