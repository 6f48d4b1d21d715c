//! The plugin under Tracelo's own PJRT client, and under bare calls of its table.

use std::sync::{Arc, Mutex};

use tracelo::pjrt::abi::{self as api, Function, Handle, Span, arguments};
use tracelo::pjrt::{Client, Options, Value};
use tracelo::prelude::*;
use tracelo::{ErrorKind, Result};

fn client() -> Client {
    let library = std::env::current_exe().unwrap().with_file_name("libtracelo_plugin.so");
    Client::load(library, Options::default().set("device_count", Value::Int(2))).unwrap()
}

#[test]
fn our_engine_serves_callbacks_in_order() -> Result<()> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let count = jit(|start: Array| {
        fori_loop(0, 3, start, |_, x: Array| {
            let seen = seen.clone();
            let note = Callback::new(move |x: &Array| {
                seen.lock().unwrap().push(x.item::<i32>()?);
                Ok(())
            });
            note.ordered().io(&(), &x);
            pure_callback(|(x, y): &(Array, Array)| Ok(x * y), &x, &(x.clone(), &x + 1))
        })
    });
    assert_eq!(count.on(&client()).call(Array::from(1))?.item::<i32>()?, 42);
    assert_eq!(*seen.lock().unwrap(), [1, 2, 6]);
    Ok(())
}

#[test]
fn a_sharded_function_calls_back_once_and_gets_the_closures_own_error() -> Result<()> {
    let mesh = Mesh::new(&sharding::Client::cpu(2).devices(), 2, &["x"])?;
    let x = device_put(&Array::from([1, 2, 3, 4]), &mesh.sharding(spec!["x"])?);
    let reverse = |x: &Array| match x.to_vec::<i32>()?[..] {
        [a, b, c, d] if a > 0 => Ok(Array::from([d, c, b, a])),
        _ => Err("it is negative".into()),
    };
    let function = jit(|x: Array| pure_callback(reverse, &x, &x) * 10).on(&client());
    assert_eq!(function.call(x.clone())?.to_vec::<i32>()?, [40, 30, 20, 10]);
    let error = function.call(-x).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Callback);
    assert_eq!(std::error::Error::source(&error).unwrap().to_string(), "it is negative");
    Ok(())
}

fn call<F: Function>(mut arguments: F) -> Result<F, String> {
    fn raw<F: Function>(arguments: &mut F) -> Handle {
        // SAFETY: the functions follow the header, and the tests give them live objects.
        unsafe {
            tracelo_plugin::GetPjrtApi().add(1).cast::<api::Callback<F>>().add(F::SLOT).read().unwrap()(
                arguments,
            )
        }
    }
    let error = raw(&mut arguments);
    if error.is_null() {
        return Ok(arguments);
    }
    let mut read = arguments!(api::ErrorMessage { error });
    raw(&mut read);
    // SAFETY: the error is alive.
    Err(unsafe { read.message.text() })
}

fn load(client: Handle, bytes: &[u8]) -> Result<Handle, String> {
    call(arguments!(api::Deserialize { client, serialized_executable: Span::of(bytes) }))
        .map(|it| it.loaded_executable)
}

/// A serialized executable of JAX's `lambda x: (jnp.arange(1 << 20) * x).max()`, for an `int32`.
const SAVED: &[u8] = include_bytes!("../../../tests/fixtures/executable-v1.pjrt");

#[test]
fn an_executable_of_the_first_format_runs() -> Result<(), String> {
    let client = call(api::ClientCreate::default())?.client;
    let device = call(arguments!(api::LookUpDevice { client }))?.device;
    let r#type = api::BUFFER_TYPES.iter().position(|&name| name == "i32").unwrap() as i32;
    let input =
        call(arguments!(api::FromHost { client, device, r#type, data: 3i32.to_ne_bytes().as_ptr() }))?.buffer;
    let (mut output, mut result) = (std::ptr::null_mut(), [0; 4]);
    call(arguments!(api::Execute {
        executable: load(client, SAVED)?,
        options: &mut api::ExecuteOptions::default(),
        argument_lists: &(&raw const input),
        num_devices: 1,
        num_args: 1,
        output_lists: &(&raw mut output)
    }))?;
    let event = call(arguments!(api::ToHost { src: output, dst: result.as_mut_ptr(), dst_size: 4 }))?.event;
    call(arguments!(api::EventAwait { event }))?;
    assert_eq!(i32::from_ne_bytes(result), 3 * ((1 << 20) - 1));
    Ok(())
}

#[test]
fn bad_input_is_an_error() {
    let client = call(api::ClientCreate::default()).unwrap().client;
    let mut damaged = SAVED.to_vec();
    damaged[SAVED.len() - 100] ^= 1;
    for (bytes, cause) in
        [(&damaged[..], "damaged"), (&SAVED[..100], "truncated"), (b"other", "not an executable")]
    {
        assert!(load(client, bytes).unwrap_err().contains(cause));
    }
    let program = arguments!(api::Program { code: Span::of("what"), format: Span::of("mlir") });
    assert!(call(arguments!(api::Compile { client, program: &program })).err().unwrap().contains("what"));
    assert!(call(arguments!(api::Devices { struct_size: 16 })).err().unwrap().contains("too old"));
}
