//! The loops of a scheduled nest.

use super::control::Rows;
use super::evaluate::{Evaluator, Frame, Lanes};
use super::kernel::{BOOL, I32, IntTest, Intrinsic};
use super::writer::{Reg, Writer};
use crate::compile::nest::{Dim, Expr, Interior, Role, Schedule, Sweep};
use crate::extent::Size;

/// Emits the inside of a loop. It takes the state that the loop carries, and returns the next state.
type LoopBody<'a> = &'a dyn Fn(&mut Writer, &Frame, &[Reg]) -> Vec<Reg>;

/// Writes the code for a range of rows. `pointers` has the address of each of the nest's operands, and then that of the
/// symbols if the nest needs them.
pub(super) fn emit(writer: &mut Writer, schedule: &Schedule, pointers: &[Reg], rows: Rows) {
    writer.scope(|writer| {
        // An enclosing loop may rewrite the operands, so loads must not be hoisted out of this nest.
        let pointers: Vec<Reg> = pointers.iter().map(|&pointer| writer.anchored(pointer)).collect();
        let table = pointers.get(schedule.nest.operands.len()).copied();
        let evaluator = Evaluator { nest: &schedule.nest, pointers: &pointers, table };
        let interior = schedule.splits_interior.then(|| schedule.nest.interior()).flatten();
        let inner_operands = interior.iter().flat_map(|it| &it.nest.operands);
        let inner_pointers: Vec<Reg> =
            inner_operands.map(|it| pointers[schedule.nest.operand_like(it)]).collect();
        let interior = interior.as_ref().map(|it| (it, &inner_pointers[..]));
        let loops = Loops { schedule, evaluator, interior, summed_blocks: &schedule.summed_blocks() };
        let rows = if schedule.rows() == 1 { (writer.int(0), writer.int(1)) } else { rows };
        if schedule.has_short_rows {
            return loops.lines(writer, rows);
        }
        writer.count((rows.0, rows.1, 1), &[], |writer, row, _| {
            let frame = loops.frame(writer, row, schedule.row_dims);
            loops.row(writer, &frame)
        });
    });
}

struct Loops<'a> {
    schedule: &'a Schedule,
    evaluator: Evaluator<'a>,
    /// The interior, and the address of each of its operands.
    interior: Option<(&'a Interior, &'a [Reg])>,
    summed_blocks: &'a [Vec<usize>],
}

impl Loops<'_> {
    fn size(&self, writer: &mut Writer, size: &Size) -> Reg {
        writer.size(size, self.evaluator.table)
    }

    /// Emits a loop along the last of the rows' dims inside one over the others, so that what follows from those is hoisted.
    fn lines(&self, writer: &mut Writer, (start, end): Rows) {
        let last = self.schedule.row_dims - 1;
        let size = &self.schedule.nest.dims[last].size;
        let (length, longest_rest) = (self.size(writer, size), self.size(writer, &(size - 1)));
        let rounded_up = writer.add(end, longest_rest);
        let lines = (writer.udiv(start, length), writer.udiv(rounded_up, length), 1);
        writer.count(lines, &[], |writer, line, _| {
            let (frame, before) = (self.frame(writer, line, last), writer.mul(line, length));
            let [first, limit] = [start, end].map(|row| writer.sub(row, before));
            let first = writer.intrinsic_with(Intrinsic::SMax, first, 0);
            let limit = writer.intrinsic_with(Intrinsic::SMin, limit, length);
            writer.count((first, limit, 1), &[], |writer, place, _| self.row(writer, &frame.at(last, place)))
        });
    }

    /// Returns the point at a row-major `position` among the first `dims` and the pieces.
    fn frame(&self, writer: &mut Writer, position: Reg, dims: usize) -> Frame {
        let (schedule, nest) = (self.schedule, &self.schedule.nest);
        let mut rest = position;
        let mut digit = |writer: &mut Writer, base: &Size, is_last: bool| match base.as_number() {
            Some(1) => writer.int(0),
            _ if is_last => rest,
            _ => {
                let base = self.size(writer, base);
                let digit = writer.urem(rest, base);
                rest = writer.udiv(rest, base);
                digit
            }
        };
        let piece = digit(writer, &schedule.pieces(), dims == 0);
        let vars = vec![None; nest.dims.len()];
        let mut frame = Frame { vars, lanes: None, piece, ahead: None, earlier: None };
        for dim in (0..dims).rev() {
            frame.vars[dim] = Some(digit(writer, &nest.dims[dim].size, dim == 0));
        }
        frame
    }

    fn row(&self, writer: &mut Writer, frame: &Frame) -> Vec<Reg> {
        let (schedule, nest) = (self.schedule, &self.schedule.nest);
        let others = (schedule.row_dims..nest.dims.len())
            .filter(|&dim| schedule.sweep.is_none_or(|sweep| sweep.dim != dim));
        let (outer, reduced): (Vec<usize>, Vec<usize>) =
            others.partition(|&dim| nest.dims[dim].role < Role::Reduced);
        let point: LoopBody = &|writer, frame, _| self.interior_or_border(writer, frame, &reduced);
        let Some(sweep) = schedule.sweep else { return self.nested(writer, frame, &outer, &[], point) };
        match (nest.dims[sweep.dim].role, sweep.band) {
            (Role::Parallel, None) => self.sweep(writer, frame, &[], &|writer, frame, _| {
                self.nested(writer, frame, &outer, &[], point)
            }),
            (Role::Parallel, Some(band)) => {
                let (&last, leading) = reduced.split_last().expect("a reduced dim");
                self.nested(writer, frame, leading, &[], &|writer, frame, _| {
                    let counters = leading.iter().filter_map(|&dim| frame.vars[dim]);
                    let progress = counters.fold(writer.int(0), |any, counter| writer.or(any, counter));
                    self.bands(writer, frame, progress, &outer, last, band)
                })
            }
            (Role::Reduced, _) => self.reduce_lanes(writer, frame, &reduced, sweep.lanes),
            (Role::Scanned, _) => self.scan_lanes(writer, frame, sweep.lanes),
            (Role::Window | Role::Ordered, _) => {
                self.nested(writer, frame, &outer, &[], &|writer, frame, _| {
                    self.sweep(writer, frame, &[], point)
                })
            }
        }
    }

    /// Emits the work at one point of the parallel dims, or at one vector of them.
    fn point(&self, writer: &mut Writer, frame: &Frame, reduced: &[usize]) -> Vec<Reg> {
        let inits = self.inits(writer, frame);
        self.reduce(writer, frame, &inits, |writer, step| self.nested(writer, frame, reduced, &inits, step))
    }

    /// Emits that work twice if the nest has an interior: once for there, and once with all its checks.
    fn interior_or_border(&self, writer: &mut Writer, frame: &Frame, reduced: &[usize]) -> Vec<Reg> {
        let whole_vector = frame.lanes.filter(|lanes| lanes.mask.is_none());
        let Some(((Interior { nest, corner }, pointers), lanes)) = self
            .interior
            .zip(whole_vector)
            .filter(|(it, lanes)| it.0.nest.dims[lanes.dim].extent >= 2 * lanes.count)
        else {
            return self.point(writer, frame, reduced);
        };
        let (mut inner, mut is_inside) = (frame.clone(), writer.constant(BOOL.times(1), 1));
        for dim in (0..nest.dims.len()).filter(|&dim| nest.dims[dim] != self.schedule.nest.dims[dim]) {
            let last = nest.dims[dim].extent - if dim == lanes.dim { lanes.count } else { 1 };
            let position = writer.add(frame.vars[dim].expect("a parallel dim"), -(corner[dim] as i64));
            let is_within = writer.icmp(IntTest::Ule, position, last as i64);
            is_inside = writer.and(is_inside, is_within);
            // The loads that do not change along the vectors are hoisted out of the branch, so they must be valid anywhere.
            let is_hoisted = dim != lanes.dim;
            inner.vars[dim] = Some(if is_hoisted {
                writer.intrinsic_with(Intrinsic::UMin, position, last as i64)
            } else {
                position
            });
        }
        let loops = Loops { evaluator: Evaluator { nest, pointers, table: None }, ..*self };
        writer.either(
            is_inside,
            |writer| {
                inner.vars[lanes.dim] = inner.vars[lanes.dim].map(|position| writer.anchored(position));
                loops.point(writer, &inner, reduced);
            },
            |writer| {
                // What only the border needs should not be computed for every row.
                let vars = frame.vars.iter().map(|var| var.map(|var| writer.anchored(var))).collect();
                self.point(writer, &Frame { vars, ..frame.clone() }, reduced);
            },
        );
        Vec::new()
    }

    /// Emits scalar loops over `dims`.
    fn nested(
        &self,
        writer: &mut Writer,
        frame: &Frame,
        dims: &[usize],
        state: &[Reg],
        step: LoopBody,
    ) -> Vec<Reg> {
        let Some((&dim, inner)) = dims.split_first() else { return step(writer, frame, state) };
        let Dim { size, role, .. } = &self.schedule.nest.dims[dim];
        let range = (writer.int(0), self.size(writer, size), 1);
        let all = |writer: &mut Writer| {
            self.count(
                writer,
                frame,
                (dim, &self.summed_blocks[dim]),
                range,
                state,
                &|writer, frame, state| self.nested(writer, frame, inner, state, step),
            )
        };
        // A kernel does not run at all if any other kind of dim is empty.
        if *role != Role::Reduced || size.is_at_least(1) {
            return all(writer);
        }
        let has_points = writer.icmp(IntTest::Sgt, range.1, 0);
        writer.when(has_points, state, all)
    }

    /// Emits the loop over one dim, cut into nested `blocks` of these lengths. Each block is summed separately.
    fn count(
        &self,
        writer: &mut Writer,
        frame: &Frame,
        (dim, blocks): (usize, &[usize]),
        (start, end, stride): (Reg, Reg, usize),
        state: &[Reg],
        step: LoopBody,
    ) -> Vec<Reg> {
        let Some((&length, inner)) = blocks.split_first() else {
            return writer.count((start, end, stride), state, |writer, counter, state| {
                step(writer, &frame.at(dim, counter), state)
            });
        };
        writer.count((start, end, length), state, |writer, first, totals| {
            let limit = writer.add(first, length as i64);
            let limit = writer.intrinsic(Intrinsic::SMin, [limit, end]);
            self.summed_apart(writer, frame, totals, &|writer, frame, zeros| {
                self.count(writer, frame, (dim, inner), (first, limit, stride), zeros, step)
            })
        })
    }

    /// Reduces `part` starting from the identities, and returns the result combined with `totals`.
    fn summed_apart(&self, writer: &mut Writer, frame: &Frame, totals: &[Reg], part: LoopBody) -> Vec<Reg> {
        let earlier = self.is_scan().then(|| self.with_earlier(writer, frame, totals));
        let zeros = self.identities(writer, frame, totals[0].ty.lanes);
        let sums = part(writer, &Frame { earlier, ..frame.clone() }, &zeros);
        self.evaluator.combine(writer, frame, totals, &sums)
    }

    /// Returns a scan's totals since its start, given its `totals` within the current block.
    fn with_earlier(&self, writer: &mut Writer, frame: &Frame, totals: &[Reg]) -> Vec<Reg> {
        let earlier = frame.earlier.as_ref();
        earlier
            .map_or_else(|| totals.to_vec(), |earlier| self.evaluator.combine(writer, frame, earlier, totals))
    }

    fn is_scan(&self) -> bool {
        self.schedule.nest.dims_with(Role::Scanned).next().is_some()
    }

    /// Emits the vector loop over one piece of the swept dim, then the leftover lanes under a mask.
    fn sweep(&self, writer: &mut Writer, frame: &Frame, state: &[Reg], step: LoopBody) -> Vec<Reg> {
        let Sweep { dim, lanes, piece: length, .. } = self.schedule.sweep.expect("a swept dim");
        let Dim { extent, ref size, .. } = self.schedule.nest.dims[dim];
        if size.varies() {
            return self.varying_sweep(writer, frame, state, step);
        }
        let (whole, left_over) = (extent / lanes * lanes, extent % lanes);
        let in_lanes = |frame, mask: Option<Reg>| {
            let inside = Some(if mask.is_some() { left_over } else { lanes });
            Frame {
                lanes: Some(Lanes {
                    dim,
                    count: lanes,
                    inside,
                    mask,
                    masks_stores: self.schedule.masks_stores,
                }),
                ..frame
            }
        };
        let vector: LoopBody = &|writer, frame, state| step(writer, &in_lanes(frame.clone(), None), state);
        let vectors = |writer: &mut Writer, start, end, state: &[Reg]| {
            self.count(writer, frame, (dim, &self.summed_blocks[dim]), (start, end, lanes), state, vector)
        };
        let tail = |writer: &mut Writer, state: &[Reg]| {
            let mask = writer.table(BOOL.times(lanes), |lane| (lane < left_over).into());
            let start = writer.int(whole as i64);
            step(writer, &in_lanes(frame.at(dim, start), Some(mask)), state)
        };
        if self.schedule.overlaps_last_vector() {
            let range = (writer.int(0), writer.int(extent as i64), lanes);
            return writer.count(range, state, |writer, start, state| {
                let start = writer.intrinsic_with(Intrinsic::SMin, start, (extent - lanes) as i64);
                vector(writer, &frame.at(dim, start), state)
            });
        }
        let limit = writer.int(whole as i64);
        let Some(length) = length else {
            let start = writer.int(0);
            let state = if whole > 0 { vectors(writer, start, limit, state) } else { state.to_vec() };
            return if left_over > 0 { tail(writer, &state) } else { state };
        };
        let start = writer.mul(frame.piece, length as i64);
        let end = writer.add(start, length as i64);
        let end = writer.intrinsic(Intrinsic::SMin, [end, limit]);
        let has_vectors = writer.icmp(IntTest::Slt, start, end);
        writer.when(has_vectors, &[], |writer| vectors(writer, start, end, &[]));
        if left_over > 0 {
            let is_last = writer.icmp(IntTest::Eq, frame.piece, extent.div_ceil(length) as i64 - 1);
            writer.when(is_last, &[], |writer| tail(writer, &[]));
        }
        Vec::new()
    }

    /// Like [`Self::sweep`], for a dim whose size varies. The leftover lanes have a mask that is computed, and go a register at a
    /// time unless they carry a state.
    fn varying_sweep(&self, writer: &mut Writer, frame: &Frame, state: &[Reg], step: LoopBody) -> Vec<Reg> {
        let Sweep { dim, lanes, register_lanes, piece, .. } = self.schedule.sweep.expect("a swept dim");
        let size = &self.schedule.nest.dims[dim].size;
        let (mut start, mut end) = (writer.int(0), self.size(writer, size));
        if let Some(length) = piece {
            start = writer.mul(frame.piece, length as i64);
            let limit = writer.add(start, length as i64);
            end = writer.intrinsic(Intrinsic::SMin, [limit, end]);
        }
        let length = writer.sub(end, start);
        let whole = writer.and(length, -(lanes as i64));
        let middle = writer.add(start, whole);
        let in_lanes = |frame: &Frame, count: usize, mask: Option<Reg>| {
            let inside = mask.is_none().then_some(count);
            Frame { lanes: Some(Lanes { dim, count, inside, mask, masks_stores: true }), ..frame.clone() }
        };

        let has_vectors = writer.icmp(IntTest::Slt, start, middle);
        let state = writer.when(has_vectors, state, |writer| {
            let vector: LoopBody = &|writer, frame, state| step(writer, &in_lanes(frame, lanes, None), state);
            self.count(writer, frame, (dim, &self.summed_blocks[dim]), (start, middle, lanes), state, vector)
        });
        if size.is_multiple_of(lanes) && piece.is_none_or(|length| length.is_multiple_of(lanes)) {
            return state;
        }
        let (has_rest, count) =
            (writer.icmp(IntTest::Slt, middle, end), if state.is_empty() { register_lanes } else { lanes });
        writer.when(has_rest, &state, |writer| {
            writer.count((middle, end, count), &state, |writer, first, state| {
                let (left, numbers) =
                    (writer.sub(end, first), writer.table(I32.times(count), |lane| lane as i64));
                let left = writer.resize(left, I32, true);
                let mask = writer.icmp(IntTest::Slt, numbers, left);
                step(writer, &in_lanes(&frame.at(dim, first), count, Some(mask)), state)
            })
        })
    }

    fn inits(&self, writer: &mut Writer, frame: &Frame) -> Vec<Reg> {
        let inits =
            self.evaluator.values(writer, frame, self.evaluator.nest.accumulators.iter().map(|a| a.init));
        inits.into_iter().map(|init| writer.splat(init, frame.lane_count())).collect()
    }

    fn identities(&self, writer: &mut Writer, frame: &Frame, lanes: usize) -> Vec<Reg> {
        let identities =
            self.evaluator.nest.accumulators.iter().filter_map(|accumulator| accumulator.identity);
        let identities = self.evaluator.values(writer, frame, identities);
        identities.into_iter().map(|identity| writer.splat(identity, lanes)).collect()
    }

    /// Reduces or scans in order, inside the loops that `loops` opens, and stores the results.
    fn reduce(
        &self,
        writer: &mut Writer,
        frame: &Frame,
        start: &[Reg],
        loops: impl FnOnce(&mut Writer, LoopBody) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let is_scan = self.is_scan();
        let state = match start {
            [] => Vec::new(),
            _ => loops(writer, &|writer, frame, state| {
                let state = self.evaluator.advance(writer, frame, state);
                if is_scan {
                    let totals = self.with_earlier(writer, frame, &state);
                    self.evaluator.store(writer, frame, &totals);
                }
                state
            }),
        };
        if !is_scan {
            self.evaluator.store(writer, frame, &state);
        }
        Vec::new()
    }

    /// Reduces `band` steps of the last reduced dim at a time, and keeps the partial results in the output between
    /// bands. `progress` is zero only in the first iteration of the enclosing reduced dims.
    fn bands(
        &self,
        writer: &mut Writer,
        frame: &Frame,
        progress: Reg,
        outer: &[usize],
        reduced: usize,
        band: usize,
    ) -> Vec<Reg> {
        let (zero, depth) = (writer.int(0), self.size(writer, &self.schedule.nest.dims[reduced].size));
        writer.count((zero, depth, band), &[], |writer, top, _| {
            let bottom = writer.add(top, band as i64);
            let bottom = writer.intrinsic(Intrinsic::SMin, [bottom, depth]);
            let point: LoopBody = &|writer, frame, _| {
                let progress = writer.or(progress, top);
                let (inits, is_under_way) =
                    (self.inits(writer, frame), writer.icmp(IntTest::Ne, progress, 0));
                let previous = writer.add(top, -1);
                let start = writer.when(is_under_way, &inits, |writer| {
                    self.evaluator.reload(writer, &frame.at(reduced, previous))
                });
                self.prefetch_outer(writer, frame, reduced);
                self.reduce(writer, frame, &start, |writer, step| {
                    let frame = Frame { ahead: Some((reduced, band as i64)), ..frame.clone() };
                    let rows: LoopBody = &|writer, frame, state| {
                        self.count(writer, frame, (reduced, &[]), (top, bottom, 1), state, step)
                    };
                    match self.schedule.sums_each_band() {
                        true => self.summed_apart(writer, &frame, &start, rows),
                        false => rows(writer, &frame, &start),
                    }
                })
            };
            self.sweep(writer, frame, &[], &|writer, frame, _| self.nested(writer, frame, outer, &[], point))
        })
    }

    /// Prefetches what the next iteration of the enclosing reduced dim reads, from the arrays whose index does not
    /// change along `reduced`.
    fn prefetch_outer(&self, writer: &mut Writer, frame: &Frame, reduced: usize) {
        let nest = &self.schedule.nest;
        let is_other_variable = |id| matches!(nest.graph[id].expr, Expr::Var { dim, .. } if dim != reduced);
        let stays = |id: &_| match &nest.graph[*id].expr {
            Expr::Load { index, .. } => index.terms.iter().all(|term| is_other_variable(term.0)),
            _ => false,
        };
        if nest.dims[reduced - 1].role == Role::Reduced {
            let frame = Frame { ahead: Some((reduced - 1, 1)), ..frame.clone() };
            self.evaluator.values(writer, &frame, nest.live().into_iter().filter(stays));
        }
    }

    /// Emits a reduction along the vector dim: each lane reduces its share, and then the lanes are combined in a tree.
    fn reduce_lanes(&self, writer: &mut Writer, frame: &Frame, reduced: &[usize], lanes: usize) -> Vec<Reg> {
        let identities = self.identities(writer, frame, lanes);
        let step: LoopBody = &|writer, frame, state| {
            let next = self.evaluator.advance(writer, frame, state);
            let Some(mask) = frame.mask() else { return next };
            next.into_iter().zip(state).map(|(next, &old)| writer.select(mask, next, old)).collect()
        };
        let mut state = self.nested(writer, frame, reduced, &identities, &|writer, frame, state| {
            self.sweep(writer, frame, state, step)
        });
        while state[0].ty.lanes > 1 {
            let half = state[0].ty.lanes / 2;
            let [low, high] = [0..half, half..2 * half]
                .map(|lanes| state.iter().map(|&x| writer.shuffle(x, x, lanes.clone())).collect::<Vec<_>>());
            state = self.evaluator.combine(writer, frame, &low, &high);
        }
        let inits = self.inits(writer, frame);
        let results = self.evaluator.combine(writer, frame, &inits, &state);
        self.evaluator.store(writer, frame, &results);
        Vec::new()
    }

    /// Emits a scan along the vector dim: a prefix scan within each vector, by doubling, on top of the running total.
    fn scan_lanes(&self, writer: &mut Writer, frame: &Frame, lanes: usize) -> Vec<Reg> {
        let identities = self.identities(writer, frame, lanes);
        let inits: Vec<Reg> =
            self.inits(writer, frame).into_iter().map(|init| writer.splat(init, lanes)).collect();
        self.sweep(writer, frame, &inits, &|writer, frame, totals| {
            let mut prefixes: Vec<Reg> =
                self.evaluator.elements(writer, frame).into_iter().map(|x| writer.splat(x, lanes)).collect();
            for distance in (0..lanes.ilog2()).map(|step| 1 << step) {
                let shift = |(&identity, &x): (&Reg, &Reg)| {
                    writer.shuffle(identity, x, lanes - distance..2 * lanes - distance)
                };
                let earlier: Vec<Reg> = identities.iter().zip(&prefixes).map(shift).collect();
                prefixes = self.evaluator.combine(writer, frame, &earlier, &prefixes);
            }
            let before = self.with_earlier(writer, frame, totals);
            let results = self.evaluator.combine(writer, frame, &before, &prefixes);
            self.evaluator.store(writer, frame, &results);
            let last: Vec<Reg> =
                prefixes.iter().map(|&x| writer.shuffle(x, x, (0..lanes).map(|_| lanes - 1))).collect();
            self.evaluator.combine(writer, frame, totals, &last)
        });
        Vec::new()
    }
}
