//! Gives every callee of a program a function of its own.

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
