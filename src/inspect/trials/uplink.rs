//! The search for `[nr]`. A PUSCH's DMRS shows a mirror, an offset, the start of a slot and its number.

use super::guess::{Guess, roundest};
use super::layout::Likelihood;
use super::lead::{Lead, best_of};
use super::pilots::{self, Pattern};
use super::runner::{Runner, Span};
use super::slot::Slot;
use super::{carrier, control};
use crate::error::Result;
use crate::nr::{self, AnyGrant, Domain, Grant, Landmarks};

/// The receiver follows an offset of this share of a subcarrier at any MCS.
pub(super) const OFFSET_FOLLOWED: f64 = 0.02;
/// A grant with so many resource blocks is found as easily as a wider one.
const PRBS_ENOUGH: u16 = 24;

/// At a likely layout, the receiver's own search has a try even if no DMRS shows at first.
pub(super) fn search(
    runner: &Runner<'_>,
    guess: &Guess,
    likelihood: Likelihood,
) -> Result<Option<Lead>> {
    let nr = guess.config.nr.as_ref().expect("this is the search for [nr]");
    let landmarks = Landmarks::new(nr)?;
    let pusch = widest_pusch(runner, nr, &landmarks).filter(|_| nr.domain == Domain::Time);
    let Some((grant_slot, grant)) = pusch else {
        return control::search(runner, guess, &landmarks, likelihood);
    };
    let mut patterns: Vec<Pattern> = Vec::new();
    for slot in 0..landmarks.slots() {
        let hop = landmarks.first_hop(&grant, slot)?;
        // Every other pilot, because a second port of the group changes its sign in between.
        let pattern = Pattern::new(&hop.comb, &hop.dmrs[0].1, 2);
        patterns.extend(patterns.iter().all(|other| !other.is_same(&pattern)).then_some(pattern));
    }
    let spacing_hz = guess.numerologies()[0].spacing_hz;
    let sighting = pilots::find(runner, guess, spacing_hz, &patterns)?;
    let Some(seen) = sighting.filter(|it| it.is_clear || likelihood != Likelihood::Low) else {
        return Ok(None);
    };

    let plain = Lead::of(runner, guess.swapped(seen.is_clear && seen.is_mirrored))?;
    if plain.is_sound() {
        return Ok(Some(plain));
    }
    let is_as_stated = (seen.offset_hz - guess.offset_hz()).abs() < 0.4 * spacing_hz;
    let sighted = guess.swapped(seen.is_mirrored);
    let sighted = if is_as_stated { sighted } else { sighted.at_offset(seen.offset_hz) };
    let slot_samples = (landmarks.slot_seconds(0) * guess.rate()) as u64;
    let near = Span {
        first: seen.sample.saturating_sub(slot_samples + slot_samples / 8),
        samples: 5 * slot_samples,
        ..runner.short_span(guess)
    };
    let whole = Span { samples: 12 * slot_samples, ..runner.short_span(guess) };
    let mut probes =
        vec![(sighted.clone(), near), (guess.clone(), whole), (guess.swapped(true), whole)];
    // Low-PAPR pilots look much the same a few subcarriers off.
    probes.truncate(if seen.is_clear && !grant.transform_precoding { 1 } else { 3 });
    probes.rotate_left(usize::from(!seen.is_clear));
    for (probe, span) in probes {
        if let Some(slot) = Slot::find(runner, &probe, &landmarks, &grant, span)? {
            let guess = guess.swapped(probe.is_swapped);
            let lead = decode_any_group(runner, &guess, slot, &grant, grant_slot)?;
            return Ok(Some(Lead { sighting, has_slot: true, ..lead }));
        }
    }
    Ok(Some(Lead { sighting, ..Lead::of(runner, sighted)? }))
}

/// Every CDM group has the same pilots a subcarrier or two apart, so those that were found may be
/// another group's. If one of the offsets is the stated one, that is tried first.
fn decode_any_group(
    runner: &Runner<'_>,
    guess: &Guess,
    mut slot: Slot<'_>,
    grant: &Grant,
    grant_slot: Option<u64>,
) -> Result<Lead> {
    let spacing_hz = guess.numerologies()[0].spacing_hz;
    let shifts: &[f64] =
        if grant.dmrs.kind == 1 { &[0.0, -1.0, 1.0] } else { &[0.0, -2.0, 2.0, -4.0, 4.0] };
    let mut offsets =
        Vec::from_iter(shifts.iter().map(|shift| slot.offset_hz + shift * spacing_hz));
    let is_as_stated = |hz: &f64| (hz - guess.offset_hz()).abs() < spacing_hz / 4.0;
    if let Some(stated) = offsets.iter().position(is_as_stated) {
        offsets.swap(0, stated);
        offsets.truncate(stated + 1);
    }
    slot.offset_hz = offsets[0];
    let mut best = decode(runner, guess, &slot, grant_slot)?;
    for &offset_hz in &offsets[1..] {
        if best.tally.decodes() || !best.has_run() {
            break;
        }
        slot.offset_hz = offset_hz;
        best = best.or_better(decode(runner, guess, &slot, grant_slot)?);
    }
    Ok(best)
}

/// Finds the offset, the timing and the carrier under which `slot` and those round it decode.
fn decode(
    runner: &Runner<'_>,
    guess: &Guess,
    slot: &Slot<'_>,
    grant_slot: Option<u64>,
) -> Result<Lead> {
    let followed_hz = OFFSET_FOLLOWED * guess.numerologies()[0].spacing_hz;
    let tuned = |guess: &Guess, hz: f64| guess.at_offset(roundest(hz, followed_hz / 4.0));
    let timed = |guess: &Guess| -> Result<Lead> {
        let first = Lead::of(runner, guess.clone())?;
        let others = timings(guess, slot, grant_slot)
            .into_iter()
            .filter(|it| it != guess && first.has_run() && !first.is_sound());
        let other = best_of(runner, Vec::from_iter(others))?;
        Ok(other.into_iter().fold(first, Lead::or_better))
    };
    let may_be = |hz: f64| (slot.offset_hz - hz).abs() < 3.0 * slot.deviation_hz;
    let may_be_as_stated = may_be(guess.offset_hz());
    let mut lead =
        timed(&if may_be_as_stated { guess.clone() } else { tuned(guess, slot.offset_hz) })?;
    if !lead.has_run() {
        return Ok(lead);
    }
    // A wrong carrier reads as an offset too, so an offset is believed only if it decodes.
    let heard_hz = lead.guess.offset_hz() + f64::from(lead.tally.cfo_hz.unwrap_or(0.0));
    for hz in [heard_hz, slot.offset_hz].into_iter().filter(|&hz| may_be(hz)) {
        let is_inexact = !lead.is_sound() || !may_be_as_stated && hz == heard_hz;
        if is_inexact && (hz - lead.guess.offset_hz()).abs() > followed_hz / 4.0 {
            let other = Lead::of(runner, tuned(&lead.guess, hz))?;
            lead = if other.is_sound() { other } else { lead };
        }
    }
    if lead.tally.count().share() < 0.5 { carrier::search(runner, lead, slot) } else { Ok(lead) }
}

/// The PUSCH that is easiest to find, and its slot if it is one of a file's.
fn widest_pusch(
    runner: &Runner<'_>,
    nr: &nr::Config,
    landmarks: &Landmarks,
) -> Option<(Option<u64>, Grant)> {
    let scheduled = runner.grants.iter().filter_map(|line| match line.grant {
        AnyGrant::Pusch(grant) => Some((Some(line.slot), grant)),
        _ => None,
    });
    let standing = nr.pusch.iter().map(|&grant| (None, grant)).filter(|_| runner.grants.is_empty());
    let sound = scheduled.chain(standing).filter(|(_, grant)| grant.transport_block_bits().is_ok());
    let first = sound.clone().next()?.0;
    let early = sound.take_while(|(slot, _)| {
        *slot <= first.map(|first| first.saturating_add(landmarks.slots() / 2))
    });
    // A late start cuts into the first slot.
    early.min_by_key(|(slot, grant)| {
        (grant.transform_precoding, *slot == Some(0), PRBS_ENOUGH.saturating_sub(grant.prbs))
    })
}

/// The settings that put `slot` where it was found, from the least changed on.
fn timings(guess: &Guess, slot: &Slot<'_>, grant_slot: Option<u64>) -> Vec<Guess> {
    let (landmarks, slots) = (slot.landmarks, slot.landmarks.slots());
    // Goes back to the slot whose start is nearest to the first sample.
    let (mut number, mut seconds) = (slot.number, slot.seconds % 0.01);
    while seconds > landmarks.slot_seconds(0) / 2.0 {
        number = landmarks.before(number);
        seconds -= landmarks.slot_seconds(number);
    }
    let stated = guess.config.nr.as_ref().expect("this is the search for [nr]");
    let searching = guess.with(|config| config.nr.iter_mut().for_each(|nr| nr.find_timing = true));
    let mut guesses = Vec::from_iter(
        (seconds.abs() < landmarks.prefix_seconds()).then(|| guess.starting_in(number, 0.0)),
    );
    // A file's grants keep their own slots, so the receiver has to find those.
    if let Some(grant_slot) = grant_slot {
        let by_grant = (slot.number + slots - grant_slot % slots) % slots;
        let firsts = [stated.first_slot.into(), by_grant];
        guesses.extend(firsts.map(|first| searching.starting_in(first, 0.0)));
    }
    if !stated.find_timing {
        guesses.push(guess.with_slot_at(landmarks, number, landmarks.safe_start(seconds)));
    }
    guesses
}
