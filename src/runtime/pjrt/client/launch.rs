//! Runs a function on a PJRT plugin, whose own compiler partitions it.

use super::{Buffers, Client, LoadedFunction};
use crate::common::*;
use crate::devices::Topology;
use crate::ir::*;
use crate::passes::partitioned;
use crate::runtime::device::{Launch, Placed, Placement, Sharding, Storage};
use crate::runtime::pjrt::largest_mesh;

pub(crate) struct PluginLaunch {
    function: LoadedFunction,
    pub outputs: Vec<(TensorType, Sharding)>,
}

impl PluginLaunch {
    pub fn new(
        client: &Client,
        program: &Program,
        entry: &Function,
        placement: &Placement,
        donated: &[usize],
    ) -> Result<Self> {
        let ((mut entry, donated), mut outputs) = (without_tuples(entry, donated), Vec::new());
        // Every input and result gets a definite sharding, or XLA would choose one without reporting it. They get the
        // shardings that Tracelo's own partitioner chooses, provided that it keeps the function's mesh.
        if let Some(mesh) = largest_mesh(&entry) {
            let ours = partitioned(program, &entry)?;
            let launch = Launch::new(&ours, placement, |count| Ok(Topology::cpu(count)))?;
            let is_on_mesh = ours.mesh.axes == mesh.axes;
            outputs = if is_on_mesh { launch.outputs } else { Vec::new() };
            for (values, said, ours) in [
                (&entry.body.params, &mut entry.param_shardings, ours.whole.param_shardings),
                (&entry.body.results, &mut entry.result_shardings, ours.whole.result_shardings),
            ] {
                for ((&value, said), ours) in values.iter().zip(said).zip(ours) {
                    let ours =
                        ours.filter(|_| is_on_mesh).map(|it| TensorSharding { mesh: mesh.clone(), ..it });
                    let replicated = || TensorSharding::replicated(&mesh, entry.body.ty(value).rank());
                    let chosen = ours.or(said.take()).unwrap_or_else(replicated);
                    let axes = chosen.dims.into_iter().map(|dim| dim.axes);
                    *said = Some(TensorSharding::closed(&chosen.mesh, axes));
                }
            }
        }
        Ok(Self { function: LoadedFunction::compile(client, program, &entry, donated)?, outputs })
    }

    pub fn run(&self, inputs: Vec<Storage>) -> Result<Vec<Storage>> {
        let wrap = |(position, buffers): (usize, Buffers)| {
            Placed::on_plugin(buffers.into(), self.outputs.get(position).map(|it| &it.1))
        };
        Ok(self.function.run(inputs)?.into_iter().enumerate().map(wrap).collect())
    }

    pub fn place(&self, position: usize, input: &Storage) -> Result<Storage> {
        Ok(Placed::on_plugin(self.function.place(position, input)?, input.commitment()))
    }
}

/// Flattens the tuples in the function's signature and drops its tokens. Also returns the new positions of the
/// `donated` parameters.
fn without_tuples(function: &Function, donated: &[usize]) -> (Function, Vec<usize>) {
    fn built(b: &mut Builder, ty: &Type) -> Value {
        let Type::Tuple(parts) = ty else {
            return if *ty == Type::Token { b.emit(Op::AfterAll, &[]) } else { b.param(ty.clone()) };
        };
        let parts: Values = parts.iter().map(|part| built(b, part)).collect();
        b.emit(Op::Tuple, &parts)
    }
    fn taken_apart(b: &mut Builder, value: Value) -> Values {
        let Type::Tuple(parts) = b.ty(value) else {
            return (*b.ty(value) != Type::Token).then_some(value).into_iter().collect();
        };
        let count = parts.len();
        let part = |index| {
            let part = b.emit(Op::GetTupleElement { index }, &[value]);
            taken_apart(b, part)
        };
        (0..count).flat_map(part).collect()
    }
    let body = &function.body;
    let owners = |values: &[Value]| {
        values.iter().enumerate().flat_map(|(at, &it)| vec![at; body.ty(it).tensors().len()]).collect_vec()
    };
    let (params, results) = (owners(&body.params), owners(&body.results));
    let donated = params.iter().positions(|param| donated.contains(param)).collect();
    let is_flat = |&value: &Value| !matches!(body.ty(value), Type::Tuple(_) | Type::Token);
    if body.params.iter().chain(&body.results).all(is_flat) {
        return (function.clone(), donated);
    }
    let mut b = Builder::default();
    let arguments: Values = body.params.iter().map(|&param| built(&mut b, body.ty(param))).collect();
    let flat: Values =
        b.inline(body, &arguments).into_iter().flat_map(|result| taken_apart(&mut b, result)).collect();
    let mut flattened = Function::new(&function.name, b.finish(&flat));
    let lists = [
        (&mut flattened.param_shardings, &function.param_shardings, params),
        (&mut flattened.result_shardings, &function.result_shardings, results),
    ];
    for (new, old, owners) in lists {
        new.iter_mut().zip(owners).for_each(|(new, owner)| new.clone_from(&old[owner]));
    }
    (flattened, donated)
}
