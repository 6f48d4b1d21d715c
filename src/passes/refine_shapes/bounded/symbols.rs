//! A function's symbols, their ranges, and what the function requires of them.

use crate::common::*;
use crate::ir::*;
use tracelo_runtime::error::printable;
use tracelo_runtime::tensor::{Condition, Symbol};

pub(super) struct Symbols {
    /// The symbols of the inputs. Those that depend on data have the numbers after them.
    named: Vec<Named>,
    all: Vec<Size>,
    requirements: Vec<Requirement>,
    has_learned: bool,
}

struct Named {
    name: String,
    least: i64,
    most: i64,
    /// An earlier symbol that this one must equal.
    same_as: Option<usize>,
}

/// Returns the extents of each parameter, as its export names them. Any other unknown extent is named after its place.
pub(super) fn extent_texts(function: &Function, interface: Option<&Interface>) -> Vec<Vec<String>> {
    let mut avals = interface.into_iter().flat_map(|it| &it.inputs);
    let of_param = |(position, ty): (usize, Type)| {
        let Some(array) = ty.as_array() else { return Vec::new() };
        let named = avals.next().map_or(&[][..], |aval| &aval.extents);
        let text = |(axis, known): (usize, &Option<usize>)| match (known, named.get(axis)) {
            (Some(extent), _) => extent.to_string(),
            (None, Some(text)) if text != "?" => text.clone(),
            (None, _) => format!("arg{position}_dim{axis}"),
        };
        array.shape.iter().enumerate().map(text).collect()
    };
    function.param_types().into_iter().enumerate().map(of_param).collect()
}

/// Returns each symbol of a function, with the largest extent among these inputs that depends on it.
pub(crate) fn largest_extents(
    function: &Function,
    interface: Option<&Interface>,
    inputs: &[TensorType],
) -> FxHashMap<String, usize> {
    let (mut largest, mut inputs) = (FxHashMap::<String, usize>::default(), inputs.iter());
    for (ty, texts) in function.param_types().into_iter().zip(extent_texts(function, interface)) {
        let input = inputs.by_ref().take(if ty.as_array().is_some() { 1 } else { ty.tensors().len() }).last();
        for (text, &extent) in texts.iter().zip(input.into_iter().flat_map(|it| &it.shape)) {
            Size::parse(text, &mut |name| {
                let known = largest.entry(name.into()).or_default();
                *known = extent.max(*known);
                1.into()
            });
        }
    }
    largest
}

fn unreadable(text: &str) -> Error {
    unsupported!("cannot read the extent {:?}", printable(text))
}

impl Symbols {
    pub fn named(texts: &[Vec<String>], bounds: &[(String, usize)]) -> Result<Self> {
        let mut names = Vec::new();
        for text in texts.iter().flatten() {
            Size::parse(text, &mut |name| Size::from(names.push_mut(name.to_owned()).len()))
                .ok_or_else(|| unreadable(text))?;
        }
        let bound = |name: &String| bounds.iter().rfind(|bound| bound.0 == *name).map(|bound| bound.1);
        let missing =
            names.iter().unique().filter(|name| bound(name).is_none()).map(|it| printable(it)).collect_vec();
        require!(
            missing.is_empty(),
            invalid!("the function has symbolic extents, and needs a bound for {}", missing.join(", "))
        );
        let named = |name: String| Named {
            most: Size::from(bound(&name).unwrap_or(0)).range().1,
            name,
            least: 0,
            same_as: None,
        };
        let named = names.into_iter().unique().map(named).collect();
        let mut symbols = Self { named, all: Vec::new(), requirements: Vec::new(), has_learned: true };
        symbols.restart();
        Ok(symbols)
    }

    /// If something has been learned of the symbols, gets ready for another walk with that, and returns true.
    pub fn restart(&mut self) -> bool {
        if self.has_learned {
            (self.all, self.requirements) = Default::default();
            for (number, Named { name, least, most, same_as }) in self.named.iter().enumerate() {
                let own = || Size::symbol(number, name, (*least, *most));
                self.all.push(same_as.map_or_else(own, |other| self.all[other].clone()));
            }
        }
        std::mem::take(&mut self.has_learned)
    }

    pub fn all(&self) -> &[Size] {
        &self.all
    }

    pub fn parse(&self, text: &str) -> Result<Size> {
        self.parse_with(text, &self.all)
    }

    fn parse_with(&self, text: &str, symbols: &[Size]) -> Result<Size> {
        let number =
            |name: &str| self.named.iter().position(|it| it.name == name).expect("each name is known");
        Size::parse(text, &mut |name| symbols[number(name)].clone()).ok_or_else(|| unreadable(text))
    }

    /// Adds a symbol whose value depends on data.
    pub fn measured(&mut self, most: usize) -> Size {
        let number = self.all.len();
        self.all
            .push_mut(Size::symbol(number, &format!("count{}", number - self.named.len()), (0, most as i64)))
            .clone()
    }

    pub fn depends_on_data(&self, size: &Size) -> bool {
        size.mentions(&|number| number >= self.named.len())
    }

    /// Notes a requirement. This fails if it can never hold, or if it narrows a symbol, after which the walk starts again.
    pub fn require(&mut self, requirement: Requirement) -> Result<()> {
        let tests = requirement.holds.as_tests().unwrap_or_default();
        for test in &tests {
            self.learn(test, tests.contains(&-test));
        }
        if requirement.holds == 0 || self.has_learned {
            let at_bounds = self.all.iter().map(|symbol| symbol.range().1).collect_vec();
            let never = Condition { holds: Size::ZERO.formula(), ..requirement.condition() };
            return never
                .check(&at_bounds)
                .map_err(|error| error.within("no shape within the bounds will do"));
        }
        if requirement.holds != 1 && self.requirements.iter().all(|other| other.holds != requirement.holds) {
            self.requirements.push(requirement);
        }
        Ok(())
    }

    /// Takes in that `test` is at least zero, and with `is_zero` also at most.
    fn learn(&mut self, test: &Size, is_zero: bool) {
        let (constant, terms) = test.expanded();
        let own = |(part, coefficient): (Size, i64)| {
            Some((part.as_symbol().filter(|&it| it < self.named.len())?, coefficient))
        };
        match terms.map(own).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[(number, 1)]) => self.named[number].least = -constant,
            Some(&[(number, -1)]) => self.named[number].most = constant,
            Some(&[(first, 1), (second, -1)]) if is_zero && constant == 0 && first < second => {
                let Named { least, most, .. } = self.named[second];
                let kept = &mut self.named[first];
                if least.max(kept.least) > most.min(kept.most) {
                    return;
                }
                (kept.least, kept.most) = (least.max(kept.least), most.min(kept.most));
                self.named[second].same_as = Some(first);
            }
            _ => return,
        }
        self.has_learned = true;
    }

    /// The requirements that can be checked once this symbol has a value, and not before.
    pub fn requirements_of(&self, symbol: usize) -> Vec<Requirement> {
        let mentions = |it: &Requirement, first: usize| {
            it.values.iter().chain([&it.holds]).any(|size| size.mentions(&|it| it >= first))
        };
        self.requirements
            .iter()
            .filter(|it| mentions(it, symbol) && !mentions(it, symbol + 1))
            .cloned()
            .collect()
    }

    /// The requirements on the inputs.
    pub fn conditions(&self) -> Vec<Condition> {
        let is_early =
            |it: &&Requirement| !it.values.iter().chain([&it.holds]).any(|size| self.depends_on_data(size));
        self.requirements.iter().filter(is_early).map(Requirement::condition).collect()
    }

    /// Finds for each symbol an axis of an input that gives its value, once those of the symbols before it are known.
    pub fn solved<'a>(&self, inputs: impl Iterator<Item = &'a Vec<String>>) -> Result<Vec<Symbol>> {
        // These symbols are not yet merged or narrowed to numbers.
        let plain = self
            .named
            .iter()
            .enumerate()
            .map(|(number, it)| Size::symbol(number, &it.name, (0, i32::MAX.into())));
        let (plain, mut axes, mut solved) = (plain.collect_vec(), Vec::new(), Vec::<Symbol>::new());
        for (input, texts) in inputs.enumerate() {
            for (axis, text) in texts.iter().enumerate() {
                axes.push((input, axis, self.parse_with(text, &plain)?));
            }
        }
        while let Some(Named { name, .. }) = (0..plain.len())
            .find(|&it| solved.iter().all(|known| known.number != it))
            .map(|it| &self.named[it])
        {
            let is_unknown = |number: usize| solved.iter().all(|known| known.number != number);
            let solution = |&(input, axis, ref size): &(usize, usize, Size)| {
                let (number, scale, rest) = size.linear_in(&is_unknown)?;
                let Named { ref name, least, most, .. } = self.named[number];
                let symbol = Symbol {
                    name: name.clone(),
                    number,
                    least,
                    most,
                    input,
                    axis,
                    scale,
                    rest: rest.formula(),
                };
                Some(symbol)
            };
            let next = axes.iter().find_map(solution);
            solved.push(next.ok_or_else(|| {
                unsupported!("the shapes of the inputs do not say what {} is", printable(name))
            })?);
        }
        Ok(solved)
    }
}
