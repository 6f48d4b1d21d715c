//! The boundary with MLIR and LLVM: text to object code, and object code into this process.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::LazyLock;

use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use llvm_sys::orc2::lljit::*;
use llvm_sys::prelude::LLVMModuleRef;
use llvm_sys::support::LLVMParseCommandLineOptions;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;
use melior::Context;
use melior::dialect::DialectHandle;
use melior::ir::Module;

use super::Printed;
use crate::common::*;
use crate::execute::routines::Isa;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    Ir,
    Assembly,
    Object,
}

/// The machine that code is generated for.
#[derive(Clone, Debug)]
pub(crate) struct Machine {
    triple: CString,
    cpu: CString,
    features: CString,
}

/// These passes take a third of LLVM's time, and make our loops no faster.
const OPTIONS: [&CStr; 4] = [c"tracelo", c"-disable-lsr", c"-disable-cgp", c"-enable-misched=false"];
/// Turns stack slots into registers, and cleans up after that.
const PROMOTION: &CStr = c"sroa,early-cse,instsimplify,simplifycfg";

fn failure(doing: &str, message: impl std::fmt::Display) -> Error {
    internal!("{doing} failed: {message}")
}

/// Runs `dispose` on the handle at the end of its scope.
struct Owned<T: Copy>(T, unsafe extern "C" fn(T));

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each is made from a new handle and the function that frees that kind of handle.
        unsafe { (self.1)(self.0) }
    }
}

/// # Safety
/// `message` is a string that LLVM has handed over.
unsafe fn take_message(message: *mut c_char) -> CString {
    let message = Owned(message, LLVMDisposeMessage);
    // SAFETY: it is valid until it is freed, after the copy.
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

impl Machine {
    /// This CPU, without the instructions beyond `isa`.
    pub fn host(isa: Isa) -> Self {
        // SAFETY: the back end is registered once, before any use, and the strings are LLVM's to hand over.
        static HOST: LazyLock<Machine> = LazyLock::new(|| unsafe {
            LLVM_InitializeNativeTarget();
            LLVM_InitializeNativeAsmPrinter();
            LLVMParseCommandLineOptions(
                OPTIONS.len() as i32,
                OPTIONS.map(CStr::as_ptr).as_ptr(),
                c"".as_ptr(),
            );
            let texts = [LLVMGetDefaultTargetTriple(), LLVMGetHostCPUName(), LLVMGetHostCPUFeatures()];
            let [triple, cpu, mut features] = texts.map(|text| take_message(text));
            // AMD's gathers and scatters are microcode, and slower than an access for each lane.
            if cpu.as_bytes().starts_with(b"znver") {
                let more = [features.as_bytes(), b",+prefer-no-gather,+prefer-no-scatter"].concat();
                features = CString::new(more).expect("the bytes of a C string");
            }
            Machine { triple, cpu, features }
        });
        let host = HOST.clone();
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => {
                let features = [host.features.as_bytes(), b",-avx512f,-avx10.1"].concat();
                Self { features: CString::new(features).expect("the bytes of a C string"), ..host }
            }
            Isa::Baseline if cfg!(target_arch = "x86_64") => {
                Self { cpu: c"x86-64".into(), features: c"".into(), ..host }
            }
            _ => host,
        }
    }

    fn create(&self) -> Result<Owned<LLVMTargetMachineRef>> {
        let (mut target, mut message) = (null_mut(), null_mut());
        // SAFETY: the strings outlive the calls, and `message` is set exactly when the look-up fails.
        unsafe {
            if LLVMGetTargetFromTriple(self.triple.as_ptr(), &mut target, &mut message) != 0 {
                return Err(failure("finding LLVM's back end", take_message(message).to_string_lossy()));
            }
            let (level, relocation) =
                (LLVMCodeGenOptLevel::LLVMCodeGenLevelLess, LLVMRelocMode::LLVMRelocPIC);
            let (triple, cpu, features) = (self.triple.as_ptr(), self.cpu.as_ptr(), self.features.as_ptr());
            let machine = LLVMCreateTargetMachine(
                target,
                triple,
                cpu,
                features,
                level,
                relocation,
                LLVMCodeModel::LLVMCodeModelSmall,
            );
            Ok(Owned(machine, LLVMDisposeTargetMachine))
        }
    }
}

pub(super) fn compile(target: &Machine, functions: &[&Printed], output: Output) -> Result<Vec<u8>> {
    // LLVM recurses over expressions, and the caller's stack may be a small one.
    stacker::maybe_grow(4 << 20, 8 << 20, || {
        let machine = target.create()?;
        // SAFETY: the module belongs to the context, and is declared after it so that it is freed first.
        let context = Owned(unsafe { LLVMContextCreate() }, LLVMContextDispose);
        let module = translate(
            &functions.iter().map(|function| function.text.as_str()).collect::<String>(),
            context.0,
        )?;
        // SAFETY: all the handles are alive, and only this thread has them.
        unsafe {
            LLVMSetTarget(module.0, target.triple.as_ptr());
            LLVMSetModuleDataLayout(
                module.0,
                Owned(LLVMCreateTargetDataLayout(machine.0), LLVMDisposeTargetData).0,
            );
            let mut compiled = LLVMGetFirstFunction(module.0);
            for function in functions {
                if function.needs_promotion {
                    let options = Owned(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
                    check(
                        "optimizing a kernel",
                        LLVMRunPassesOnFunction(compiled, PROMOTION.as_ptr(), machine.0, options.0),
                    )?;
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

/// Object code, linked into this process for as long as this lives.
pub(super) struct Jit(LLVMOrcLLJITRef);

// SAFETY: ORC's sessions are made to be used from several threads.
unsafe impl Send for Jit {}
// SAFETY: as above.
unsafe impl Sync for Jit {}

impl Jit {
    pub fn new() -> Result<Jit> {
        let mut jit = null_mut();
        // SAFETY: making a `Machine` has registered the back end.
        unsafe { check("starting the JIT", LLVMOrcCreateLLJIT(&mut jit, null_mut()))? };
        Ok(Jit(jit))
    }

    pub fn add(&self, object: &[u8]) -> Result<()> {
        // SAFETY: the JIT is alive, and takes over the buffer, which is a copy.
        unsafe {
            let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(
                object.as_ptr().cast(),
                object.len(),
                c"kernels".as_ptr(),
            );
            check(
                "loading kernels",
                LLVMOrcLLJITAddObjectFile(self.0, LLVMOrcLLJITGetMainJITDylib(self.0), buffer),
            )
        }
    }

    pub fn address(&self, symbol: &str) -> Result<usize> {
        let (symbol, mut address) = (CString::new(symbol).expect("kernel names are plain"), 0);
        // SAFETY: the JIT is alive, and the name outlives the call.
        unsafe { check("linking kernels", LLVMOrcLLJITLookup(self.0, &mut address, symbol.as_ptr()))? };
        Ok(address as usize)
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        // SAFETY: `Code` owns the JIT together with every pointer into it.
        let _ = unsafe { check("unloading kernels", LLVMOrcDisposeLLJIT(self.0)) };
    }
}
