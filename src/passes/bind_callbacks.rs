//! Joins host transfers to the closures that are bound to their channels. A transfer without a closure stays as it is.
//!
//! ```mlir
//! %1 = "stablehlo.send"(%x, %token) {channel_handle = <handle = 2, type = 2>, ...}
//! %y, %2 = "stablehlo.recv"(%1) {channel_handle = <handle = 3, type = 3>, ...}
//!   =>  %y = "tracelo.callback"(%x) {kind = "io", ordered = true}
//! ```
//!
//! The pass assumes that `lower-callbacks` has run, and moves the closures out of [`Program::bindings`] into
//! `tracelo.callback` ops, which the engines run in program order. Where all of a callback's sends and then all its
//! recvs follow one another, as lowering leaves them, they become one op, which borrows its operands and writes its
//! results in place. Any other transfer becomes an op of its own, and passes its data through a mailbox.
//!
//! It also [joins custom calls to foreign handlers](super::bind_handlers).

use super::walk::{replace_ops, rewrite_bodies};
use crate::channels::{HostFunction, HostType, LoadedCallback};
use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    let program = &super::bind_handlers::run(program)?;
    let (callbacks, mut channels) = (&LoadedCallback::all(program), FxHashMap::default());
    if callbacks.is_empty() {
        return Ok(program.clone());
    }
    for callback in callbacks {
        for (is_send, ids) in [(true, &callback.0.sends), (false, &callback.0.recvs)] {
            for (position, &id) in ids.iter().enumerate() {
                let earlier = channels.insert(id.into(), End { callback, id, is_send, position });
                require!(earlier.is_none(), invalid!("two callbacks are bound to channel {id}"));
            }
        }
    }
    let binder = Binder { callbacks, channels };
    let bound = rewrite_bodies(program, Inst::has_effects, |body| binder.body(body))?;
    Ok(Program { bindings: Vec::new(), ..bound })
}

/// Fails if the pass has left a host transfer unbound. A module with `interpreter.run_parallel` is exempt, because its
/// processes act as each other's hosts.
pub(crate) fn check_bound(program: &Program) -> Result<()> {
    let is_host = |inst: &Inst| match &inst.op {
        Op::Send(transfer) | Op::Recv { transfer, .. } => transfer.is_host_transfer,
        op => matches!(op, Op::Infeed { .. } | Op::Outfeed { .. }),
    };
    if program.find(is_host).is_none() || program.find(|inst| matches!(inst.op, Op::RunParallel(_))).is_some()
    {
        return Ok(());
    }
    let refuse = |_: &mut Builder, rewriter: &mut Rewriter, inst: &Inst| {
        let what = match &inst.op {
            Op::Send(it) | Op::Recv { transfer: it, .. } => {
                format!("channel {} of this {}", it.channel.handle, inst.op.name())
            }
            op => format!("this {} of {}", op.name(), Type::Tuple(rewriter.source.types(data(inst)).into())),
        };
        Err(invalid!("no callback is bound to {what}").at(&inst.location))
    };
    replace_ops(program, is_host, refuse).map(drop)
}

/// The host's end of a channel.
#[derive(Clone, Copy)]
struct End<'a> {
    callback: &'a LoadedCallback,
    id: u16,
    is_send: bool,
    position: usize,
}

struct Binder<'a> {
    callbacks: &'a [LoadedCallback],
    channels: FxHashMap<i64, End<'a>>,
}

/// The values that a transfer carries besides its token.
fn data(inst: &Inst) -> &[Value] {
    let values =
        if matches!(inst.op, Op::Send(_) | Op::Outfeed { .. }) { &inst.operands } else { &inst.results };
    &values[..values.len() - 1]
}

fn arrays(types: &[HostType]) -> Vec<Type> {
    types.iter().filter(|ty| ty.dtype().is_some()).map(|ty| ty.ty.clone()).collect()
}

fn emit(b: &mut Builder, function: &HostFunction, operands: &[Value], results: &[Type]) -> Values {
    let results = results.iter().filter_map(Type::as_tensor).cloned().collect();
    let function = Some(function.handle());
    let callback =
        Callback { kind: CallbackKind::Io, ordered: true, batching: None, device: None, results, function };
    b.emit_with(Op::Callback(callback.into()), operands, Vec::new())
}

fn emit_whole(b: &mut Builder, callback: &LoadedCallback, operands: &[Value]) -> Values {
    let own = callback.clone();
    let function = HostFunction::from_fn(callback.0.function.name(), move |env, x, y| own.run(env, x, y));
    emit(b, &function, operands, &arrays(&callback.0.results))
}

impl<'a> Binder<'a> {
    fn body(&self, body: &Body) -> Result<Body> {
        let effects = body.insts.iter().filter(|inst| inst.has_effects());
        let end = |inst: &Inst| self.end(body, inst).map_err(|error| error.at(&inst.location));
        let ends: Vec<Option<End>> = effects.map(end).collect::<Result<_>>()?;
        // `next` counts the effects seen so far. Those at positions before `joined` belong to one whole call.
        let (mut next, mut joined) = (0, 0);
        let (mut sent, mut received) = (Vec::<(usize, Values)>::new(), Values::new());
        body.rewrite(|b, rewriter, inst| {
            let position = next;
            next += usize::from(inst.has_effects());
            let is_send = matches!(inst.op, Op::Send(_) | Op::Outfeed { .. });
            let operands = if is_send { rewriter.all(data(inst)) } else { Values::new() };
            let mut results = match (&inst.op, ends.get(position).copied().flatten()) {
                (Op::Infeed { .. } | Op::Outfeed { .. }, _) if let Some(feed) = self.feed(body, inst) => {
                    emit_whole(b, feed, &operands)
                }
                (Op::Send(_) | Op::Recv { .. }, Some(end)) => {
                    if position >= joined {
                        joined = position + whole_call(&ends[position..]).unwrap_or(0);
                    }
                    if position >= joined {
                        end.emit_alone(b, &operands, &body.types(&inst.results))
                    } else if is_send {
                        sent.push((end.position, operands));
                        if sent.len() == end.callback.0.sends.len() {
                            sent.sort_by_key(|entry| entry.0);
                            let operands: Values = sent.drain(..).flat_map(|entry| entry.1).collect();
                            received = emit_whole(b, end.callback, &operands);
                        }
                        Values::new()
                    } else {
                        let before = arrays(&end.callback.0.results[..end.position]).len();
                        received[before..][..data(inst).len()].into()
                    }
                }
                _ => return Ok(None),
            };
            results.push(rewriter.get(*inst.operands.last().expect("a transfer takes a token")));
            Ok(Some(results))
        })
    }

    /// Returns the host's end of the channel, if `inst` is a host `send` or `recv` with a closure bound to it.
    fn end(&self, body: &Body, inst: &Inst) -> Result<Option<End<'a>>> {
        let (Op::Send(transfer) | Op::Recv { transfer, .. }) = &inst.op else { return Ok(None) };
        if !transfer.is_host_transfer {
            return Ok(None);
        }
        let (name, id, is_send) = (inst.op.name(), transfer.channel.handle, matches!(inst.op, Op::Send(_)));
        let Some(end) = self.channels.get(&id).filter(|end| end.is_send == is_send) else { return Ok(None) };
        let declared =
            &if is_send { &end.callback.0.operands } else { &end.callback.0.results }[end.position];
        let carried = body.types(data(inst));
        if carried != arrays(std::slice::from_ref(declared)) {
            let carried = Type::Tuple(carried.into());
            return Err(type_error!(
                "this {name} carries {carried}, but the callback on channel {id} has {declared}"
            ));
        }
        Ok(Some(*end))
    }

    fn feed(&self, body: &Body, inst: &Inst) -> Option<&'a LoadedCallback> {
        let carried = body.types(data(inst));
        let wanted =
            if matches!(inst.op, Op::Outfeed { .. }) { [&carried[..], &[]] } else { [&[], &carried[..]] };
        let mut feeds = self.callbacks.iter().filter(|it| it.0.sends.is_empty() && it.0.recvs.is_empty());
        feeds.find(|it| [&arrays(&it.0.operands)[..], &arrays(&it.0.results)[..]] == wanted)
    }
}

/// Returns the length of the whole call with which `ends` begins, if any: all the sends of one callback, then all its
/// recvs.
fn whole_call(ends: &[Option<End>]) -> Option<usize> {
    let loaded = &ends[0]?.callback.0;
    let (sends, mut seen) = (loaded.sends.len(), FxHashSet::default());
    let call = ends.get(..sends + loaded.recvs.len()).filter(|_| sends > 0)?;
    let fits = |(position, end): (usize, &Option<End>)| {
        end.is_some_and(|end| {
            Arc::ptr_eq(&end.callback.0, loaded) && end.is_send == (position < sends) && seen.insert(end.id)
        })
    };
    call.iter().enumerate().all(fits).then_some(call.len())
}

impl End<'_> {
    fn emit_alone(self, b: &mut Builder, operands: &[Value], results: &[Type]) -> Values {
        let (End { id, is_send, .. }, own) = (self, self.callback.clone());
        let name = self.callback.0.function.name();
        let function = HostFunction::from_fn(name, move |env, operands, results| {
            if is_send { own.send(env, id, operands.first()) } else { own.recv(env, id, results.first_mut()) }
        });
        emit(b, &function, operands, results)
    }
}
