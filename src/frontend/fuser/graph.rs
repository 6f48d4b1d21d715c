//! The function that is being fused, as the fusions see it.

use std::sync::atomic::AtomicBool;

use crate::frontend::common::*;
use crate::ir::*;

/// Every value that does not depend on the kernel is traced whole ahead of it. Tiles slice what they need from those
/// values, and the rest is removed as dead code.
pub(super) struct Graph {
    pub body: Body,
    /// The array for each value that does not depend on the kernel, by the value's index.
    pub whole: Vec<Option<Array>>,
    pub is_strict: bool,
    /// The ops that have no tile rule, each with its position in the body.
    pub report: Mutex<Vec<(usize, Error)>>,
    /// Whether the tiles' derivative could be NaN where that of the whole arrays is not: tiles compute elements that
    /// they then drop, and zero times an infinite slope is NaN.
    pub changes_derivative: AtomicBool,
}

impl Graph {
    pub fn whole(&self, value: Value) -> &Array {
        self.whole[value.index()].as_ref().expect("it does not wait for the kernel")
    }

    /// Records that the op at `position` runs whole. `side` says where, such as "before" or "after" the tile loop.
    pub fn fall_back(&self, position: usize, side: &str) -> Result<()> {
        let inst = &self.body.insts[position];
        let name = inst.op.name();
        let error = unsupported!("no tile rule applies to this {name}, so it runs whole {side} the kernel");
        let error = error.at(&inst.location);
        require!(!self.is_strict, error);
        let mut report = self.report.lock();
        if report.iter().all(|entry| entry.0 != position) {
            report.push((position, error));
        }
        Ok(())
    }
}

/// Traces `inst` again, on the arrays that stand for its inputs, and notes those that stand for its results.
pub(super) fn replay(body: &Body, inst: &Inst, arrays: &mut [Option<Array>]) -> Result<()> {
    let inputs =
        inst.inputs().map(|input| arrays[input.index()].as_ref().expect("defined before it is used"));
    let results = build(inputs, |b, mut inputs| {
        let mut take = |count: usize| inputs.split_off(..count).expect("one for each input");
        let operands = take(inst.operands.len()).into();
        let region =
            |old: &Region| Region { body: old.body.clone(), captures: take(old.captures.len()).into() };
        let regions = inst.regions.iter().map(region).collect();
        b.location = inst.location.clone();
        let results = b.append(inst.op.clone(), operands, regions, body.types(&inst.results));
        b.annotate(inst.attributes.clone());
        Ok(results)
    })?;
    inst.results.iter().zip(results).for_each(|(value, array)| arrays[value.index()] = Some(array));
    Ok(())
}
