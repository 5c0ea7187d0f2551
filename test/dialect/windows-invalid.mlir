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

// -----

func.func @too_many_margins(%a0: tensor<8xf32>) {
  // expected-error @below {{needs a margin for each sliding axis or for none, not [1, 1] and []}}
  %0 = "ferrule.reduce_window"(%a0) {kind = "sum", window = array<i64: 2>, strides = array<i64: 1>, dilations = array<i64: 1>, lows = array<i64: 1, 1>}
    : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @negative_margin(%a0: tensor<8xf32>) {
  // expected-error @below {{needs margins that are not negative, not [-1] and []}}
  %0 = "ferrule.reduce_window"(%a0) {kind = "sum", window = array<i64: 2>, strides = array<i64: 1>, dilations = array<i64: 1>, lows = array<i64: -1>}
    : (tensor<8xf32>) -> tensor<6xf32>
  return
}

// -----

func.func @other_rank(%a0: tensor<1x1x2x8xf32>, %a1: tensor<1x4x7xf32>) {
  // expected-error @below {{needs operands of rank 4}}
  %0 = "ferrule.filter_gradient"(%a0, %a1) {window = array<i64: 2>, strides = array<i64: 1>, dilations = array<i64: 1>}
    : (tensor<1x1x2x8xf32>, tensor<1x4x7xf32>) -> tensor<1x4x2x2xf32>
  return
}

// -----

func.func @other_count(%a0: tensor<3xf32>) {
  // expected-error @below {{needs values of shape [4], not float32[3]}}
  %0 = "ferrule.spread_window"(%a0) {window = array<i64: 2>, strides = array<i64: 2>, dilations = array<i64: 1>, operandSegmentSizes = array<i32: 1, 0, 0>}
    : (tensor<3xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @too_many_places(%a0: tensor<2147483648xf32>) {
  // expected-error @below {{can number fewer than 2^31 places, not 2147483648}}
  %0 = "ferrule.locate_peaks"(%a0, %a0) {window = array<i64: 1>, strides = array<i64: 1>, dilations = array<i64: 1>}
    : (tensor<2147483648xf32>, tensor<2147483648xf32>) -> tensor<2147483648xi32>
  return
}
