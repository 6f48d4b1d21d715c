//! Reads an `Exported` into a program whose `@main` takes the exported function's own arguments.

use super::table::{Table, integer};
use super::{CALLING_CONVENTION, FORMAT, elements, field};
use crate::common::*;
use crate::ir::*;
use crate::lower::input::{Cursor, Input};
use crate::lower::read::read_bytecode;
use tracelo_runtime::file::Skeleton;

const HIGHEST_VJP_ORDER: usize = 8;
/// The platforms whose exports Tracelo runs, with the preferred one first.
const OUR_PLATFORMS: [&str; 2] = ["tracelo", "cpu"];
/// JAX's number for the check that an export runs on one of its platforms.
const PLATFORM_CHECK: usize = 0;

/// Guesses whether a file is a flatbuffer, which has no magic number. It starts with the small 32-bit offset of its
/// root table, and text never starts with such bytes.
pub(in crate::lower) fn is_exported(start: [u8; 4]) -> bool {
    matches!(start, [offset @ 4..=u8::MAX, 0, 0, 0] if offset.is_multiple_of(4))
}

pub(in crate::lower) fn read_exported(input: &Input) -> Result<Program> {
    exported(input.cursor(0..usize::MAX).table()?, 0)
}

fn exported(table: Table, order: usize) -> Result<Program> {
    let name = table.start.input.name;
    for (what, position, newest) in [
        ("format", field::VERSION, FORMAT),
        ("calling convention", field::CALLING_CONVENTION, CALLING_CONVENTION),
    ] {
        let version = table.integer::<2>(position)?;
        require!(
            version <= newest.into(),
            unsupported!("{name} has version {version} of JAX's {what}, but Tracelo reads up to {newest}")
        );
    }
    let mut program = read_bytecode(table.vector(field::MODULE, 1)?)?;
    let tree = |side: usize| {
        let root = table.field(field::TREES[side]);
        skeleton(&mut root.ok_or_else(|| table.start.corrupt("a tree is missing"))?, 0)
    };
    let (Skeleton::Tuple(arguments), results) = (tree(0)?, tree(1)?) else {
        return Err(table.start.corrupt("the arguments are no tuple"));
    };
    let vjp = table.field(field::VJP).filter(|_| order < HIGHEST_VJP_ORDER);
    let interface = Interface {
        name: table.field(field::NAME).map_or(Ok(String::new()), |mut name| name.string())?,
        arguments: arguments
            .try_into()
            .map_err(|_| table.start.corrupt("the arguments lack their keywords"))?,
        results,
        inputs: avals(table, 0)?,
        outputs: avals(table, 1)?,
        vjp: vjp.map(|mut vjp| exported(vjp.table()?, order + 1)).transpose()?,
        differentiates_ops: false,
    };
    let leaves = [interface.arguments.iter().map(Skeleton::leaf_count).sum(), interface.results.leaf_count()];
    let counts = [interface.inputs.len(), interface.outputs.len()];
    let vjp_counts =
        interface.vjp.iter().flat_map(|vjp| &vjp.interface).map(|it| [it.inputs.len(), it.outputs.len()]);
    let fits = leaves == counts && { vjp_counts }.all(|vjp| vjp == [counts[0] + counts[1], counts[0]]);
    require!(fits, table.start.corrupt("the trees, the types and the VJP do not agree"));
    let main = program.functions.iter_mut().find(|function| &*function.name == "main");
    let main = main.ok_or_else(|| table.start.corrupt("the module has no @main"))?;
    *main = with_own_arguments(main, table, &interface)?;
    Ok(Program { interface: Some(interface.into()), ..program }.only_for(&foreign_platforms(table)?))
}

fn foreign_platforms(table: Table) -> Result<Vec<String>> {
    let platforms = table.list(field::PLATFORMS, 4, Cursor::string)?;
    let disabled = table.list(field::DISABLED_CHECKS, 4, |check| check.table()?.integer::<1>(0))?;
    let runs_here =
        disabled.contains(&PLATFORM_CHECK) || platforms.iter().any(|it| OUR_PLATFORMS.contains(&&**it));
    Ok(if runs_here { Vec::new() } else { platforms })
}

fn skeleton(place: &mut Cursor, depth: usize) -> Result<Skeleton> {
    require!(
        depth < MAX_NESTING,
        unsupported!("{}: a tree is deeper than the limit of {MAX_NESTING}", place.input.name)
    );
    let table = place.table()?;
    let children = table.list(1, 4, |child| skeleton(child, depth + 1))?;
    let keys: Option<Vec<String>> = match (table.integer::<1>(0)?, table.field(3)) {
        (4, _) => Some(table.list(2, 4, Cursor::string)?),
        (5, Some(name)) if { name }.string()? == "collections.OrderedDict" => {
            serde_json::from_slice(&table.vector(4, 1)?.to_vec()?).ok()
        }
        _ => None,
    };
    Ok(match (table.integer::<1>(0)?, keys) {
        (_, Some(keys)) if keys.len() == children.len() => {
            Skeleton::Dict(keys.into_iter().zip(children).collect())
        }
        (0, _) => Skeleton::Leaf,
        (1, _) => Skeleton::None,
        // A Python class becomes a tuple, because the file does not have the names of its fields.
        (2 | 5, _) => Skeleton::Tuple(children),
        (3, _) => Skeleton::List(children),
        _ => return Err(table.start.corrupt("a tree has a node of no known kind")),
    })
}

/// Reads the types of the inputs (`side` 0) or the outputs (1). Newer files list each type once, and index that list.
fn avals(table: Table, side: usize) -> Result<Vec<Aval>> {
    let elements = elements();
    let aval = |place: &mut Cursor| {
        let table = place.table()?;
        let (code, name) = (table.integer::<1>(2)?, place.input.name);
        let element =
            *elements.get(code).ok_or_else(|| unsupported!("{name}: JAX's dtype {code} is unknown"))?;
        // Older files leave out the memory space, which then is the device's.
        let (memory_space, is_weak) = (table.integer::<1>(3)?.max(1) as u8, table.integer::<1>(4)? != 0);
        Ok(Aval { extents: table.list(1, 4, Cursor::string)?, element, is_weak, memory_space })
    };
    let (unique, indices) =
        (table.vector(field::UNIQUE_AVALS, 4)?, table.list(field::AVAL_INDICES[side], 4, integer::<4>)?);
    if indices.is_empty() {
        return table.list(field::AVALS[side], 4, aval);
    }
    indices.into_iter().map(|index| aval(&mut Cursor { at: unique.at + 4 * index, ..unique })).collect()
}

/// Rewrites `main` to take and return only the exported function's own values. As JAX writes it, it takes the index of
/// the platform if there are several, a token for each effect, and the arguments that are used, and returns the tokens
/// first.
fn with_own_arguments(main: &Function, table: Table, interface: &Interface) -> Result<Function> {
    let (body, platforms) = (&*main.body, table.list(field::PLATFORMS, 4, Cursor::string)?);
    let kept = table.list(field::KEPT_ARGUMENTS, 2, integer::<2>)?;
    let tokens = table.vector(field::ORDERED_EFFECTS, 4)?.left() / 4;
    let hidden = usize::from(platforms.len() > 1) + tokens;
    let misfit = || table.start.corrupt("@main does not fit the exported function");
    let (types, is_ascending) = (body.types(&body.params), kept.is_sorted_by(|a, b| a < b));
    require!(is_ascending && kept.last().is_none_or(|&last| last < interface.inputs.len()), misfit());
    require!(
        types.len() == hidden + kept.len() && body.results.len() == tokens + interface.outputs.len(),
        misfit()
    );
    require!(types[hidden - tokens..hidden].iter().all(|ty| *ty == Type::Token), misfit());

    let (mut b, mut arguments) = (Builder::at(main.location.clone()), Vec::new());
    let source = |input| kept.binary_search(&input).ok().map(|it| hidden + it);
    let (sources, mut params) = ((0..interface.inputs.len()).map(source).collect_vec(), Vec::new());
    for (source, aval) in sources.iter().zip(&interface.inputs) {
        params.push(b.param(source.map_or_else(|| unused_type(aval), |it| Ok(types[it].clone()))?));
    }
    if platforms.len() > 1 {
        let index_type = types[0].as_tensor().filter(|ty| ty.rank() == 0 && ty.dtype.is_integer());
        let dtype = index_type.ok_or_else(misfit)?.dtype;
        let position = |name| platforms.iter().position(|platform| platform == name);
        let index = OUR_PLATFORMS.into_iter().find_map(position).unwrap_or(0);
        // The constant is deferred so that `refine-shapes` runs, and drops the other platforms' branches.
        let meaning = Meaning::Op(Op::Constant(Tensor::scalar(dtype, index as f64).into()));
        arguments.push(b.emit(Op::Deferred(Deferred { meaning, results: types[..1].into() }.into()), &[]));
    }
    arguments.extend((0..tokens).map(|_| b.emit(Op::AfterAll, &[])));
    arguments.extend(kept.iter().map(|&input| params[input]));
    let results = b.inline(body, &arguments);
    let attributes = |it: &Option<usize>| it.map_or_else(Vec::new, |it| main.param_attributes[it].clone());
    Ok(Function {
        body: b.finish(&results[tokens..]).into(),
        param_attributes: sources.iter().map(attributes).collect(),
        param_shardings: sources.iter().map(|it| main.param_shardings[(*it)?].clone()).collect(),
        result_attributes: main.result_attributes[tokens..].into(),
        result_shardings: main.result_shardings[tokens..].into(),
        ..main.clone()
    })
}

/// The type of an argument that the module does not take.
fn unused_type(aval: &Aval) -> Result<Type> {
    let mut shape = aval.extents.iter().map(|extent| extent.parse().ok()).collect_vec();
    let dtype = match aval.element {
        AvalElement::Plain(dtype) => dtype,
        AvalElement::Float0 => DType::Bool,
        AvalElement::Key(kind) => {
            shape.push(Some(if kind == 0 { 2 } else { 4 }));
            DType::U32
        }
    };
    OpenType::plain(dtype, shape).checked()
}
