// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @float_iota() {
  // expected-error @below {{needs a result of type int32 or int64, not float32[4]}}
  %0 = "ferrule.iota"() : () -> tensor<4xf32>
  return
}

// -----

func.func @iota_axis() {
  // expected-error @below {{needs distinct axes of int32[4], not [1]}}
  %0 = "ferrule.iota"() {axis = 1} : () -> tensor<4xi32>
  return
}

// -----

func.func @boolean_size() {
  %a = arith.constant 2 : index
  // expected-error @below {{needs a result of type float32 or}}
  %0 = "ferrule.size"(%a) : (index) -> tensor<i1>
  return
}

// -----

func.func @float_indices(%a: tensor<2x3xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{needs indices of type int32 or int64, not float32[4]}}
  %0 = "ferrule.gather"(%a, %b) : (tensor<2x3xf32>, tensor<4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @gather_axis(%a: tensor<2x3xf32>, %b: tensor<4xi32>) {
  // expected-error @below {{needs distinct axes of float32[2, 3], not [-1]}}
  %0 = "ferrule.gather"(%a, %b) {axis = -1} : (tensor<2x3xf32>, tensor<4xi32>) -> tensor<2x4xf32>
  return
}
