// RUN: ferrule-opt %s --ferrule-generalize --ferrule-split-reductions --target cuda | FileCheck %s

// The row is padded with the combiner's identity, cut into parts, and reduced twice.
// CHECK-LABEL: func.func @one_long_row
// CHECK: arith.constant 0xFF800000 : f32
// CHECK: %[[PADDED:.*]] = tensor.insert_slice %arg0
// CHECK: %[[PARTS:.*]] = tensor.reshape %[[PADDED]]
// CHECK: %[[EACH:.*]] = linalg.generic {{.*}}"reduction"{{.*}} ins(%[[PARTS]]
// CHECK: linalg.generic {{.*}}["reduction"]} ins(%[[EACH]] {{.*}} outs(%arg1
// CHECK: arith.maximumf
func.func @one_long_row(%a: tensor<1000003xf32>, %start: tensor<f32>) -> tensor<f32> {
  %0 = linalg.reduce { arith.maximumf } ins(%a : tensor<1000003xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}

// CHECK-LABEL: func.func @many_rows
// CHECK-COUNT-1: linalg.generic
// CHECK-NOT: linalg.generic
func.func @many_rows(%a: tensor<2048x100000xf32>, %start: tensor<2048xf32>) -> tensor<2048xf32> {
  %0 = linalg.reduce { arith.addf } ins(%a : tensor<2048x100000xf32>) outs(%start : tensor<2048xf32>) dimensions = [1]
  return %0 : tensor<2048xf32>
}
