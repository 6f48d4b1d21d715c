//! Runs several time steps of a stencil on each strip of its grids, while the strip is in cache.
//!
//! The loop runs as usual, except that the groups that sweep the grids are put off. Each gets a *lag*: how far it must stay
//! behind the first, so that it never overtakes a group whose data it shares. Then each thread takes an arc of the grids, and
//! moves all the groups along it together. A group keeps its lag away from both ends of the arc, and those seams come last.

use std::ops::Range;

use super::executor::{Addresses, Executor};
use super::observer::GroupClock;
use super::plan::{Group, Reach, Sweep, Wavefront};
use super::team;

/// Each sweep that is put off is compared with all those before it.
const MOST_PENDING_SWEEPS: usize = 128;

/// The sweeps that have been put off, in order.
pub(super) struct Backlog<'a> {
    wavefront: &'a Wavefront,
    pending: Vec<Pending<'a>>,
}

struct Pending<'a> {
    group: &'a Group,
    sweep: &'a Sweep,
    addresses: Addresses,
    lag: i64,
    /// The memory of the operands that it has copies of.
    _copies: Vec<Vec<u8>>,
}

impl Pending<'_> {
    /// Lists the address of each grid that it uses, whether it writes there, and its reach.
    fn grids(&self) -> impl Iterator<Item = (*mut u8, bool, i64, i64)> {
        let uses = self.group.dispatches.iter().flat_map(|dispatch| &dispatch.uses);
        uses.zip(&self.sweep.reaches).filter_map(|(used, reach)| match *reach {
            Reach::Within { low, high } => Some((self.addresses.of(used.buffer), used.written, low, high)),
            Reach::Unshared | Reach::Copied => None,
        })
    }

    fn least_lag_after(&self, earlier: &Pending) -> i64 {
        let of_grid = |(address, written, low, high)| {
            let shared = earlier.grids().filter(move |other| other.0 == address && (written || other.1));
            shared.map(move |other| earlier.lag + i64::max(high - other.2, other.3 - low))
        };
        self.grids().flat_map(of_grid).max().unwrap_or(0)
    }

    /// Lists the rows that lie in an arc of less than one turn, which may start before zero.
    fn rows_in(&self, arc: Range<i64>) -> impl Iterator<Item = Range<usize>> {
        let Sweep { first, step, .. } = *self.sweep;
        let row = move |place: i64| {
            (place - first + step - 1).div_euclid(step).clamp(0, self.group.rows as i64) as usize
        };
        let turns = (-1..=2).map(|turn| turn * Wavefront::TURN);
        turns.map(move |turn| row(arc.start + turn)..row(arc.end + turn)).filter(|rows| !rows.is_empty())
    }
}

impl<'a> Backlog<'a> {
    pub(super) fn new(wavefront: &'a Wavefront) -> Self {
        Self { wavefront, pending: Vec::new() }
    }

    pub(super) fn put_off(
        &mut self,
        executor: &Executor,
        group: &'a Group,
        sweep: &'a Sweep,
        addresses: &Addresses,
    ) {
        let (mut own, mut copies) = (addresses.clone(), Vec::new());
        let uses = group.dispatches.iter().flat_map(|dispatch| &dispatch.uses);
        for (used, _) in uses.zip(&sweep.reaches).filter(|it| matches!(it.1, Reach::Copied)) {
            copies.push(executor.bytes(used.buffer, addresses).to_vec());
            own.buffers[used.buffer.0] = copies.last_mut().expect("it was just added").as_mut_ptr();
        }
        let mut next = Pending { group, sweep, addresses: own, lag: 0, _copies: copies };
        let lag = self.pending.iter().map(|earlier| next.least_lag_after(earlier)).max().unwrap_or(0);
        if lag > self.wavefront.most_lag || self.pending.len() == MOST_PENDING_SWEEPS {
            self.catch_up(executor);
        } else {
            next.lag = lag;
        }
        self.pending.push(next);
    }

    /// Runs all the sweeps that have been put off.
    pub(super) fn catch_up(&mut self, executor: &Executor) {
        let Wavefront { threads, strip, .. } = *self.wavefront;
        let seam = |number: usize| Wavefront::TURN * number as i64 / threads as i64;
        let run = |thread: usize, pending: &Pending, arc: Range<i64>| {
            let Pending { group, addresses, .. } = pending;
            for rows in pending.rows_in(arc) {
                let clock = executor.observer.map(|observer| GroupClock::start(observer, group));
                for start in rows.clone().step_by(group.block) {
                    executor.block(
                        group,
                        start..rows.end.min(start + group.block),
                        thread,
                        addresses,
                        clock.as_ref(),
                    );
                }
                clock.inspect(|clock| clock.report(group, threads));
            }
        };
        team::run(threads, threads, &|thread, arc| {
            let (start, end) = (seam(arc), seam(arc + 1));
            for front in (start..end).step_by(strip as usize) {
                for pending @ Pending { lag, .. } in &self.pending {
                    run(thread, pending, (front - lag).max(start + lag)..end.min(front + strip) - lag);
                }
            }
        });
        team::run(threads, threads, &|thread, arc| {
            self.pending.iter().for_each(|it| run(thread, it, seam(arc) - it.lag..seam(arc) + it.lag));
        });
        self.pending.clear();
    }
}
