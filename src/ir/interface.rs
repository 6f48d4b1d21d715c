//! How an exported function's arrays are nested and named, and what else `jax.export` keeps beside its module.

use super::*;
use tracelo_runtime::file::Skeleton;

/// This attribute of a module lists the platforms that it was exported for, if it must run on one of them and ours is not
/// among them. It is no part of the interface, since it must outlast being written as text or as an artifact.
const FOREIGN_PLATFORMS: &str = "tracelo.platforms";

#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub name: String,
    /// A tuple of the positional arguments, and a dictionary of those given by keyword.
    pub arguments: [Skeleton; 2],
    pub results: Skeleton,
    pub inputs: Vec<Aval>,
    pub outputs: Vec<Aval>,
    /// The VJP, which maps the inputs and each output's cotangent to each input's. An integer's cotangent is boolean.
    pub vjp: Option<Program>,
    /// Whether the user has asked for the derivatives of the ops where there is no VJP.
    pub differentiates_ops: bool,
}

/// An array's type as JAX knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Aval {
    /// A number, or a formula like `2*b + 1`.
    pub extents: Vec<String>,
    pub element: AvalElement,
    /// Whether it takes the dtype of the array beside it, as a Python number does.
    pub is_weak: bool,
    /// JAX's number for the memory that it lies in.
    pub memory_space: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub(crate) enum AvalElement {
    Plain(DType),
    /// The cotangent of an integer.
    Float0,
    /// A random key, by JAX's number for its kind.
    #[display("key of kind {_0}")]
    Key(u8),
}

impl Aval {
    /// The type of an array in a device's own memory.
    pub fn plain(dtype: DType, extents: Vec<String>) -> Self {
        Self { extents, element: AvalElement::Plain(dtype), is_weak: false, memory_space: 1 }
    }

    pub fn of(ty: &Type) -> Result<Self> {
        let ty = ty
            .as_array()
            .ok_or_else(|| invalid!("@main must take and return only arrays for this, not a {ty}"))?;
        let extents = ty
            .shape
            .iter()
            .map(|extent| extent.map_or("?".into(), |it| Extent::from(it).to_string()))
            .collect();
        Ok(Self::plain(ty.dtype, extents))
    }

    pub fn tangent(&self) -> Self {
        let varies = matches!(self.element, AvalElement::Plain(dtype) if dtype.real().is_float());
        Self { element: if varies { self.element } else { AvalElement::Float0 }, ..self.clone() }
    }
}

impl Interface {
    /// Makes the interface of a function whose arguments and results are just lists of arrays.
    pub fn flat(name: &str, inputs: Vec<Aval>, outputs: Vec<Aval>) -> Self {
        let arguments = [Skeleton::flat(inputs.len()), Skeleton::Dict(Vec::new())];
        Self {
            name: name.into(),
            arguments,
            results: Skeleton::flat(outputs.len()),
            inputs,
            outputs,
            vjp: None,
            differentiates_ops: false,
        }
    }

    pub fn of_vjp(&self) -> Self {
        let inputs = self.inputs.iter().cloned().chain(self.outputs.iter().map(Aval::tangent)).collect();
        Self::flat(&format!("{}_vjp", self.name), inputs, self.inputs.iter().map(Aval::tangent).collect())
    }
}

impl Program {
    pub fn interface_or_flat(&self) -> Result<Arc<Interface>> {
        let main = &self.function("main")?.body;
        let avals = |values| main.types(values).iter().map(Aval::of).collect::<Result<_>>();
        let flat = || Ok(Interface::flat("main", avals(&main.params)?, avals(&main.results)?).into());
        self.interface.clone().map_or_else(flat, Ok)
    }

    /// The interface of a function, which only `@main` can have.
    pub fn interface_of(&self, entry: &str) -> Option<&Interface> {
        self.interface.as_deref().filter(|_| entry == "main")
    }

    /// The VJP that the program came with.
    pub fn vjp(&self) -> Option<&Program> {
        self.interface.as_ref()?.vjp.as_ref()
    }

    /// Whether the program's ops may not be differentiated: those of an export have lost their `stop_gradient`s and custom rules.
    pub fn needs_own_vjp(&self) -> bool {
        self.interface.as_ref().is_some_and(|interface| !interface.differentiates_ops)
    }

    /// Returns the program whose ops, and those of its VJPs, may be differentiated.
    pub fn differentiating_ops(&self) -> Self {
        let allow = |old: &Interface| {
            let vjp = old.vjp.as_ref().map(Self::differentiating_ops);
            Interface { vjp, differentiates_ops: true, ..old.clone() }.into()
        };
        Self { interface: self.interface.as_deref().map(allow), ..self.clone() }
    }

    /// Restricts the program to these platforms, none of which is ours. An empty list lets it run anywhere.
    pub fn only_for(mut self, platforms: &[String]) -> Self {
        if !platforms.is_empty() {
            let plain = |name: &String| name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
            self.attributes.retain(|attribute| &*attribute.0 != FOREIGN_PLATFORMS);
            let list = format!("\"{}\"", platforms.iter().map(plain).join(","));
            self.attributes.push((FOREIGN_PLATFORMS.into(), list.into()));
        }
        self
    }

    /// The inverse of [`Self::only_for`].
    pub fn foreign_platforms(&self) -> Vec<String> {
        let lists = self.attributes.iter().filter(|attribute| &*attribute.0 == FOREIGN_PLATFORMS);
        lists.flat_map(|attribute| attribute.1.trim_matches('"').split(',')).map_into().collect()
    }

    /// JAX picks lowerings and algorithms by the platform, so an export for others is not the function on ours.
    pub fn check_platform(&self) -> Result<()> {
        let platforms = self.foreign_platforms();
        require!(
            platforms.is_empty(),
            unsupported!(
                "the function was exported for {platforms:?}, and not for the CPU; export it with \"cpu\" among its `platforms`"
            )
        );
        Ok(())
    }
}

/// The refusal to differentiate a program that [needs its own VJP](Program::needs_own_vjp) and has none.
pub(crate) fn missing_vjp() -> Error {
    unsupported!(
        "the export has no VJP for a derivative of this order; serialize it with a higher `vjp_order`. To differentiate its \
         ops, which have lost any `stop_gradient` and custom rule, use `Module::differentiate_ops` or \
         `tracelo grad --differentiate-ops`"
    )
}

/// An interface prints like `f({"w": f32[3,4]}, f32[b,3]) -> f32[b,4]`.
impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut avals = self.inputs.iter().chain(&self.outputs).map(|Aval { extents, element, .. }| {
            let element = match element {
                AvalElement::Plain(dtype) => dtype.to_string(),
                other => format!("{other:?}"),
            };
            format!("{element}[{}]", extents.iter().map(|extent| extent.escape_debug()).format(","))
        });
        let mut show = |tree: &Skeleton| tree.show(&mut || avals.next().unwrap_or_default());
        let (positional, keywords) = (show(&self.arguments[0]), show(&self.arguments[1]));
        let keywords = if keywords == "{}" { String::new() } else { format!(" with {keywords}") };
        write!(f, "{}{positional}{keywords} -> {}", self.name.escape_debug(), show(&self.results))
    }
}
