"""Prints a module that has a product with seeded weights, and a function that gives an input for it."""

import random

random.seed(0)


def constant(rows, columns):
    elements = [[round(random.gauss(), 3) for _ in range(columns)] for _ in range(rows)]
    return f"stablehlo.constant dense<{elements}> : tensor<{rows}x{columns}xf32>"


print(f"""
func.func @main(%x: tensor<3x64xf32>) -> tensor<3x80xf32> {{
  %w = {constant(64, 80)}
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<3x64xf32>, tensor<64x80xf32>) -> tensor<3x80xf32>
  return %y : tensor<3x80xf32>
}}
func.func @sample() -> tensor<3x64xf32> {{
  %x = {constant(3, 64)}
  return %x : tensor<3x64xf32>
}}""")
