//! The dispatches that compute one stored instruction: its nest, as a built-in routine or as generated code.

use super::Kernel;
use super::classify::Class;
use super::methods::use_of;
use super::open::open;
use super::steps::BodyPlanner;
use crate::common::*;
use crate::compile::nest::{Expr, Layout, Nest, NestBuilder, Role, Schedule, WIDEST_SHUFFLED_STRIDE};
use crate::compile::routines::{self, Contraction, Product, has_only_views};
use crate::explain;
use crate::ir::*;
use crate::machine::winograd_points;
use crate::passes::WinogradComposite as _;
use tracelo_runtime::execute::routines::{Rank, Transform, Winograd, WinogradSide, WinogradTransform};
use tracelo_runtime::execute::{
    BufferId, Dispatch, Group, OpenDispatch, OpenRoutine, Origin, Step, Use, Work,
};

/// A value counts as a statistic of rows if a reduction is at most this many ops before it.
const LONGEST_WAY_FROM_A_REDUCTION: usize = 8;
/// A kernel's cycles for each point are counted in units of one over this.
const CYCLE_FRACTIONS: i64 = 256;

/// How a dispatch's work is cut, and how long it takes.
pub(super) struct Cut {
    pub rows: Size,
    pub grain: usize,
    pub cost: Size,
    /// The locality of each use.
    pub localities: Vec<Size>,
}

impl BodyPlanner<'_> {
    pub(super) fn dispatches(&mut self, inst: &Inst, class: Class, outputs: &[BufferId]) -> Result<()> {
        let (result, out) = (inst.results[0], outputs[0]);
        let is_in_parts = self.fusion.is_in_parts(self.body, inst);
        match (class, &inst.op) {
            (Class::Rank, _) => self.rank(inst, outputs),
            (Class::Fft, Op::Fft { kind, lengths }) => self.fft(inst, *kind, lengths, out)?,
            (Class::Winograd, _) => self.winograd(inst, out),
            (Class::QuantizedProduct, _) => self.quantized_product(inst, out),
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
            (_, &Op::Concatenate { dimension }) if is_in_parts => {
                let mut padding = vec![Padding::default(); self.body.shape(result).len()];
                for &part in &inst.operands {
                    self.generate(inst, |builder| builder.place(part, result, &padding, out));
                    padding[dimension].low += self.body.shape(part)[dimension] as i64;
                }
            }
            (_, Op::Pad(padding)) if is_in_parts => {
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

    fn nest(
        &self,
        result: Value,
        location: &Location,
        build: impl FnOnce(&mut NestBuilder),
    ) -> Option<(Nest, Origin)> {
        let stored = |value: Value| self.buffers[value.index()].as_ref().map(|leaves| leaves[0]);
        let mut builder = NestBuilder::new(self.body, &self.layouts, &self.limits, &stored);
        build(&mut builder);
        let (nest, fused) = builder.finish();
        let nest = (nest.points() > 0).then(|| nest.normalized())?;
        let is_arithmetic =
            |&id: &_| matches!(nest.graph[id].expr, Expr::Unary(..) | Expr::Binary(..) | Expr::Fma(..));
        let ops = fused.iter().map(|&position| &self.body.insts[position].op);
        let origin = Origin {
            ops: ops.filter(|op| !matches!(op, Op::Constant(_))).map(|op| op.name().into()).collect(),
            result: Some(self.body.tensor(result).clone()),
            location: location.clone(),
            flops: nest.points().saturating_mul(nest.live().iter().filter(|id| is_arithmetic(id)).count()),
            bytes: nest.traffic(),
        };
        Some((nest, origin))
    }

    pub(super) fn generate(&mut self, inst: &Inst, build: impl FnOnce(&mut NestBuilder)) {
        self.generate_value(inst.results[0], &inst.location, build)
    }

    pub(super) fn generate_value(
        &mut self,
        result: Value,
        location: &Location,
        build: impl FnOnce(&mut NestBuilder),
    ) {
        if let Some((nest, origin)) = self.nest(result, location, build) {
            self.run_nest(result, nest, origin);
        }
    }

    pub(super) fn run_nest(&mut self, result: Value, nest: Nest, origin: Origin) {
        let stays_native =
            self.plan.is_in_tiny_loop && nest.points() <= self.plan.target.machine.branch_transposed_elements;
        if !stays_native && let Some((transpose, nest)) = routines::transpose(&nest, &self.plan.target) {
            let cut = cut(&nest, &(0..transpose.rows.len()).collect_vec(), nest.size(0..nest.dims.len()));
            let cut = Cut { grain: self.plan.target.machine.transposed_rows, ..cut };
            return self.push_routine(OpenRoutine::Transpose(transpose), &nest, cut, origin);
        }
        let natural_row = match self.layouts.of(result) {
            Layout::ROW_MAJOR => self.body.shape(result).iter().copied().rfind(|&it| it > 1).unwrap_or(1),
            layout => layout.long,
        };
        // A kernel whose rows vary in number gives up its vectors to match its readers' rows, which only pays for a statistic.
        let matches_rows = !nest.is_limited() || self.follows_reduction(result, LONGEST_WAY_FROM_A_REDUCTION);
        let (target, rereads) =
            (&self.plan.target, if matches_rows { self.fusion.rereads(self.body, result) } else { 1 });
        let schedule = Schedule::new(nest.clone(), target, natural_row, rereads);
        match schedule.run_length(target.machine.partial_points).or_else(|| schedule.accurate_run_length()) {
            Some(run) => self.in_two_passes(&nest, run, natural_row, origin),
            None => self.push_kernel(schedule, origin),
        }
    }

    fn follows_reduction(&self, value: Value, steps: usize) -> bool {
        self.body.definition(value).filter(|_| steps > 0).is_some_and(|inst| match &inst.op {
            Op::Reduce { .. } => true,
            op if op.is_elementwise()
                || matches!(
                    op,
                    Op::Reshape { .. } | Op::BroadcastInDim { .. } | Op::Bounded(Bounded::Shift { .. })
                ) && inst.operands.len() == 1 =>
            {
                let is_as_large = |it: &&Value| self.body.tensor(**it).len() == self.body.tensor(value).len();
                inst.operands.iter().filter(is_as_large).any(|&it| self.follows_reduction(it, steps - 1))
            }
            _ => false,
        })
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
        let (nest, row_dims) = (&schedule.nest, (0..schedule.row_dims).collect_vec());
        let cost = match nest.size(0..nest.dims.len()) {
            points if points.varies() => {
                let each = (schedule.cost as f64 / nest.points() as f64 * CYCLE_FRACTIONS as f64).ceil();
                (points * each as i64).div_floor(CYCLE_FRACTIONS)
            }
            _ => schedule.cost.into(),
        };
        let (mut uses, mut cut) = (uses(nest), cut(nest, &row_dims, cost));
        cut.rows = cut.rows * schedule.pieces();
        for (operand, used) in uses.iter_mut().enumerate() {
            used.overwritable = !used.written && schedule.nest.can_overwrite(operand);
            used.shift = schedule.nest.rebase(operand);
        }
        if schedule.nest.has_sizes() {
            uses.push(use_of(self.plan.table.expect("there are symbols"), false));
            cut.localities.push(1.into());
        }
        let work = Work::Generated(self.plan.kernels.len());
        self.plan.kernels.push(Kernel::Nest(schedule));
        self.push(work, uses, cut, origin);
    }

    fn product(&mut self, inst: &Inst, out: BufferId) {
        let (body, result) = (self.body, inst.result());
        let build = |block: &Self| {
            let nest = block.nest(result, &inst.location, |builder| builder.contraction(result, out));
            nest.expect("a product is not empty")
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
                    let buffer = self.fresh(&[operand])[0];
                    self.generate(view, |builder| builder.map(operand, buffer));
                    self.buffers[operand.index()] = Some([buffer].into());
                }
            }
            (nest, origin) = build(self);
        }
        let (target, Some(contraction)) = (&self.plan.target, Contraction::of(&nest)) else {
            return self.run_nest(result, nest, origin);
        };
        let operands = nest.operands.iter().map(|operand| &operand.size);
        let traffic = if nest.is_limited() {
            operands.fold(Size::ZERO, |sum, it| sum + it)
        } else {
            nest.traffic().into()
        };
        let cost =
            contraction.cycles(target) + traffic.div_floor(target.machine.routine_bytes_per_cycle as i64);
        let mut matrix_rows = Vec::new();
        let (name, routine, row_dims) = if let Some((loops, row_dims)) = contraction.depthwise(target) {
            ("depthwise", OpenRoutine::Depthwise(loops), row_dims)
        } else if let Some(product) = Product::of(contraction, &target.machine) {
            let [batch, row_dims] = product.row_dims();
            matrix_rows.extend(&row_dims[batch.len()..]);
            let batch_localities = localities(&nest, &batch).iter().map(Size::formula).collect();
            ("matrix", OpenRoutine::Gemm { product: product.loops(target), batch_localities }, row_dims)
        } else {
            return self.run_nest(result, nest, origin);
        };
        explain::applied(&inst.location, format_args!("gave {} to the {name} routine", product.op.name()));
        // The routines take no empty sum.
        let (has_terms, first) = (nest.size(nest.dims_with(Role::Reduced)).reaches(1), self.steps.len());
        if has_terms != 1 {
            self.generate(inst, |builder| builder.zeros(result, out));
            open(&mut self.steps[first..], &(-&has_terms + 1));
        }
        let is_needed = has_terms * self.unless_one_row(result, &nest, &matrix_rows, &origin);
        let cut = cut(&nest, &row_dims, cost);
        self.push_routine(routine, &nest, Cut { rows: cut.rows * is_needed, ..cut }, origin);
    }

    /// If a small product may have just one row, adds generated code for that case, which takes no time to start. Returns the
    /// size that is zero in that case, and otherwise one.
    fn unless_one_row(&mut self, result: Value, nest: &Nest, row_dims: &[usize], origin: &Origin) -> Size {
        let rows = nest.size(row_dims.iter().copied());
        let rest = nest.size((0..nest.dims.len()).filter(|dim| !row_dims.contains(dim)));
        if !rows.varies()
            || rows.range().0 != 1
            || rest.varies()
            || rest.most() > self.plan.target.machine.generated_row_points
        {
            return 1.into();
        }
        let first = self.steps.len();
        self.run_nest(result, nest.at_first_of(row_dims), origin.clone());
        open(&mut self.steps[first..], &(-rows.reaches(2) + 1));
        rows.reaches(2)
    }

    /// Adds the call of a routine that does a nest's work.
    fn push_routine(&mut self, routine: OpenRoutine, nest: &Nest, cut: Cut, origin: Origin) {
        self.push_open(routine, uses(nest), cut, origin, nest.has_sizes())
    }

    /// Adds the call of a routine. If nothing in it `varies`, it is fitted at once.
    pub(super) fn push_open(
        &mut self,
        routine: OpenRoutine,
        uses: Vec<Use>,
        cut: Cut,
        origin: Origin,
        varies: bool,
    ) {
        let routine = Arc::new(routine);
        self.push(Work::Open(routine.clone()), uses, cut, origin);
        let last = self.steps.len() - 1;
        if varies {
            open(&mut self.steps[last..], &1.into());
        } else if let Step::Group(group) = &mut self.steps[last] {
            let mut dispatch = group.dispatches.remove(0);
            routine.fit(&mut dispatch, &[], &self.plan.tuning);
            *group = Group::of(dispatch);
        }
    }

    fn winograd(&mut self, inst: &Inst, out: BufferId) {
        let transform = WinogradTransform::of(self.body, inst).expect("it has been classified");
        let (points, [batch, height, ..], input) =
            (winograd_points(&transform), transform.image, self.batches(inst, &[])[0]);
        let (rows, has_whole_tiles) = (points.shape[1], height.is_multiple_of(transform.tile as usize));
        let localities = match transform.side {
            WinogradSide::Input => [batch, 1],
            WinogradSide::Output => [1, if has_whole_tiles { batch * transform.tiles[0] } else { batch }],
        };
        let uses = vec![use_of(input, false), use_of(out, true)];
        let origin = self.routine_origin(inst, "stablehlo.convolution", inst.result(), &uses);
        let work = Work::Winograd(Winograd { isa: self.plan.target.isa, transform }.into());
        let localities = localities.map(Size::from).into();
        self.push(
            work,
            uses,
            Cut { rows: rows.into(), grain: 1, cost: (points.len() / 2).into(), localities },
            origin,
        );
    }

    /// `expand-ops` leaves only the positions of a `top_k` in use.
    fn rank(&mut self, inst: &Inst, outputs: &[BufferId]) {
        let (keys, positions) = (self.body.tensor(inst.operands[0]), self.body.tensor(inst.results[1]));
        let (length, kept) = (keys.shape[keys.rank() - 1], positions.shape[keys.rank() - 1]);
        let rank = Rank { is_wide: keys.dtype == DType::U64, length, kept };
        let batch = &self.limits.needed(self.body, inst.results[1])[..keys.rank() - 1];
        let (input, rows) = (self.batches(inst, batch)[0], batch.iter().product::<Size>());
        let uses = vec![use_of(input, false), use_of(outputs[1], true)];
        let origin = self.routine_origin(inst, inst.op.name(), inst.results[1], &uses);
        let cut =
            Cut { grain: 1, cost: &rows * (2 * length + 20 * kept), localities: vec![rows.clone(); 2], rows };
        self.push(Work::Rank(rank), uses, cut, origin);
    }

    /// Transforms one axis at a time. The real axis comes first going forwards, and last going back.
    fn fft(&mut self, inst: &Inst, kind: FftKind, lengths: &[usize], out: BufferId) -> Result<()> {
        let is_inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
        let spectrum = self.body.tensor(if is_inverse { inst.operands[0] } else { inst.result() });
        let mut axes = (spectrum.rank() - lengths.len()..).zip(lengths).collect_vec();
        if !is_inverse {
            axes.reverse();
        }
        let batch = &self.limits.needed(self.body, inst.result())[..spectrum.rank() - lengths.len()];
        let before = |axis: usize| {
            batch.iter().product::<Size>() * spectrum.shape[batch.len()..axis].iter().product::<usize>()
        };
        let (mut from, numbers) = (self.batches(inst, batch)[0], before(spectrum.rank()));
        for (step, (axis, &length)) in axes.into_iter().enumerate() {
            let is_real = matches!(kind, FftKind::Rfft | FftKind::Irfft) && axis + 1 == spectrum.rank();
            let (outer, inner) = (before(axis), spectrum.shape[axis + 1..].iter().product());
            let transform = Transform { length, is_inverse, is_real };
            let fft = routines::plan_fft(
                &self.plan.target,
                spectrum.dtype.real(),
                transform,
                [outer.most(), inner],
            )?;
            let to = if step + 1 == lengths.len() {
                out
            } else {
                self.plan.temporary(&numbers * spectrum.dtype.size())
            };
            // A tile is read whole before any of it is written.
            let overwritable = !is_real && fft.layout.scratch.is_none();
            let uses = vec![Use { overwritable, ..use_of(from, false) }, use_of(to, true)];
            let origin = self.routine_origin(inst, inst.op.name(), inst.result(), &uses);
            let ([rows, locality], cost) =
                (routines::fft_rows(&fft, &outer), &numbers * (2 + length.ilog2() as usize / 2));
            let work = match outer.varies() {
                true => Work::Open(OpenRoutine::Fft { fft, outer: outer.formula() }.into()),
                false => Work::Fft(fft),
            };
            self.push(work, uses, Cut { rows, grain: 1, cost, localities: vec![locality; 2] }, origin);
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

    /// Adds a dispatch, as a group of its own.
    pub(super) fn push(&mut self, work: Work, mut uses: Vec<Use>, cut: Cut, origin: Origin) {
        let Cut { rows, grain, cost, localities } = cut;
        uses.iter_mut().zip(&localities).for_each(|(used, locality)| used.locality = locality.most());
        let varies =
            rows.varies() || cost.varies() || uses.iter().any(|used| self.plan.size(used.buffer).varies());
        let open = varies.then(|| {
            let localities = localities.iter().map(Size::formula).collect();
            OpenDispatch { rows: rows.formula(), grain, cost: cost.formula(), localities }.into()
        });
        let (rows, cost) = (rows.most(), cost.most());
        self.steps.push(Step::Group(Group::of(Dispatch {
            work,
            uses,
            rows,
            grain,
            cost,
            workspace: 0,
            origin,
            open,
            source: None,
        })));
    }
}

fn uses(nest: &Nest) -> Vec<Use> {
    nest.operands.iter().map(|operand| use_of(operand.buffer, operand.written)).collect()
}

fn localities(nest: &Nest, row_dims: &[usize]) -> Vec<Size> {
    (0..nest.operands.len()).map(|operand| nest.locality(operand, row_dims)).collect()
}

/// Cuts a nest into the points of `row_dims`. It has no rows if it has nothing to write.
fn cut(nest: &Nest, row_dims: &[usize], cost: Size) -> Cut {
    let others =
        (0..nest.dims.len()).filter(|dim| !row_dims.contains(dim) && nest.dims[*dim].role != Role::Reduced);
    let rows = nest.size(row_dims.iter().copied())
        * others.map(|dim| nest.dims[dim].size.reaches(1)).product::<Size>();
    Cut { rows, grain: 1, cost, localities: localities(nest, row_dims) }
}
