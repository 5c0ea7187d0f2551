// RUN: ferrule-opt %s --split-input-file --ferrule-generalize --ferrule-fuse --mlir-print-local-scope | FileCheck %s

// A chain of elementwise ops is one dispatch.
// CHECK: func.func private @[[MAP:[a-z0-9_]+]]({{.*}}ferrule.kernel = "map"
// CHECK: math.exp
// CHECK-NOT: func.func
// CHECK: arith.addf
// CHECK: func.func @chain(%[[A:[a-z0-9_]+]]: {{.*}}ferrule.host
// CHECK-NEXT: %[[OUT:[a-z0-9_]+]] = call @[[MAP]](%[[A]])
// CHECK-NEXT: return %[[OUT]]
!t = tensor<8xf32>
func.func @chain(%a: !t) -> !t {
  %0 = math.exp %a : !t
  %1 = arith.addf %0, %a : !t
  return %1 : !t
}

// -----

// A reduction takes in its producer, and a consumer that spreads it back over the row.
// CHECK: func.func private @[[REDUCE:[a-z0-9_]+]]({{.*}}ferrule.kernel = "reduce"
// CHECK: func.func @normalize
// CHECK-NEXT: %[[OUT:[a-z0-9_]+]] = call @[[REDUCE]](
// CHECK-NEXT: return %[[OUT]]
!t = tensor<8x32xf32>
func.func @normalize(%a: !t) -> !t {
  %zero = arith.constant dense<0.0> : tensor<8xf32>
  %0 = math.exp %a : !t
  %1 = linalg.reduce { arith.addf } ins(%0 : !t) outs(%zero : tensor<8xf32>) dimensions = [1]
  %2 = linalg.broadcast ins(%1 : tensor<8xf32>) outs(%a : !t) dimensions = [1]
  %3 = arith.divf %0, %2 : !t
  return %3 : !t
}

// -----

// A product takes in a cheap producer and its epilogue.
// CHECK: func.func private @[[PRODUCT:[a-z0-9_]+]]({{.*}}ferrule.kernel = "contract"
// CHECK: func.func @around_a_product
// CHECK-NEXT: %[[OUT:[a-z0-9_]+]] = call @[[PRODUCT]](
// CHECK-NEXT: return %[[OUT]]
!t = tensor<32x32xf32>
func.func @around_a_product(%a: !t, %b: !t, %c: !t) -> !t {
  %0 = arith.negf %a : !t
  %1 = linalg.matmul ins(%0, %b : !t, !t) outs(%c : !t) -> !t
  %2 = math.tanh %1 : !t
  return %2 : !t
}

// -----

// A costly operand is computed once, not once for each tile.
// CHECK: func.func @costly_operand
// CHECK-NEXT: %[[OPERAND:[a-z0-9_]+]] = call @map
// CHECK-NEXT: call @contract{{.*}}%[[OPERAND]]
!t = tensor<32x32xf32>
func.func @costly_operand(%a: !t, %b: !t, %c: !t) -> !t {
  %0 = math.exp %a : !t
  %1 = math.erf %0 : !t
  %2 = math.tanh %1 : !t
  %3 = linalg.matmul ins(%2, %b : !t, !t) outs(%c : !t) -> !t
  return %3 : !t
}

// -----

// Dependent products are cut apart, and equal dispatches are shared.
// CHECK: func.func @equal_products
// CHECK-NEXT: %[[FIRST:[a-z0-9_]+]] = call @[[SHARED:[a-z0-9_]+]](
// CHECK-NEXT: call @[[SHARED]](%[[FIRST]],
!t = tensor<32x32xf32>
func.func @equal_products(%a: !t, %b: !t, %c: !t) -> !t {
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  %1 = linalg.matmul ins(%0, %b : !t, !t) outs(%c : !t) -> !t
  return %1 : !t
}

// -----

// A named size is passed to the dispatch.
// CHECK: func.func private @[[MAP:[a-z0-9_]+]]({{.*}}: index {ferrule.size = "n"})
// CHECK: func.func @named_size(%[[A:[a-z0-9_]+]]:
// CHECK: %[[N:[a-z0-9_]+]] = tensor.dim %[[A]]
// CHECK: call @[[MAP]](%[[A]], %[[N]])
func.func @named_size(%a: tensor<?xf32> {ferrule.dims = ["n"]}) -> tensor<?xf32> {
  %0 = arith.negf %a : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// What cannot be proved of the sizes is left for the call to check.
// CHECK: func.func @slice({{.*}}ferrule.requires = [{left = "4", reason = "{{.*}}inside its axis", relation = "<=", right = "n"}]
func.func @slice(%a: tensor<?xf32> {ferrule.dims = ["n"]}) -> tensor<4xf32> {
  %0 = tensor.extract_slice %a[0] [4] [1] : tensor<?xf32> to tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// Each result is a copy of its own.
// CHECK: func.func @returns_its_argument_twice
// CHECK-NEXT: %[[OUT:[a-z0-9_]+]]:2 = call
// CHECK-NEXT: return %[[OUT]]#0, %[[OUT]]#1
!t = tensor<8xf32>
func.func @returns_its_argument_twice(%a: !t) -> (!t, !t) {
  return %a, %a : !t, !t
}
