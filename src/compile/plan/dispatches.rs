//! The dispatches that compute one stored instruction: its nest, as a built-in routine or as generated code.

use super::Kernel;
use super::classify::Class;
use super::fusion::Fusion;
use super::methods::use_of;
use super::steps::BodyPlanner;
use crate::common::*;
use crate::compile::nest::{Expr, Layout, Nest, NestBuilder, Schedule, WIDEST_SHUFFLED_STRIDE};
use crate::compile::routines::{self, Contraction, Product, has_only_views};
use crate::explain;
use crate::ir::*;
use crate::machine::winograd_points;
use crate::passes::WinogradComposite as _;
use tracelo_runtime::execute::routines::{Rank, Transform, Winograd, WinogradSide, WinogradTransform};
use tracelo_runtime::execute::{BufferId, Dispatch, Group, Origin, Step, Use, Work};

impl BodyPlanner<'_> {
    pub(super) fn dispatches(&mut self, inst: &Inst, class: Class, outputs: &[BufferId]) -> Result<()> {
        let (result, out) = (inst.results[0], outputs[0]);
        let is_in_parts = || Fusion::is_in_parts(self.body, inst, &self.plan.target.machine);
        match (class, &inst.op) {
            (Class::Rank, _) => self.rank(inst, outputs),
            (Class::Fft, Op::Fft { kind, lengths }) => self.fft(inst, *kind, lengths, out)?,
            (Class::Winograd, _) => self.winograd(inst, out),
            (Class::Product, _) => self.product(inst, out),
            (Class::SmallProduct, _) => {
                explain::declined(
                    &inst.location,
                    "the product is generated code: it is too thin or small for the matrix routine, or of another type",
                );
                self.generate(inst, |builder| builder.contraction(result, out));
            }
            (Class::Reduction, _) => {
                let is_read = self.fusion.is_read(result);
                self.generate(inst, |builder| builder.reduction(result, outputs, is_read));
            }
            (Class::Update, Op::Scatter { .. }) => {
                self.generate(inst, |builder| builder.scatter(result, outputs))
            }
            (Class::Update, _) => self.generate(inst, |builder| builder.update(result, out)),
            (_, &Op::Concatenate { dimension }) if is_in_parts() => {
                let mut padding = vec![Padding::default(); self.body.shape(result).len()];
                for &part in &inst.operands {
                    self.generate(inst, |builder| builder.place(part, result, &padding, out));
                    padding[dimension].low += self.body.shape(part)[dimension] as i64;
                }
            }
            (_, Op::Pad(padding)) if is_in_parts() => {
                self.generate(inst, |builder| builder.fill(inst.operands[1], result, out));
                let last = padding.len() - 1;
                let (columns, holes) = (self.body.shape(inst.operands[0])[last], padding[last].interior);
                if columns > 1 && holes < WIDEST_SHUFFLED_STRIDE as usize {
                    self.generate(inst, |builder| builder.spread(result, 0..columns - 1, holes, out));
                    self.generate(inst, |builder| builder.spread(result, columns - 1..columns, 0, out));
                } else {
                    self.generate(inst, |builder| builder.place(inst.operands[0], result, padding, out));
                }
            }
            _ => self.generate(inst, |builder| builder.map(result, out)),
        }
        Ok(())
    }

    fn nest(&self, inst: &Inst, build: impl FnOnce(&mut NestBuilder)) -> Option<(Nest, Origin)> {
        let stored = |value: Value| self.buffers[value.index()].as_ref().map(|leaves| leaves[0]);
        let mut builder = NestBuilder::new(self.body, &self.layouts, &stored);
        build(&mut builder);
        let (nest, fused) = builder.finish();
        let nest = (nest.points() > 0).then(|| nest.normalized())?;
        let is_arithmetic =
            |&id: &_| matches!(nest.graph[id].expr, Expr::Unary(..) | Expr::Binary(..) | Expr::Fma(..));
        let ops = fused.iter().map(|&position| &self.body.insts[position].op);
        let origin = Origin {
            ops: ops.filter(|op| !matches!(op, Op::Constant(_))).map(|op| op.name().into()).collect(),
            result: Some(self.body.tensor(inst.results[0]).clone()),
            location: inst.location.clone(),
            flops: nest.points().saturating_mul(nest.live().iter().filter(|id| is_arithmetic(id)).count()),
            bytes: nest.traffic(),
        };
        Some((nest, origin))
    }

    pub(super) fn generate(&mut self, inst: &Inst, build: impl FnOnce(&mut NestBuilder)) {
        if let Some((nest, origin)) = self.nest(inst, build) {
            self.run_nest(inst.results[0], nest, origin);
        }
    }

    pub(super) fn run_nest(&mut self, result: Value, nest: Nest, origin: Origin) {
        if let Some((transpose, nest)) = routines::transpose(&nest, &self.plan.target) {
            let row_dims: Vec<usize> = (0..transpose.rows.len()).collect();
            let (uses, rows) = (uses(&nest, &row_dims), nest.extent(row_dims));
            let work = Work::Transpose(transpose.into());
            return self.push(
                work,
                uses,
                [rows, self.plan.target.machine.transposed_rows],
                nest.points(),
                origin,
            );
        }
        let natural_row = match self.layouts.of(result) {
            Layout::ROW_MAJOR => self.body.shape(result).iter().copied().rfind(|&it| it > 1).unwrap_or(1),
            layout => layout.long,
        };
        let (target, rereads) = (&self.plan.target, self.fusion.rereads(self.body, result));
        let schedule = Schedule::new(nest.clone(), target, natural_row, rereads);
        match schedule.run_length(target.machine.partial_points).or_else(|| schedule.accurate_run_length()) {
            Some(run) => self.in_two_passes(&nest, run, natural_row, origin),
            None => self.push_kernel(schedule, origin),
        }
    }

    /// Reduces runs of the elements, and then the results of the runs. Either pass is split again if it is too deep to be accurate.
    fn in_two_passes(&mut self, nest: &Nest, run: usize, natural_row: usize, origin: Origin) {
        let (first, second) = nest.in_two_passes(run, |bytes| self.plan.temporary(bytes));
        let ops = origin.ops.last().into_iter().cloned().collect();
        let rest = Origin { ops, flops: second.points(), bytes: second.traffic(), ..origin.clone() };
        for (nest, origin) in [(first, origin), (second, rest)] {
            let schedule = Schedule::new(nest.clone(), &self.plan.target, natural_row, 1);
            match schedule.accurate_run_length() {
                Some(run) => self.in_two_passes(&nest, run, natural_row, origin),
                None => self.push_kernel(schedule, origin),
            }
        }
    }

    fn push_kernel(&mut self, mut schedule: Schedule, origin: Origin) {
        let mut uses = uses(&schedule.nest, &(0..schedule.row_dims).collect_vec());
        for (operand, used) in uses.iter_mut().enumerate() {
            used.overwritable = !used.written && schedule.nest.can_overwrite(operand);
            used.shift = schedule.nest.rebase(operand);
        }
        let (work, rows, cost) = (Work::Generated(self.plan.kernels.len()), schedule.rows(), schedule.cost);
        self.plan.kernels.push(Kernel::Nest(schedule));
        self.push(work, uses, [rows, 1], cost, origin);
    }

    fn product(&mut self, inst: &Inst, out: BufferId) {
        let (body, result) = (self.body, inst.result());
        let build = |block: &Self| {
            block.nest(inst, |builder| builder.contraction(result, out)).expect("a product is not empty")
        };
        let (mut nest, mut origin) = build(self);
        // A reshape of a transposition need not be a strided view. Then the operands are stored after all.
        let is_absorbed = self.fusion.is_absorbed(inst.operands[0]);
        let product = body.definition(inst.operands[0]).filter(|_| is_absorbed).unwrap_or(inst);
        // A long axis that was put innermost is there for generated code.
        let is_laid_out = |value: Value| !self.layouts.of(value).is_row_major();
        if product.values().any(is_laid_out) {
            return self.run_nest(result, nest, origin);
        }
        let target = &self.plan.target;
        let is_matched =
            |it: Contraction| it.depthwise(target).is_some() || Product::of(it, &target.machine).is_some();
        if !Contraction::of(&nest).map_or_else(|| has_only_views(&nest), is_matched) {
            for &operand in product.operands.iter() {
                if let (None, Some(view)) = (&self.buffers[operand.index()], body.definition(operand)) {
                    let buffer = self.plan.temporary(body.tensor(operand).bytes());
                    self.generate(view, |builder| builder.map(operand, buffer));
                    self.buffers[operand.index()] = Some([buffer].into());
                }
            }
            (nest, origin) = build(self);
        }
        let (target, Some(contraction)) = (&self.plan.target, Contraction::of(&nest)) else {
            return self.run_nest(result, nest, origin);
        };
        let cost = contraction.cycles(target) + nest.traffic() / target.machine.routine_bytes_per_cycle;
        let (row_dims, rows, grain, work) = if let Some((depthwise, row_dims)) = contraction.depthwise(target)
        {
            (row_dims, depthwise.rows(), 1, Work::Depthwise(depthwise.into()))
        } else if let Some(product) = Product::of(contraction, &target.machine) {
            let (gemm, grain) = product.blocked(target);
            (product.row_dims(&gemm), gemm.rows(), grain, Work::Gemm(gemm.into()))
        } else {
            return self.run_nest(result, nest, origin);
        };
        let routine = if matches!(work, Work::Gemm(_)) { "matrix" } else { "depthwise" };
        explain::applied(&inst.location, format_args!("gave {} to the {routine} routine", product.op.name()));
        self.push(work, uses(&nest, &row_dims), [rows, grain], cost, origin);
    }

    fn winograd(&mut self, inst: &Inst, out: BufferId) {
        let transform = WinogradTransform::of(self.body, inst).expect("it has been classified");
        let (points, [batch, height, ..], input) =
            (winograd_points(&transform), transform.image, self.leaves(inst.inputs())[0]);
        let (rows, has_whole_tiles) = (points.shape[1], height.is_multiple_of(transform.tile as usize));
        let localities = match transform.side {
            WinogradSide::Input => [batch, 1],
            WinogradSide::Output => [1, if has_whole_tiles { batch * transform.tiles[0] } else { batch }],
        };
        let uses = vec![use_of(input, false, localities[0]), use_of(out, true, localities[1])];
        let origin = self.routine_origin(inst, "stablehlo.convolution", inst.result(), &uses);
        let work = Work::Winograd(Winograd { isa: self.plan.target.isa, transform }.into());
        self.push(work, uses, [rows, 1], points.len() / 2, origin);
    }

    /// `expand-ops` leaves only the positions of a `top_k` in use.
    fn rank(&mut self, inst: &Inst, outputs: &[BufferId]) {
        let (keys, positions) = (self.body.tensor(inst.operands[0]), self.body.tensor(inst.results[1]));
        let (length, kept) = (keys.shape[keys.rank() - 1], positions.shape[keys.rank() - 1]);
        let rank = Rank { is_wide: keys.dtype == DType::U64, length, kept };
        let (input, rows) = (self.leaves(inst.inputs())[0], positions.len() / kept);
        let uses = vec![use_of(input, false, rows), use_of(outputs[1], true, rows)];
        let origin = self.routine_origin(inst, inst.op.name(), inst.results[1], &uses);
        self.push(Work::Rank(rank), uses, [rows, 1], 2 * keys.len() + 20 * positions.len(), origin);
    }

    /// Transforms one axis at a time. The real axis comes first going forwards, and last going back.
    fn fft(&mut self, inst: &Inst, kind: FftKind, lengths: &[usize], out: BufferId) -> Result<()> {
        let is_inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
        let spectrum = self.body.tensor(if is_inverse { inst.operands[0] } else { inst.result() });
        let mut axes = (spectrum.rank() - lengths.len()..).zip(lengths).collect_vec();
        if !is_inverse {
            axes.reverse();
        }
        let mut from = self.leaves(inst.inputs())[0];
        for (step, (axis, &length)) in axes.into_iter().enumerate() {
            let is_real = matches!(kind, FftKind::Rfft | FftKind::Irfft) && axis + 1 == spectrum.rank();
            let around = [&spectrum.shape[..axis], &spectrum.shape[axis + 1..]].map(|it| it.iter().product());
            let transform = Transform { length, is_inverse, is_real };
            let fft = routines::plan_fft(&self.plan.target, spectrum.dtype.real(), transform, around)?;
            let to = if step + 1 == lengths.len() { out } else { self.plan.temporary(spectrum.bytes()) };
            let locality = routines::fft_locality(&fft);
            // A tile is read whole before any of it is written.
            let overwritable = !is_real && fft.layout.scratch.is_none();
            let uses =
                vec![Use { overwritable, ..use_of(from, false, locality) }, use_of(to, true, locality)];
            let origin = self.routine_origin(inst, inst.op.name(), inst.result(), &uses);
            let (rows, cost) = (fft.rows(), spectrum.len() * (2 + length.ilog2() as usize / 2));
            self.push(Work::Fft(fft), uses, [rows, 1], cost, origin);
            from = to;
        }
        Ok(())
    }

    /// Describes the call of a routine that reads or writes each of its buffers once.
    pub(super) fn routine_origin(
        &self,
        inst: &Inst,
        name: &'static str,
        result: Value,
        uses: &[Use],
    ) -> Origin {
        let bytes = uses.iter().map(|used| self.plan.bytes(used.buffer)).sum();
        let result = Some(self.body.tensor(result).clone());
        Origin { ops: vec![name.into()], result, location: inst.location.clone(), flops: 0, bytes }
    }

    /// Adds a dispatch, as a group of its own. `shape` is its rows, and their grain.
    pub(super) fn push(
        &mut self,
        work: Work,
        uses: Vec<Use>,
        shape: [usize; 2],
        cost: usize,
        origin: Origin,
    ) {
        let [rows, grain] = shape;
        let dispatches = vec![Dispatch { work, uses, rows, grain, cost, workspace: 0, origin }];
        self.steps.push(Step::Group(Group { dispatches, rows, block: rows, threads: 1, scratch: None }));
    }
}

fn uses(nest: &Nest, row_dims: &[usize]) -> Vec<Use> {
    let operands = nest.operands.iter().enumerate();
    operands.map(|(position, it)| use_of(it.buffer, it.written, nest.locality(position, row_dims))).collect()
}
