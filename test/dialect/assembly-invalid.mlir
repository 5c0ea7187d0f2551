// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @insert_types(%a: tensor<4xf32>, %b: tensor<2xi32>) {
  // expected-error @below {{needs operands of one element type, not float32[4] and int32[2]}}
  %0 = "ferrule.insert"(%a, %b) {starts = array<i64: 0>, steps = array<i64: 1>} : (tensor<4xf32>, tensor<2xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @insert_rank(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @below {{needs one start, step and axis of the piece for each axis of float32[4]}}
  %0 = "ferrule.insert"(%a, %b) {starts = array<i64: 0>, steps = array<i64: 1>} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @insert_outside(%a: tensor<4xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{writes index 4 of axis 0, outside float32[4]}}
  %0 = "ferrule.insert"(%a, %b) {starts = array<i64: 1>, steps = array<i64: 3>} : (tensor<4xf32>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @insert_step(%a: tensor<4xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{needs steps other than zero}}
  %0 = "ferrule.insert"(%a, %b) {starts = array<i64: 1>, steps = array<i64: 0>} : (tensor<4xf32>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @insert_start(%a: tensor<4xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{needs 1 index operand(s) for its starts, not 0}}
  %0 = "ferrule.insert"(%a, %b) {starts = array<i64: -1>, steps = array<i64: 1>} : (tensor<4xf32>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @lines_differ(%a: tensor<2x3xf32>, %b: tensor<4x3xi32>) {
  // expected-error @below {{needs indices whose shape is that of float32[2, 3] except on axis 1, not int32[4, 3]}}
  %0 = "ferrule.gather_along"(%a, %b) {axis = 1} : (tensor<2x3xf32>, tensor<4x3xi32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @float_indices(%a: tensor<2x3xf32>) {
  // expected-error @below {{needs indices of type}}
  %0 = "ferrule.gather_along"(%a, %a) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}
