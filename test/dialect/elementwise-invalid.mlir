// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @shapes(%a: tensor<4xf32>, %b: tensor<5xf32>) {
  // expected-error @below {{'ferrule.add' op needs operands of one shape, not float32[4] and float32[5]}}
  %0 = "ferrule.add"(%a, %b) : (tensor<4xf32>, tensor<5xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @static_with_dynamic(%a: tensor<4xf32>, %b: tensor<?xf32>) {
  // expected-error @below {{needs operands of one shape, not float32[4] and float32[?]}}
  %0 = "ferrule.add"(%a, %b) : (tensor<4xf32>, tensor<?xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @element_types(%a: tensor<4xf32>, %b: tensor<4xbf16>) {
  // expected-error @below {{needs operands of one element type, not float32[4] and bfloat16[4]}}
  %0 = "ferrule.multiply"(%a, %b) : (tensor<4xf32>, tensor<4xbf16>) -> tensor<4xf32>
  return
}

// -----

func.func @integer_exp(%a: tensor<4xi32>) {
  // expected-error @below {{needs operands of type float32 or float64 or float16 or bfloat16, not int32[4]}}
  %0 = "ferrule.exp"(%a) : (tensor<4xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @float_logic(%a: tensor<4xf32>) {
  // expected-error @below {{needs operands of type bool, not float32[4]}}
  %0 = "ferrule.logical_not"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @condition(%a: tensor<4xf32>, %b: tensor<4xf32>, %c: tensor<4xf32>) {
  // expected-error @below {{needs a condition of type bool, not float32[4]}}
  %0 = "ferrule.select"(%a, %b, %c) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @result(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{gives bool[4], but its result is declared as float32[4]}}
  %0 = "ferrule.compare"(%a, %b) {predicate = "lt"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @missing_attribute(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{needs the attribute 'predicate'}}
  %0 = "ferrule.compare"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return
}

// -----

func.func @unknown_predicate(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{attribute 'predicate' must be one of "eq", "ne"}}
  %0 = "ferrule.compare"(%a, %b) {predicate = "less"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return
}

// -----

func.func @misspelt_attribute(%a: tensor<4xf32>) {
  // expected-error @below {{has no attribute 'fast'}}
  %0 = "ferrule.exp"(%a) {fast = true} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @unsupported_type(%a: tensor<4xf32>) {
  // expected-error @below {{has a bad type: element type i16 is not supported}}
  %0 = "ferrule.convert"(%a) : (tensor<4xf32>) -> tensor<4xi16>
  return
}

// -----

func.func @unranked(%a: tensor<4xf32>) {
  // expected-error @below {{expected base type 'builtin.tensor'}}
  %0 = "ferrule.convert"(%a) : (tensor<4xf32>) -> tensor<*xf32>
  return
}

// -----

func.func @operand_count(%a: tensor<4xf32>) {
  // expected-error @below {{expects exactly 2 operands}}
  %0 = "ferrule.add"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return
}
