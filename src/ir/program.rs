//! A whole module.

use super::*;

/// The functions of a module.
///
/// A call holds its callee's body, so a callee need not be listed here. One that is not gets a private
/// function of its own, under a fresh name, when the program is lowered.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub name: Option<Arc<str>>,
    pub attributes: Attributes,
    pub functions: Vec<Function>,
    /// The closures at the far end of the program's host channels. Text does not record them.
    pub bindings: Vec<Handle>,
    /// The interface of `@main`, if it was exported with one. Text does not record it either.
    pub interface: Option<Arc<Interface>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub name: Arc<str>,
    pub public: bool,
    pub body: Arc<Body>,
    pub location: Location,
    pub attributes: Attributes,
    /// A list of attributes for each parameter.
    pub param_attributes: Vec<Attributes>,
    /// A list of attributes for each result.
    pub result_attributes: Vec<Attributes>,
    pub param_shardings: Vec<Option<TensorSharding>>,
    pub result_shardings: Vec<Option<TensorSharding>>,
}

impl Program {
    /// The program whose only function is `@main`.
    pub fn with_main(body: impl Into<Arc<Body>>) -> Self {
        Self { functions: vec![Function::new("main", body)], ..Self::default() }
    }

    /// The inverse of [`Self::with_main`].
    pub fn into_main(mut self) -> Arc<Body> {
        self.functions.swap_remove(0).body
    }

    /// Tells XLA on how many devices the program runs.
    pub fn on_devices(mut self, count: usize) -> Self {
        if count > 1 {
            self.attributes
                .retain(|(name, _)| !matches!(&**name, "mhlo.num_partitions" | "mhlo.num_replicas"));
            self.attributes.push(("mhlo.num_partitions".into(), format!("{count} : i32").into()));
            self.attributes.push(("mhlo.num_replicas".into(), "1 : i32".into()));
        }
        self
    }

    pub fn function(&self, name: &str) -> Result<&Function> {
        self.functions.iter().find(|function| &*function.name == name).ok_or_else(|| {
            let names: Vec<_> = self.functions.iter().take(8).map(|function| &function.name).collect();
            invalid!("the module has no function {name:?}; it has {names:?}")
        })
    }

    /// Fails unless each public function is in `rewritten` too, with the same types.
    pub fn check_same_signatures(&self, rewritten: &Program) -> Result<()> {
        let signature = |it: &Function| (it.param_types(), it.body.types(&it.body.results));
        for function in self.functions.iter().filter(|function| function.public) {
            let is_kept =
                rewritten.function(&function.name).is_ok_and(|it| signature(it) == signature(function));
            require!(is_kept, type_error!("a pass has removed {:?}, or changed its type", function.name));
        }
        Ok(())
    }

    /// The program that has only `function`, and what that calls.
    pub fn only(&self, function: &Function) -> Self {
        let functions = vec![Function { public: true, ..function.clone() }];
        Self { functions, bindings: self.bindings.clone(), ..Self::default() }
            .only_for(&self.foreign_platforms())
    }

    /// The first instruction of any function, at any depth, that `is_wanted`.
    pub fn find(&self, mut is_wanted: impl FnMut(&Inst) -> bool) -> Option<&Inst> {
        let (mut seen, mut bodies) = (BodyCache::default(), self.functions.iter().map(|it| &it.body));
        bodies.find_map(|body| body.find_map(&mut seen, |inst| is_wanted(inst).then_some(inst)))
    }
}

impl Function {
    pub fn param_types(&self) -> Vec<Type> {
        self.body.types(&self.body.params)
    }

    pub fn new(name: &str, body: impl Into<Arc<Body>>) -> Self {
        let body = body.into();
        Self {
            name: name.into(),
            public: true,
            location: Location::Unknown,
            attributes: Attributes::new(),
            param_attributes: vec![Attributes::new(); body.params.len()],
            result_attributes: vec![Attributes::new(); body.results.len()],
            param_shardings: vec![None; body.params.len()],
            result_shardings: vec![None; body.results.len()],
            body,
        }
    }
}

/// The attributes that let a parameter's memory go to any result, and to the result that the attribute names.
pub(crate) const DONOR: &str = "jax.buffer_donor";
pub(crate) const ALIAS: &str = "tf.aliasing_output";

/// Whether a parameter with these attributes is donated, as JAX's `donate_argnums` marks it.
pub(crate) fn is_donor(attributes: &Attributes) -> bool {
    attributes
        .iter()
        .any(|(name, value)| &**name == ALIAS || (&**name == DONOR && value.trim_matches('"') == "true"))
}
