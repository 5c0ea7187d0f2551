// RUN: ferrule-opt %s --split-input-file --ferrule-to-linalg | FileCheck %s
// RUN: ferrule-opt %s --split-input-file --ferrule-to-linalg --ferrule-generalize --ferrule-fuse --ferrule-schedule \
// RUN:   --ferrule-to-tiles --target wgpu | FileCheck %s --check-prefix=TILE

// CHECK-LABEL: @scan
// CHECK: "ferrule.scan"
// The carry passes from tile to tile.
// TILE: scf.for {{.*}} iter_args(%[[CARRY:.*]] = %
// TILE: %[[SCAN:.*]]:2 = "tile.scan"(%{{.*}}, %[[CARRY]], %
// TILE: arith.maximumf
// TILE: {reverse = true}
// TILE: "tile.store"(%[[SCAN]]#0
// TILE: scf.yield %[[SCAN]]#1
func.func @scan(%x: tensor<3x9000xf32>) -> tensor<3x9000xf32> {
  %0 = "ferrule.scan"(%x) {kind = "max", axis = 1, reverse = true} : (tensor<3x9000xf32>) -> tensor<3x9000xf32>
  return %0 : tensor<3x9000xf32>
}

// -----

// CHECK-LABEL: @short_rows
// CHECK-NEXT: "ferrule.sort_runs"(%{{.*}}) {descending = true, indices_only = true}
// CHECK-NEXT: return
// Short rows share a workgroup, and a key of 64 bits takes two words.
// TILE: "tile.sort"({{.*}}) {length = 64 : i64, rows = 16 : i64, words = 3 : i64}
func.func @short_rows(%x: tensor<99x50xi64>) -> tensor<99x50xi32> {
  %0 = "ferrule.argsort"(%x) {descending = true} : (tensor<99x50xi64>) -> tensor<99x50xi32>
  return %0 : tensor<99x50xi32>
}

// -----

// CHECK-LABEL: @long_row
// CHECK-NEXT: "ferrule.sort_runs"{{.*}} -> tensor<2x4096xi32>
// CHECK-NEXT: "ferrule.merge_runs"{{.*}} {run = 1024 : i64}
// CHECK-NEXT: "ferrule.merge_runs"{{.*}} {indices_only = true, run = 2048 : i64}
// CHECK-NEXT: return
// TILE: "tile.sort"({{.*}}) {length = 1024
// TILE-COUNT-2: "tile.sort"({{.*}}) {is_bitonic = true
func.func @long_row(%x: tensor<4096xf32>) -> tensor<4096xi32> {
  %0 = "ferrule.argsort"(%x) : (tensor<4096xf32>) -> tensor<4096xi32>
  return %0 : tensor<4096xi32>
}

// -----

// Merges come in pairs that run or are skipped together, and that end in the buffer where they began.
// CHECK-LABEL: @any_length
// CHECK: %[[RUNS:.*]] = "ferrule.sort_runs"
// CHECK: %[[MERGED:.*]] = "ferrule.merge_runs"(%[[RUNS]]) {idle_up_to = 1024 : i64, run = 1024 : i64}
// CHECK: "ferrule.merge_runs_into"(%[[MERGED]], %[[RUNS]]) {idle_up_to = 1024 : i64, run = 2048 : i64}
// CHECK: "ferrule.merge_runs_into"{{.*}} run = 536870912
// CHECK-NOT: ferrule.merge_runs
// CHECK: tensor.extract_slice %{{.*}}[1, 0]
func.func @any_length(%x: tensor<?xf32>) -> tensor<?xi32> {
  %0 = "ferrule.argsort"(%x) : (tensor<?xf32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}
