// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @narrow(%a: tensor<4xf16>) {
  // expected-error @below {{needs operands of type float32 or float64 or int32 or int64}}
  %0 = "ferrule.scan"(%a) {kind = "sum"} : (tensor<4xf16>) -> tensor<4xf16>
  return
}

// -----

func.func @integer_logarithm(%a: tensor<4xi32>) {
  // expected-error @below {{needs operands of type float32 or float64, not int32[4]}}
  %0 = "ferrule.scan"(%a) {kind = "logsumexp"} : (tensor<4xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @axis(%a: tensor<4xf32>) {
  // expected-error @below {{needs distinct axes of float32[4]}}
  %0 = "ferrule.scan"(%a) {kind = "sum", axis = 1} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @span(%a: tensor<8xf32>) {
  // expected-error @below {{needs starts and a span that is a power of two, or neither}}
  %0 = "ferrule.scan"(%a) {kind = "sum", span = 4} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @starts(%a: tensor<9xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{needs starts of shape [3], not float32[2]}}
  %0 = "ferrule.scan"(%a, %b) {kind = "sum", span = 4} : (tensor<9xf32>, tensor<2xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @scalar(%a: tensor<f32>) {
  // expected-error @below {{needs an axis to sort}}
  %0 = "ferrule.argsort"(%a) : (tensor<f32>) -> tensor<i32>
  return
}

// -----

func.func @too_long(%a: tensor<1073741825xf32>) {
  // expected-error @below {{can sort at most 1073741824 elements}}
  %0 = "ferrule.argsort"(%a) : (tensor<1073741825xf32>) -> tensor<1073741825xi32>
  return
}

// -----

func.func @words(%a: tensor<4x9xi32>) {
  // expected-error @below {{needs rows of records of 2 or 3 int32 words}}
  %0 = "ferrule.merge_runs"(%a) {run = 1024} : (tensor<4x9xi32>) -> tensor<4x9xi32>
  return
}

// -----

func.func @run(%a: tensor<2x9xi32>) {
  // expected-error @below {{needs a run that is a power of two}}
  %0 = "ferrule.merge_runs"(%a) {run = 1500} : (tensor<2x9xi32>) -> tensor<2x9xi32>
  return
}

// -----

func.func @counted_words(%a: tensor<2x9xf32>) {
  // expected-error @below {{needs rows of records of 2 or 3 int32 words}}
  %0 = "ferrule.count_digits"(%a) {is_records = true} : (tensor<2x9xf32>) -> tensor<1x256xi32>
  return
}

// -----

func.func @counts(%a: tensor<5000xf32>, %b: tensor<1x256xi32>) {
  // expected-error @below {{needs sums of counts of type int32[2, 256], not int32[1, 256]}}
  %0 = "ferrule.sort_by_digit"(%a, %b) : (tensor<5000xf32>, tensor<1x256xi32>) -> tensor<2x5000xi32>
  return
}
