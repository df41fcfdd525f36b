//! The search for an `[nr]` input that has no PUSCH to look for: control channels alone, or a grid.

use super::carrier;
use super::footprint::{Fit, Footprint};
use super::guess::{Guess, roundest};
use super::layout::Likelihood;
use super::lead::{Lead, best_of};
use super::runner::Runner;
use super::uplink::OFFSET_FOLLOWED;
use crate::error::Result;
use crate::nr::{Domain, Landmarks};

/// The fits of the footprint that are tried. Grants that fill their slots fit at every symbol, both
/// upright and mirrored.
const FITS_MAX: usize = 56;
/// So many are tried under the other slot numbers too.
const RENUMBERED_FITS_MAX: usize = 2;
/// A few control channels are detected by chance under any guess, so a lead needs this share of
/// them. Where the footprint speaks for it too, more of its users may be silent.
const SHARE_MIN: f64 = 0.7;
const FITTED_SHARE_MIN: f64 = 0.5;
/// It also needs this many, if it has so many grants. A PRACH has no failures to count.
const PASSED_MIN: u64 = 3;

pub(super) fn search(
    runner: &Runner<'_>,
    guess: &Guess,
    landmarks: &Landmarks,
    likelihood: Likelihood,
) -> Result<Option<Lead>> {
    let is_convincing = |lead: &Lead, share: f64| {
        let (count, scheduled) = (lead.tally.count(), lead.tally.scheduled);
        let needed = if scheduled > 0 { scheduled.min(PASSED_MIN) } else { PASSED_MIN };
        count.share() >= share && (count.passed >= needed || lead.tally.data.passed > 0)
    };
    let numbers = (0..landmarks.slots()).filter(|_| likelihood == Likelihood::Stated);
    let numbered = numbers.map(|number| guess.starting_in(number, 0.0));
    let compensated = carrier::stated_frequencies(guess).map(|hz| carrier::with_carrier(guess, hz));
    let plain = [guess.clone(), guess.swapped(true)].into_iter().chain(compensated).chain(numbered);
    let lead = best_of(runner, plain)?.filter(|lead| is_convincing(lead, SHARE_MIN));
    let nr = guess.config.nr.as_ref().expect("this is the search for [nr]");
    if lead.is_some() || nr.domain != Domain::Time || likelihood == Likelihood::Low {
        return Ok(lead);
    }

    let (footprint, mut fits) = (Footprint::new(runner, guess, nr, landmarks), Vec::new());
    for guess in [guess.clone(), guess.swapped(true)] {
        fits.extend(footprint.fits(runner, &guess)?.into_iter().map(|fit| (guess.is_swapped, fit)));
    }
    fits.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
    let stated = u64::from(nr.first_slot);
    let renumbered = fits.iter().take(RENUMBERED_FITS_MAX);
    let renumbered = renumbered.flat_map(|fit| (0..landmarks.slots()).map(move |it| (fit, it)));
    let all = fits.iter().take(FITS_MAX).map(|fit| (fit, stated)).chain(renumbered);
    let fitted = all.map(|((is_swapped, fit), number)| {
        moved_to(runner, &guess.swapped(*is_swapped), landmarks, fit, number)
    });
    Ok(best_of(runner, fitted)?.filter(|lead| is_convincing(lead, FITTED_SHARE_MIN)))
}

/// The settings under which the first slot lies at `fit`, and has this number.
fn moved_to(
    runner: &Runner<'_>,
    guess: &Guess,
    landmarks: &Landmarks,
    fit: &Fit,
    number: u64,
) -> Guess {
    let tolerance_hz = OFFSET_FOLLOWED * guess.numerologies()[0].spacing_hz / 2.0;
    let tuned = guess.at_offset(roundest(fit.offset_hz, tolerance_hz));
    // The receiver takes a signal that is late better than one that is early.
    let delay = fit.delay - landmarks.prefix_seconds() / 8.0;
    if delay.abs() < landmarks.prefix_seconds() / 2.0 {
        tuned.starting_in(number, 0.0)
    } else if delay < 0.0 {
        tuned.starting_in(number, -delay)
    } else if runner.grants.is_empty() {
        let before = (number + landmarks.slots() - 1) % landmarks.slots();
        tuned.starting_in(before, landmarks.slot_seconds(before) - delay)
    } else {
        // A file's grants count their slots from the first sample, and no setting moves them.
        Guess { lead_in: (delay * guess.rate()).round() as u64, ..tuned.starting_in(number, 0.0) }
    }
}
