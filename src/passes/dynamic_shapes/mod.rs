//! Writes a function that was traced with symbolic [extents](Extent) as StableHLO with dynamic shapes, as `jax.export` does.
//!
//! The function first reads its symbols from the shapes of its inputs, and asserts their ranges and the trace's
//! [assumptions](Assumption). Each op that holds a symbolic extent then becomes the [form](forms) that takes it as an operand.
//!
//! ```mlir
//! %0 = stablehlo.iota : tensor<(n + 1)xi32>    =>    %n = stablehlo.get_dimension_size %x, dim = 0
//!                                                    %0 = stablehlo.dynamic_iota [%n + 1] : tensor<?xi32>
//! ```

mod calls;
mod forms;
mod symbols;

pub(crate) use calls::module_call;

use self::symbols::Symbols;
use super::simplify::check_inlined_size;
use crate::common::*;
use crate::ir::*;

/// Returns `@main` with dynamic shapes. It must have no `tracelo.*` op left but callbacks and extents.
pub(crate) fn lowered(program: &Program, assumptions: &[Assumption]) -> Result<Program> {
    let main = program.function("main")?;
    check_inlined_size(main, &mut BodyCache::default())?;
    let body = &main.body;
    let lower = || {
        let mut b = Builder::default();
        let params = b.params(open_types(body, &body.params));
        let mut symbols = Symbols::of_params(&mut b, body, &params);
        symbols.assert_shapes(&mut b, body, &params)?;
        assumptions.iter().for_each(|assumption| symbols.assert_assumption(&mut b, assumption));
        let results = Writer { b: &mut b, symbols }.inline(body, &params)?;
        Ok(remove_dead_code(b.finish(&results)))
    };
    let attributes = vec![("jax.uses_shape_polymorphism".into(), "true".into())];
    let body = lower().map_err(|error: Error| error.reworded(spelled))?;
    Ok(Program { attributes, ..Program::with_main(body) })
}

/// Returns the bound of each symbol of the body's parameters, or `None` for one that has none.
pub(crate) fn bounds(body: &Body) -> Vec<(String, Option<usize>)> {
    symbols::named_by(body)
        .into_iter()
        .map(|symbol| (symbol.to_string(), Extent::of(symbol).bound()))
        .collect()
}

fn open_types(body: &Body, values: &[Value]) -> Vec<Type> {
    let open = |ty: OpenType| {
        let shape = ty.shape.iter().map(|extent| extent.filter(|&it| !is_symbolic(&[it]))).collect();
        OpenType { shape, ..ty }
    };
    values.iter().map(|&value| body.ty(value).map_arrays(&mut { open })).collect()
}

struct Writer<'a> {
    b: &'a mut Builder,
    symbols: Symbols,
}

impl Writer<'_> {
    fn inline(&mut self, body: &Body, arguments: &[Value]) -> Result<Values> {
        let mut rewriter = Rewriter::new(body, arguments);
        for inst in &body.insts {
            let has_symbolic_type =
                |value| body.ty(value).as_tensor().is_some_and(|ty| is_symbolic(&ty.shape));
            if !inst.holds_symbolic() && !inst.values().any(has_symbolic_type) {
                rewriter.copy(self.b, inst);
                continue;
            }
            self.b.location = inst.location.clone();
            let results = self.inst(body, inst, &rewriter).map_err(|error| error.at(&inst.location))?;
            rewriter.bind(&inst.results, &results);
        }
        Ok(rewriter.results())
    }

    fn inst(&mut self, body: &Body, inst: &Inst, rewriter: &Rewriter) -> Result<Values> {
        let (operands, results) = (rewriter.all(&inst.operands), open_types(body, &inst.results));
        if let Op::ModuleCall(call) = &inst.op {
            return Ok(self.module(&call.main.0, &operands, results));
        } else if let Op::Call { .. } | Op::Composite(_) = inst.op {
            return match inst.op.routine().and_then(|_| callee(&inst.regions[0].body)) {
                Some(callee) => self.routine(inst, &operands, callee, results),
                None => self.inline(&inst.regions[0].body, &operands),
            };
        }
        let regions = rewriter.regions(inst).into_iter().map(|region| self.region(region)).try_collect()?;
        self.dynamic_form(body, inst, operands, regions, results)
    }

    /// A region captures the symbols that it uses.
    fn region(&self, old: Region) -> Result<Region> {
        if !old.body.is_symbolic() {
            return Ok(old);
        }
        let mut inner = Builder::at(self.b.location.clone());
        let params = inner.params(open_types(&old.body, &old.body.params));
        let (symbols, captured) = self.symbols.captured_by(&mut inner);
        let results = Writer { b: &mut inner, symbols }.inline(&old.body, &params)?;
        Ok(Region::live(inner.finish(&results), [old.captures, captured].concat()))
    }

    /// JAX cannot refine the shapes of a composite. So that of a routine becomes a call, with an attribute by which our own
    /// runtime still recognizes it.
    fn routine(
        &mut self,
        inst: &Inst,
        operands: &[Value],
        callee: Body,
        results: Vec<Type>,
    ) -> Result<Values> {
        let call = Meaning::Op(Op::Call { callee: inst.op.callees()[0].clone() });
        let values = self.b.emit_open(call, operands, vec![Region::closed(callee)], results)?;
        let name = |routine: Routine| (CALLED_ROUTINE.into(), format!("{:?}", routine.spelling()).into());
        self.b.annotate(inst.op.routine().map(name).into_iter().collect());
        self.b.shard(inst.shardings.clone());
        Ok(values)
    }
}

/// Writes a body as a function of its own, if its parameters' shapes say all that it needs to know.
fn callee(body: &Body) -> Option<Body> {
    let mut b = Builder::default();
    let params = b.params(open_types(body, &body.params));
    let symbols = Symbols::of_params(&mut b, body, &params);
    let results = Writer { b: &mut b, symbols }.inline(body, &params).ok()?;
    Some(remove_dead_code(b.finish(&results)))
}
