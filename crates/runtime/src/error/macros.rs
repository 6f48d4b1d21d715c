//! Short ways to make an error.

/// An [`Error`](crate::Error) of some [`ErrorKind`](crate::ErrorKind), with a formatted message.
#[doc(hidden)]
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        <$crate::Error as $crate::error::ErrorDetails>::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! invalid { ($($message:tt)+) => { error!(InvalidArgument, $($message)+) } }

#[doc(hidden)]
#[macro_export]
macro_rules! type_error { ($($message:tt)+) => { error!(Type, $($message)+) } }

#[doc(hidden)]
#[macro_export]
macro_rules! malformed { ($($message:tt)+) => { error!(Syntax, $($message)+) } }

#[doc(hidden)]
#[macro_export]
macro_rules! unsupported { ($($message:tt)+) => { error!(Unsupported, $($message)+) } }

#[doc(hidden)]
#[macro_export]
macro_rules! internal { ($($message:tt)+) => { error!(Internal, $($message)+) } }

/// Unless the condition holds, leaves the function with a formatted message, or with an error.
#[doc(hidden)]
#[macro_export]
macro_rules! require {
    ($condition:expr, $message:literal $($rest:tt)*) => { require!($condition, format!($message $($rest)*)) };
    ($condition:expr, $error:expr $(,)?) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($error.into());
        }
    }};
}
