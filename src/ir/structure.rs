//! Compares bodies by what they compute, and not by where they were written.

use std::hash::{Hash, Hasher};

use super::*;

#[derive(Clone, Debug)]
pub(crate) struct Structure(pub Arc<Body>);

impl PartialEq for Structure {
    fn eq(&self, other: &Self) -> bool {
        is_same(&self.0, &other.0, &mut FxHashSet::default())
    }
}

impl Eq for Structure {}

impl Hash for Structure {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.params.iter().for_each(|&param| self.0.ty(param).hash(state));
        self.0.insts.iter().for_each(|inst| inst.op.hash(state));
    }
}

/// `compared` holds the nested pairs that have been met: shared callees would otherwise take exponential time.
fn is_same(a: &Body, b: &Body, compared: &mut FxHashSet<[*const Body; 2]>) -> bool {
    let mut is_same_region = |(a, b): (&Region, &Region)| {
        let is_known = Arc::ptr_eq(&a.body, &b.body) || !compared.insert([&*a.body, &*b.body]);
        a.captures == b.captures && (is_known || is_same(&a.body, &b.body, compared))
    };
    let is_same_inst = |(a, b): (&Inst, &Inst)| {
        (&a.op, &a.operands, &a.results, a.regions.len()) == (&b.op, &b.operands, &b.results, b.regions.len())
            && (&a.attributes, &a.shardings) == (&b.attributes, &b.shardings)
            && a.regions.iter().zip(&b.regions).all(&mut is_same_region)
    };
    (&a.params, &a.results, a.insts.len()) == (&b.params, &b.results, b.insts.len())
        && a.params.iter().all(|&param| a.ty(param) == b.ty(param))
        && a.insts.iter().zip(&b.insts).all(is_same_inst)
}
