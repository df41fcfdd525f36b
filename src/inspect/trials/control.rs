//! The search for an `[nr]` input that has no PUSCH to look for: control channels alone, or a grid.

use super::carrier;
use super::footprint::{Fit, Footprint};
use super::guess::{Guess, roundest};
use super::layout::Likelihood;
use super::lead::{Lead, best_of};
use super::runner::Runner;
use super::tally::Tally;
use super::uplink::OFFSET_FOLLOWED;
use crate::error::Result;
use crate::nr::{Domain, Landmarks};

/// The fits of the footprint that are tried. Grants that fill their slots fit at every symbol, both
/// upright and mirrored.
const FITS_MAX: usize = 56;
/// So many are tried early, and under the other slot numbers too.
const BEST_FITS: usize = 2;
/// A fit with this share of the best one's score may as well be the true one.
const TIED_SHARE: f64 = 0.9;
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
    let convincing = |guesses: Vec<Guess>, share: f64| -> Result<Option<Lead>> {
        Ok(best_of(runner, guesses)?.filter(|lead| is_convincing(&lead.tally, share)))
    };
    let compensated = carrier::stated_frequencies(guess).map(|hz| carrier::with_carrier(guess, hz));
    let plain = [guess.clone(), guess.swapped(true)].into_iter().chain(compensated);
    if let Some(lead) = convincing(plain.collect(), SHARE_MIN)? {
        return Ok(Some(lead));
    }

    let nr = guess.config.nr.as_ref().expect("this is the search for [nr]");
    let mut fits = Vec::new();
    if nr.domain == Domain::Time && likelihood != Likelihood::Low {
        let footprint = Footprint::new(runner, guess, nr, landmarks);
        for is_swapped in [false, true] {
            let own = footprint.fits(runner, &guess.swapped(is_swapped))?;
            fits.extend(own.into_iter().map(|fit| (is_swapped, fit)));
        }
    }
    fits.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
    // Where every symbol fits as well, the stated start is the likeliest.
    let least_score = fits.first().map_or(0.0, |best| TIED_SHARE * best.1.score);
    let is_as_stated = |fit: &Fit| fit.delay.abs() < landmarks.prefix_seconds();
    fits.sort_by_key(|(_, fit)| !(is_as_stated(fit) && fit.score > least_score));
    let fitted = |count: usize, number: u64| {
        fits.iter().take(count).map(move |(is_swapped, fit)| {
            moved_to(runner, &guess.swapped(*is_swapped), landmarks, fit, number)
        })
    };

    // A wide carrier leaves time for few trials, so the best fits come before the slot numbers.
    let (stated, numbers) = (u64::from(nr.first_slot), 0..landmarks.slots());
    let numbered = numbers.clone().filter(|_| likelihood == Likelihood::Stated);
    let numbered = numbered.map(|number| {
        guess.with(|it| it.nr.iter_mut().for_each(|nr| nr.first_slot = number as u32))
    });
    if let Some(lead) = convincing(fitted(BEST_FITS, stated).chain(numbered).collect(), SHARE_MIN)?
    {
        return Ok(Some(lead));
    }
    let renumbered = numbers.flat_map(|number| fitted(BEST_FITS, number));
    convincing(fitted(FITS_MAX, stated).chain(renumbered).collect(), FITTED_SHARE_MIN)
}

fn is_convincing(tally: &Tally, share: f64) -> bool {
    let needed = if tally.scheduled > 0 { tally.scheduled.min(PASSED_MIN) } else { PASSED_MIN };
    tally.count().share() >= share && (tally.count().passed >= needed || tally.data.passed > 0)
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
    let delay = landmarks.safe_start(fit.delay);
    if delay.abs() < landmarks.prefix_seconds() / 2.0 {
        tuned.starting_in(number, 0.0)
    } else if delay < 0.0 || runner.grants.is_empty() {
        tuned.with_slot_at(landmarks, number, delay)
    } else {
        // A file's grants count their slots from the first sample, and no setting moves them.
        Guess { lead_in: (delay * guess.rate()).round() as u64, ..tuned.starting_in(number, 0.0) }
    }
}
