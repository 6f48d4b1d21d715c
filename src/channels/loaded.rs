//! A closure with the channels that it serves.

use super::{Environment, HostFunction, HostOutput, HostType, HostView};
use crate::common::*;
use crate::devices::Device;
use crate::ir::*;
use tracelo_runtime::execute::carried_results;
use tracelo_runtime::tensor::Buffer;

/// A closure bound to host channels. It runs once for each full set of operands, which arrive on its send
/// channels in any order; result `i` leaves on recv channel `i`.
///
/// Give it to [`CompileOptions::callbacks`](crate::CompileOptions::callbacks).
#[derive(Clone, Debug)]
pub struct LoadedCallback(pub(crate) Arc<Loaded>);

#[derive(Debug)]
pub(crate) struct Loaded {
    pub function: HostFunction,
    pub operands: Vec<HostType>,
    pub results: Vec<HostType>,
    /// The send channels. An infeed or an outfeed has neither these nor recv channels.
    pub sends: Vec<u16>,
    pub recvs: Vec<u16>,
    /// For a traced callback, how the closure's own signature differs from what the channels carry.
    pub traced: Option<Traced>,
}

#[derive(Debug)]
pub(crate) struct Traced {
    /// Whether the only operand is a dummy, which the closure does not see.
    pub is_triggered: bool,
    /// The closure's result types. An empty result has no channel, and if all are empty, a dummy may be received in
    /// their place.
    pub results: Vec<HostType>,
    /// The device of a sharded computation that calls the closure, if not the first.
    pub device: Option<Device>,
}

/// A lowered callback's channels, with the type that each carries.
#[derive(Default)]
pub(crate) struct Binding {
    pub sends: Vec<(u16, TensorType)>,
    pub recvs: Vec<(u16, TensorType)>,
}

impl LoadedCallback {
    /// Pairs each operand with a send channel and each result with a recv channel, by position.
    pub fn new(
        function: HostFunction,
        operands: &[HostType],
        results: &[HostType],
        sends: &[u16],
        recvs: &[u16],
    ) -> Result<Self> {
        for (side, types, channels) in [("operand", operands, sends), ("result", results, recvs)] {
            if types.len() != channels.len() {
                let (types, channels) = (types.len(), channels.len());
                return Err(invalid!(
                    "the callback has {types} {side} type(s), but {channels} channel(s) for them"
                ));
            }
        }
        let (operands, results, sends, recvs) = (operands.into(), results.into(), sends.into(), recvs.into());
        Self::checked(Loaded { function, operands, results, sends, recvs, traced: None })
    }

    /// Serves each `stablehlo.infeed` of these types.
    pub fn infeed(function: HostFunction, results: &[HostType]) -> Result<Self> {
        Self::feed(function, &[], results)
    }

    /// Serves each `stablehlo.outfeed` of these types.
    pub fn outfeed(function: HostFunction, operands: &[HostType]) -> Result<Self> {
        Self::feed(function, operands, &[])
    }

    /// The types that the send channels carry.
    pub fn operand_types(&self) -> &[HostType] {
        &self.0.operands
    }

    /// The types that the recv channels carry.
    pub fn result_types(&self) -> &[HostType] {
        &self.0.results
    }

    /// The channel of each operand.
    pub fn send_channels(&self) -> &[u16] {
        &self.0.sends
    }

    /// The channel of each result.
    pub fn recv_channels(&self) -> &[u16] {
        &self.0.recvs
    }

    fn feed(function: HostFunction, operands: &[HostType], results: &[HostType]) -> Result<Self> {
        let (operands, results) = (operands.into(), results.into());
        Self::checked(Loaded { function, operands, results, sends: vec![], recvs: vec![], traced: None })
    }

    pub(crate) fn checked(loaded: Loaded) -> Result<Self> {
        for (side, types) in [("operand", &loaded.operands), ("result", &loaded.results)] {
            if let Some((at, ty)) = types.iter().find_position(|ty| matches!(ty.ty, Type::Tuple(_))) {
                return Err(invalid!("{side} {at} of a callback must be an array or a token, not {ty}"));
            }
        }
        match loaded.sends.iter().chain(&loaded.recvs).copied().duplicates().next() {
            Some(channel) => Err(invalid!("the callback has channel {channel} twice")),
            None => Ok(Self(Arc::new(loaded))),
        }
    }

    /// Returns `None` if the callback has no closure.
    pub(crate) fn lowered(callback: &Callback, binding: &Binding, is_triggered: bool) -> Option<Self> {
        let split = |channels: &[(u16, TensorType)]| -> (Vec<_>, Vec<_>) {
            channels.iter().map(|(id, ty)| (*id, HostType::of(ty.clone()))).unzip()
        };
        let ((sends, operands), (recvs, results)) = (split(&binding.sends), split(&binding.recvs));
        let own = callback.results.iter().cloned().map(HostType::of).collect();
        let traced = Some(Traced { is_triggered, results: own, device: callback.device().cloned() });
        let function = HostFunction::of(callback)?;
        Some(Self(Arc::new(Loaded { function, operands, results, sends, recvs, traced })))
    }

    /// Returns the callbacks that are bound to a program's channels.
    pub(crate) fn all(program: &Program) -> Vec<Self> {
        program.bindings.iter().filter_map(Handle::share).map(Self).collect()
    }

    pub(crate) fn handle(&self) -> Handle {
        Handle::new(self.0.clone())
    }

    /// Runs the closure on row-major memory, in which tokens have no place.
    pub(crate) fn run(
        &self,
        env: &Environment,
        operands: &[HostView],
        results: &mut [HostOutput],
    ) -> Result<()> {
        let Loaded { function, traced, .. } = &*self.0;
        let Some(traced) = traced else { return self.run_in_layouts(env, operands, results) };
        let own =
            traced.results.iter().enumerate().map(|(position, ty)| HostOutput::new(ty, position, &mut []));
        let (mut own, mut carried) = (own.collect::<SmallVec<[_; 4]>>(), carried_results(&traced.results));
        for channel in results {
            channel.is_written = true;
            match carried(channel.ty) {
                Some(position) => own[position].bytes = channel.bytes,
                None => channel.bytes.fill(0),
            }
        }
        function.run(env, if traced.is_triggered { &[] } else { operands }, &mut own)
    }

    /// Runs the closure in its own layouts. Only the arrays that are not row-major are copied.
    fn run_in_layouts(
        &self,
        env: &Environment,
        operands: &[HostView],
        results: &mut [HostOutput],
    ) -> Result<()> {
        let (loaded, mut given) = (&*self.0, operands.iter());
        let mut sources = SmallVec::<[_; 4]>::new();
        for ty in &loaded.operands {
            let view = ty.dtype().and_then(|_| given.next());
            let copy = view.filter(|_| ty.order.is_some()).map(|view| ty.stored(&view.to_tensor()?));
            sources.push((ty, view, copy.transpose()?));
        }
        let views = sources.iter().map(|(ty, lent, copy)| match (lent, copy) {
            (_, Some(copy)) => HostView { ty, bytes: copy.bytes(), shared: None },
            (Some(lent), None) => HostView { ty, ..**lent },
            (None, None) => HostView { ty, bytes: &[], shared: None },
        });
        let views: SmallVec<[_; 4]> = views.collect();

        let (mut targets, mut given) = (SmallVec::<[_; 4]>::new(), results.iter_mut());
        for ty in &loaded.results {
            let aside = ty.order.as_ref().map(|_| Buffer::recycled(ty.byte_size())).transpose()?;
            targets.push((ty, ty.dtype().and_then(|_| given.next()), aside));
        }
        let outputs = targets.iter_mut().enumerate().map(|(position, (ty, target, aside))| {
            let bytes = aside.as_mut().map(Buffer::bytes_mut).or(target.as_mut().map(|it| &mut *it.bytes));
            HostOutput::new(ty, position, bytes.unwrap_or_default())
        });
        loaded.function.run(env, &views, &mut outputs.collect_vec())?;
        for (ty, target, aside) in targets {
            match (target, aside) {
                (Some(target), Some(aside)) => {
                    target.set_tensor(&HostView { ty, bytes: aside.bytes(), shared: None }.to_tensor()?)?
                }
                (Some(target), None) => target.is_written = true,
                (None, _) => {}
            }
        }
        Ok(())
    }
}
