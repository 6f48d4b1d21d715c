//! One call of a handler in a compiled function.

use std::ffi::c_int;
use std::hash::{Hash, Hasher};

use super::attributes::{Dictionary, LaidOut};
use super::buffers::{Elements, StandIn};
use super::context::{Context, Run};
use super::failure::{FfiError, Outcome, catching};
use super::handler::{FfiFunction, Foreign, invoke};
use super::header::{self, CallFrame, Pointer};
use super::state::State;
use crate::common::*;
use crate::ir::Op;
use tracelo_runtime::execute::call_host;

pub(crate) struct Site {
    pub form: Form,
    foreign: Foreign,
    /// The operands, then the results.
    ports: Vec<Port>,
    /// The kind of each port.
    kinds: Vec<c_int>,
    attributes: LaidOut,
    /// The string that an untyped function gets instead of attributes, followed by a zero.
    opaque: Vec<u8>,
    state: State,
}

/// The operands and results of a call, with tuples flattened. A token has no type.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub target: Arc<str>,
    pub operands: Vec<Option<TensorType>>,
    pub results: Vec<Option<TensorType>>,
    /// For each result, the operand whose memory and contents it takes over, if any.
    pub aliases: Vec<Option<usize>>,
    /// Whether the results are a tuple, even if of one element. Only an untyped function can tell.
    pub gives_tuple: bool,
}

/// What a call says besides its operands.
pub(crate) enum Config {
    Attributes(Dictionary),
    /// The `backend_config` of a call whose `api_version` is from before the typed FFI.
    Opaque {
        bytes: Vec<u8>,
        api_version: i64,
    },
}

/// Room for an `XlaCustomCallStatus`. That is a C++ optional string, which is empty while it is all zeros.
type Status = [usize; 8];

struct Port {
    data_type: c_int,
    dims: Vec<i64>,
    /// A token has none.
    elements: Option<Elements>,
}

/// The `api_version` of untyped functions that take the call's string before their status.
const WITH_OPAQUE: i64 = 3;

impl Site {
    /// Lays out the attributes, and runs the handler's `instantiate` stage.
    pub fn new(foreign: Foreign, form: Form, config: Config) -> Result<Self> {
        let (target, is_packed) = (&form.target, foreign.is_packed);
        let (entries, opaque) = match (config, foreign.version) {
            (Config::Attributes(entries), Some(_)) => (entries, Vec::new()),
            (Config::Opaque { bytes, .. }, Some(_)) if bytes.is_empty() => Default::default(),
            (Config::Opaque { bytes, api_version: WITH_OPAQUE }, None) => {
                (Vec::new(), [bytes, vec![0]].concat())
            }
            (Config::Opaque { .. }, None) => Default::default(),
            (_, Some(_)) => return Err(invalid!("{target:?} is a typed handler, but the call is untyped")),
            (_, None) => return Err(invalid!("{target:?} is an untyped function, but the call is typed")),
        };
        let port = |ty: &Option<TensorType>| {
            Ok(Port {
                data_type: ty.as_ref().map_or(Ok(header::TOKEN), |ty| header::data_type(ty.dtype))?,
                dims: ty.iter().flat_map(|ty| &ty.shape).map(|&extent| extent as i64).collect(),
                elements: ty.as_ref().map(|ty| Elements { dtype: ty.dtype, is_packed }),
            })
        };
        let ports: Vec<_> = form.operands.iter().chain(&form.results).map(port).collect::<Result<_>>()?;
        let (kinds, attributes) = (vec![header::BUFFER; ports.len()], LaidOut::new(entries)?);
        let site = Self { form, foreign, ports, kinds, attributes, opaque, state: State::default() };
        if foreign.handler.instantiate.is_some() {
            let stages = [(foreign.handler.instantiate, header::INSTANTIATE)];
            // This stage of a handler for version 0.1 refuses to be shown any buffers.
            let shown = if foreign.version == Some(1) { 0 } else { site.ports.len() };
            // SAFETY: the stage may look only at the types of the buffers.
            site.guarded(|| unsafe { site.typed(&stages, &vec![std::ptr::null_mut(); shown], None) })?;
        }
        Ok(site)
    }

    /// Returns the site of an op, if that is a call of a foreign handler.
    pub fn of(op: &Op) -> Option<&Self> {
        if let Op::CustomCall(call) = op { call.site.as_ref()?.get() } else { None }
    }

    /// For each array among the results, the position among the operands' arrays of the one that it starts as.
    pub fn aliased_arrays(&self) -> impl Iterator<Item = Option<usize>> {
        let Form { operands, results, aliases, .. } = &self.form;
        let arrays = results.iter().zip(aliases).filter(|(ty, _)| ty.is_some());
        arrays.map(|(_, alias)| alias.map(|operand| operands[..operand].iter().flatten().count()))
    }

    /// Runs the handler. An operand that a result aliases is not among the `inputs`: that output holds it instead.
    pub fn call(&self, run: Run, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let Form { operands, results, aliases, .. } = &self.form;
        let mut addresses: SmallVec<[*mut u8; 8]> =
            smallvec::smallvec![std::ptr::null_mut(); self.ports.len()];
        let mut stand_ins = SmallVec::<[(usize, StandIn); 2]>::new();
        let mut place = |at: usize, bytes: &[u8], ty: &TensorType, is_read: bool| {
            assert_eq!(bytes.len(), ty.bytes(), "the size of a handler's buffer");
            let elements = self.ports[at].elements.expect("the port is an array");
            Ok::<_, Error>(elements.stand_in(bytes, is_read)?.map(|mut copy| {
                let address = copy.address();
                stand_ins.push((at, copy));
                address
            }))
        };
        let read = arrays(operands, 0).filter(|&(at, _)| !aliases.contains(&Some(at)));
        for ((at, ty), bytes) in read.zip_eq(inputs) {
            addresses[at] = place(at, bytes, ty, true)?.unwrap_or(bytes.as_ptr().cast_mut());
        }
        for ((at, ty), bytes) in arrays(results, operands.len()).zip_eq(&mut *outputs) {
            let alias = aliases[at - operands.len()];
            addresses[at] = place(at, bytes, ty, alias.is_some())?.unwrap_or(bytes.as_mut_ptr());
            alias.inspect(|&operand| addresses[operand] = addresses[at]);
        }

        let handler = &self.foreign.handler;
        let stages = [
            (handler.prepare, header::PREPARE),
            (handler.initialize, header::INITIALIZE),
            (Some(handler.execute), header::EXECUTE),
        ];
        // SAFETY: each address is that of an array of the port's type, and those of the results may be written.
        self.guarded(|| unsafe {
            match self.foreign.version {
                Some(_) => self.typed(&stages, &addresses, Some(run)),
                None => self.untyped(&addresses),
            }
        })?;

        for ((at, _), bytes) in arrays(results, operands.len()).zip(outputs) {
            let stand_in = stand_ins.iter().find(|entry| entry.0 == at).map(|entry| &entry.1);
            self.ports[at].elements.inspect(|elements| elements.receive(bytes, stand_in));
        }
        Ok(())
    }

    fn guarded(&self, code: impl FnOnce() -> Outcome) -> Result<()> {
        let what = format_args!("custom call {:?}", self.form.target);
        call_host(what, || code().map_err(|why| error!(Callback, "{what} failed: {why}").caused_by(why)))
    }

    /// # Safety
    /// The addresses are those of the ports' arrays, as far as the stages use them. There may be none.
    unsafe fn typed(
        &self,
        stages: &[(Option<FfiFunction>, c_int)],
        addresses: &[*mut u8],
        run: Option<Run>,
    ) -> Outcome {
        let buffer = |(port, &data): (&Port, &*mut u8)| {
            let (dtype, rank, dims) = (port.data_type, port.dims.len() as i64, port.dims.as_ptr());
            header::Buffer { dtype, data, rank, dims, ..Default::default() }
        };
        let buffers: SmallVec<[_; 8]> = self.ports.iter().zip(addresses).map(buffer).collect();
        let pointers: SmallVec<[_; 8]> = buffers.iter().map(std::ptr::from_ref).collect();
        let ((args, rets), types) =
            (pointers.split_at(self.form.operands.len().min(pointers.len())), self.kinds.as_ptr());
        let context = Context::new(self.foreign.version.unwrap_or_default(), &self.state, run);
        let mut frame = CallFrame {
            ctx: (&raw const context).cast_mut().cast(),
            args: header::Arguments {
                size: args.len() as i64,
                types,
                args: args.as_ptr(),
                ..Default::default()
            },
            rets: header::Results {
                size: rets.len() as i64,
                types,
                rets: rets.as_ptr(),
                ..Default::default()
            },
            attrs: self.attributes.get(),
            ..CallFrame::default()
        };
        let mut present = stages.iter().filter_map(|&(function, stage)| Some((function?, stage)));
        // SAFETY: the functions have been vouched for, and all that the frame points to outlives their calls.
        present.try_for_each(|(function, stage)| unsafe { invoke(function, stage, &mut frame) })
    }

    /// # Safety
    /// The addresses are those of the ports' arrays.
    unsafe fn untyped(&self, addresses: &[*mut u8]) -> Outcome {
        type Plain = unsafe extern "C-unwind" fn(Pointer, *const *mut u8, *mut Status);
        type WithOpaque = unsafe extern "C-unwind" fn(Pointer, *const *mut u8, *const u8, usize, *mut Status);
        let (inputs, outputs) = addresses.split_at(self.form.operands.len());
        let output =
            if self.form.gives_tuple { outputs.as_ptr().cast_mut().cast() } else { outputs[0].cast() };
        let (function, inputs, mut status) =
            (self.foreign.handler.execute, inputs.as_ptr(), Status::default());
        // SAFETY: the call's version says which arguments the function takes. The oldest takes no status, and C's
        // calling convention lets it ignore one.
        catching(|| unsafe {
            match self.opaque.split_last() {
                Some((_, opaque)) => std::mem::transmute::<FfiFunction, WithOpaque>(function)(
                    output,
                    inputs,
                    self.opaque.as_ptr(),
                    opaque.len(),
                    &raw mut status,
                ),
                None => std::mem::transmute::<FfiFunction, Plain>(function)(output, inputs, &raw mut status),
            }
        })?;
        // The layout of the message depends on the function's C++ library.
        require!(
            status == Status::default(),
            FfiError::new(header::INTERNAL, "it has set its status to failure")
        );
        Ok(())
    }
}

/// Lists the arrays among `types`, each with its position among the ports, which for the first type is `first`.
fn arrays(types: &[Option<TensorType>], first: usize) -> impl Iterator<Item = (usize, &TensorType)> {
    (first..).zip(types).filter_map(|(at, ty)| Some((at, ty.as_ref()?)))
}

/// Sites of one form are equal, so that two calls with the same attributes and operands can still be merged.
impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        (&self.form, &self.opaque) == (&other.form, &other.opaque)
    }
}

impl Eq for Site {}

impl Hash for Site {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.form.hash(state);
    }
}
