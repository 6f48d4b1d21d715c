//! Which devices a traced function runs on.

use super::Sharding;
use crate::common::*;
use crate::devices::{Device, Topology};
use crate::ir::*;

/// The devices that a traced function is bound to, and the sharding of each committed input.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    pub devices: Option<Arc<[Device]>>,
    pub inputs: Vec<Option<Sharding>>,
}

impl Placement {
    /// Fails unless the inputs and the body's meshes all have the same devices.
    pub fn of(body: &Body, inputs: Vec<Option<Sharding>>) -> Result<Self> {
        let mut meshes = Vec::new();
        body.find_meshes(&mut meshes, &mut BodyCache::default());
        let committed = inputs.iter().flatten().map(Sharding::device_list);
        let mut lists = committed.chain(meshes.iter().filter_map(|mesh| mesh.devices()));
        let devices = match (lists.next(), meshes.iter().map(|mesh| mesh.size()).max()) {
            (Some(devices), _) => devices.clone(),
            (None, Some(count)) => Topology::cpu(count).devices().into(),
            (None, None) => return check_callbacks(body, None).map(|()| Self::default()),
        };
        check_callbacks(body, Some(&devices))?;
        if let Some(other) = lists.find(|other| **other != devices) {
            return Err(invalid!(
                "one computation cannot use both the devices {devices:?} and {other:?}; move an array with `device_put`"
            ));
        }
        Ok(Self { devices: Some(devices), inputs })
    }

    /// Whether it is the default device, with nothing committed to it.
    pub fn is_default(&self) -> bool {
        self.devices.is_none()
    }

    /// The program whose `@main` is `body`, with the inputs' shardings.
    pub fn program(&self, body: &Arc<Body>) -> Program {
        let mut program = Program::with_main(body.clone());
        let Some(devices) = self.devices.as_ref().filter(|devices| devices.len() > 1) else { return program };
        let line = LogicalMesh { axes: vec![("devices".into(), devices.len())], ..LogicalMesh::default() };
        let line = Arc::new(line.bound_to(devices.clone()));
        let shardings = program.functions[0].param_shardings.iter_mut();
        for ((said, input), &param) in shardings.zip(&self.inputs).zip(&body.params) {
            let rank = body.ty(param).rank();
            *said = input.as_ref().map(|sharding| {
                let named = sharding.as_named().and_then(|(mesh, spec)| mesh.resolve(spec, rank).ok());
                named.unwrap_or_else(|| TensorSharding::replicated(&line, rank))
            });
        }
        program.on_devices(devices.len())
    }
}

/// Fails if a callback names a device that is not one of `devices`, or without any, not the default device.
fn check_callbacks(body: &Body, devices: Option<&[Device]>) -> Result<()> {
    let devices = || devices.map_or_else(|| vec![Device::default()], <[Device]>::to_vec);
    let stray = body.find_map(&mut BodyCache::default(), |inst| {
        let Op::Callback(callback) = &inst.op else { return None };
        let device = callback.device().filter(|device| !devices().contains(device))?;
        Some(
            invalid!("the callback names {device}, but the computation is on {:?}", devices())
                .at(&inst.location),
        )
    });
    stray.map_or(Ok(()), Err)
}
