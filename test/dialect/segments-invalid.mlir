// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @narrow_values(%values: tensor<8x2xf16>, %starts: tensor<3xi32>, %stops: tensor<3xi32>) {
  // expected-error @below {{needs values of type float32 or float64 or int32 or int64, not float16[8, 2]}}
  %0 = "ferrule.segment_sum"(%values, %starts, %stops)
    : (tensor<8x2xf16>, tensor<3xi32>, tensor<3xi32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @axis(%values: tensor<8x2xf32>, %starts: tensor<3xi32>, %stops: tensor<3xi32>) {
  // expected-error @below {{needs distinct axes of float32[8, 2], not [2]}}
  %0 = "ferrule.segment_sum"(%values, %starts, %stops) {axis = 2}
    : (tensor<8x2xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @float_bounds(%values: tensor<8x2xf32>, %starts: tensor<3xf32>, %stops: tensor<3xf32>) {
  // expected-error @below {{needs bounds of type int32 or int64, not float32[3]}}
  %0 = "ferrule.segment_sum"(%values, %starts, %stops)
    : (tensor<8x2xf32>, tensor<3xf32>, tensor<3xf32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @unequal_bounds(%values: tensor<8x2xf32>, %starts: tensor<3xi32>, %stops: tensor<4xi32>) {
  // expected-error @below {{needs operands of one shape, not int32[3] and int32[4]}}
  %0 = "ferrule.segment_sum"(%values, %starts, %stops)
    : (tensor<8x2xf32>, tensor<3xi32>, tensor<4xi32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @scalar_bounds(%values: tensor<8x2xf32>, %starts: tensor<i32>, %stops: tensor<i32>) {
  // expected-error @below {{needs bounds of rank 1, not int32[]}}
  %0 = "ferrule.segment_sum"(%values, %starts, %stops)
    : (tensor<8x2xf32>, tensor<i32>, tensor<i32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @empty_block(%values: tensor<8x2xf32>, %starts: tensor<3xi32>, %stops: tensor<3xi32>) {
  // expected-error @below {{needs a block from 1 to 2^31 - 1, not 0}}
  %0 = "ferrule.segment_sum"(%values, %starts, %stops) {block = 0}
    : (tensor<8x2xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @block_type(%values: tensor<8x2xf32>, %starts: tensor<3xi32>, %stops: tensor<3xi32>, %blocks: tensor<2x2xf64>) {
  // expected-error @below {{needs operands of one element type}}
  %0 = "ferrule.segment_sum"(%values, %starts, %stops, %blocks) {block = 3}
    : (tensor<8x2xf32>, tensor<3xi32>, tensor<3xi32>, tensor<2x2xf64>) -> tensor<3x2xf32>
  return
}

// -----

func.func @block_count(%values: tensor<8x2xf32>, %starts: tensor<3xi32>, %stops: tensor<3xi32>, %blocks: tensor<3x2xf32>) {
  // expected-error @below {{needs one sum for each whole block of 3 in float32[8, 2], not float32[3, 2]}}
  %0 = "ferrule.segment_sum"(%values, %starts, %stops, %blocks) {block = 3}
    : (tensor<8x2xf32>, tensor<3xi32>, tensor<3xi32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return
}
