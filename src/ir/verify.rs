//! Checks what every pass may assume of a program, and must leave true.

use super::*;

/// The deepest nesting of regions and calls together, of tuples and of attributes, and the highest rank.
/// Every recursion over a program is bounded by it.
pub(crate) const MAX_NESTING: usize = 64;

/// Whether the compiler checks its own programs and plans: in debug builds, unless `TRACELO_VERIFY` says otherwise.
pub(crate) fn is_verifying() -> bool {
    crate::settings::Settings::get().verify
}

impl Program {
    pub fn check_nesting(&self) -> Result<()> {
        let insts =
            self.functions.iter().filter(|it| it.body.nesting >= MAX_NESTING).flat_map(|it| &it.body.insts);
        let deepest = insts.max_by_key(|inst| inst.regions.iter().map(|region| region.body.nesting).max());
        let message = || format!("regions and calls nest deeper than the limit of {MAX_NESTING}");
        deepest.map_or(Ok(()), |inst| Err(unsupported!("{}", message()).at(&inst.location)))
    }

    /// Checks the program. A failure is a fault of the compiler's, never of the user's.
    pub fn verify(&self) -> Result<()> {
        let mut seen = BodyCache::default();
        for function in &self.functions {
            let Function { body, param_attributes, result_attributes, .. } = function;
            let counts = [body.params.len(), body.results.len()];
            require!(
                [param_attributes.len(), result_attributes.len()] == counts
                    && [function.param_shardings.len(), function.result_shardings.len()] == counts,
                internal!("{:?} has annotations for other values than its own", function.name)
            );
            verify_body(body, &mut seen)?;
        }
        Ok(())
    }
}

fn verify_body(body: &Arc<Body>, seen: &mut BodyCache<()>) -> Result<()> {
    if seen.get(body).is_some() {
        return Ok(());
    }
    seen.insert(body, ());
    let mut defined = vec![false; body.value_count()];
    let define = |defined: &mut [bool], values: &[Value], position| {
        let mut is_new = |value: Value| !std::mem::replace(&mut defined[value.index()], true);
        values.iter().all(|&value| is_new(value) && body.position(value) == position)
    };
    require!(define(&mut defined, &body.params, None), internal!("a parameter is defined twice"));
    for (position, inst) in body.insts.iter().enumerate() {
        inst.regions.iter().try_for_each(|region| verify_body(&region.body, seen))?;
        let fault = if inst.inputs().any(|input| defined.get(input.index()) != Some(&true)) {
            Err("an input is not defined before its use".into())
        } else if !define(&mut defined, &inst.results, Some(position)) {
            Err("a result is defined elsewhere too".into())
        } else {
            verify_inst(body, inst)
        };
        fault.map_err(|why| internal!("{}: {why}", inst.op.name()).at(&inst.location))?;
    }
    let is_defined = body.results.iter().all(|result| defined.get(result.index()) == Some(&true));
    if is_defined { Ok(()) } else { Err(internal!("a body returns a value that it does not define")) }
}

fn verify_inst(body: &Body, inst: &Inst) -> Result<(), String> {
    for Region { body: inner, captures } in &inst.regions {
        if !inner.types(&inner.params).ends_with(&body.types(captures)) {
            return Err("a region's last parameters do not have the types of its captures".into());
        }
    }
    let operands: Vec<&Type> = inst.operands.iter().map(|&operand| body.ty(operand)).collect();
    let inferred = infer(&inst.op, &operands, &inst.regions).map_err(|error| error.message)?;
    if inferred[..] != body.types(&inst.results) {
        return Err(format!("its results must be {}", Type::Tuple(inferred[..].into())));
    } else if inst.has_effects() && !body.has_effects() {
        return Err("its body does not know of its effect".into());
    }
    let mut shardings = inst.shardings.iter().flat_map(|all| all.iter()).zip(&inferred);
    shardings.try_for_each(|(sharding, ty)| sharding.check(ty.rank()))
}
