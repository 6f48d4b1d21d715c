//! Lets a device's function take and return its own term of a sum over devices, instead of the whole sum.
//!
//! The pass runs on a partitioned function, in which `tracelo.terms` marks such a parameter or result and lists the
//! groups of devices that share a sum. A marked parameter is all-reduced on entry. A marked result skips the all-reduce
//! that made it, or else is returned whole on the first device of each group and as zeros on the others. A marked
//! `select`, which gives a sum to the first device, likewise becomes the device's term. The pass removes the marks.
//!
//! ```mlir
//! %0 = all_reduce %x                        =>    return %x
//! return %0 {tracelo.terms = "0 1, 2 3"}
//! ```

use crate::common::*;
use crate::ir::*;

type Groups = Vec<Vec<i64>>;

pub(in crate::passes) fn run(program: &Program) -> Result<Program> {
    Ok(Program { functions: program.functions.iter().map(rewrite).try_collect()?, ..program.clone() })
}

/// Removes the attribute `tracelo.terms`, and returns the groups that it listed.
fn groups(attributes: &mut Attributes, ty: &Type) -> Result<Option<Groups>> {
    let Some((_, text)) = attributes.extract_if(.., |it| &*it.0 == TERMS).last() else { return Ok(None) };
    let group = |text: &str| text.split_whitespace().map(|id| id.parse().ok()).collect::<Option<Vec<i64>>>();
    let groups = text.trim_matches('"').split(',').map(group).collect::<Option<Groups>>().filter(|groups| {
        let all = groups.concat().into_iter().sorted().collect_vec();
        all.iter().copied().eq(0..all.len().max(1) as i64) && groups.iter().map(Vec::len).all_equal()
    });
    let groups = groups.filter(|_| ty.as_tensor().is_some());
    groups
        .map(Some)
        .ok_or_else(|| type_error!("{TERMS} must be on an array, and list each device once in equal groups"))
}

fn rewrite(function: &Function) -> Result<Function> {
    let (mut function, body) = (function.clone(), &function.body);
    let of = |lists: &mut [Attributes], values: &[Value]| -> Result<Vec<_>> {
        lists.iter_mut().zip(values).map(|(attributes, &value)| groups(attributes, body.ty(value))).collect()
    };
    let taken = of(&mut function.param_attributes, &body.params)?;
    let given = of(&mut function.result_attributes, &body.results)?;
    let is_marked = |inst: &Inst| inst.op == Op::Select && inst.attributes.iter().any(|it| &*it.0 == TERMS);
    if taken.iter().chain(&given).all(Option::is_none) && !body.insts.iter().any(is_marked) {
        return Ok(function);
    }
    let mut b = Builder::at(function.location.clone());
    let mut arguments = b.params(function.param_types());
    for (argument, groups) in arguments.iter_mut().zip(taken).filter_map(|(it, groups)| Some((it, groups?))) {
        *argument = b.all_reduce_in(BinaryOp::Add, groups, *argument);
    }
    let mut rewriter = Rewriter::new(body, &arguments);
    for inst in &body.insts {
        let mut inst = inst.clone();
        let ty = is_marked(&inst).then(|| body.ty(inst.result()));
        let marked = ty.map_or(Ok(None), |ty| groups(&mut inst.attributes, ty))?;
        match marked.and_then(|groups| term(&mut b, rewriter.get(inst.operands[1]), &groups, MOST_DEPTH)) {
            Some(own) => rewriter.bind(&inst.results, &[own]),
            None => drop(rewriter.copy(&mut b, &inst)),
        }
    }
    let mut results = rewriter.results();
    for (result, groups) in results.iter_mut().zip(given).filter_map(|(it, groups)| Some((it, groups?))) {
        *result =
            term(&mut b, *result, &groups, MOST_DEPTH).unwrap_or_else(|| on_first(&mut b, *result, &groups));
    }
    Ok(Function { body: b.finish(&results).into(), ..function })
}

/// The most linear ops that may lie between an all-reduce and the result.
const MOST_DEPTH: usize = 8;

/// Returns this device's term of `sum`, if `sum` is a linear function of all-reduces over these groups.
fn term(b: &mut Builder, sum: Value, groups: &Groups, depth: usize) -> Option<Value> {
    let (inst, depth) = (b.definition(sum)?.clone(), depth.checked_sub(1)?);
    let sorted = |groups: &Groups| {
        groups.iter().map(|group| group.iter().copied().sorted().collect_vec()).sorted().collect_vec()
    };
    match (&inst.op, &inst.operands[..], &inst.regions[..]) {
        (Op::Collective(it), &[x], [combiner])
            if it.kind == CollectiveKind::AllReduce && it.lists_partitions() =>
        {
            let adds = matches!(&combiner.body.insts[..], [only] if only.op == Op::Binary(BinaryOp::Add));
            (adds && sorted(&it.groups) == sorted(groups)).then_some(x)
        }
        (Op::Binary(BinaryOp::Add | BinaryOp::Sub), &[x, y], _) => {
            let terms = [term(b, x, groups, depth)?, term(b, y, groups, depth)?];
            Some(b.emit(inst.op.clone(), &terms))
        }
        (Op::Reshape { .. } | Op::Transpose { .. } | Op::BroadcastInDim { .. } | Op::Slice { .. }, ..) => {
            term(b, inst.operands[0], groups, depth).map(|x| b.emit(inst.op.clone(), &[x]))
        }
        _ => None,
    }
}

/// Returns the whole sum on the first device of each group, and zeros on the others.
fn on_first(b: &mut Builder, sum: Value, groups: &Groups) -> Value {
    let count = groups.iter().map(Vec::len).sum::<usize>() as i64;
    let is_first = b.own_entry((0..count).map(|id| groups.iter().any(|group| group[0] == id).into()));
    let (is_first, nothing) = (b.convert(is_first, DType::Bool), b.full_like(sum, 0.0));
    b.select(is_first, sum, nothing)
}
