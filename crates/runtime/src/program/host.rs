//! The closures that serve a function's channels and custom calls.

use super::entry::shapes_and_dtypes;
use super::{Array, Function};
use crate::common::*;
use crate::error::{HostResult, callback_failed};
use crate::execute::{Mailbox, call_host, carried_results, check_results};
use crate::file::{Action, Callback, Channel};
use crate::tensor::{DType, Tensor, TensorType};

/// One call of the host, as its closure sees it.
#[derive(Debug)]
pub struct HostCall<'a> {
    operands: Vec<Array>,
    results: &'a [TensorType],
    attributes: &'a [(String, String)],
}

impl HostCall<'_> {
    /// The operands that are arrays. A closure may keep clones of them.
    pub fn operands(&self) -> &[Array] {
        &self.operands
    }

    /// The shape and dtype of each array that the closure must return.
    pub fn result_types(&self) -> Vec<(&[usize], DType)> {
        shapes_and_dtypes(self.results)
    }

    /// An entry of a custom call's `backend_config` dictionary, as MLIR text such as `3 : i64`.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|entry| entry.0 == name).map(|entry| &*entry.1)
    }
}

/// A function from a call's attributes, operands and result types to arrays of exactly those types.
type Handler =
    Arc<dyn Fn(&[(String, String)], Vec<Tensor>, &[TensorType]) -> Result<Vec<Tensor>> + Send + Sync>;
/// A function from the arrays on a callback's send channels to a value of the right type for each recv channel.
type Serve = Box<dyn Fn(Vec<Tensor>) -> Result<Vec<Option<Tensor>>> + Send + Sync>;

/// A user's closure, with its panics caught and its results checked.
#[derive(Clone)]
pub(super) struct Closure(Handler);

impl Closure {
    pub(crate) fn new(
        what: String,
        closure: impl Fn(&HostCall) -> HostResult<Vec<Array>> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |attributes, operands, types| {
            let call =
                HostCall { operands: operands.into_iter().map(Array).collect(), results: types, attributes };
            let what = format_args!("{what}");
            let results = call_host(what, || closure(&call).map_err(callback_failed))?;
            let results = results.into_iter().map(|result| result.0).collect_vec();
            check_results(what, &results, types.iter()).map(|()| results)
        }))
    }
}

#[derive(Default)]
pub(super) struct Bindings {
    channels: FxHashMap<u16, Arc<Server>>,
    names: FxHashMap<String, Handler>,
}

struct Server {
    sends: Vec<u16>,
    recvs: Vec<u16>,
    serve: Serve,
}

impl Bindings {
    pub(crate) fn has_one_operand(&self, channel: u16) -> bool {
        self.channels[&channel].sends.len() == 1
    }

    pub(crate) fn send(&self, mailbox: &Mailbox, channel: u16, value: Option<Tensor>) -> Result<()> {
        let Server { sends, recvs, serve } = &*self.channels[&channel];
        mailbox.send([sends, recvs], channel, value, serve)
    }

    pub(crate) fn recv(&self, mailbox: &Mailbox, channel: u16) -> Result<Option<Tensor>> {
        let Server { sends, recvs, serve } = &*self.channels[&channel];
        mailbox.recv([sends, recvs], channel, serve)
    }

    pub(crate) fn call(
        &self,
        name: &str,
        attributes: &[(String, String)],
        operands: Vec<Tensor>,
        results: &[TensorType],
    ) -> Result<Vec<Tensor>> {
        let unbound =
            || unsupported!("the program reached the custom call {name:?}, to which nothing is bound");
        self.names.get(name).ok_or_else(unbound)?(attributes, operands, results)
    }
}

impl Function {
    /// `serve` must take and return the channels' types. It replaces every closure that served one of these channels.
    pub fn serve_channels(&mut self, sends: &[u16], recvs: &[u16], serve: Serve) {
        let (all, channels) = ([sends, recvs].concat(), &mut self.bindings.channels);
        channels.retain(|_, old| !old.sends.iter().chain(&old.recvs).any(|channel| all.contains(channel)));
        let server = Arc::new(Server { sends: sends.into(), recvs: recvs.into(), serve });
        channels.extend(all.into_iter().map(|channel| (channel, server.clone())));
    }

    pub fn serve_name(&mut self, name: &str, handler: Handler) {
        self.bindings.names.insert(name.into(), handler);
    }

    /// Returns `None` if the function has no callback or custom call of this name.
    pub(super) fn bind_name(&mut self, name: &str, closure: &Closure) -> Option<()> {
        let callbacks = self.record.callbacks.iter().filter(|it| it.name == name).cloned().collect_vec();
        let is_named = |action: &Action| matches!(action, Action::Named { name: own, .. } if own == name);
        let is_called = self.callees.iter().any(|callee| is_named(&callee.action));
        if callbacks.is_empty() && !is_called && !self.record.needs.iter().any(|needed| needed == name) {
            return None;
        }
        self.serve_name(name, closure.0.clone());
        callbacks.into_iter().for_each(|callback| self.bind_callback(callback, closure.clone()));
        Some(())
    }

    /// Returns `None` unless the function has all these channels.
    pub(super) fn bind_channels(&mut self, sends: &[u16], recvs: &[u16], closure: &Closure) -> Option<()> {
        sends.iter().try_for_each(|&id| self.channel(id).filter(|it| it.is_send).map(drop))?;
        let types: Option<Vec<_>> =
            recvs.iter().map(|&id| self.channel(id).filter(|it| !it.is_send)).collect();
        let results = types?.into_iter().filter_map(|channel| channel.ty.clone()).collect();
        let (name, sends, recvs) = (String::new(), sends.into(), recvs.into());
        let callback = Callback { name, sends, recvs, is_triggered: false, results, saved: None };
        self.bind_callback(callback, closure.clone());
        Some(())
    }

    fn bind_callback(&mut self, callback: Callback, closure: Closure) {
        let Callback { sends, recvs, is_triggered, results, .. } = callback;
        let carried = recvs.iter().map(|&id| self.channel(id).and_then(|it| it.ty.clone())).collect_vec();
        let serve = move |operands| {
            let given = closure.0(&[], if is_triggered { Vec::new() } else { operands }, &results)?;
            let mut position = carried_results(&results);
            let mut next = |ty: &TensorType| {
                position(ty).map_or_else(|| Tensor::zeros(ty.clone()), |at| Ok(given[at].clone()))
            };
            carried.iter().map(|ty| Ok(ty.as_ref().map(&mut next).transpose()?)).collect()
        };
        self.serve_channels(&sends, &recvs, Box::new(serve));
    }

    pub(crate) fn channel(&self, id: u16) -> Option<&Channel> {
        self.record.channels.iter().find(|channel| channel.id == id)
    }

    /// Fails if a closure that the function might need is not bound. This comes before a call has had any effect.
    pub fn check_bound(&self) -> Result<()> {
        let unbound = self.record.channels.iter().find(|it| !self.bindings.channels.contains_key(&it.id));
        if let Some(Channel { id, .. }) = unbound {
            let owner =
                self.record.callbacks.iter().find(|it| it.sends.contains(id) || it.recvs.contains(id));
            return Err(match owner {
                Some(callback) => invalid!("no closure is bound to the callback {:?}", callback.name),
                None => invalid!("no callback is bound to channel {id}"),
            });
        }
        let unbound = self.record.needs.iter().find(|name| !self.bindings.names.contains_key(*name));
        unbound.map_or(Ok(()), |name| Err(invalid!("no closure is bound to the callback {name:?}")))
    }
}
