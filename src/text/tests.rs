use std::io::{BufReader, Read};

use super::Printable;
use super::decode::TextReader;
use crate::Error;

fn decoded(bytes: &[u8], step: usize) -> Result<String, String> {
    let mut text = String::new();
    let read = TextReader::new(BufReader::with_capacity(step, bytes)).read_to_string(&mut text);
    read.map(|_| text).map_err(|error| error.to_string())
}

#[test]
fn each_encoding_gives_the_same_text_wherever_it_is_cut() {
    let text = "Größe 🛰\n".repeat(900);
    let marked = format!("\u{feff}{text}");
    let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(unit));
    for bytes in [
        text.clone().into(),
        marked.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        for step in [1, 3, 1 << 16] {
            assert!(decoded(&bytes, step).unwrap() == text);
        }
    }
}

#[test]
fn what_does_not_decode_is_named_by_its_line_and_encoding() {
    for (bytes, message) in [
        (&b"a\nGr\xf6\xdfe\n"[..], "line 2 is not valid UTF-8"),
        (b"cut \xc3", "line 1 is not valid UTF-8"),
        (b"\xff\xfea\0\n\0\0\xd8a\0", "line 2 is not valid UTF-16LE"),
    ] {
        assert!(decoded(bytes, 64).unwrap_err().starts_with(message), "{message}");
    }
}

#[test]
fn no_error_prints_a_control_character() {
    let unruly = "é\u{1b}[2J\u{9b}\r\nerror: \u{202e}";
    let escaped = r"é\u{1b}[2J\u{9b}\r\nerror: \u{202e}";
    for kind in [Error::Invalid, Error::Device, Error::OutOfMemory, Error::Numeric] {
        assert_eq!(kind(kind(unruly.into()).to_string()).to_string(), escaped);
    }
    let failure = Error::io(unruly)(std::io::Error::other(unruly));
    assert_eq!(failure.to_string(), format!("{escaped}: {escaped}"));
    assert_eq!(Printable::lines("a\u{7}\nb").to_string(), "a\\u{7}\nb");
}
