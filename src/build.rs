//! Planning a receiver in `build.rs`, so that one too large for its board fails `cargo build`.
//!
//! ```no_run
//! arenaphy::build::Check::new("receiver.toml", "orin-nano-8gb").run();
//! ```
//!
//! The program then has `include!(concat!(env!("OUT_DIR"), "/arenaphy_plan.rs"))` for these
//! constants:
//!
//! | name | type | holds |
//! |---|---|---|
//! | `CONFIG` | `&str` | the text of the config; empty for a model |
//! | `BOARD` | `&str` | the board's name |
//! | `ON_GPU`, `THREADS` | `bool`, `usize` | the device that the plan is for |
//! | `PLANNED_BYTES`, `BUDGET_BYTES`, `ARENA_BYTES` | `u64` | what `arenaphy plan --json` prints |
//! | `HOST_ARENA_BYTES` | `usize` | the size for a [`StaticArena`](crate::memory::StaticArena) |

use std::path::{Path, PathBuf};

use crate::board::Board;
use crate::error::{Error, Result, invalid};
use crate::memory::{ByteSize, Known, Region};
use crate::{Config, DeviceChoice, Plan, Receiver, Target, text};

/// Room to read a recording and write results. Every plan of the command line has it too.
pub(crate) const FILE_BUFFERS: ByteSize = ByteSize::mib(2);

pub(crate) fn with_file_buffers(target: Target) -> Target {
    target.with_item("file buffers", FILE_BUFFERS, Known::Bounded)
}

/// The check of one config against one board.
#[must_use = "a check does nothing until it is run"]
pub struct Check {
    config: PathBuf,
    board: PathBuf,
    headless: bool,
    device: DeviceChoice,
    adjust: Box<dyn FnOnce(Target) -> Target>,
    #[cfg(feature = "nn")]
    options: crate::nn::Options,
}

impl Check {
    /// `board` is a name or the path of a board file. Paths start at the package's folder.
    pub fn new(config: impl Into<PathBuf>, board: impl Into<PathBuf>) -> Self {
        Self {
            config: config.into(),
            board: board.into(),
            headless: false,
            device: DeviceChoice::Auto,
            adjust: Box::new(|target| target),
            #[cfg(feature = "nn")]
            options: crate::nn::Options::new(),
        }
    }

    /// Plans for the board with no desktop running.
    pub fn headless(self) -> Self {
        Self { headless: true, ..self }
    }

    /// Plans for this device. Left alone, that is the board's GPU.
    pub fn with_device(self, device: DeviceChoice) -> Self {
        Self { device, ..self }
    }

    /// Changes the target: its threads or budget, or the memory that your own code holds.
    pub fn adjust(self, adjust: impl FnOnce(Target) -> Target + 'static) -> Self {
        Self { adjust: Box::new(adjust), ..self }
    }

    /// The shapes and the precision of a model, if an `.onnx` file stands in for the config.
    #[cfg(feature = "nn")]
    pub fn with_model_options(self, options: crate::nn::Options) -> Self {
        Self { options, ..self }
    }

    /// Writes `arenaphy_plan.rs` in `OUT_DIR`, or else prints why not and ends the build script.
    pub fn run(self) {
        for path in [&self.config, &self.board].into_iter().filter(|path| path.exists()) {
            println!("cargo::rerun-if-changed={}", path.display());
        }
        let written = self.constants().and_then(|constants| {
            let folder = std::env::var_os("OUT_DIR")
                .ok_or_else(|| invalid!("OUT_DIR is not set: run the check from build.rs"))?;
            let path = Path::new(&folder).join("arenaphy_plan.rs");
            std::fs::write(&path, constants).map_err(Error::io(&path))
        });
        match written {
            Ok(()) => return,
            Err(Error::DoesNotFit(refusal)) => eprintln!("{}\n\nerror: {refusal}", refusal.sheet),
            Err(error) => eprintln!("error: {error}"),
        }
        std::process::exit(1);
    }

    pub(crate) fn constants(self) -> Result<String> {
        let board = Board::load(&self.board)?;
        let board = if self.headless { board.headless() } else { board };
        let target = (self.adjust)(with_file_buffers(board.target(self.device)?));
        #[cfg(feature = "nn")]
        if crate::nn::is_model(&self.config) {
            let plan = crate::nn::Model::load(&self.config)?.plan(&self.options, &target)?;
            return Self::describe(&plan, "", &board, &target);
        }
        let plan = Receiver::plan(&Config::load(&self.config)?, &target)?;
        Self::describe(&plan, &text::read_file(&self.config)?, &board, &target)
    }

    fn describe(plan: &Plan, config: &str, board: &Board, target: &Target) -> Result<String> {
        plan.check()?;
        let budget = plan.budget().map_or(u64::MAX, |budget| budget.bytes);
        let constants = [
            ("CONFIG", "&str", format!("{config:?}")),
            ("BOARD", "&str", format!("{:?}", board.name())),
            ("ON_GPU", "bool", target.is_cuda().to_string()),
            ("THREADS", "usize", target.threads.to_string()),
            ("PLANNED_BYTES", "u64", plan.planned_bytes().to_string()),
            ("BUDGET_BYTES", "u64", budget.to_string()),
            ("ARENA_BYTES", "u64", plan.arena_bytes().to_string()),
            ("HOST_ARENA_BYTES", "usize", plan.region_bytes(Region::Host).to_string()),
        ];
        let item = |(name, kind, value)| {
            format!(
                "/// Planned by arenaphy.\n#[allow(dead_code)]\npub const {name}: {kind} = {value};\n"
            )
        };
        Ok(constants.into_iter().map(item).collect())
    }
}
