//! A partial layout that can be undone, and what follows from it.
//!
//! Time is cut into sections in which no buffer starts or ends. Each waiting buffer has a lowest
//! possible offset, and a section's floor is the least of those among its waiting buffers.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use super::request::Request;

/// The most (buffer, section) pairs, which bounds the memory of a search.
const MAX_PAIRS: usize = 1 << 21;

/// The lowest offset of a buffer that no longer waits: it never lowers a floor.
const PLACED: u64 = u64::MAX;

pub(super) struct Buffer {
    pub(super) sections: Range<usize>,
    pub(super) bytes: u64,
    align: u64,
}

enum Change {
    Placed(usize),
    Lowest(usize, u64),
    Floor(usize, u64),
}

pub(super) struct Skyline {
    capacity: u64,
    buffers: Vec<Buffer>,
    lowest: Vec<u64>,
    offsets: Vec<u64>,
    /// For each buffer, those that are live with it.
    rivals: Vec<Vec<u32>>,
    /// For each section, its buffers.
    members: Vec<Vec<u32>>,
    floor: Vec<u64>,
    waiting_bytes: Vec<u64>,
    /// For each section, how many waiting buffers go on into the next one.
    bridges: Vec<u32>,
    trail: Vec<Change>,
    steps: u64,
}

impl Skyline {
    /// `None` if the problem is too large to search, or plainly cannot fit.
    pub(super) fn new(requests: &[Request], capacity: u64) -> Option<Self> {
        let buffers = cut_into_sections(requests);
        if buffers.iter().map(|buffer| buffer.sections.len()).sum::<usize>() > MAX_PAIRS {
            return None;
        }
        let sections = buffers.iter().map(|buffer| buffer.sections.end).max()?;
        let rivals_of = |(index, buffer): (usize, &Buffer)| {
            let meets = |other: &Range<usize>| {
                other.start.max(buffer.sections.start) < other.end.min(buffer.sections.end)
            };
            let others = (0..buffers.len()).filter(|&i| i != index && meets(&buffers[i].sections));
            others.map(|i| i as u32).collect()
        };
        let mut skyline = Self {
            capacity,
            lowest: vec![0; buffers.len()],
            offsets: vec![0; buffers.len()],
            rivals: buffers.iter().enumerate().map(rivals_of).collect(),
            members: vec![Vec::new(); sections],
            floor: vec![0; sections],
            waiting_bytes: vec![0; sections],
            bridges: vec![0; sections],
            trail: Vec::new(),
            steps: (buffers.len() * buffers.len()) as u64,
            buffers,
        };
        for index in 0..requests.len() {
            skyline.wait(index);
            for section in skyline.buffers[index].sections.clone() {
                skyline.members[section].push(index as u32);
            }
        }
        skyline.waiting_bytes.iter().all(|&bytes| bytes <= capacity).then_some(skyline)
    }

    pub(super) fn sections(&self) -> usize {
        self.floor.len()
    }

    pub(super) fn buffer(&self, index: usize) -> &Buffer {
        &self.buffers[index]
    }

    /// The work done so far, in about one unit for each element read.
    pub(super) fn steps(&self) -> u64 {
        self.steps
    }

    pub(super) fn spend(&mut self, steps: usize) {
        self.steps += steps as u64;
    }

    /// How many buffers are live in a section, placed or not.
    pub(super) fn crowd(&self, section: usize) -> usize {
        self.members[section].len()
    }

    pub(super) fn into_offsets(self) -> Vec<u64> {
        self.offsets
    }

    pub(super) fn floor(&self, section: usize) -> u64 {
        self.floor[section]
    }

    /// The bytes that may still be wasted in a section.
    pub(super) fn slack(&self, section: usize) -> u64 {
        self.capacity - self.floor[section] - self.waiting_bytes[section]
    }

    /// The waiting buffers that could lie on a section's floor.
    pub(super) fn resting(&self, section: usize) -> impl Iterator<Item = usize> {
        let members = self.members[section].iter().map(|&index| index as usize);
        members.filter(move |&index| self.lowest[index] == self.floor[section])
    }

    /// The level stretches of a part that are lower than both their neighbours.
    pub(super) fn valleys(&self, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let mut end = part.start;
        self.floor[part.clone()].chunk_by(|a, b| a == b).filter_map(move |level| {
            let start = end;
            end += level.len();
            let left = start == part.start || self.floor[start - 1] > level[0];
            let right = end == part.end || self.floor[end] > level[0];
            (left && right).then_some(start..end)
        })
    }

    /// The stretches of `sections` that hold waiting buffers, cut wherever none crosses.
    pub(super) fn parts(&mut self, sections: Range<usize>) -> Vec<Range<usize>> {
        self.steps += sections.len() as u64;
        let mut start = sections.start;
        let mut parts = Vec::new();
        for last in sections.filter(|&section| self.bridges[section] == 0) {
            if self.waiting_bytes[last] > 0 {
                parts.push(start..last + 1);
            }
            start = last + 1;
        }
        parts
    }

    /// Fixes a buffer that rests in a valley. The error is a section that now overflows.
    pub(super) fn place(&mut self, index: usize) -> Result<(), usize> {
        let Buffer { bytes, .. } = self.buffers[index];
        let mut touched = self.buffers[index].sections.clone();
        self.offsets[index] = core::mem::replace(&mut self.lowest[index], PLACED);
        self.trail.push(Change::Placed(index));
        self.waiting_bytes[touched.clone()].iter_mut().for_each(|waiting| *waiting -= bytes);
        self.bridges[touched.start..touched.end - 1].iter_mut().for_each(|count| *count -= 1);
        let top = self.offsets[index] + bytes;
        self.steps += (self.rivals[index].len() + touched.len()) as u64;
        for at in 0..self.rivals[index].len() {
            let rival = self.rivals[index][at] as usize;
            if self.lowest[rival] < top {
                self.raise(rival, top);
                let sections = &self.buffers[rival].sections;
                touched = touched.start.min(sections.start)..touched.end.max(sections.end);
            }
        }
        self.settle(touched, top)
    }

    /// Rules that a buffer in a valley rests on one that is still waiting.
    pub(super) fn lift(&mut self, index: usize) -> Result<(), usize> {
        let sections = self.buffers[index].sections.clone();
        self.steps += self.rivals[index].len() as u64;
        let tops = self.rivals[index].iter().map(|&rival| {
            self.lowest[rival as usize].saturating_add(self.buffers[rival as usize].bytes)
        });
        let top = tops.min().filter(|&top| top < self.capacity).ok_or(sections.start)?;
        self.raise(index, top);
        self.settle(sections, top)
    }

    pub(super) fn mark(&self) -> usize {
        self.trail.len()
    }

    pub(super) fn undo(&mut self, mark: usize) {
        while self.trail.len() > mark {
            match self.trail.pop() {
                Some(Change::Placed(index)) => {
                    self.lowest[index] = self.offsets[index];
                    self.wait(index);
                }
                Some(Change::Lowest(index, offset)) => self.lowest[index] = offset,
                Some(Change::Floor(section, floor)) => self.floor[section] = floor,
                None => {}
            }
        }
    }

    fn wait(&mut self, index: usize) {
        let Buffer { sections, bytes, .. } = &self.buffers[index];
        self.waiting_bytes[sections.clone()].iter_mut().for_each(|waiting| *waiting += bytes);
        self.bridges[sections.clone()].iter_mut().rev().skip(1).for_each(|count| *count += 1);
    }

    fn raise(&mut self, index: usize, to: u64) {
        self.trail.push(Change::Lowest(index, self.lowest[index]));
        let aligned = to.checked_next_multiple_of(self.buffers[index].align);
        self.lowest[index] = aligned.unwrap_or(PLACED).min(PLACED - 1);
    }

    /// Recomputes the floors below `top`, the only ones that raising buffers to it can have moved.
    fn settle(&mut self, sections: Range<usize>, top: u64) -> Result<(), usize> {
        self.steps += sections.len() as u64;
        for section in sections {
            if self.floor[section] >= top || self.waiting_bytes[section] == 0 {
                continue;
            }
            let members = &self.members[section];
            self.steps += members.len() as u64;
            let floor = members.iter().fold(PLACED, |floor, &i| floor.min(self.lowest[i as usize]));
            if floor > self.capacity - self.waiting_bytes[section] {
                return Err(section);
            }
            if floor != self.floor[section] {
                self.trail.push(Change::Floor(section, self.floor[section]));
                self.floor[section] = floor;
            }
        }
        Ok(())
    }
}

/// Keeps only sections whose set of buffers is not part of a neighbour's: a start, then an end.
fn cut_into_sections(requests: &[Request]) -> Vec<Buffer> {
    let occupying = requests.iter().filter(|request| request.occupies());
    let mut events: Vec<(u64, bool)> =
        occupying.flat_map(|r| [(r.live.start, true), (r.live.end, false)]).collect();
    events.sort_unstable();
    let times: Vec<u64> =
        events.windows(2).filter(|pair| pair[0].1 && !pair[1].1).map(|pair| pair[0].0).collect();
    let section_at = |time| times.partition_point(|&start| start < time);
    let buffer = |request: &Request| Buffer {
        sections: match request.occupies() {
            true => section_at(request.live.start)..section_at(request.live.end),
            false => 0..0,
        },
        bytes: request.bytes,
        align: request.align,
    };
    requests.iter().map(buffer).collect()
}
