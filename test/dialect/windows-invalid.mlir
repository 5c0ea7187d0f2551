// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @other_inputs(%a0: tensor<1x1x2x8xf32>, %a1: tensor<1x4x3x2xf32>) {
  // expected-error @below {{needs operands [batch, group, input, *space] and [group, output, input, *window]}}
  %0 = "ferrule.convolution"(%a0, %a1) {strides = array<i64: 1>, dilations = array<i64: 1>}
    : (tensor<1x1x2x8xf32>, tensor<1x4x3x2xf32>) -> tensor<1x1x4x7xf32>
  return
}

// -----

func.func @run_time_window(%a0: tensor<1x1x2x8xf32>, %a1: tensor<1x4x2x?xf32>) {
  // expected-error @below {{needs a window of fixed size, not [?]}}
  %0 = "ferrule.convolution"(%a0, %a1) {strides = array<i64: 1>, dilations = array<i64: 1>}
    : (tensor<1x1x2x8xf32>, tensor<1x4x2x?xf32>) -> tensor<1x1x4x?xf32>
  return
}

// -----

func.func @narrower_result(%a0: tensor<1x1x2x8xf32>, %a1: tensor<1x4x2x2xf32>) {
  // expected-error @below {{can give float32 or the type that it is summed in, not float16}}
  %0 = "ferrule.convolution"(%a0, %a1) {strides = array<i64: 1>, dilations = array<i64: 1>}
    : (tensor<1x1x2x8xf32>, tensor<1x4x2x2xf32>) -> tensor<1x1x4x7xf16>
  return
}

// -----

func.func @too_many_strides(%a0: tensor<8xf32>) {
  // expected-error @below {{needs a window size, a stride and a dilation for each of the last axes}}
  %0 = "ferrule.reduce_window"(%a0) {kind = "sum", window = array<i64: 2>, strides = array<i64: 1, 1>, dilations = array<i64: 1>}
    : (tensor<8xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @zero_stride(%a0: tensor<8xf32>) {
  // expected-error @below {{needs positive window sizes, strides and dilations, not [2], [0] and [1]}}
  %0 = "ferrule.reduce_window"(%a0) {kind = "sum", window = array<i64: 2>, strides = array<i64: 0>, dilations = array<i64: 1>}
    : (tensor<8xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @window_too_large(%a0: tensor<8xf32>) {
  // expected-error @below {{cannot fit a window [9] with dilations [1] in the sizes [8]}}
  %0 = "ferrule.reduce_window"(%a0) {kind = "sum", window = array<i64: 9>, strides = array<i64: 1>, dilations = array<i64: 1>}
    : (tensor<8xf32>) -> tensor<0xf32>
  return
}
