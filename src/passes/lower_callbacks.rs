//! Replaces each `tracelo.callback` by one `send` for each operand and one `recv` for each result, on channels
//! of its own. Calls are inlined first, so that every copy of a callback has its own channels.
//!
//! ```mlir
//! %y = "tracelo.callback"(%x) {kind = "io", ordered = true}
//!   =>  %1 = "stablehlo.send"(%x, %token) {channel_handle = <handle = 2, type = 2>, ...}
//!       %y, %2 = "stablehlo.recv"(%1) {channel_handle = <handle = 3, type = 3>, ...}
//! ```
//!
//! A function with ordered callbacks gains a token as its first parameter and first result, which passes through
//! its loops and branches. The closures stay beside the module, in [`Program::bindings`].

use crate::channels::{Binding, LoadedCallback};
use crate::common::*;
use crate::ir::*;

/// Channel 1 is kept for collectives.
const FIRST_CHANNEL: i64 = 2;
const TO_HOST: i64 = 2;
const FROM_HOST: i64 = 3;

pub(super) fn run(program: &Program) -> Result<Program> {
    if program.find(|inst| is_callback(&inst.op)).is_none() {
        return Ok(program.clone());
    }
    // Once it is a send, a pure callback can no longer be dropped.
    let mut program = super::run(&[super::Pass::Inline, super::Pass::Dce], program)?;
    let mut lowering = Lowering { next_channel: first_free_channel(&program), bindings: Vec::new() };
    for function in &mut program.functions {
        let is_ordered = function.body.find_op(is_ordered).is_some();
        let token = if is_ordered { Token::Threaded } else { Token::Fresh };
        function.body = lowering.body(&function.body, token)?.into();
        if is_ordered {
            function.param_attributes.insert(0, Attributes::new());
            function.result_attributes.insert(0, Attributes::new());
            function.param_shardings.insert(0, None);
            function.result_shardings.insert(0, None);
        }
    }
    program.bindings.extend(lowering.bindings);
    Ok(program)
}

fn is_callback(op: &Op) -> bool {
    matches!(op, Op::Callback(_))
}

fn is_ordered(op: &Op) -> bool {
    matches!(op, Op::Callback(callback) if callback.ordered)
}

fn first_free_channel(program: &Program) -> i64 {
    let mut free = FIRST_CHANNEL;
    program.find(|inst| {
        let channel = match &inst.op {
            Op::Send(transfer) | Op::Recv { transfer, .. } => Some(transfer.channel),
            Op::Collective(collective) => collective.channel,
            _ => None,
        };
        free = channel.map_or(free, |channel| free.max(channel.handle.saturating_add(1)));
        false
    });
    free
}

/// Where a body's ordered callbacks get their token.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    Fresh,
    /// Its first parameter, in a loop's condition.
    Taken,
    /// Its first parameter, and it is returned first.
    Threaded,
    /// Its last parameter, which a branch captures, and it is returned first.
    Captured,
}

struct Lowering {
    next_channel: i64,
    bindings: Vec<Handle>,
}

impl Lowering {
    fn body(&mut self, body: &Body, source: Token) -> Result<Body> {
        let mut b = Builder::default();
        let first = matches!(source, Token::Taken | Token::Threaded).then(|| b.param(Type::Token));
        let mut rewriter = Rewriter::new(body, &b.params(body.types(&body.params)));
        let mut token = first.or_else(|| (source == Token::Captured).then(|| b.param(Type::Token)));
        for inst in &body.insts {
            b.location = inst.location.clone();
            let operands = rewriter.all(&inst.operands);
            let results = match &inst.op {
                Op::Callback(callback) => {
                    let start =
                        token.filter(|_| callback.ordered).unwrap_or_else(|| b.emit(Op::AfterAll, &[]));
                    let (results, end) = self.callback(&mut b, callback, &operands, start)?;
                    token = if callback.ordered { Some(end) } else { token };
                    results
                }
                Op::While | Op::If | Op::Case if inst.find_op(is_ordered).is_some() => {
                    let start = token.unwrap_or_else(|| b.emit(Op::AfterAll, &[]));
                    let mut results = self.control(&mut b, inst, operands, rewriter.regions(inst), start)?;
                    token = Some(results.remove(0));
                    results
                }
                _ => {
                    let mut regions = rewriter.regions(inst);
                    let has_callback = |region: &&mut Region| region.body.find_op(is_callback).is_some();
                    for region in regions.iter_mut().filter(has_callback) {
                        region.body = self.body(&region.body, Token::Fresh)?.into();
                    }
                    rewriter.copy_with(&mut b, inst, regions)
                }
            };
            rewriter.bind(&inst.results, &results);
        }
        let returned = token.filter(|_| matches!(source, Token::Threaded | Token::Captured));
        Ok(b.finish(&returned.into_iter().chain(rewriter.results()).collect::<Values>()))
    }

    /// Emits a loop or a branch whose first result is the token.
    fn control(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        mut operands: Values,
        mut regions: Vec<Region>,
        token: Value,
    ) -> Result<Values> {
        if inst.op == Op::While {
            operands.insert(0, token);
            for (region, source) in regions.iter_mut().zip([Token::Taken, Token::Threaded]) {
                region.body = self.body(&region.body, source)?.into();
            }
        } else {
            for region in &mut regions {
                region.body = self.body(&region.body, Token::Captured)?.into();
                region.captures.push(token);
            }
        }
        Ok(b.emit_with(inst.op.clone(), &operands, regions))
    }

    /// The callback's results, and the last token of its chain.
    fn callback(
        &mut self,
        b: &mut Builder,
        callback: &Callback,
        operands: &[Value],
        mut token: Value,
    ) -> Result<(Values, Value)> {
        let is_triggered = operands.is_empty();
        let trigger = is_triggered.then(|| b.full(&TensorType::new(DType::F32, &[1]), 0.0));
        let mut binding = Binding::default();
        for &operand in operands.iter().chain(&trigger) {
            let (channel, transfer) = self.open(b, TO_HOST)?;
            token = b.emit(Op::Send(transfer), &[operand, token]);
            b.annotate(rendezvous(channel));
            binding.sends.push((channel, b.tensor(operand).clone()));
        }
        let is_awaited = callback.ordered || callback.kind == CallbackKind::Debug;
        let is_silent = callback.results.iter().all(|ty| ty.len() == 0);
        let finished = (is_awaited && is_silent).then(|| TensorType::scalar(DType::F32));
        let mut results = Values::new();
        for ty in callback.results.iter().chain(&finished) {
            if ty.len() == 0 {
                results.push(b.full(ty, 0.0));
                continue;
            }
            let (channel, transfer) = self.open(b, FROM_HOST)?;
            let recv = Op::Recv { transfer, results: vec![ty.clone().into(), Type::Token] };
            let received = b.emit_with(recv, &[token], Vec::new());
            b.annotate(rendezvous(channel));
            binding.recvs.push((channel, ty.clone()));
            results.push(received[0]);
            token = received[1];
        }
        results.truncate(callback.results.len());
        self.bindings.extend(LoadedCallback::lowered(callback, &binding, is_triggered).map(|it| it.handle()));
        Ok((results, token))
    }

    fn open(&mut self, b: &Builder, kind: i64) -> Result<(u16, Transfer)> {
        let handle = self.next_channel;
        let id = u16::try_from(handle).map_err(|_| {
            unsupported!("the callbacks need channel {handle}, but the last is {}", u16::MAX).at(&b.location)
        })?;
        self.next_channel += 1;
        let channel = Channel { handle, kind };
        Ok((id, Transfer { channel, is_host_transfer: true, source_target_pairs: Vec::new() }))
    }
}

/// How a PJRT runtime finds the host's end of a channel.
fn rendezvous(channel: u16) -> Attributes {
    let handler = r#"_xla_host_transfer_handler_name = "pjrt_rendezvous""#;
    let entries = format!(r#"{{{handler}, _xla_host_transfer_rendezvous = "{channel}"}}"#);
    vec![("mhlo.frontend_attributes".into(), entries.into())]
}
