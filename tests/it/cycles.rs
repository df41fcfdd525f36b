//! No import cycle takes in more than a few files.
//!
//! A file imports another if it names an item that is defined there, by whatever path. Declaring a
//! module and re-exporting a name are no imports, and test code is left out. A call of a method
//! names no file, so it is not seen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Room for an operator's `mod.rs` with its reference and its two forms.
const FILES_MAX: usize = 4;

type Names<'a> = Vec<&'a str>;

fn is_name(token: &str) -> bool {
    token.starts_with(|it: char| it.is_alphanumeric() || it == '_')
}

/// Names, `::` and single marks, without comments, strings or characters.
fn tokens(mut source: &str) -> Names<'_> {
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let past = |from: usize, end: &str| {
            source[from..].find(end).map_or(source.len(), |at| from + at + end.len())
        };
        let (len, is_kept) = match source.as_bytes() {
            [b'/', b'/', ..] => (past(2, "\n"), false),
            [b'r', b'#', b'"', ..] => (past(3, "\"#"), false),
            [b'r', b'"', ..] => (past(2, "\""), false),
            [b'\'', b'\\', ..] => (past(3, "'"), false),
            [b'\'', _, b'\'', ..] => (3, false),
            [b'"', rest @ ..] => {
                let mut len = 0;
                while rest[len] != b'"' {
                    len += if rest[len] == b'\\' { 2 } else { 1 };
                }
                (len + 2, false)
            }
            [b':', b':', ..] => (2, true),
            _ if is_name(source) => {
                let end = source.find(|it: char| !it.is_alphanumeric() && it != '_');
                (end.unwrap_or(source.len()), true)
            }
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        tokens.extend(is_kept.then_some(&source[..len]));
        source = &source[len..];
    }
    tokens
}

/// What follows the item, field or statement that `tokens` start with.
fn after_item<'t, 'a>(tokens: &'t [&'a str]) -> &'t [&'a str] {
    let mut depth = 0;
    for (at, &token) in tokens.iter().enumerate() {
        match token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" if depth == 0 => return &tokens[at..],
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        if depth == 0 && matches!(token, ";" | "," | "}") {
            return &tokens[at + 1..];
        }
    }
    &[]
}

#[derive(Default)]
struct File<'a> {
    defined: BTreeSet<&'a str>,
    /// What each `use` binds, or `*`, with its path.
    bound: Vec<(&'a str, Names<'a>)>,
    /// Every path that it names, but for those that it only re-exports.
    paths: BTreeSet<Names<'a>>,
}

impl<'a> File<'a> {
    fn parse(source: &'a str) -> Self {
        let (mut file, tokens) = (Self::default(), tokens(source));
        let (mut rest, mut before) = (&tokens[..], "");
        while let Some(&token) = rest.first() {
            rest = match rest {
                ["#", "[", "cfg", "(", "test", ..]
                | ["#", "[", "cfg", "(", "all", "(", "test", ..] => after_item(rest),
                ["mod", _, after @ ..] => after,
                ["use", tree @ ..] if tree[0] != "<" => {
                    file.bind(tree, Vec::new(), matches!(before, "pub" | ")"))
                }
                ["const" | "enum" | "fn" | "static" | "struct" | "trait" | "type", name, ..]
                | ["macro_rules", "!", name, ..] => {
                    file.defined.insert(name);
                    &rest[1..]
                }
                // A field or a parameter, and what follows a dot, is no item.
                [_, ":", after @ ..] => after,
                _ if is_name(token) && !matches!(before, "." | "::") => {
                    let links = rest[1..].chunks_exact(2);
                    let len =
                        1 + 2 * links.take_while(|it| it[0] == "::" && is_name(it[1])).count();
                    file.paths.insert(rest[..len].iter().copied().step_by(2).collect());
                    &rest[len..]
                }
                _ => &rest[1..],
            };
            before = token;
        }
        file
    }

    /// Reads the tree of a `use` that goes on from `path`, and gives what follows it.
    fn bind<'t>(
        &mut self,
        tree: &'t [&'a str],
        mut path: Names<'a>,
        exports: bool,
    ) -> &'t [&'a str] {
        let (item, name, rest) = match *tree {
            ["::", ..] => return self.bind(&tree[1..], path, exports),
            [name, "::", ref rest @ ..] => {
                path.push(name);
                return self.bind(rest, path, exports);
            }
            ["{", ..] => {
                let mut rest = tree;
                while rest[0] != "}" && rest[1] != "}" {
                    rest = self.bind(&rest[1..], path.clone(), exports);
                }
                return &rest[if rest[0] == "}" { 1 } else { 2 }..];
            }
            [item, "as", name, ref rest @ ..] => (item, Some(name), rest),
            _ => (tree[0], None, &tree[1..]),
        };
        path.extend((item != "self").then_some(item));
        if !exports {
            self.paths.insert(path.clone());
        }
        self.bound.push((name.unwrap_or(path[path.len() - 1]), path));
        rest
    }
}

/// One crate's files, by the paths of their modules.
struct Crate<'a>(BTreeMap<Names<'a>, File<'a>>);

impl<'a> Crate<'a> {
    /// `sources` are named from the crate's root, as `ops/fft/mod.rs` is.
    fn parse(sources: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let module = |name: &'a str| {
            let parts = name.trim_end_matches(".rs").split('/');
            parts.filter(|part| !matches!(*part, "lib" | "main" | "mod")).collect()
        };
        Self(sources.map(|(name, source)| (module(name), File::parse(source))).collect())
    }

    /// The module that defines what `path` names in `module`. `None` if it is no item of this crate.
    fn home(&self, module: &[&'a str], path: &[&'a str]) -> Option<Names<'a>> {
        let (&name, rest) = path.split_first()?;
        let (file, child) = (self.0.get(module)?, [module, &[name]].concat());
        // `use log::log` binds a name to a path that starts with that name.
        let bound = file.bound.iter().find(|(bound, path)| {
            *bound == name && (path[0] != name || self.0.contains_key(&child))
        });
        match (name, bound) {
            ("crate", _) => self.home(&[], rest),
            ("self", _) => self.home(module, rest),
            ("super", _) => self.home(module.split_last()?.1, rest),
            _ if !rest.is_empty() && self.0.contains_key(&child) => self.home(&child, rest),
            (_, Some((_, full))) => self.home(module, &[full, rest].concat()),
            _ if file.defined.contains(name) => Some(module.to_vec()),
            _ => file.bound.iter().filter(|(bound, _)| *bound == "*").find_map(|(_, glob)| {
                let within = [module, &glob[..1]].concat();
                let is_ours =
                    matches!(glob[0], "crate" | "self" | "super") || self.0.contains_key(&within);
                is_ours.then(|| self.home(module, &[&glob[..glob.len() - 1], path].concat()))?
            }),
        }
    }

    /// For each file, by its index, those that it imports.
    fn imports(&self) -> Vec<BTreeSet<usize>> {
        let modules = Vec::from_iter(self.0.keys());
        let imports = |(module, file): (&Names<'a>, &File<'a>)| {
            let homes = file.paths.iter().filter_map(|path| self.home(module, path));
            homes.map(|home| modules.binary_search(&&home).unwrap()).collect()
        };
        self.0.iter().map(imports).collect()
    }

    /// The strongly connected components of more than [`FILES_MAX`] files.
    fn large_cycles(&self) -> BTreeSet<Vec<String>> {
        let (imports, modules) = (self.imports(), Vec::from_iter(self.0.keys()));
        let reach = |start: usize| {
            let (mut is_reached, mut open) = (vec![false; imports.len()], vec![start]);
            while let Some(file) = open.pop() {
                if !std::mem::replace(&mut is_reached[file], true) {
                    open.extend(&imports[file]);
                }
            }
            is_reached
        };
        let reaches = Vec::from_iter((0..imports.len()).map(reach));
        let component = |file: usize| {
            let members = (0..imports.len()).filter(|&it| reaches[file][it] && reaches[it][file]);
            Vec::from_iter(members.map(|member| modules[member].join("::")))
        };
        (0..imports.len()).map(component).filter(|files| files.len() > FILES_MAX).collect()
    }
}

/// The product's files under `root`, with their names from there on.
fn read_sources(root: &Path, folder: &Path, found: &mut Vec<(String, String)>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        match path.file_stem().and_then(|stem| stem.to_str()) {
            Some("bin" | "fuzz" | "testing" | "tests") => {}
            _ if path.is_dir() => read_sources(root, &path, found),
            _ if path.extension().is_some_and(|it| it == "rs") => {
                let name = path.strip_prefix(root).unwrap().to_str().unwrap();
                found.push((name.into(), std::fs::read_to_string(&path).unwrap()));
            }
            _ => {}
        }
    }
}

#[test]
fn no_import_cycle_has_more_than_a_few_files() {
    for root in ["src", "src/bin/arenaphy", "bindings/c/src", "bindings/python/src"] {
        let (root, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(root), Vec::new());
        read_sources(&root, &root, &mut sources);
        let parsed = Crate::parse(sources.iter().map(|(name, source)| (&name[..], &source[..])));
        let others = |(file, imports): (usize, &BTreeSet<usize>)| {
            imports.iter().filter(|&&it| it != file).count()
        };
        let edges: usize = parsed.imports().iter().enumerate().map(others).sum();
        assert!(edges >= sources.len() / 2, "few imports were understood in {}", root.display());
        let cycles = parsed.large_cycles();
        assert!(
            cycles.is_empty(),
            "move what these share into a file that imports none of them: {cycles:#?}"
        );
    }
}

#[test]
fn a_cycle_is_found_through_every_kind_of_path() {
    let cycles = |last: &str| {
        let sources = [
            ("lib.rs", "mod a; mod x; pub use x::Renamed;"),
            ("a.rs", "use log::log; use crate::{x::{self, Renamed}, y}; pub struct A(Renamed);"),
            ("x/mod.rs", "mod b; mod c; mod d; pub use b::B as Renamed; pub(crate) use d::*;"),
            ("x/b.rs", "use super::c; pub struct B; fn f<'a>() { '\"'; c::g::<u8>() }"),
            ("x/c.rs", "pub const fn g() { \"\\\"\"; super::LIMIT }"),
            ("x/d.rs", "pub const LIMIT: usize = crate::x::e::E::LEN;"),
            ("x/e.rs", last),
        ];
        Vec::from_iter(Crate::parse(sources.into_iter()).large_cycles())
    };
    assert_eq!(cycles("use crate::a::A; struct E(A);"), [["a", "x::b", "x::c", "x::d", "x::e"]]);
    for harmless in [
        "struct E(crate::Renamed);",
        "struct E; pub use crate::a::A;",
        "struct E; #[cfg(test)] mod tests { use crate::a::A; }",
        "struct E; // crate::a::A",
    ] {
        assert!(cycles(harmless).is_empty(), "{harmless}");
    }
}
