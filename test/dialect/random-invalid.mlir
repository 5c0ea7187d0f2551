// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @vector_key(%a0: tensor<2xi32>, %a1: tensor<i32>, %a2: tensor<4xi32>, %a3: tensor<4xi32>) {
  // expected-error @below {{needs a key of two scalars, not int32[2] and int32[]}}
  %0 = "ferrule.threefry"(%a0, %a1, %a2, %a3)
    : (tensor<2xi32>, tensor<i32>, tensor<4xi32>, tensor<4xi32>) -> tensor<4x2xi32>
  return
}

// -----

func.func @wide_words(%a0: tensor<i64>, %a1: tensor<i64>, %a2: tensor<i64>, %a3: tensor<i64>) {
  // expected-error @below {{needs operands of type int32, not int64[]}}
  %0 = "ferrule.threefry"(%a0, %a1, %a2, %a3)
    : (tensor<i64>, tensor<i64>, tensor<i64>, tensor<i64>) -> tensor<2xi64>
  return
}
