//! Merges the ops of a body that compute the same value. Ops with effects stay.
//!
//! ```mlir
//! %0 = stablehlo.tanh %x           %0 = stablehlo.tanh %x
//! %1 = stablehlo.tanh %x     =>    %1 = stablehlo.add %0, %0
//! %2 = stablehlo.add %0, %1
//! ```

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::walk::rewrite_bodies;
use crate::Result;
use crate::ir::{Attributes, Body, BodyCache, Inst, Op, Program, Type, Value, Values};

pub(super) fn run(program: &Program) -> Result<Program> {
    let mut numbering = Numbering::default();
    rewrite_bodies(program, |body| {
        let mut seen = FxHashMap::<Computation, Values>::default();
        body.rewrite(|out, rewriter, inst| {
            if inst.has_effects() {
                return Ok(None);
            }
            let inputs = inst.inputs().map(|input| rewriter.get(input)).collect();
            Ok(Some(match seen.entry(numbering.computation(inst, inputs)) {
                Entry::Occupied(earlier) => earlier.get().clone(),
                Entry::Vacant(slot) => slot.insert(rewriter.copy(out, inst)).clone(),
            }))
        })
    })
}

/// All that decides an instruction's results.
#[derive(PartialEq, Eq, Hash)]
struct Computation {
    op: Op,
    inputs: Values,
    attributes: Attributes,
    /// The number of each region's body.
    bodies: Vec<usize>,
}

/// A body's parameter types, instructions and results.
type Content = (Vec<Type>, Vec<Computation>, Vec<Value>);

/// Gives bodies the same number if they differ only in their locations.
#[derive(Default)]
struct Numbering {
    by_identity: BodyCache<usize>,
    by_content: FxHashMap<Content, usize>,
}

impl Numbering {
    fn computation(&mut self, inst: &Inst, inputs: Values) -> Computation {
        let bodies = inst.regions.iter().map(|region| self.number(&region.body)).collect();
        Computation { op: inst.op.clone(), inputs, attributes: inst.attributes.clone(), bodies }
    }

    /// The body has been rewritten, so its values are numbered in order, parameters first.
    fn number(&mut self, body: &Arc<Body>) -> usize {
        if let Some(&number) = self.by_identity.get(body) {
            return number;
        }
        let insts = body.insts.iter().map(|inst| self.computation(inst, inst.inputs().collect())).collect();
        let next = self.by_content.len();
        let number =
            *self.by_content.entry((body.types(&body.params), insts, body.results.clone())).or_insert(next);
        self.by_identity.insert(body, number);
        number
    }
}
