// RUN: ferrule-opt %s --ferrule-generalize --mlir-print-local-scope | FileCheck %s

!t = tensor<4x4xf32>

// CHECK-LABEL: func.func @named_op
// CHECK-SAME: (%[[A:[a-z0-9_]+]]: {{[^,]*}}, %[[B:[a-z0-9_]+]]: {{[^,]*}}, %[[C:[a-z0-9_]+]]:
// CHECK: linalg.generic {{.*}}["parallel", "parallel", "reduction"]} ins(%[[A]], %[[B]] : {{.*}} outs(%[[C]] :
// CHECK: arith.mulf
// CHECK: arith.addf
func.func @named_op(%a: !t, %b: !t, %c: !t) -> !t {
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %0 : !t
}

// CHECK-LABEL: func.func @arithmetic_on_tensors
// CHECK: linalg.generic
// CHECK-NEXT: ^bb0(%[[X:[a-z0-9_]+]]: f32, %[[Y:[a-z0-9_]+]]: f32,
// CHECK-NEXT: arith.subf %[[X]], %[[Y]] : f32
func.func @arithmetic_on_tensors(%a: !t, %b: !t) -> !t {
  %0 = arith.subf %a, %b : !t
  return %0 : !t
}
