//! The command against jaxlib, by the scripts in `tests/oracle`.

use crate::support::{TRACELO, in_project, oracle_python, succeed};

fn agrees(script: &str) {
    succeed(oracle_python().arg(in_project("tests/oracle").join(script)).env("TRACELO", TRACELO));
}

#[test]
fn xla_verifies_the_examples_and_computes_the_same_values() {
    agrees("dumped_examples.py");
}

#[test]
fn the_documented_commands_take_a_module_to_iree() {
    agrees("iree_commands.py");
}

#[test]
fn modules_from_jax_print_back_unchanged_and_give_its_values() {
    agrees("exported_functions.py");
}

#[test]
fn one_compiled_file_gives_its_values_for_every_shape() {
    agrees("varying_shapes.py");
}

#[test]
fn calls_of_lapack_give_its_values_and_derivatives() {
    agrees("linear_algebra.py");
}

#[test]
fn decompositions_are_accurate_on_xla() {
    agrees("decompositions.py");
}

#[test]
fn special_functions_are_as_accurate_as_documented() {
    agrees("special_functions.py");
}

#[test]
fn narrow_types_and_random_bits_are_exact() {
    agrees("narrow_types.py");
}

#[test]
fn serialized_modules_pass_both_ways() {
    agrees("jax_exports.py");
}

#[test]
fn sharded_modules_give_the_same_values_here_and_on_four_xla_devices() {
    agrees("sharded_modules.py");
}

#[test]
fn what_producers_write_beyond_plain_stablehlo_runs() {
    agrees("producers.py");
}

#[test]
fn modules_from_pytorch_give_its_values() {
    agrees("pytorch_exports.py");
}
