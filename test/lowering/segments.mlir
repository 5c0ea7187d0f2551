// RUN: ferrule-compile %s --target wgpu --emit tile | FileCheck %s

// One kernel checks the bounds, looks the values up inside each row's own loop, and applies the consumer.
// CHECK: ferrule.kernel = "segment"
// CHECK-NOT: ferrule.kernel
// CHECK: "tile.fault_if"
// CHECK: %[[STEPS:[0-9]+]] = "tile.per_row"
// CHECK: scf.for {{.*}} to %[[STEPS]]
// CHECK: "tile.stack"
// CHECK: "tile.gather"
// CHECK: "tile.fault_if"
// CHECK: "tile.gather"
// CHECK: "tile.fold"
// CHECK: scf.yield

// Few, long segments are shared by several lanes.
// CHECK: %[[SUM:[0-9]+]] = "tile.share"
// CHECK: %[[NEGATED:[0-9]+]] = arith.negf %[[SUM]]
// CHECK: "tile.store"(%[[NEGATED]]
func.func @bags(%table: tensor<50x8xf32>, %ids: tensor<900xi32>, %starts: tensor<3xi32>, %stops: tensor<3xi32>)
    -> tensor<3x8xf32> {
  %0 = "ferrule.gather"(%table, %ids) : (tensor<50x8xf32>, tensor<900xi32>) -> tensor<900x8xf32>
  %1 = "ferrule.segment_sum"(%0, %starts, %stops)
    : (tensor<900x8xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<3x8xf32>
  %2 = arith.negf %1 : tensor<3x8xf32>
  return %2 : tensor<3x8xf32>
}
