//! The choice between generated code and the interpreter.

/// What runs a module.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// Native code, generated for this CPU.
    #[default]
    Jit,
    /// The reference interpreter: slow, and as close to the specification as can be.
    Interpreter,
}
