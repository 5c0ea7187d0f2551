// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @repeated_axis(%a: tensor<2x3xf32>) {
  // expected-error @below {{needs distinct axes of float32[2, 3], not [1, 1]}}
  %0 = "ferrule.reduce"(%a) {kind = "sum", axes = array<i64: 1, 1>} : (tensor<2x3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @any_of_floats(%a: tensor<4xf32>) {
  // expected-error @below {{needs operands of type bool, not float32[4]}}
  %0 = "ferrule.reduce"(%a) {kind = "any", axes = array<i64: 0>} : (tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @kept_axis(%a: tensor<2x3xf32>) {
  // expected-error @below {{gives float32[2], but its result is declared as float32[2, 1]}}
  %0 = "ferrule.reduce"(%a) {kind = "max", axes = array<i64: 1>} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @contracting(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>) {
  // expected-error @below {{cannot multiply float32[2, 3] by float32[2, 4]: the contracting sizes are [3] and [4]}}
  %0 = "ferrule.dot_general"(%a, %b) {lhs_contracting = array<i64: 1>, rhs_contracting = array<i64: 1>} : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @batch(%a: tensor<2x3xf32>, %b: tensor<5x3xf32>) {
  // expected-error @below {{the batch sizes are [2] and [5]}}
  %0 = "ferrule.dot_general"(%a, %b) {lhs_contracting = array<i64: 1>, rhs_contracting = array<i64: 1>, lhs_batch = array<i64: 0>, rhs_batch = array<i64: 0>} : (tensor<2x3xf32>, tensor<5x3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @narrower(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  // expected-error @below {{can give float32 or a wider type of that kind, not bfloat16}}
  %0 = "ferrule.dot_general"(%a, %b) {lhs_contracting = array<i64: 1>, rhs_contracting = array<i64: 1>} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xbf16>
  return
}
