//! Why a recording does not decode with a config.
//!
//! Each usual mistake is estimated from the samples, and then confirmed by decoding with a real
//! receiver. One receiver is bound at a time, on the CPU.
//!
//! ```
//! use arenaphy::inspect::trials::{self, Excerpt};
//! use arenaphy::io::Recording;
//! use arenaphy::{Config, Target};
//!
//! let mut config = Config::load("examples/nr.toml")?;
//! let recording = Recording::open_for("examples/nr.sigmf-meta".as_ref(), &mut config)?;
//! config.nr.as_mut().unwrap().first_slot = 7;
//!
//! let excerpt = Excerpt::of_file(&recording).expect("it is no pipe");
//! let verdict = trials::run(&config, excerpt, &[], &Target::cpu(1))?;
//! assert_eq!(verdict.findings[0].id, "first-slot");
//! assert!(verdict.findings[0].message.contains("nr.first_slot = 0"));
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod bursts;
mod carrier;
mod cells;
mod control;
mod datatype;
mod excerpt;
mod fixes;
mod footprint;
mod guess;
mod layout;
mod lead;
mod merge;
mod pilots;
mod remainder;
mod runner;
mod search;
mod slot;
mod tally;
mod uplink;

pub use self::excerpt::{Excerpt, HELD_BYTES_MAX};
use self::fixes::Fixes;
use self::guess::Guess;
use self::lead::Lead;
pub(super) use self::merge::merge;
use self::runner::{PASSED_ENOUGH, Runner, Span};
use self::search::Search;
use self::tally::Tally;
use crate::error::{Error, Result, ensure};
use crate::inspect::Finding;
use crate::io::Encoding;
use crate::nr::ScheduledGrant;
use crate::{Cause, Config, Receiver, Target};

/// An encoding that saves this many bits of each byte is named even if nothing decodes under it.
const PLAIN_SAVING: f32 = 0.5;
/// An input that decodes has another encoding if that gives this much more SNR.
const SNR_GAIN_DB: f32 = 3.0;

/// What the trials have found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verdict {
    /// None if the config decodes the input. Each has the id of a [`Cause`], and their fixes belong together.
    pub findings: Vec<Finding>,
    /// The results that passed with the config as it was given, before its trial was ended.
    pub passed: u64,
    /// Those that failed.
    pub failed: u64,
    /// Whether a trial was left out because its receiver did not fit the budget, and no other decoded.
    pub lacked_memory: bool,
}

/// The memory that leaves room for every trial of a usual mistake: twice the config's own receiver,
/// and what 16 antennas of 100 MHz take if it has fewer.
pub(super) fn bytes(config: &Config) -> u64 {
    let own =
        Receiver::plan(config, &Target::cpu(1)).map_or(0, |plan| plan.sheet().unshared_bytes());
    2 * own + (32 << 20)
}

/// Tries `config` on the input, and the usual mistakes if it does not decode.
///
/// `grants` take the place of the config's if there are any. They are in the order of their slots,
/// which count from the first sample. Each receiver is planned for `target`, which must be a CPU's.
/// A config that makes no receiver gives its error, unless another rate or number of antennas mends it.
pub fn run(
    config: &Config,
    excerpt: Excerpt,
    grants: &[ScheduledGrant],
    target: &Target,
) -> Result<Verdict> {
    run_with_symbols(config, excerpt, grants, target, &[])
}

/// As [`run`], with the lengths of the OFDM symbols that a blind search has found. They add their own
/// sample rates to the usual ones.
pub(super) fn run_with_symbols(
    config: &Config,
    excerpt: Excerpt,
    grants: &[ScheduledGrant],
    target: &Target,
    symbol_lens: &[f64],
) -> Result<Verdict> {
    ensure!(!target.is_cuda(), "trials run on the CPU: give them the CPU's target");
    let format = config.stream_input()?.format;
    let has_grants =
        config.nr.as_ref().is_none_or(|nr| nr.has_standing_grants() || !grants.is_empty());
    let encoding = excerpt.0.encoding.unwrap_or(format.into());
    let given = Guess {
        encoding,
        is_swapped: false,
        lead_in: 0,
        frequency_hz: excerpt.0.frequency_hz,
        config: config.clone(),
    };
    if config.waveform()?.takes_any_input() || !has_grants || excerpt.samples(&given) == 0 {
        return Ok(Verdict::default());
    }
    let runner = Runner::new(&excerpt, grants, symbol_lens, target)?;
    let likelier = datatype::likelier_than(encoding, &excerpt)?;
    let baseline = match try_as_given(&runner, &given, likelier.first().map(|it| it.0)) {
        Err(error @ Error::Invalid(_)) => Err(error),
        outcome => Ok(outcome?),
    };
    runner.forget_work();
    let count = baseline.as_ref().map(Tally::count).unwrap_or_default();
    let causes = match baseline {
        Ok(tally) if tally.has_passed() => improve(&runner, &given, &tally, &likelier)?,
        baseline => mend(&runner, &given, baseline, &likelier)?,
    };
    let findings = causes.into_iter().map(|(cause, sentences)| Finding {
        id: cause.id(),
        message: format!("{}. {sentences}", cause.headline()),
    });
    let (passed, failed) = (count.passed, count.failed);
    Ok(Verdict {
        findings: findings.collect(),
        passed,
        failed,
        lacked_memory: runner.lacked_memory(),
    })
}

/// Tries the input's start. If nothing passes there, it moves the runner to where a signal may be.
fn try_as_given(runner: &Runner<'_>, given: &Guess, likelier: Option<Encoding>) -> Result<Tally> {
    let at_start = runner.run(given, runner.long_span(given))?;
    // A file of grants says itself where the signal is.
    if at_start.has_passed() || !runner.grants.is_empty() {
        return Ok(at_start);
    }
    let reading = Guess { encoding: likelier.unwrap_or(given.encoding), ..given.clone() };
    runner.move_to(&reading, runner.excerpt.find_activity(&reading)?);
    let is_seen =
        runner.start(given) < at_start.end / 2 || at_start.end >= runner.excerpt.samples(given);
    if is_seen { Ok(at_start) } else { runner.run(given, runner.long_span(given)) }
}

/// The likelier encodings, and then the stated one.
fn encodings(given: &Guess, likelier: &[(Encoding, f32)]) -> Vec<Encoding> {
    likelier.iter().map(|it| it.0).chain([given.encoding]).collect()
}

/// For a config that decodes some of the input. Only a change that does far better is a finding, since
/// blocks rightly fail at the edge of a waterfall, before a retransmission, or in a slot that is not sent.
fn improve(
    runner: &Runner<'_>,
    given: &Guess,
    baseline: &Tally,
    likelier: &[(Encoding, f32)],
) -> Result<Vec<(Cause, String)>> {
    let (count, start) = (baseline.count(), runner.start(given));
    let mut guesses =
        Vec::from_iter(likelier.iter().map(|&(encoding, _)| Guess { encoding, ..given.clone() }));
    if count.share() < 0.5
        && let Some(lead) = Search::run(runner, given, &encodings(given, likelier))?.lead
        && lead.tally.decodes()
    {
        guesses.push(search::simplify(runner, lead, given)?.guess);
    }
    runner.move_to(given, start);
    let bytes = baseline.end.saturating_sub(start) * given.stride() as u64;
    for guess in guesses.into_iter().filter(|guess| guess != given) {
        let span = Span { samples: bytes / guess.stride() as u64, ..runner.long_span(&guess) };
        let tally = runner.attempt(&guess, span)?.unwrap_or_default();
        let is_clearer = guess.encoding != given.encoding
            && tally.count().share() >= count.share()
            && tally.reception_db() > baseline.reception_db() + SNR_GAIN_DB;
        let passes_more = tally.count().share() >= (2.0 * count.share()).max(0.7)
            && tally.count().passed >= PASSED_ENOUGH.min(count.passed + 1);
        if is_clearer || passes_more {
            return Ok(fixes(runner, given, &guess, &tally));
        }
    }
    Ok(Vec::from_iter(remainder::wrong_users(baseline)))
}

/// For a config that decodes nothing, or that makes no receiver.
fn mend(
    runner: &Runner<'_>,
    given: &Guess,
    baseline: Result<Tally>,
    likelier: &[(Encoding, f32)],
) -> Result<Vec<(Cause, String)>> {
    let searched = Search::run(runner, given, &encodings(given, likelier));
    let (mut search, baseline) = match (searched, baseline) {
        (Ok(search), baseline) if search.lead.as_ref().is_some_and(|it| it.tally.decodes()) => {
            (search, baseline.unwrap_or_default())
        }
        (searched, baseline) => {
            let baseline = baseline?;
            (searched?, baseline)
        }
    };
    let as_given = |tally| Lead { guess: given.clone(), tally, sighting: None, has_slot: false };
    let mut lead = match search.lead.take() {
        Some(lead) => search::simplify(runner, lead, given)?,
        None => as_given(baseline.clone()),
    };
    if !lead.has_signal()
        && let Some(&(encoding, _)) = likelier.first().filter(|it| it.1 > PLAIN_SAVING)
        && !remainder::is_clipping_alone(runner, &lead)?
    {
        lead.guess.encoding = encoding;
    }
    // Retransmissions may need more of the input than a short trial takes.
    if lead.guess == *given && !lead.tally.decodes() {
        lead.tally = baseline;
    } else if !lead.tally.decodes() {
        lead.tally =
            runner.attempt(&lead.guess, runner.long_span(&lead.guess))?.unwrap_or_default();
    }

    let mut causes = fixes(runner, given, &lead.guess, &lead.tally);
    if lead.tally.has_passed() {
        runner.forget_lack_of_memory();
        causes.extend(remainder::wrong_users(&lead.tally));
    } else if lead.has_run() && !is_before_grants(runner, &lead.tally) {
        causes.push(remainder::explain(runner, &lead, &search)?);
    }
    Ok(causes)
}

/// Whether the trial ended before a file's first grant was due, so that it has shown nothing.
fn is_before_grants(runner: &Runner<'_>, tally: &Tally) -> bool {
    !runner.grants.is_empty() && tally.scheduled == 0
}

/// The changes from `given` to `fixed`. The last says what they achieve.
fn fixes(runner: &Runner<'_>, given: &Guess, fixed: &Guess, tally: &Tally) -> Vec<(Cause, String)> {
    let mut causes = Fixes { given, fixed, tally, is_sigmf: runner.excerpt.0.is_sigmf }.list();
    let (count, together) =
        (tally.count(), if causes.len() > 1 { "With all these changes" } else { "Then" });
    if let Some((_, sentences)) = causes.last_mut().filter(|_| tally.has_passed()) {
        *sentences += &format!(". {together} {} of {} results decode", count.passed, count.total());
    }
    causes
}
