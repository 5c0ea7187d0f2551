// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-fuse | FileCheck %s

// CHECK: ferrule.requires = {{.*}}sizes and indices that fit in 32 bits{{.*}}right = "2147483647"
func.func @iota(%b: tensor<?xi32>) -> tensor<?xi32> {
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%b : tensor<?xi32>) {
  ^bb0(%unused: i32):
    %i = linalg.index 0 : index
    %x = arith.index_cast %i : index to i32
    linalg.yield %x : i32
  } -> tensor<?xi32>
  return %0 : tensor<?xi32>
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{needs steps that are not zero}}
  %0 = tensor.insert_slice %a into %b[0] [2] [0] : tensor<2xf32> into tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#maps = [affine_map<(i) -> (9 - i)>, affine_map<(i) -> (i)>]
func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  // The call checks the low end too.
  // CHECK: ferrule.requires = [{left = "0", {{.*}}stay inside the operands
  %0 = linalg.generic {indexing_maps = #maps, iterator_types = ["parallel"]}
      ins(%a : tensor<?xf32>) outs(%b : tensor<?xf32>) {
  ^bb0(%x: f32, %unused: f32):
    linalg.yield %x : f32
  } -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

#maps = [affine_map<(i) -> (i mod 0)>, affine_map<(i) -> (i)>]
func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @below {{has an indexing map that divides by zero}}
  %0 = linalg.generic {indexing_maps = #maps, iterator_types = ["parallel"]}
      ins(%a : tensor<?xf32>) outs(%b : tensor<?xf32>) {
  ^bb0(%x: f32, %unused: f32):
    linalg.yield %x : f32
  } -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

#maps = [affine_map<(i) -> ((3 - i) floordiv 2)>, affine_map<(i) -> (i)>]
func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @below {{needs its indexing maps to stay inside the operands, which cannot be shown}}
  %0 = linalg.generic {indexing_maps = #maps, iterator_types = ["parallel"]}
      ins(%a : tensor<?xf32>) outs(%b : tensor<?xf32>) {
  ^bb0(%x: f32, %unused: f32):
    linalg.yield %x : f32
  } -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
