//! Gives every callee of a program a function of its own.

use super::attribute::{Attr, Named, from_carried};
use crate::common::*;
use crate::ir::*;

/// The functions of a program's MLIR module: those that the program lists, then its other callees under fresh names.
#[derive(Default)]
pub(super) struct Symbols {
    pub functions: Vec<Function>,
    pub meshes: Vec<(String, Arc<LogicalMesh>)>,
    /// Positions in `functions`. Several functions may share a body.
    by_body: BodyCache<usize>,
    by_name: FxHashMap<Arc<str>, usize>,
    suffixes: FxHashMap<Arc<str>, usize>,
    visited: BodyCache<()>,
}

pub(super) fn module_attributes(program: &Program) -> Named<'_> {
    let mut attributes = from_carried(&program.attributes);
    attributes.extend(program.name.as_deref().map(|name| ("sym_name".into(), Attr::String(name.into()))));
    attributes
}

impl Symbols {
    /// Names the program's callees and meshes. Fails if regions and calls nest too deeply.
    pub fn of(program: &Program) -> Result<Self> {
        program.check_nesting()?;
        let mut symbols = Self::default();
        program.functions.iter().for_each(|function| symbols.add(function.clone()));
        program.functions.iter().for_each(|function| symbols.visit(&function.body));
        let (mut meshes, mut seen) = (Vec::new(), BodyCache::default());
        program.functions.iter().for_each(|function| function.find_meshes(&mut meshes, &mut seen));
        for mesh in meshes {
            let mut name = symbols.fresh_name(&"mesh".into());
            while symbols.meshes.iter().any(|other| other.0 == name) {
                name = symbols.fresh_name(&format!("{name}_{}", symbols.meshes.len()).into());
            }
            symbols.meshes.push((name, mesh));
        }
        Ok(symbols)
    }

    /// All the attributes of a `func.func` but its type.
    pub fn function_attributes<'a>(&self, function: &'a Function) -> Named<'a> {
        let mut attributes = from_carried(&function.attributes);
        let visibility = if function.public { "public" } else { "private" };
        attributes.push(("sym_name".into(), Attr::String((&*function.name).into())));
        attributes.push(("sym_visibility".into(), Attr::String(visibility.into())));
        let params = self.annotations(&function.param_attributes, &function.param_shardings);
        let results = self.annotations(&function.result_attributes, &function.result_shardings);
        for (name, lists) in [("arg_attrs", params), ("res_attrs", results)] {
            if lists.iter().any(|list| !list.is_empty()) {
                attributes.push((name.into(), Attr::List(lists.into_iter().map(Attr::Dictionary).collect())));
            }
        }
        attributes
    }

    pub fn mesh_name(&self, mesh: &Arc<LogicalMesh>) -> &str {
        &self.meshes.iter().find(|named| named.1 == *mesh).expect("every mesh has been named").0
    }

    /// The functions that an instruction refers to.
    pub fn callees(&self, inst: &Inst) -> Vec<&str> {
        let callees = inst.op.callees().iter().zip(&inst.regions);
        callees
            .map(|(wanted, callee)| self.name(wanted, &callee.body).expect("every callee has been named"))
            .collect()
    }

    fn name(&self, wanted: &str, body: &Arc<Body>) -> Option<&str> {
        let named = self.by_name.get(wanted).filter(|&&found| Arc::ptr_eq(&self.functions[found].body, body));
        Some(&self.functions[*named.or(self.by_body.get(body))?].name)
    }

    fn add(&mut self, function: Function) {
        self.by_body.insert(&function.body, self.functions.len());
        self.by_name.insert(function.name.clone(), self.functions.len());
        self.functions.push(function);
    }

    fn visit(&mut self, body: &Arc<Body>) {
        if self.visited.get(body).is_some() {
            return;
        }
        self.visited.insert(body, ());
        for inst in &body.insts {
            for (wanted, callee) in inst.op.callees().iter().zip(&inst.regions) {
                if self.name(wanted, &callee.body).is_none() {
                    let function = Function::new(&self.fresh_name(wanted), callee.body.clone());
                    self.add(Function { public: false, location: inst.location.clone(), ..function });
                }
            }
            inst.regions.iter().for_each(|region| self.visit(&region.body));
        }
    }

    fn fresh_name(&mut self, wanted: &Arc<str>) -> String {
        let suffix = self.suffixes.entry(wanted.clone()).or_default();
        let mut name = wanted.to_string();
        while name.is_empty() || self.by_name.contains_key(&*name) {
            name = format!("{wanted}_{suffix}");
            *suffix += 1;
        }
        name
    }
}
