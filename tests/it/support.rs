//! Running the binary as a user does.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Output, Stdio};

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

/// Runs the calling test in a process of its own, where no other test's memory counts.
pub fn in_own_process(test: impl FnOnce()) {
    const MARK: &str = "ARENAPHY_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let thread = std::thread::current();
    let mut again = Command::new(std::env::current_exe().unwrap());
    let run = outcome(again.args(["--exact", thread.name().unwrap()]).env(MARK, "1"));
    assert!(run.stdout.contains("1 passed"), "{}{}", run.stdout, run.stderr);
}

pub fn outcome(command: &mut Command) -> Outcome {
    Outcome::of(command.output().unwrap())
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
    fn of(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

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
        // Some sandboxes cannot tell this run's memory on a card from that of the tests beside it.
        let counts_others = summary["memory"]["peak_is"] == "at_most";
        assert!(counts_others || memory("peak_bytes") <= memory("planned_bytes"), "{summary}");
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
        crate::skips::note("the corpus: ARENAPHY_CORPUS is not set");
    }
    root.map(|root| Path::new(&root).join(relative))
}

/// The values of `--device` that this machine can run.
pub fn devices() -> Vec<&'static str> {
    let required = std::env::var_os("ARENAPHY_REQUIRE_CUDA").is_some_and(|value| value == "1");
    match arenaphy::Device::open(arenaphy::DeviceChoice::Cuda(0)) {
        Ok(_) => return vec!["cpu", "cuda"],
        Err(why) if required => panic!("ARENAPHY_REQUIRE_CUDA is set, but {why}"),
        Err(why) => crate::skips::note(format!("CUDA: {why}")),
    }
    vec!["cpu"]
}

/// The binary while it runs, with pipes to and from it.
pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    /// Runs the arguments in `line`, which spaces divide.
    pub fn start(folder: &Path, line: &str) -> Self {
        let mut command = command();
        command.current_dir(folder).args(line.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A background job, or one under `nohup`, passes on that it ignores a signal.
        // SAFETY: `signal` may be called between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn input(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    /// Skips one line of its output, or returns when that ends.
    pub fn await_line(&mut self) {
        self.stdout.skip_until(b'\n').unwrap();
    }

    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: the process is our child, and has not been waited for.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    pub fn end(self, signal: libc::c_int) -> Outcome {
        self.signal(signal);
        self.wait()
    }

    /// Its input stays open until it has ended.
    pub fn wait(mut self) -> Outcome {
        let (_input, mut stdout) = (self.child.stdin.take(), vec![]);
        self.stdout.read_to_end(&mut stdout).unwrap();
        Outcome::of(Output { stdout, ..self.child.wait_with_output().unwrap() })
    }
}
