//! `arenaphy plan --buffers`.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::Path;

use arenaphy::memory::layout::{self, Layout, Request};
use arenaphy::memory::{Budget, ByteSize, Known, Sheet};
use arenaphy::text::{self, Printable};
use serde_json::{Map, json};

use super::output::Output;
use super::shared::Shared;
use crate::error::{Error, Result, ensure, invalid};

const COLUMNS: [&str; 4] = ["id", "lower", "upper", "size"];

pub(super) fn run(path: &Path, shared: &Shared) -> Result<()> {
    let in_file = |error: &dyn std::fmt::Display| invalid!("{}: {error}", path.display());
    let (ids, requests) = parse(&text::read_file(path)?).map_err(|error| in_file(&error))?;
    let budget = match shared.budget {
        Some(size) => Some(Budget::new(size, "--budget")),
        None => shared.board()?.map(|board| board.budget(false)),
    };
    let peak = layout::peak_live_bytes(&requests);
    let goal = budget.as_ref().map_or(peak, |budget| budget.bytes.max(peak));
    let layout = layout::plan(&requests, Some(goal)).map_err(|error| in_file(&error))?;

    let mut sheet = Sheet::default();
    sheet.add("bytes live at the peak", peak, Known::Exact);
    sheet.add("gaps in the best layout found", layout.bytes - peak, Known::Exact);
    let refusal = budget.as_ref().and_then(|budget| budget.refuse(&sheet));
    let offsets = ids.iter().cloned().zip(layout.offsets.iter().map(|&offset| offset.into()));
    let json = json!({
        "type": "layout",
        "fits": refusal.is_none(),
        "budget_bytes": budget.map(|budget| budget.bytes),
        "arena_bytes": layout.bytes,
        "peak_live_bytes": peak,
        "offsets": offsets.collect::<Map<_, _>>(),
    });
    let mut output = Output::new(shared.json);
    output.either(&json, &table(&ids, &layout, peak))?;
    output.flush()?;
    refusal.map_or(Ok(()), |refusal| Err(Error::DoesNotFit(refusal.into())))
}

fn table(ids: &[String], layout: &Layout, peak: u64) -> String {
    let mut text = format!("{:>14}  id\n", "offset");
    for (id, offset) in ids.iter().zip(&layout.offsets) {
        let _ = writeln!(text, "{offset:>14}  {}", Printable::line(id));
    }
    let bytes = layout.bytes;
    format!("{text}arena: {bytes} bytes ({}); live at the peak: {peak} bytes", ByteSize(bytes))
}

/// Columns are found by name, in a header that may have a title above it.
fn parse(text: &str) -> Result<(Vec<String>, Vec<Request>)> {
    let text = text::with_line_feeds(text);
    for delimiter in *b",;\t|" {
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut rows = reader.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
        let header = rows.find_map(|row| {
            let column = |name| row.iter().position(|cell| cell.eq_ignore_ascii_case(name));
            let [id, lower, upper, size] = COLUMNS.map(column);
            Some(([id?, lower?, upper?, size?], row.len()))
        });
        if let Some((columns, width)) = header {
            return buffers(rows, columns, width);
        }
    }
    Err(invalid!("no line names the columns: start the file with `{}`", COLUMNS.join(",")))
}

fn buffers(
    rows: impl Iterator<Item = csv::StringRecord>,
    columns: [usize; 4],
    width: usize,
) -> Result<(Vec<String>, Vec<Request>)> {
    let (mut ids, mut requests, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for row in rows.filter(|row| row.iter().any(|cell| !cell.is_empty())) {
        let line = row.position().map_or(0, csv::Position::line);
        ensure!(
            row.iter().skip(width).all(str::is_empty),
            "line {line} has more cells than the header: write numbers without separators"
        );
        let cells = columns.map(|column| row.get(column).unwrap_or_default());
        let number = |index: usize| {
            let (name, cell) = (COLUMNS[index], cells[index]);
            cell.strip_suffix(".0").unwrap_or(cell).parse::<u64>().map_err(|_| {
                invalid!("line {line}: {name} is `{cell}`: write 0 to 2^64 - 1 in plain digits")
            })
        };
        let (id, live, bytes) = (cells[0], number(1)?..number(2)?, number(3)?);
        ensure!(
            !id.eq_ignore_ascii_case("total"),
            "line {line} looks like a sum of the other rows: delete it, or rename the buffer"
        );
        ensure!(live.start <= live.end, "line {line}: upper is below lower: swap them");
        ensure!(
            !id.is_empty() && seen.insert(id.to_owned()),
            "line {line}: the id `{id}` is empty or taken: give each buffer its own"
        );
        ids.push(id.to_owned());
        requests.push(Request { live, bytes, align: 1 });
    }
    Ok((ids, requests))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spreadsheets_file_reads_like_a_clean_one() {
        let clean = parse("id,lower,upper,size\nb 1,0,3,4096\nb2,3,9,7\n").unwrap();
        assert_eq!(clean.1[1], Request { live: 3..9, bytes: 7, align: 1 });
        let saved = "Buffers;;\r\n\r\nSize;ID;note;Lower;Upper\r\n4096;\"b 1\";;0;3\r\n\
                     ;;;;\r\n 7.0 ;b2;x;3;9;";
        assert_eq!(parse(saved).unwrap(), clean);
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for (row, message) in [
            ("b,0,1", "line 3: size is ``"),
            ("b,0,1,-4", "line 3: size is `-4`"),
            ("b,0,1,4,096", "line 3 has more cells"),
            ("Total,0,1,1", "line 3 looks like a sum"),
            ("b,2,1,4", "line 3: upper is below lower"),
            ("a,0,1,4", "line 3: the id `a` is empty or taken"),
        ] {
            let error = parse(&format!("id,lower,upper,size\na,0,1,1\n{row}")).unwrap_err();
            assert!(error.to_string().starts_with(message), "{error}");
        }
        assert!(parse("a,0,1,1").unwrap_err().to_string().contains("id,lower,upper,size"));
    }
}
