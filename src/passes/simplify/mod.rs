//! The one optimizer: a builder that applies some [`Rule`]s to each op as it arrives. No rule changes a result, beyond
//! the order in which sums are taken and the sign of a zero sum.
//!
//! ```mlir
//! %0 = call @double(%x)           %0 = add %x, %x
//! %1 = add %x, %x           =>    return %0, %0
//! %2 = multiply %1, 1.0
//! %3 = negate %x
//! return %0, %2
//! ```

mod algebra;
mod layers;
mod loops;
mod sparse_sums;

use std::cell::RefCell;

use self::Rule::*;
use super::{QuantizedDot, WinogradComposite as _, symbol_dce};
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;
use tracelo_runtime::execute::routines::WinogradTransform;

/// Each rule that rewrites is a pass of its own too. Its comment shows IR before and after.
#[derive(Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub(crate) enum Rule {
    /// `%0 = call @double(%x)` becomes `%0 = add %x, %x`.
    Inline,
    /// `Inline` leaves the calls of a layer that a very large function repeats.
    KeepLayers,
    /// `%0 = sine %x; %1 = sine %x; add %0, %1` becomes `%0 = sine %x; add %0, %0`.
    Cse,
    /// `%0 = sine %x; return %x` becomes `return %x`.
    Dce,
    /// `add 1, 2` becomes `3`, `multiply %x, 1` becomes `%x`, and `reshape (reshape %x)` becomes `reshape %x`.
    Fold,
    /// `get_tuple_element (tuple %x, %y)[1]` becomes `%y`.
    ForwardTuples,
    /// `%c = constant 1; while { add %i, %c }` becomes `while { %c = constant 1; add %i, %c }`.
    SinkConstants,
    /// `add %x, (dynamic_update_slice 0, %u, %i)` becomes `dynamic_update_slice %x, (add (dynamic_slice %x, %i), %u), %i`.
    SparseSums,
    /// `while (%i, %same) { return %next, %same }` becomes `while (%i) { return %next }`.
    TrimLoops,
    /// `while (%i < 2) { %x = sine %x }` becomes `sine (sine %x)`.
    UnrollLoops,
    /// `while { %0 = dot_general %a, %b; add %x, %0 }` becomes `%0 = dot_general %a, %b; while { add %x, %0 }`.
    HoistInvariants,
}

pub(super) const ALL_RULES: &[Rule] = <Rule as strum::VariantArray>::VARIANTS;
/// These rules leave all arithmetic as the user wrote it.
pub(super) const FLATTENING: &[Rule] = &[Inline, Dce, ForwardTuples, SinkConstants, TrimLoops];

/// Calls multiply: a few nested functions can stand for more ops than memory holds.
const MOST_INLINED_OPS: usize = 20_000_000;

pub(super) fn run(program: &Program, rules: &[Rule], machine: &MachineModel) -> Result<Program> {
    let (mut program, mut sizes) = (program.clone(), BodyCache::default());
    let (context, inlines) =
        (Context { rules, machine, closed: RefCell::default() }, rules.contains(&Inline));
    for function in program.functions.iter_mut().filter(|function| function.public || !inlines) {
        if inlines {
            check_inlined_size(function, &mut sizes)?;
        }
        function.body = match inlines && rules.contains(&KeepLayers) {
            true => {
                context
                    .region(
                        &function.body,
                        &[],
                        &Body::default(),
                        layers::repeated(&function.body, &mut sizes, machine),
                    )
                    .body
            }
            false => context.closed(&function.body),
        };
    }
    // A private function that a custom call names is still there.
    for function in program.functions.iter_mut().filter(|function| !function.public && inlines) {
        function.body = context.closed.borrow().get(&function.body).unwrap_or(&function.body).clone();
    }
    if inlines || rules.contains(&Dce) { symbol_dce::run(&program) } else { Ok(program) }
}

pub(super) fn check_inlined_size(function: &Function, sizes: &mut BodyCache<usize>) -> Result<()> {
    let too_many = || unsupported!("with its calls inlined, the function has over {MOST_INLINED_OPS} ops");
    require!(inlined_size(&function.body, sizes) <= MOST_INLINED_OPS, too_many().at(&function.location));
    Ok(())
}

fn inlined_size(body: &Body, sizes: &mut BodyCache<usize>) -> usize {
    let mut size = body.insts.len();
    for inner in body.insts.iter().flat_map(|inst| &inst.regions).map(|region| &region.body) {
        let inner_size = sizes.get(inner).copied().unwrap_or_else(|| inlined_size(inner, sizes));
        sizes.insert(inner, inner_size);
        size = size.saturating_add(inner_size);
    }
    size
}

/// What the bodies of one program share.
struct Context<'a> {
    rules: &'a [Rule],
    machine: &'a MachineModel,
    /// What each body without captures has become, so that a callee stays one function.
    closed: RefCell<BodyCache<Arc<Body>>>,
}

impl Context<'_> {
    fn closed(&self, body: &Arc<Body>) -> Arc<Body> {
        let known = self.closed.borrow().get(body).cloned();
        let simplified =
            known.unwrap_or_else(|| self.region(body, &[], &Body::default(), BodyCache::default()).body);
        self.closed.borrow_mut().insert(body, simplified.clone());
        simplified
    }

    /// Simplifies the region of `body` that has these `captures` from `outer`. Its calls of the `layers` stay calls.
    fn region(&self, body: &Body, captures: &[Value], outer: &Body, layers: BodyCache<()>) -> Region {
        let mut inner =
            Simplifier { context: self, layers, out: Builder::default(), written: FxHashMap::default() };
        let mut arguments = inner.out.params(body.types(&body.params));
        for (argument, &capture) in arguments.iter_mut().rev().zip(captures.iter().rev()) {
            let is_sunk = |op: &&Op| match op {
                Op::Constant(literal) if literal.as_splat().is_some() => true,
                // Other constants take memory in each region, which only the chance of folding them pays for.
                op => matches!(op, Op::Constant(_) | Op::Iota { .. }) && inner.has(Fold),
            };
            let definition = outer.definition(capture).filter(|_| inner.has(SinkConstants));
            if let Some(op) = definition.map(|inst| &inst.op).filter(is_sunk) {
                inner.out.location = definition.map(|inst| inst.location.clone()).unwrap_or_default();
                *argument = inner.emit(op.clone(), &[]);
            }
        }
        inner.out.location = Location::Unknown;
        inner.out.reserve(body.insts.len());
        let results = inner.inline(body, &arguments);
        let (body, captures) = (inner.out.finish(&results), captures.to_vec());
        if self.rules.contains(&Dce) {
            Region::live(body, captures)
        } else {
            Region { body: body.into(), captures }
        }
    }
}

struct Simplifier<'a> {
    context: &'a Context<'a>,
    layers: BodyCache<()>,
    out: Builder,
    written: FxHashMap<Computation, Values>,
}

/// All that decides an instruction's results: its op, inputs, regions and annotations.
type Computation = (Op, Values, Vec<Structure>, Attributes, Option<Arc<[TensorSharding]>>);

impl Simplifier<'_> {
    fn has(&self, rule: Rule) -> bool {
        self.context.rules.contains(&rule)
    }

    /// Appends the instructions of `body`, applied to `arguments`.
    fn inline(&mut self, body: &Body, arguments: &[Value]) -> Values {
        let (live, mut rewriter, drops) = (body.live_values(), Rewriter::new(body, arguments), self.has(Dce));
        let call_site = self.out.location.clone();
        for old in body.insts.iter().filter(|inst| !drops || inst.is_needed(&live)) {
            // JAX gives the ops inside its library's functions no line, so they take that of their call.
            let location = old.location.inlined_at(&call_site);
            self.out.location = location.clone();
            let (operands, regions) = (rewriter.all(&old.operands), rewriter.regions(old));
            let types = || body.types(&old.results);
            let results = if let Some(op) = self.known_composite(body, old) {
                self.append(Inst { op, operands, regions: Vec::new(), location, ..old.clone() }, types())
            } else if self.has(Fold)
                && (WinogradTransform::of(body, old).is_some() || QuantizedDot::of(body, old).is_some())
            {
                self.append(Inst { operands, location, ..old.clone() }, types())
            } else if self.has(Inline)
                && matches!(old.op, Op::Call { .. } | Op::Composite(_))
                && !self.keeps(old, &operands)
            {
                explain::applied(&location, format_args!("inlined {}", old.op.name()));
                self.inline(&regions[0].body, &operands)
            } else if let Some(branch) = self.taken_branch(old, &operands) {
                let remark = format_args!("kept only branch {branch}, which is always taken");
                explain::applied(&location, remark);
                self.inline(&regions[branch].body, &regions[branch].captures)
            } else {
                let regions = regions.iter().map(|region| self.region(region)).collect();
                let inst = Inst { operands, regions, location, ..old.clone() };
                match inst.op {
                    Op::While => {
                        self.emit_loop(inst, old.results.iter().map(|it| live[it.index()]).collect())
                    }
                    _ => self.append(inst, types()),
                }
            };
            rewriter.bind(&old.results, &results);
        }
        rewriter.results()
    }

    fn region(&self, Region { body, captures }: &Region) -> Region {
        match captures[..] {
            [] => Region::closed(self.context.closed(body)),
            _ => self.context.region(body, captures, &self.out, BodyCache::default()),
        }
    }

    /// Returns the op that a composite stands for, which compiles better than its decomposition.
    fn known_composite(&self, body: &Body, inst: &Inst) -> Option<Op> {
        let Op::Composite(composite) = &inst.op else { return None };
        composite.as_op().filter(|op| self.has(Inline) && body.has_types_of(inst, op))
    }

    fn taken_branch(&self, inst: &Inst, operands: &[Value]) -> Option<usize> {
        let selector = || Some(self.out.splat(operands[0]).filter(|_| self.has(Fold))?.bits_at(0) as usize);
        match inst.op {
            Op::If => Some(1 - selector()?),
            Op::Case => Some(selector()?.min(inst.regions.len() - 1)),
            _ => None,
        }
    }

    /// Appends `inst`, whose inputs are new values, unless a rule or an earlier op gives its results.
    fn append(&mut self, inst: Inst, types: Vec<Type>) -> Values {
        if let ([ty], None) = (&types[..], &inst.shardings)
            && let Some(simpler) = self.apply_rules(&inst.op, &inst.operands, ty)
        {
            explain::applied(&inst.location, format_args!("simplified {}", inst.op.name()));
            return simpler.into();
        }
        let key = (self.has(Cse) && !inst.has_effects()).then(|| {
            let regions = inst.regions.iter().map(|region| Structure(region.body.clone())).collect();
            let (op, inputs) = (inst.op.clone(), inst.inputs().collect());
            (op, inputs, regions, inst.attributes.clone(), inst.shardings.clone())
        });
        if let Some(results) = key.as_ref().and_then(|key| self.written.get(key)) {
            if !inst.operands.is_empty() {
                explain::applied(&inst.location, format_args!("reused an earlier {}", inst.op.name()));
            }
            return results.clone();
        }
        self.out.location = inst.location;
        let results = self.out.append(inst.op, inst.operands, inst.regions, types);
        self.out.annotate(inst.attributes);
        self.out.shard(inst.shardings);
        self.written.extend(key.map(|key| (key, results.clone())));
        results
    }

    /// Emits an op that a rule has created, and applies the rules to it too.
    fn emit(&mut self, op: Op, operands: &[Value]) -> Value {
        let mut single = Builder::at(self.out.location.clone());
        let params = single.params(self.out.types(operands));
        let result = single.emit(op, &params);
        self.append(Inst { operands: operands.into(), ..single.insts[0].clone() }, single.types(&[result]))[0]
    }
}
