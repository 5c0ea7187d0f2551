// RUN: ferrule-opt %s --ferrule-to-linalg | FileCheck %s

// Twenty rounds in one generic, whose last loop picks the word.
// CHECK-LABEL: func.func @threefry
// CHECK: linalg.generic
// CHECK: linalg.index 1
// CHECK-COUNT-20: arith.shli
// CHECK-NOT: arith.shli
// CHECK: arith.select
// CHECK-NOT: linalg.generic
func.func @threefry(%k: tensor<i32>, %c: tensor<?xi32>) -> tensor<?x2xi32> {
  %0 = "ferrule.threefry"(%k, %k, %c, %c) : (tensor<i32>, tensor<i32>, tensor<?xi32>, tensor<?xi32>) -> tensor<?x2xi32>
  return %0 : tensor<?x2xi32>
}
