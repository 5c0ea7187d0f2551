// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @broadcast_size(%a: tensor<4xf32>) {
  // expected-error @below {{cannot broadcast float32[4] to [2, 3]}}
  %0 = "ferrule.broadcast"(%a) {axes = array<i64: 1>} : (tensor<4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @broadcast_axes(%a: tensor<2x3xf32>) {
  // expected-error @below {{needs one ascending axis of [3, 2] per axis of float32[2, 3], not [1, 0]}}
  %0 = "ferrule.broadcast"(%a) {axes = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @missing_size(%a: tensor<4xf32>) {
  // expected-error @below {{needs 1 index operand(s) to give [?, 4], not 0}}
  %0 = "ferrule.broadcast"(%a) {axes = array<i64: 1>} : (tensor<4xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @spare_size(%a: tensor<2x3xf32>) {
  %b = arith.constant 2 : index
  // expected-error @below {{needs 0 index operand(s) to give [6], not 1}}
  %0 = "ferrule.reshape"(%a, %b) : (tensor<2x3xf32>, index) -> tensor<6xf32>
  return
}

// -----

func.func @element_count(%a: tensor<2x3xf32>) {
  // expected-error @below {{cannot reshape float32[2, 3] to [4]: the element counts differ}}
  %0 = "ferrule.reshape"(%a) : (tensor<2x3xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @permutation(%a: tensor<2x3xf32>) {
  // expected-error @below {{needs a permutation of the axes of float32[2, 3], not [0, 0]}}
  %0 = "ferrule.transpose"(%a) {permutation = array<i64: 0, 0>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @slice_rank(%a: tensor<2x3xf32>) {
  // expected-error @below {{needs one start, step and result size for each axis of float32[2, 3]}}
  %0 = "ferrule.slice"(%a) {starts = array<i64: 0>, steps = array<i64: 1, 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @slice_step(%a: tensor<4xf32>) {
  // expected-error @below {{needs steps other than zero}}
  %0 = "ferrule.slice"(%a) {starts = array<i64: 0>, steps = array<i64: 0>} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @slice_past_end(%a: tensor<4xf32>) {
  // expected-error @below {{reads index 5 of axis 0, outside float32[4]}}
  %0 = "ferrule.slice"(%a) {starts = array<i64: 1>, steps = array<i64: 2>} : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @slice_before_start(%a: tensor<4xf32>) {
  // expected-error @below {{reads index -1 of axis 0, outside float32[4]}}
  %0 = "ferrule.slice"(%a) {starts = array<i64: 1>, steps = array<i64: -1>} : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @slice_start_operand(%a: tensor<4xf32>) {
  // expected-error @below {{needs 1 index operand(s) to give [2], not 0}}
  %0 = "ferrule.slice"(%a) {starts = array<i64: -1>, steps = array<i64: 1>} : (tensor<4xf32>) -> tensor<2xf32>
  return
}
