//! Runs a partitioned function: whole arrays become each device's arguments, and its results become arrays.

use std::hash::BuildHasher;

use super::{Mesh, PartitionSpec, Placed, Placement, Sharding, Storage};
use crate::channels::{Environment, HostFunction};
use crate::common::*;
use crate::devices::processes::{Ticket, World};
use crate::devices::{self, Exchange, Topology};
use crate::ir::*;
use crate::passes::Partitioned;
use crate::runtime::CpuFunction;

pub(crate) struct Launch {
    /// How many of its devices are in this process.
    pub device_count: usize,
    /// For each device, the process that owns it, or `None` for this process.
    owners: Vec<Option<usize>>,
    /// A hash of the program, if the launch spans processes. They must all have compiled the same one.
    fingerprint: Option<u64>,
    inputs: Vec<Sharding>,
    pub outputs: Vec<(TensorType, Sharding)>,
    /// The shardings that were chosen for the function's parameters, and for its results.
    pub chosen: [Vec<Option<TensorSharding>>; 2],
}

impl Launch {
    pub fn new(
        Partitioned { mesh: logical, whole, program, .. }: &Partitioned,
        placement: &Placement,
        client: fn(usize) -> Result<Topology>,
    ) -> Result<Self> {
        let devices = placement.devices.as_ref().or(logical.devices()).cloned();
        let devices = devices.map_or_else(|| client(logical.size()).map(|it| it.devices().into()), Ok)?;
        let size = logical.size();
        require!(
            devices.len() == size,
            invalid!("the function's mesh has {size} devices, but its inputs are on {devices:?}")
        );
        if let Some(device) = devices.iter().find(|it| !it.is_addressable() && !it.is_in_world()) {
            return Err(unsupported!(
                "cannot compute on {device}, which this process cannot address; gather the arrays first"
            ));
        }
        let mesh = Mesh::of(LogicalMesh::clone(logical).bound_to(devices.clone()));
        // An input's sharding is reused where it is equivalent, so that results keep the user's own spec and a call
        // converts nothing.
        let sharding = |chosen: &TensorSharding, rank: usize, own: Option<&Option<Sharding>>| {
            let plain = match logical.axes[..] {
                [] => Sharding::from(&devices[0]),
                _ => Sharding::named(mesh.clone(), PartitionSpec::of(chosen)),
            };
            let mut known =
                own.into_iter().chain(&placement.inputs).flatten().filter(|known| !known.is_custom());
            known.find(|known| known.is_equivalent_to(&plain, rank)).cloned().unwrap_or(plain)
        };
        let describe = |values: &[Value], chosen: &[Option<TensorSharding>], own: &[Option<Sharding>]| {
            let mut described = Vec::new();
            for (&value, chosen) in values.iter().zip(chosen.iter().flatten()) {
                for ty in whole.body.ty(value).tensors() {
                    described.push((ty.clone(), sharding(chosen, ty.rank(), own.get(described.len()))));
                }
            }
            described
        };
        let inputs = describe(&whole.body.params, &whole.param_shardings, &placement.inputs);
        let outputs = describe(&whole.body.results, &whole.result_shardings, &[]);
        let owners =
            devices.iter().map(|it| (!it.is_addressable()).then(|| it.process_index())).collect_vec();
        let device_count = owners.iter().filter(|owner| owner.is_none()).count();
        let describe =
            || Ok::<_, Error>(format!("{inputs:?} {outputs:?} {}", crate::lower::print(program, false)?));
        let text = (1..devices.len()).contains(&device_count).then(describe).transpose()?;
        Ok(Self {
            device_count,
            owners,
            fingerprint: text.map(|text| rustc_hash::FxBuildHasher.hash_one(text)),
            inputs: inputs.into_iter().map(|input| input.1).collect(),
            outputs,
            chosen: [whole.param_shardings.clone(), whole.result_shardings.clone()],
        })
    }

    /// The next call's place among those that its processes make together, if there are several.
    pub fn ticket(&self) -> Result<Option<Ticket>> {
        let members = || self.owners.iter().map(|owner| owner.unwrap_or(World::joined().rank));
        self.fingerprint.map(|_| Ticket::take(members())).transpose()
    }

    /// Runs `function` on every device at once.
    pub fn run(
        &self,
        function: &Arc<CpuFunction>,
        inputs: Vec<Storage>,
        closures: &[HostFunction],
        ticket: Option<Ticket>,
    ) -> Result<Vec<Storage>> {
        let run = |exchange| {
            let mut arguments = vec![Vec::new(); self.device_count];
            for (input, sharding) in inputs.into_iter().zip(&self.inputs) {
                let shards = input.into_placed().buffers_for(sharding)?;
                arguments.iter_mut().zip(shards).for_each(|(own, shard)| own.push(shard));
            }
            let job = |arguments| {
                let (function, closures) = (function.clone(), closures.to_vec());
                move |process| function.run(&Environment { closures, ..Environment::on(process) }, arguments)
            };
            devices::run(exchange, arguments.into_iter().map(job).collect())
        };
        let results = match ticket.zip(self.fingerprint) {
            Some((ticket, fingerprint)) => ticket.run("a compiled function", fingerprint, |call| {
                run(Exchange::across(call.clone(), self.owners.clone()))
            }),
            None => run(Exchange::new(1, self.device_count)),
        }?;
        let assembled = |(position, (ty, sharding)): (usize, &(TensorType, Sharding))| {
            let shards = results.iter().map(|own| own[position].clone()).collect();
            Storage::Placed(Placed::new(ty.clone(), sharding.clone(), Ok(shards)).into())
        };
        Ok(self.outputs.iter().enumerate().map(assembled).collect())
    }
}
