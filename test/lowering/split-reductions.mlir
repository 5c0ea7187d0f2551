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

// A product with few tiles gets its parts as a batch, cut without padding.
// CHECK-LABEL: func.func @small_result_of_a_long_product
// CHECK-NOT: tensor.insert_slice
// CHECK: %[[EACH:.*]] = linalg.generic {{.*}}"reduction"{{.*}} outs({{.*}} : tensor<{{[0-9]+}}x256x256xf32>)
// CHECK: linalg.generic {{.*}} ins(%[[EACH]] {{.*}} outs(%arg2
func.func @small_result_of_a_long_product(%a: tensor<256x16384xbf16>, %b: tensor<16384x256xbf16>, %c: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<256x16384xbf16>, tensor<16384x256xbf16>) outs(%c : tensor<256x256xf32>) -> tensor<256x256xf32>
  return %0 : tensor<256x256xf32>
}

// CHECK-LABEL: func.func @product_that_fills_the_device
// CHECK-COUNT-1: linalg.generic
// CHECK-NOT: linalg.generic
func.func @product_that_fills_the_device(%a: tensor<4096x4096xbf16>, %c: tensor<4096x4096xf32>) -> tensor<4096x4096xf32> {
  %0 = linalg.matmul ins(%a, %a : tensor<4096x4096xbf16>, tensor<4096x4096xbf16>) outs(%c : tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
  return %0 : tensor<4096x4096xf32>
}
