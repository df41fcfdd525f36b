//! `arenaphy doctor`.

mod advice;

use std::fmt;
use std::process::{Command, Stdio};

use arenaphy::board::{Board, Machine};
use arenaphy::memory::{Budget, ByteSize};
use arenaphy::ops::fft::Fft;
use arenaphy::{CudaLibraries, CudaLibrary, Device, DeviceChoice};
use arenaphy::{CudaVersion, GpuProperties};
use num_complex::Complex32;
use serde::Serialize;

use self::advice::{Finding, Symptoms};
use super::output::Output;
use super::shared::Shared;
use crate::commands::jetpack::JetPack;
use crate::error::{Error, Result};

#[derive(Serialize)]
#[serde(tag = "type", rename = "doctor")]
struct Report {
    version: &'static str,
    architecture: &'static str,
    kernel: Option<String>,
    board: Option<String>,
    model: Option<String>,
    compatible: Vec<String>,
    jetpack: Option<JetPack>,
    power_mode: Option<String>,
    cores: Option<usize>,
    simd: &'static str,
    memory: Memory,
    #[serde(flatten)]
    cuda: CudaLibraries,
    kernel_cache: Option<String>,
    gpus: Vec<GpuProperties>,
    self_tests: Vec<SelfTest>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Memory {
    total_bytes: Option<u64>,
    available_bytes: Option<u64>,
    cgroup_limit_bytes: Option<u64>,
    /// The lower of what is available and what the cgroup has left.
    free_bytes: Option<u64>,
}

#[derive(Serialize)]
struct SelfTest {
    device: String,
    ok: bool,
    error: Option<String>,
}

pub(super) fn run(shared: &Shared) -> Result<()> {
    shared.cpu()?.check_room_for_driver()?;
    let report = Report::of(&Machine::here(), shared.limit())?;
    let mut output = Output::new(shared.json);
    output.print(&report)?;
    output.flush()?;
    if let Some(failed) = report.self_tests.iter().find(|test| !test.ok) {
        return Err(Error::Device(format!("the self-test failed on {}", failed.device)));
    }
    // Having no GPU is a failure only when one was asked for.
    match shared.device {
        DeviceChoice::Cuda(_) => Device::open(shared.device).map(drop),
        _ => Ok(()),
    }
}

impl Report {
    fn of(machine: &Machine, budget: Option<Budget>) -> Result<Self> {
        // First, because the libraries and the self-tests take some.
        let memory = Memory {
            total_bytes: machine.meminfo("MemTotal"),
            available_bytes: machine.meminfo("MemAvailable"),
            cgroup_limit_bytes: machine.cgroup().map(|(limit, _)| limit),
            free_bytes: machine.free().map(|free| free.bytes),
        };
        let gpus = Device::gpus().map_err(|why| why.to_string());
        let cuda = CudaLibraries::probe();
        let symptoms = Symptoms {
            machine,
            gpus: gpus.as_deref().map_err(String::as_str),
            cufft_loads: cuda.cufft.version.is_some(),
            nvrtc: cuda.nvrtc.version,
        };
        let findings = symptoms.findings();
        let gpus = gpus.unwrap_or_default();
        let on_gpus = gpus.iter().map(|gpu| format!("cuda:{}", gpu.ordinal));
        let board = Board::detect_on(machine);
        let devices = ["cpu".into()].into_iter().chain(on_gpus);
        let self_tests = devices.map(|device| SelfTest::on(device, budget.clone()));
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            architecture: std::env::consts::ARCH,
            kernel: machine.text("proc/sys/kernel/osrelease").map(|text| text.trim().into()),
            power_mode: board.as_ref().and_then(|_| power_mode()),
            board: board.map(|board| board.name().into()),
            model: machine.device_tree("model").pop(),
            compatible: machine.device_tree("compatible"),
            jetpack: JetPack::detect(machine),
            cores: machine.online_cores(),
            simd: Device::cpu().simd(),
            self_tests: self_tests.collect::<Result<_>>()?,
            memory,
            cuda,
            kernel_cache: CudaLibraries::kernel_cache().map(|path| path.display().to_string()),
            gpus,
            findings,
        })
    }
}

/// Its name, because the numbers differ from module to module.
fn power_mode() -> Option<String> {
    let answer = Command::new("nvpmodel").arg("-q").stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&answer.stdout);
    Some(text.split_once("Power Mode:")?.1.lines().next()?.trim().into())
}

impl SelfTest {
    /// A test that `budget` has no room for is a refusal, and says nothing of the device.
    fn on(device: String, budget: Option<Budget>) -> Result<Self> {
        let has_budget = budget.is_some();
        let opened = device.parse().and_then(Device::open);
        match opened.and_then(|it| transform(&budget.into_iter().fold(it, Device::with_budget))) {
            Err(refusal @ Error::DoesNotFit(_)) if has_budget => Err(refusal),
            result => Ok(Self {
                device,
                ok: result.is_ok(),
                error: result.err().map(|why| why.to_string()),
            }),
        }
    }
}

/// One bin must become its tone. On a GPU that takes copies, cuFFT, a kernel and a graph.
fn transform(device: &Device) -> Result<()> {
    const LEN: usize = 250;
    const BIN: usize = 5;
    let mut values = [Complex32::ZERO; LEN];
    values[BIN].re = LEN as f32;
    let mut fft = Fft::new(LEN).with_cufft().bind(device)?;
    fft.write(&values)?;
    fft.inverse()?;
    fft.read(&mut values)?;
    let tone = |n: usize| Complex32::cis(std::f32::consts::TAU * (BIN * n) as f32 / LEN as f32);
    let right = values.iter().enumerate().all(|(n, value)| (value - tone(n)).norm() < 1e-4);
    right.then_some(()).ok_or_else(|| Error::Device("an inverse FFT gave wrong values".into()))
}

fn describe(library: &CudaLibrary, version: impl Fn(u32) -> String) -> String {
    let path = library.path.as_deref().unwrap_or_default();
    match library.version {
        Some(number) => format!("{} {path}", version(number)),
        None => library.error.clone().unwrap_or("not in this build".into()),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |name: &str, value: &str| writeln!(f, "{name:<13}{}", value.trim_end());
        let size = |bytes: Option<u64>| bytes.map_or("?".into(), |n| ByteSize(n).to_string());
        line("arenaphy", &format!("{} for {}", self.version, self.architecture))?;
        let model = self.model.as_ref().map(|model| format!("({model})")).unwrap_or_default();
        line("board", &format!("{} {model}", self.board.as_deref().unwrap_or("not a Jetson")))?;
        if let Some(JetPack { l4t, version }) = &self.jetpack {
            line("JetPack", &format!("{} (L4T {l4t})", version.unwrap_or("before 4.6")))?;
        }
        if let Some(mode) = &self.power_mode {
            line("power mode", mode)?;
        }
        line("CPU", &format!("{} cores, {}", self.cores.unwrap_or(1), self.simd))?;
        let Memory { total_bytes, free_bytes, cgroup_limit_bytes, .. } = self.memory;
        line("memory", &format!("{} free of {}", size(free_bytes), size(total_bytes)))?;
        if cgroup_limit_bytes.is_some() {
            line("cgroup limit", &size(cgroup_limit_bytes))?;
        }
        let cuda = |version| format!("CUDA {}", CudaVersion(version));
        line("driver", &describe(&self.cuda.driver, cuda))?;
        line("cuFFT", &describe(&self.cuda.cufft, |version| version.to_string()))?;
        line("NVRTC", &describe(&self.cuda.nvrtc, cuda))?;
        line("kernel cache", self.kernel_cache.as_deref().unwrap_or("none"))?;
        for gpu in &self.gpus {
            let GpuProperties { name, compute_capability: (major, minor), .. } = gpu;
            let shared = "shared with the CPU (nvidia-smi may show nothing: that is normal)";
            let text = format!(
                "{name}, compute capability {major}.{minor}, {} SMs, {} {}",
                gpu.multiprocessors,
                ByteSize(gpu.memory_bytes),
                if gpu.integrated { shared } else { "" },
            );
            line(&format!("cuda:{}", gpu.ordinal), &text)?;
        }
        for SelfTest { device, error, .. } in &self.self_tests {
            let verdict = error.as_ref().map_or("passed".into(), |why| format!("FAILED: {why}"));
            line("self-test", &format!("{device} {verdict}"))?;
        }
        for Finding { problem, fix, .. } in &self.findings {
            write!(f, "\nproblem: {problem}\n    fix: {fix}")?;
        }
        if self.findings.is_empty() { write!(f, "\nnone of the usual problems") } else { Ok(()) }
    }
}
