//! Rules for hand-written kernels, before and after `fuse`.

use super::super::forward::jvp;
use super::control::batched;
use super::*;

/// Differentiates one region in place of the op. The region takes the op's inputs from `first` on.
pub(super) fn jvp_of_region(cx: &mut Forward, region: usize, first: usize) -> Result<Tangents> {
    let body = &cx.regions[region].body;
    let (results, tangents) = jvp(cx.b, body, (&cx.x[first..], &cx.dx[first..]), &body.results, cx.mode)?;
    cx.y = Some(results);
    Ok(tangents)
}

pub(super) fn batch(cx: &mut Batch, old: &Fusible) -> Result<Values> {
    let count = cx.inst.operands.len();
    if cx.size == 1 && !cx.mapped[count..].contains(&true) {
        let plain = |(&x, &operand): (&Value, &Value)| cx.b.reshape(x, &Dims::from(cx.source.shape(operand)));
        let operands: Values = cx.x.iter().zip(&cx.inst.operands).map(plain).collect();
        let results = cx.b.emit_with(cx.inst.op.clone(), &operands, cx.regions.clone());
        return Ok(results.into_iter().map(|y| cx.b.reshape(y, &prefixed(1, cx.b.shape(y)))).collect());
    }
    let region = batched(cx, &cx.regions[0], &cx.mapped[..count], &vec![true; cx.inst.results.len()])?;
    // With effects, the kernel's closure is dropped: running it element by element would change how they are
    // batched.
    let kernel =
        old.kernel.as_ref().filter(|_| !cx.inst.has_effects() && !cx.mapped[count..].contains(&true));
    let maps =
        [&[KernelMap { size: cx.size, is_mapped: cx.mapped[..count].to_vec() }], &old.maps[..]].concat();
    let fusible = Fusible { kernel: kernel.cloned(), maps, ..old.clone() };
    Ok(cx.b.emit_with(Op::Fusible(fusible.into()), &cx.x[..count], vec![region]))
}
