//! What a process has bound, so that a budget covers all of it and not one plan at a time.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use super::Meter;
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::memory::{Budget, Item, Known, Ledger, Purpose, Region, Sheet, Usage};

static PROCESS: LazyLock<Account> = LazyLock::new(Account::default);

/// The sheets of the pipelines that are alive. Clones are the same account.
#[derive(Clone, Debug, Default)]
pub(crate) struct Account(Arc<Mutex<Bookings>>);

#[derive(Debug, Default)]
struct Bookings {
    live: Vec<Booking>,
    next_id: u64,
    /// For the CPU, and for each GPU by its ordinal.
    meters: HashMap<Option<usize>, Arc<Meter>>,
}

#[derive(Debug)]
struct Booking {
    id: u64,
    /// The ordinal of the GPU that it is bound to.
    gpu: Option<usize>,
    sheet: Sheet,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only measuring a GPU asks"))]
    budget_bytes: u64,
}

/// What was bound at one moment, as plain data for a plan on one device.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Holdings {
    /// What no plan on that device has in common with them.
    separate_bytes: u64,
    /// The largest of each line that such a plan may have too.
    shared: Vec<Item>,
}

/// One pipeline's place in an account, which is given back when this is dropped.
pub(crate) struct Share {
    account: Account,
    id: u64,
    pub meter: Arc<Meter>,
    /// What it has added to the meter, region by region.
    arena: [Usage; Region::ALL.len()],
}

impl Account {
    pub(crate) fn of_process() -> Self {
        PROCESS.clone()
    }

    pub(crate) fn holdings(&self, gpu: Option<usize>) -> Holdings {
        lock(&self.0).holdings(gpu)
    }

    pub(crate) fn meter(&self, gpu: Option<usize>) -> Arc<Meter> {
        lock(&self.0).meters.entry(gpu).or_default().clone()
    }

    /// How much more the process may hold before it passes the tightest budget of what is bound.
    #[cfg(feature = "cuda")]
    pub(crate) fn spare_bytes(&self) -> u64 {
        let bookings = lock(&self.0);
        let tightest = bookings.live.iter().map(|booking| booking.budget_bytes).min();
        tightest.unwrap_or(u64::MAX).saturating_sub(bookings.holdings(None).total_bytes())
    }

    /// Enters `sheet`, unless it passes `budget` together with what is bound already. That is one
    /// step, so two threads cannot both take the last of a budget.
    pub(crate) fn book(
        &self,
        sheet: &Sheet,
        budget: Option<&Budget>,
        gpu: Option<usize>,
    ) -> Result<Share> {
        let (mut bookings, mut sheet) = (lock(&self.0), sheet.clone());
        bookings.holdings(gpu).add_to(&mut sheet);
        if let Some(refusal) = budget.and_then(|budget| budget.refuse(&sheet)) {
            return Err(Error::DoesNotFit(refusal.into()));
        }
        let (id, budget_bytes) = (bookings.next_id, budget.map_or(u64::MAX, |limit| limit.bytes));
        bookings.next_id += 1;
        bookings.live.push(Booking { id, gpu, sheet, budget_bytes });
        let meter = bookings.meters.entry(gpu).or_default().clone();
        Ok(Share { account: self.clone(), id, meter, arena: Default::default() })
    }
}

impl Bookings {
    fn holdings(&self, gpu: Option<usize>) -> Holdings {
        let mut separate_bytes = 0_u64;
        // Each with the GPU that it belongs to, if it is a context.
        let mut shared: Vec<(Option<usize>, &Item)> = Vec::new();
        for booking in &self.live {
            for item in booking.sheet.items() {
                let owner = match item.purpose {
                    // Those plans have bookings of their own.
                    Purpose::BoundEarlier | Purpose::BoundLater => continue,
                    Purpose::Arena | Purpose::Working => {
                        separate_bytes = separate_bytes.saturating_add(item.bytes);
                        continue;
                    }
                    Purpose::Context => booking.gpu,
                    Purpose::Program | Purpose::Cufft | Purpose::Caller => None,
                };
                match shared.iter_mut().find(|(on, seen)| *on == owner && is_same(seen, item)) {
                    Some((_, seen)) if seen.bytes < item.bytes => *seen = item,
                    Some(_) => {}
                    None => shared.push((owner, item)),
                }
            }
        }
        for (_, elsewhere) in shared.extract_if(.., |(on, _)| on.is_some() && *on != gpu) {
            separate_bytes = separate_bytes.saturating_add(elsewhere.bytes);
        }
        let shared = shared.into_iter().map(|(_, item)| item.clone()).collect();
        Holdings { separate_bytes, shared }
    }
}

fn is_same(a: &Item, b: &Item) -> bool {
    a.purpose == b.purpose && a.name == b.name
}

impl Holdings {
    pub(crate) fn total_bytes(&self) -> u64 {
        self.beyond(&Sheet::default())
    }

    /// What they add to a process that holds `sheet`.
    pub(crate) fn beyond(&self, sheet: &Sheet) -> u64 {
        self.shared.iter().fold(self.separate_bytes, |sum, held| {
            let own = sheet.items().iter().find(|item| is_same(item, held));
            sum.saturating_add(held.bytes.saturating_sub(own.map_or(0, |item| item.bytes)))
        })
    }

    /// Gives `sheet` a line for them, in place of any that it had.
    pub(crate) fn add_to(&self, sheet: &mut Sheet) {
        sheet.remove(Purpose::BoundEarlier);
        let bytes = self.beyond(sheet);
        sheet.add_for(Purpose::BoundEarlier, "bound earlier", bytes, Known::Bounded);
    }
}

impl Share {
    /// Adds an arena that has just been reserved to the device's meter.
    pub(crate) fn with_arena(mut self, ledger: &Ledger) -> Self {
        self.arena = Region::ALL.map(|region| ledger.usage(region));
        Region::ALL.into_iter().for_each(|region| self.meter.add(region, ledger.usage(region)));
        self
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        for (region, usage) in Region::ALL.into_iter().zip(self.arena) {
            self.meter.remove(region, usage);
        }
        lock(&self.account.0).live.retain(|booking| booking.id != self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::ByteSize;

    #[test]
    fn a_context_counts_once_for_each_gpu_and_the_rest_of_what_is_shared_once() {
        let mut sheet = Sheet::default();
        for (purpose, bytes) in [
            (Purpose::Arena, 1),
            (Purpose::Context, 10),
            (Purpose::Program, 100),
            (Purpose::Caller, 1000),
            (Purpose::BoundLater, 10_000),
        ] {
            sheet.add_for(purpose, "any name", bytes, Known::Exact);
        }
        let account = Account::default();
        let mut shares = [0, 0, 1].map(|gpu| account.book(&sheet, None, Some(gpu)).ok());
        assert_eq!(account.holdings(None).total_bytes(), 1123);

        let budget = Budget::new(ByteSize(11_124), "test");
        assert!(account.book(&sheet, Some(&budget), Some(1)).is_ok());
        let Err(Error::DoesNotFit(refusal)) = account.book(&sheet, Some(&budget), Some(2)) else {
            panic!("a third context fits");
        };
        assert_eq!(refusal.shortfall_bytes(), 10);
        shares[2].take();
        assert_eq!(account.holdings(Some(0)).total_bytes(), 1112);
    }
}
