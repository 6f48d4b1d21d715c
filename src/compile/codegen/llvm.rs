//! The boundary with MLIR and LLVM: text to object code.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::{LazyLock, Once};

use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use llvm_sys::prelude::LLVMModuleRef;
use llvm_sys::support::LLVMParseCommandLineOptions;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;
use melior::Context;
use melior::dialect::DialectHandle;
use melior::ir::Module;
use parking_lot::RwLock;

use super::{Output, Printed};
use crate::common::*;
use tracelo_runtime::execute::routines::Isa;

/// The machine that code is generated for.
#[derive(Clone, Debug)]
pub(crate) struct TargetMachine {
    triple: CString,
    cpu: CString,
    features: CString,
}

/// Options that turn off passes which take a third of LLVM's time, and make Tracelo's loops no faster.
const OPTIONS: [&CStr; 4] = [c"tracelo", c"-disable-lsr", c"-disable-cgp", c"-enable-misched=false"];
const NO_SCATTERS: &str = "+prefer-no-scatter";
/// The passes that turn stack slots into registers, and clean up after that.
const PROMOTION: &CStr = c"sroa,early-cse,instsimplify,simplifycfg";

fn failure(doing: &str, message: impl std::fmt::Display) -> Error {
    internal!("{doing} failed: {message}")
}

/// A handle of LLVM's and the function that frees it, which is called on drop.
struct Owned<T: Copy>(T, unsafe extern "C" fn(T));

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: every `Owned` is made from a new handle and the function that frees that kind of handle.
        unsafe { (self.1)(self.0) }
    }
}

/// # Safety
/// `message` is a string that LLVM has handed over.
unsafe fn take_message(message: *mut c_char) -> CString {
    let message = Owned(message, LLVMDisposeMessage);
    // SAFETY: the string is valid until it is freed, after the copy.
    unsafe { CStr::from_ptr(message.0) }.to_owned()
}

/// # Safety
/// `error` is null, or an error that LLVM has handed over.
unsafe fn check(doing: &str, error: LLVMErrorRef) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: taking the message consumes the error, and the message is valid until it is freed.
    unsafe {
        let message = Owned(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage);
        Err(failure(doing, CStr::from_ptr(message.0).to_string_lossy()))
    }
}

/// Registers the back end for this machine, and sets the options. Only the first call does anything.
fn start() {
    static STARTED: Once = Once::new();
    // SAFETY: this comes before any other use of LLVM, and the options outlive the call.
    STARTED.call_once(|| unsafe {
        #[cfg(target_arch = "aarch64")]
        register_aarch64();
        #[cfg(target_arch = "x86_64")]
        register_x86();
        LLVMParseCommandLineOptions(OPTIONS.len() as i32, OPTIONS.map(CStr::as_ptr).as_ptr(), c"".as_ptr());
    });
}

/// LLVM's list of back ends has no lock of its own, so this one guards every read and write of it.
static BACK_ENDS: RwLock<()> = RwLock::new(());

fn register_x86() {
    let _alone = BACK_ENDS.write();
    static REGISTERED: Once = Once::new();
    // SAFETY: the lock keeps other threads off the list, and nothing uses the back end before it is registered.
    REGISTERED.call_once(|| unsafe {
        LLVMInitializeX86TargetInfo();
        LLVMInitializeX86Target();
        LLVMInitializeX86TargetMC();
        LLVMInitializeX86AsmPrinter();
    });
}

fn register_aarch64() {
    let _alone = BACK_ENDS.write();
    static REGISTERED: Once = Once::new();
    // SAFETY: as above.
    REGISTERED.call_once(|| unsafe {
        LLVMInitializeAArch64TargetInfo();
        LLVMInitializeAArch64Target();
        LLVMInitializeAArch64TargetMC();
        LLVMInitializeAArch64AsmPrinter();
    });
}

impl TargetMachine {
    /// Describes this CPU, without the instructions beyond `isa`.
    pub fn host(isa: Isa) -> Self {
        static HOST: LazyLock<[String; 2]> = LazyLock::new(|| {
            start();
            // SAFETY: LLVM hands both strings over to the caller.
            unsafe {
                [LLVMGetHostCPUName(), LLVMGetHostCPUFeatures()]
                    .map(|it| take_message(it).to_string_lossy().into())
            }
        });
        let [cpu, features] = &*HOST;
        // AMD's scatters are microcoded, and slower than an access for each lane.
        let scatters = if cpu.starts_with("znver") { NO_SCATTERS } else { "" };
        match isa {
            Isa::Sse2 => Self::new(isa, "x86-64", &[]),
            Isa::Avx2 => Self::new(isa, cpu, &[features, scatters, "-avx512f,-avx10.1"]),
            Isa::Avx512 | Isa::Neon => Self::new(isa, cpu, &[features, scatters]),
        }
    }

    /// Describes any CPU that has `isa`. Only a program that calls this links the back end of another architecture.
    pub fn portable(isa: Isa) -> Self {
        start();
        if isa == Isa::Neon {
            register_aarch64()
        } else {
            register_x86()
        }
        match isa {
            Isa::Sse2 => Self::new(isa, "x86-64", &[]),
            Isa::Avx2 => Self::new(isa, "x86-64-v3", &[NO_SCATTERS]),
            Isa::Avx512 => Self::new(isa, "x86-64-v4", &[NO_SCATTERS]),
            Isa::Neon => Self::new(isa, "generic", &["+neon"]),
        }
    }

    /// The objects are ELF on every system, since only Tracelo's own linker reads them.
    fn new(isa: Isa, cpu: &str, features: &[&str]) -> Self {
        let (triple, reserved) = match isa {
            // Some operating systems reserve the register x18.
            Isa::Neon => (c"aarch64-unknown-linux-gnu", "+reserve-x18"),
            _ => (c"x86_64-unknown-linux-gnu", ""),
        };
        let features = features.iter().chain([&reserved]).filter(|it| !it.is_empty()).join(",");
        let [cpu, features] =
            [cpu, &features].map(|text| CString::new(text).expect("a name has no zero in it"));
        Self { triple: triple.into(), cpu, features }
    }

    fn create(&self) -> Result<Owned<LLVMTargetMachineRef>> {
        let (mut target, mut message) = (null_mut(), null_mut());
        let _listed = BACK_ENDS.read();
        // SAFETY: the strings outlive the calls, and `message` is set exactly when the look-up fails.
        unsafe {
            if LLVMGetTargetFromTriple(self.triple.as_ptr(), &mut target, &mut message) != 0 {
                return Err(failure("finding LLVM's back end", take_message(message).to_string_lossy()));
            }
            let (level, model) =
                (LLVMCodeGenOptLevel::LLVMCodeGenLevelLess, LLVMCodeModel::LLVMCodeModelSmall);
            let relocation = LLVMRelocMode::LLVMRelocPIC;
            let (triple, cpu, features) = (self.triple.as_ptr(), self.cpu.as_ptr(), self.features.as_ptr());
            let machine = LLVMCreateTargetMachine(target, triple, cpu, features, level, relocation, model);
            Ok(Owned(machine, LLVMDisposeTargetMachine))
        }
    }
}

pub(super) fn compile(target: &TargetMachine, functions: &[&Printed], output: Output) -> Result<Vec<u8>> {
    // LLVM recurses over expressions, and the caller's stack may be a small one.
    stacker::maybe_grow(4 << 20, 8 << 20, || {
        let machine = target.create()?;
        // SAFETY: the module belongs to the context, and is declared after it so that it is freed first.
        let context = Owned(unsafe { LLVMContextCreate() }, LLVMContextDispose);
        let module = translate(&super::module(functions), context.0)?;
        // SAFETY: all the handles are alive, and only this thread has them.
        unsafe {
            LLVMSetTarget(module.0, target.triple.as_ptr());
            let layout = Owned(LLVMCreateTargetDataLayout(machine.0), LLVMDisposeTargetData);
            LLVMSetModuleDataLayout(module.0, layout.0);
            let mut compiled = LLVMGetFirstFunction(module.0);
            for function in functions {
                if function.needs_promotion {
                    let options = Owned(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
                    let error = LLVMRunPassesOnFunction(compiled, PROMOTION.as_ptr(), machine.0, options.0);
                    check("optimizing a kernel", error)?;
                }
                compiled = LLVMGetNextFunction(compiled);
            }
            let kind = match output {
                Output::Ir => return Ok(take_message(LLVMPrintModuleToString(module.0)).into_bytes()),
                Output::Assembly => LLVMCodeGenFileType::LLVMAssemblyFile,
                Output::Object => LLVMCodeGenFileType::LLVMObjectFile,
            };
            let (mut message, mut buffer) = (null_mut(), null_mut());
            if LLVMTargetMachineEmitToMemoryBuffer(machine.0, module.0, kind, &mut message, &mut buffer) != 0
            {
                return Err(failure("generating code", take_message(message).to_string_lossy()));
            }
            let buffer = Owned(buffer, LLVMDisposeMemoryBuffer);
            Ok(std::slice::from_raw_parts(LLVMGetBufferStart(buffer.0).cast(), LLVMGetBufferSize(buffer.0))
                .to_vec())
        }
    })
}

/// Parses and verifies MLIR's `llvm` dialect, and translates it to LLVM IR.
fn translate(text: &str, llvm: llvm_sys::prelude::LLVMContextRef) -> Result<Owned<LLVMModuleRef>> {
    let context = Context::new_with_threading(false);
    DialectHandle::llvm().load_dialect(&context);
    melior::utility::register_all_llvm_translations(&context);
    let module = Module::parse(&context, text)
        .ok_or_else(|| failure("parsing the generated kernels", "see the message above"))?;
    // SAFETY: the operation is a verified module, and the LLVM context is alive.
    let translated: LLVMModuleRef =
        unsafe { mlir_sys::mlirTranslateModuleToLLVMIR(module.as_operation().to_raw(), llvm.cast()) }.cast();
    require!(!translated.is_null(), failure("translating the generated kernels", "see the message above"));
    Ok(Owned(translated, LLVMDisposeModule))
}
