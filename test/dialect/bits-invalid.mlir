// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-verify

func.func @shifted_float(%a: tensor<4xf32>) {
  // expected-error @below {{needs operands of type int8 or uint8 or int32 or uint32 or int64, not float32[4]}}
  %0 = "ferrule.left_shift"(%a, %a) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @mixed_signs(%a: tensor<4xi32>, %b: tensor<4xui32>) {
  // expected-error @below {{needs operands of one element type, not int32[4] and uint32[4]}}
  %0 = "ferrule.remainder"(%a, %b) : (tensor<4xi32>, tensor<4xui32>) -> tensor<4xi32>
  return
}

// -----

func.func @bitcast_size(%a: tensor<4xf32>) {
  // expected-error @below {{needs number types of one size, not float32 and uint8}}
  %0 = "ferrule.bitcast"(%a) : (tensor<4xf32>) -> tensor<4xui8>
  return
}
