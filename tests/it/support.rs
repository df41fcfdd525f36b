//! Running the binary as a user does.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

/// What a run of the binary left.
#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The binary; `ARENAPHY_BINARY` names it where the tests run away from their build.
pub fn command() -> Command {
    let built = || env!("CARGO_BIN_EXE_arenaphy").into();
    let mut command = Command::new(std::env::var_os("ARENAPHY_BINARY").unwrap_or_else(built));
    command.stdin(Stdio::null());
    command
}

pub fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        status: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Runs the binary with arguments of any mix of strings and paths.
macro_rules! arenaphy {
    ($($argument:expr),* $(,)?) => {
        $crate::support::run(&[$(std::ffi::OsStr::new(&$argument)),*])
    };
}

pub(crate) use arenaphy;

pub fn run(arguments: &[&OsStr]) -> Outcome {
    outcome(command().args(arguments))
}

impl Outcome {
    /// The JSON lines of one type, from a run that must have succeeded.
    #[track_caller]
    pub fn lines(&self, kind: &str) -> Vec<Value> {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        let lines = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|line| line["type"] == kind).collect()
    }

    /// The summary, after checking the memory promise in it.
    #[track_caller]
    pub fn summary(&self) -> Value {
        let summary = self.lines("summary").pop().unwrap();
        let memory = |name: &str| summary["memory"][name].as_u64().unwrap();
        assert_eq!(memory("allocations_after_ready"), 0);
        assert!(memory("peak_bytes") <= memory("planned_bytes"), "{summary}");
        summary
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, naming: &str) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(self.stderr.contains(naming), "no `{naming}` in: {}", self.stderr);
    }
}

/// A path in the corpus that `ARENAPHY_CORPUS` names; without that, the test says that it skipped.
pub fn corpus(relative: &str) -> Option<PathBuf> {
    let root = std::env::var_os("ARENAPHY_CORPUS");
    if root.is_none() {
        eprintln!("skipped: ARENAPHY_CORPUS is not set");
    }
    root.map(|root| Path::new(&root).join(relative))
}

/// The values of `--device` that this machine can run.
pub fn devices() -> Vec<&'static str> {
    let required = std::env::var_os("ARENAPHY_REQUIRE_CUDA").is_some_and(|value| value == "1");
    match arenaphy::Device::open(arenaphy::DeviceChoice::Cuda(0)) {
        Ok(_) => return vec!["cpu", "cuda"],
        Err(why) if required => panic!("ARENAPHY_REQUIRE_CUDA is set, but {why}"),
        Err(why) => eprintln!("skipped on CUDA: {why}"),
    }
    vec!["cpu"]
}
