//! From a config to a plan.

use super::admission::Admission;
use super::block_arrays::BlockArrays;
use super::control::limits::ControlLimits;
use super::control::receiver::Control;
use super::schedule::Schedule;
use crate::Target;
use crate::error::{Result, ensure};
use crate::memory::Known;
use crate::nr::carrier::Carrier;
#[cfg(feature = "nn")]
use crate::nr::neural::{Embedder, ExampleBuffers, HostReceiver, Neural};
use crate::nr::shared_channel::allocation::Allocation;
use crate::nr::shared_channel::capacity::{Capacity, refusal};
use crate::nr::shared_channel::front_end::{FrontEnd, SharedBuffers, Transforms};
use crate::nr::shared_channel::transport::{self, Transport};
use crate::nr::{ANTENNAS_MAX, Config, LAYERS_MAX, SlotStream};
use crate::ops::demap::Modulation;
use crate::ops::search::Search;
use crate::pipeline::{BoundPlan, Buf, Planner, Program};
use crate::stream::Setup;

/// A planned receiver's handles, waiting for their pipeline.
pub(crate) struct PlannedUplink {
    /// What it was planned from, less the standing grants and the model.
    pub(in crate::nr) config: Config,
    pub(in crate::nr) front: FrontEnd,
    pub(in crate::nr) transport: Transport,
    pub(in crate::nr) schedule: Schedule,
    pub(in crate::nr) control: Control,
    /// For a slot of plain PUSCHs, and for any other. Of each three, the first is for a slot in which
    /// every user's LLRs come straight from detection, and the last for one that keeps its symbols.
    programs: [[Program; 3]; 2],
    /// For a slot in which a model takes a grant. It has all the other stages too.
    #[cfg(feature = "nn")]
    neural_program: Program,
    #[cfg(feature = "nn")]
    pub(in crate::nr) neural: Option<Neural>,
    #[cfg(feature = "nn")]
    pub(in crate::nr) examples: Option<ExampleBuffers>,
    pub(in crate::nr) keeps_llrs: bool,
    pub(in crate::nr) arrays: BlockArrays,
}

/// Adds the uplink's programs to `planner`. A simulation gives `samples`, which its own stages
/// write; only standing grants of plain PUSCHs can then be received.
pub(crate) fn plan(
    planner: &mut Planner,
    config: &Config,
    setup: &Setup,
    samples: Option<Buf<u8>>,
) -> Result<PlannedUplink> {
    let antennas = setup.input.antennas;
    ensure!(
        antennas <= ANTENNAS_MAX,
        "the input has {antennas} antennas, but [nr] takes {ANTENNAS_MAX} at most"
    );
    let carrier = Carrier::new(config, setup.input.sample_rate)?;
    let (mut capacity, standing) = Capacity::new(config, &carrier, antennas)?;
    if let Some(search) = &setup.search {
        check_search(search, &capacity, planner.target())?;
        capacity.searches = true;
        for (index, allocation) in standing.iter().enumerate() {
            capacity
                .check_searchable(allocation, standing[..index].iter())
                .map_err(refusal(index, &allocation.grant))?;
        }
    }
    let limits =
        capacity.transport_limits(config.ldpc_iterations.unwrap_or(transport::ITERATIONS_DEFAULT));
    let shared =
        SharedBuffers::new(planner, setup, &carrier, &capacity, limits.job_bytes(), samples);
    let transforms = Transforms::new(planner, &carrier, &capacity);
    let mut transport = Transport::plan(planner, &limits, shared.transport)?;
    transport.effort.deadline = setup.deadline;
    transport.effort.decodes_all = config.decode_all_code_blocks;
    transport.effort.is_uncalibrated = config.has_model();
    #[cfg_attr(not(feature = "nn"), allow(unused_mut, reason = "a model adds its rules"))]
    let mut admission =
        Admission { carrier, pusch: capacity, control: ControlLimits::new(config)? };
    let control = match samples {
        None => Control::new(planner, &admission, antennas),
        Some(_) => Control::default(),
    };
    #[cfg(feature = "nn")]
    let examples = (setup.examples).then(|| {
        ExampleBuffers::new(planner, [carrier.subcarriers(), antennas], &capacity, &standing)
    });
    let arrays = match samples.is_none() && !config.has_model() {
        true => BlockArrays::new(planner, setup, &capacity, carrier.subcarriers()),
        false => BlockArrays::default(),
    };
    let add_program = |planner: &mut Planner,
                       control: &Control,
                       to_llrs: &mut dyn FnMut(&mut Planner, &FrontEnd)| {
        let front = FrontEnd::new(planner, config, setup, carrier, &capacity, shared);
        let detecting = control.add_grid_stages(planner, &front, &transforms);
        to_llrs(planner, &detecting);
        control.add_decoding(planner, &front, &transport);
        front
    };
    let add_usual = |planner: &mut Planner, control: &Control, has_second_pass, keeps_symbols| {
        add_program(planner, control, &mut |planner, front| {
            front.add_stages(planner, &transforms, has_second_pass);
            arrays.for_slot(keeps_symbols).add_stages(planner, front);
            #[cfg(feature = "nn")]
            examples.iter().for_each(|examples| _ = examples.add_stages(planner, front));
        })
    };
    let has_second_pass = samples.is_some() && standing.iter().any(Allocation::needs_second_pass);
    let (plain, mut programs) = (Control::default(), [[Program::FIRST; 3]; 2]);
    let front = add_usual(planner, &plain, has_second_pass, false);
    let count = if samples.is_some() {
        1
    } else if control.is_planned() {
        4
    } else {
        2
    };
    for index in 1..count {
        programs[index / 2][index % 2] = planner.next_program();
        add_usual(planner, [&plain, &control][index / 2], index % 2 == 1, false);
    }
    for index in (0..count / 2).filter(|_| arrays.has_symbols()) {
        programs[index][2] = planner.next_program();
        add_usual(planner, [&plain, &control][index], true, true);
    }
    #[cfg(feature = "nn")]
    let (mut neural, mut neural_program) = (None, Program::FIRST);
    #[cfg(feature = "nn")]
    if let Some(table) = &config.model {
        let model = crate::nn::Model::load(&table.path)?;
        let embedder = Embedder::new(&model, table.learn.as_ref());
        neural_program = planner.next_program();
        add_program(planner, &control, &mut |planner, front| {
            let host = HostReceiver {
                front,
                transforms: &transforms,
                standing: &standing,
                examples: examples.as_ref(),
            };
            neural = Some(Neural::plan(planner, table, &embedder, host, &mut admission.pusch));
        });
        neural = neural.map(|planned| planned?.with_learning(planner, embedder, &capacity));
    }
    let accounting_bytes = SlotStream::bytes(&admission, planner.lanes());
    planner.account("grants", accounting_bytes, Known::Bounded);
    Ok(PlannedUplink {
        config: config.fixed_part(),
        #[cfg(feature = "nn")]
        neural: neural.transpose()?,
        #[cfg(feature = "nn")]
        examples,
        front,
        transport,
        schedule: Schedule::new(admission, config)?,
        control,
        programs,
        #[cfg(feature = "nn")]
        neural_program,
        keeps_llrs: setup.llrs,
        arrays,
    })
}

fn check_search(search: &Search, capacity: &Capacity, target: &Target) -> Result<()> {
    // On a GPU, K-best's survivors and a tile's channel must fit 48 KiB of shared memory together.
    const WIDE_SURVIVORS_MAX: usize = 32;
    ensure!(
        !target.is_cuda() || capacity.layers <= 4 || search.survivors <= WIDE_SURVIVORS_MAX,
        "on CUDA, with more than 4 layers, the detector's k must be {WIDE_SURVIVORS_MAX} at most"
    );
    let modulation = Modulation::from_bits(capacity.bits_per_symbol).expect("it is an MCS's");
    search.check(capacity.layers, modulation)
}

/// As many antennas as the config has layers to separate.
pub(in crate::nr) fn fewest_antennas(config: &Config) -> usize {
    let capacity =
        Carrier::new(config, None).and_then(|carrier| Capacity::new(config, &carrier, 1));
    capacity.map_or(config.limits.layers.unwrap_or(1).clamp(1, LAYERS_MAX), |(capacity, _)| {
        capacity.layers
    })
}

impl PlannedUplink {
    pub(crate) fn start(self, pipeline: BoundPlan) -> SlotStream {
        SlotStream::new(self, pipeline)
    }

    /// The program for a slot of these hops, and whether it has the stages of the control channels.
    pub(in crate::nr) fn program(&self, hops: &[Allocation], has_control: bool) -> (Program, bool) {
        #[cfg(feature = "nn")]
        if hops.iter().any(|hop| hop.is_neural) {
            return (self.neural_program, true);
        }
        let is_full = has_control || hops.iter().any(Allocation::is_multiplexed);
        let has_second_pass = hops.iter().any(Allocation::needs_second_pass);
        let keeps_symbols = hops.iter().any(|hop| hop.keeps_symbols);
        let variant = if keeps_symbols { 2 } else { usize::from(has_second_pass) };
        (self.programs[usize::from(is_full)][variant], is_full)
    }
}
