// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-fuse

// expected-error @below {{must have a body of one block}}
func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {
  cf.br ^next
^next:
  return %a : tensor<4xf32>
}

// -----

// expected-error @below {{result 0 must be a ranked tensor of numbers}}
func.func @f() -> tensor<0xf32> {
  %0 = "tensor.from_elements"() : () -> tensor<0xf32>
  return %0 : tensor<0xf32>
}

// -----

#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{element type index is not supported}}
  %i = arith.constant dense<[3, 1, 2, 0]> : tensor<4xindex>
  %0 = linalg.generic #each ins(%i : tensor<4xindex>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: index, %unused: f32):
    %y = tensor.extract %a[%x] : tensor<4xf32>
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%a: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %n = tensor.dim %a, %zero : tensor<?xf32>
  // expected-error @below {{divides a size by zero}}
  %m = arith.floordivsi %n, %zero : index
  %0 = tensor.empty(%m) : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @f() -> tensor<?xf32> {
  %n = arith.constant -1 : index
  // expected-error @below {{needs sizes that are not negative, but 0 > -1}}
  %0 = tensor.empty(%n) : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @f(%a: tensor<4xf32>) -> tensor<3xf32> {
  %start = arith.constant 3 : index
  // expected-error @below {{needs the slice to lie inside its axis, but 6 > 4}}
  %0 = tensor.extract_slice %a[%start] [3] [1] : tensor<4xf32> to tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

func.func @f(%a: tensor<4xf32>) -> tensor<?xf32> {
  %shape = arith.constant dense<5> : tensor<1xindex>
  // expected-error @below {{needs to keep the number of elements, but 4 != 5}}
  %0 = tensor.reshape %a(%shape) : (tensor<4xf32>, tensor<1xindex>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @f(%a: tensor<i32>) -> tensor<?xf32> {
  %x = tensor.extract %a[] : tensor<i32>
  %n = arith.index_cast %x : i32 to index
  // expected-error @below {{takes a size that does not follow from the arguments' shapes}}
  %0 = tensor.empty(%n) : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @f(%a: tensor<4xf32>, %shape: tensor<1xi32>) -> tensor<?xf32> {
  // expected-error @below {{takes a size that does not follow from the arguments' shapes}}
  %0 = tensor.reshape %a(%shape) : (tensor<4xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @f() -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %list = tensor.from_elements %zero : tensor<1xindex>
  // expected-error @below {{reads a list of sizes, which only 'tensor.reshape' can}}
  %n = tensor.extract %list[%zero] : tensor<1xindex>
  %0 = tensor.empty(%n) : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @f(%a: tensor<?xf32>) -> tensor<?xf32> {
  %one = arith.constant 1 : index
  // expected-error @below {{needs a constant axis below 1}}
  %n = tensor.dim %a, %one : tensor<?xf32>
  %0 = tensor.empty(%n) : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @f(%a: tensor<4xf32>) -> tensor<8xf32> {
  // expected-error @below {{cannot be compiled: Ferrule has no lowering for it}}
  %0 = tensor.concat dim(0) %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @f() -> tensor<4xf32> {
  // expected-error @below {{must hold dense elements}}
  %0 = arith.constant sparse<[[1]], [2.0]> : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f() -> tensor<4xf32> {
  %sizes = tensor.empty() : tensor<4xindex>
  // expected-error @below {{must give a ranked tensor}}
  %any = tensor.cast %sizes : tensor<4xindex> to tensor<*xindex>
  %0 = tensor.empty() : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%a: tensor<?xf32>) -> tensor<2xf32> {
  %zero = arith.constant 0 : index
  %n = tensor.dim %a, %zero : tensor<?xf32>
  // expected-error @below {{needs constant steps}}
  %0 = tensor.extract_slice %a[0] [2] [%n] : tensor<?xf32> to tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{must work on tensors}}
  linalg.generic {indexing_maps = [], iterator_types = []} attrs = {} {
  ^bb0:
    linalg.yield
  }
  return %a : tensor<4xf32>
}

// -----

#diagonal = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]}
func.func @f(%a: tensor<4xf32>, %b: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-error @below {{must write every result at a permutation of the same loops}}
  %0 = linalg.generic #diagonal ins(%a : tensor<4xf32>) outs(%b : tensor<4x4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    linalg.yield %x : f32
  } -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// -----

#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = linalg.generic #each ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    // expected-error @below {{cannot be compiled inside a linalg body}}
    %y = scf.execute_region -> f32 {
      scf.yield %x : f32
    }
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
